"""Copies in the output's order: each thread loads the pieces of one vector, and stores it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from layoutir.arith import expr as ex
from layoutir.arith.expr import FALSE, TRUE, Expr, IntLike
from layoutir.arith.expr.intervals import INF, interval_of
from layoutir.arith.normal.conditions import normal_test
from layoutir.arith.normal.scope import Scope
from layoutir.arith.sizes import dense_strides, tidy_size
from layoutir.plan import Box
from layoutir.plan.choices import Alternative, choice_among
from layoutir.targets.gpu import fields
from layoutir.targets.gpu.program import (
    DST_ADDRESS,
    SRC_ADDRESS,
    THREAD,
    THREADS,
    WORD,
    Branch,
    Part,
    Place,
    Statement,
    Transfer,
    UnrolledLoop,
    block_digits,
    digits_of,
    is_multiple,
)

# Each thread has this many loads in flight.
_TURNS = 4
_TURN, _LANE = ex.index_var("turn"), ex.index_var("lane")
_NUMBER = (block_digits(1)[0] * _TURNS + _TURN) * THREADS + THREAD
_Fills = Sequence[tuple[Expr, bytes]]


def filled_or_loaded(fills: _Fills, target: Place, source: Place, size: int) -> Sequence[Statement]:
    def statements(tree: Alternative[Transfer] | Transfer) -> Sequence[Statement]:
        if isinstance(tree, Transfer):
            return [tree]
        return [Branch(tree.condition, statements(tree.then), statements(tree.otherwise))]

    cases = [(guard, Transfer(target, data * (size // len(data)), size)) for guard, data in fills]
    return statements(choice_among(cases, Transfer(target, source, size)))


def _reading(box: Box, cell: Mapping[Expr, Expr], target: Place, size: int) -> Sequence[Statement]:
    fills = [(ex.substitute(guard, cell), data) for guard, data in box.fills]
    return filled_or_loaded(fills, target, Place("src", ex.substitute(box.source, cell)), size)


def _as_divisor(extent: IntLike) -> IntLike:
    """A box with an extent under 1 has no cells. Saying so keeps divisions short."""
    sizes = dict.fromkeys(ex.variables(ex.as_expr(extent), kind="size"), (1, INF))
    return extent if interval_of(ex.as_expr(extent), sizes)[0] >= 1 else ex.maximum(extent, 1)


def cell_at(box: Box, number: Expr) -> dict[Expr, Expr]:
    digits = digits_of(number, [_as_divisor(axis.extent) for axis in box.axes])
    return {axis.var: digit for axis, digit in zip(box.axes, digits, strict=True)}


def _is_dense(box: Box, size: int) -> bool:
    dense = dense_strides(tuple(axis.extent for axis in box.axes), size)
    return all(tidy_size(a.dst - stride) == 0 for a, stride in zip(box.axes, dense, strict=True))


def _part(
    count: IntLike, width: int, loads: Sequence[Statement], stores: Sequence[Statement], when: Expr
) -> Part:
    exists = ex.compare("<", _NUMBER, count)
    body = [UnrolledLoop(_TURN, _TURNS, [Branch(exists, half)]) for half in (loads, stores)]
    grid = (tidy_size(ex.ceildiv(count, _TURNS * THREADS)),)
    return Part("direct", grid, body, _TURNS * width, when=when)


def are_aligned(src: int, dst: int) -> Expr:
    return ex.all_of(ex.eq(x % n, 0) for x, n in ((SRC_ADDRESS, src), (DST_ADDRESS, dst)) if n > 1)


def by_cells(box: Box, size: int, when: Expr = TRUE) -> Part:
    """A cell for each thread, at any strides."""
    if box.fields:
        return fields.by_formula(box)
    width = max(size, WORD)
    held = Place("registers", _TURN * width)
    target = (
        box.dst + _NUMBER * size
        if _is_dense(box, size)
        else ex.substitute(box.target, cell_at(box, _NUMBER))
    )
    stores = [Transfer(Place("dst", target), held, size)]
    return _part(box.cells, width, _reading(box, cell_at(box, _NUMBER), held, size), stores, when)


def by_vectors(box: Box, itemsize: int, width: int) -> Part | None:
    """If runs of `width` bytes stay together, are aligned, and are all data or all padding."""
    lanes = width // itemsize
    if lanes == 1:
        return by_cells(box, width)
    if not box.axes or box.axes[-1].dst != itemsize:
        return None
    *outer, last = box.axes
    last = replace(last, extent=tidy_size(last.extent // lanes), dst=width)
    if last.extent == 0:
        return None
    scope = Scope(
        {**{axis.var: axis.extent for axis in (*outer, last)}, _LANE: lanes}, least_size=1
    )
    spread = {last.var: last.var * lanes + _LANE}
    source = scope.form(ex.substitute(box.source, spread) - _LANE * itemsize * box.reads)
    fills = tuple((normal_test(scope, ex.substitute(g, spread)).to_expr(), d) for g, d in box.fills)
    if _LANE in ex.variables(source.to_expr(), *(guard for guard, _ in fills)):
        return None
    spans = tuple(replace(axis, src=0) for axis in (*outer, last))
    vectors = Box(spans, 0, box.dst, (source.to_expr(),), fills)
    needs = [
        is_multiple(box.axes[-1].extent, lanes),
        is_multiple(source, width),
        is_multiple(vectors.target, width),
    ]
    when = ex.all_of([*needs, are_aligned(width, width)])
    return None if when == FALSE else by_cells(vectors, width, when)


def exists_in_word(box: Box, lanes: int, cell: Expr) -> Expr:
    """Whether a cell lies inside the output, given that the first cell of its word does."""
    return TRUE if box.cells % lanes == 0 else ex.compare("<", cell, box.cells)


def word_stored(box: Box, itemsize: int, number: Expr, held: Place) -> Statement:
    """A word of an output that has no gaps. The last may be cut short."""
    lanes, target = WORD // itemsize, Place("dst", box.dst + number * WORD)
    ends = [
        Transfer(
            target._replace(byte=k),
            held._replace(byte=k),
            itemsize,
            exists_in_word(box, lanes, number * lanes + k // itemsize),
        )
        for k in range(0, WORD, itemsize)
    ]
    return Branch(ends[-1].when, [Transfer(target, held, WORD)], ends[:-1])


def by_words(box: Box, itemsize: int) -> Part | None:
    """Narrow cells from anywhere, joined into the words of an output that has no gaps."""
    when = ex.all_of([is_multiple(box.dst, WORD), are_aligned(1, WORD)])
    if itemsize >= WORD or not _is_dense(box, itemsize) or when == FALSE:
        return None
    lanes, held, loads = WORD // itemsize, Place("registers", _TURN * WORD), list[Statement]()
    for lane in range(lanes):
        cell, place = _NUMBER * lanes + lane, held._replace(byte=lane * itemsize)
        loads.append(
            Branch(
                exists_in_word(box, lanes, cell), _reading(box, cell_at(box, cell), place, itemsize)
            )
        )
    store = word_stored(box, itemsize, _NUMBER, held)
    return _part(ex.ceildiv(box.cells, lanes), WORD, loads, [store], when)
