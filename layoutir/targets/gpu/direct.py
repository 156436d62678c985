"""Copies in the output's order: each thread loads the pieces of one vector, and stores it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from layoutir.arith import expr as ex
from layoutir.arith.expr import FALSE, TRUE, Expr, IntLike
from layoutir.arith.normal.conditions import normal_test
from layoutir.arith.normal.scope import Scope
from layoutir.arith.sizes import dense_strides, tidy_size
from layoutir.plan import Box
from layoutir.plan.choices import Alternative, choice_among
from layoutir.targets.gpu import fields
from layoutir.targets.gpu.program import (
    DST_ADDRESS,
    SECTOR,
    SRC_ADDRESS,
    THREAD,
    THREADS,
    WORD,
    Barrier,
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
_Load = Callable[[_Fills, Place, Place, int], Sequence[Statement]]
# A block that writes so many words reads about as many, from inside a sector.
_WINDOW_TURNS, _MOST_OFFSET = 8, 1 << 30
_WINDOW_BYTES = _WINDOW_TURNS * THREADS * WORD + 4 * SECTOR


def filled_or_loaded(fills: _Fills, target: Place, source: Place, size: int) -> Sequence[Statement]:
    def statements(tree: Alternative[Transfer] | Transfer) -> Sequence[Statement]:
        if isinstance(tree, Transfer):
            return [tree]
        return [Branch(tree.condition, statements(tree.then), statements(tree.otherwise))]

    cases = [(guard, Transfer(target, data * (size // len(data)), size)) for guard, data in fills]
    return statements(choice_among(cases, Transfer(target, source, size)))


def _reading(
    box: Box, cell: Mapping[Expr, Expr], target: Place, size: int, load: _Load = filled_or_loaded
) -> Sequence[Statement]:
    fills = [(ex.substitute(guard, cell), data) for guard, data in box.fills]
    return load(fills, target, Place("src", ex.substitute(box.source, cell)), size)


def _cell(box: Box, number: Expr) -> dict[Expr, Expr]:
    digits = digits_of(number, [axis.extent for axis in box.axes])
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


def _aligned(src: int, dst: int) -> Expr:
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
        else ex.substitute(box.target, _cell(box, _NUMBER))
    )
    stores = [Transfer(Place("dst", target), held, size)]
    return _part(box.cells, width, _reading(box, _cell(box, _NUMBER), held, size), stores, when)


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
    when = ex.all_of([*needs, _aligned(width, width)])
    return None if when == FALSE else by_cells(vectors, width, when)


def _word(
    box: Box, itemsize: int, number: Expr, held: Place, load: _Load = filled_or_loaded
) -> tuple[list[Statement], Statement]:
    """How a word of the output is put together from its cells, and how it is stored."""
    lanes, cells, start = WORD // itemsize, box.cells, box.dst + number * WORD
    loads, ends = list[Statement](), list[Statement]()
    for lane in range(lanes):
        cell, place = number * lanes + lane, held._replace(byte=lane * itemsize)
        exists = TRUE if cells % lanes == 0 else ex.compare("<", cell, cells)
        loads.append(Branch(exists, _reading(box, _cell(box, cell), place, itemsize, load)))
        ends.append(Transfer(Place("dst", start, lane * itemsize), place, itemsize, exists))
    return loads, Branch(exists, [Transfer(Place("dst", start), held, WORD)], ends)


def by_words(box: Box, itemsize: int) -> Part | None:
    """Narrow cells from anywhere, joined into the words of an output that has no gaps."""
    when = ex.all_of([is_multiple(box.dst, WORD), _aligned(1, WORD)])
    if itemsize >= WORD or not _is_dense(box, itemsize) or when == FALSE:
        return None
    loads, store = _word(box, itemsize, _NUMBER, Place("registers", _TURN * WORD))
    return _part(ex.ceildiv(box.cells, WORD // itemsize), WORD, loads, [store], when)


def by_window(box: Box, itemsize: int, stop: IntLike) -> Part | None:
    """The same for cells that keep their order, as under a pad, from an input of `stop` bytes.

    A block loads the words that follow its first cell into shared memory, and picks its cells from
    there. Any that lies elsewhere is loaded on its own.
    """
    if (plain := by_words(box, itemsize)) is None or ex.lookups(box.source):
        return None
    lanes, block, slot = WORD // itemsize, block_digits(1)[0], _TURN * THREADS + THREAD
    first, words = block * (_WINDOW_TURNS * THREADS), ex.ceildiv(box.cells, lanes)
    corner = ex.substitute(box.source, _cell(box, first * lanes))
    start = ex.minimum(ex.maximum(corner, 0), _MOST_OFFSET) // SECTOR * SECTOR
    length = ex.minimum(ex.maximum(stop // WORD * WORD - start, 0), _WINDOW_BYTES)
    held, is_loaded = Place("registers", _TURN * WORD), ex.compare("<", slot * WORD, length)

    def picked(fills: _Fills, target: Place, source: Place, size: int) -> list[Statement]:
        # Neither remainder changes a value that is used, but they show that 32 bits will do.
        offset = source.offset % _MOST_OFFSET
        near = Place("shared", (offset - start) % (1 << _WINDOW_BYTES.bit_length()))
        is_near, is_fill = ex.within(offset - start, 0, length), ex.any_of(g for g, _ in fills)
        # These are single instructions under a condition, where nested tests would be branches.
        return [
            Transfer(target, near, size, ex.all_of([is_near, ex.negate(is_fill)])),
            Transfer(target, Place("src", offset), size, ex.negate(ex.any_of([is_near, is_fill]))),
            *(Transfer(target, data, size, guard) for guard, data in reversed(fills)),
        ]

    loads, store = _word(box, itemsize, first + slot, Place("registers", 0), picked)
    moves = [(held, Place("src", start + slot * WORD)), (Place("shared", slot * WORD), held)]
    body: list[Statement] = [
        *(UnrolledLoop(_TURN, _WINDOW_TURNS + 1, [Transfer(*x, WORD, is_loaded)]) for x in moves),
        Barrier(),
        UnrolledLoop(
            _TURN, _WINDOW_TURNS, [Branch(ex.compare("<", first + slot, words), [*loads, store])]
        ),
    ]
    grid, when = (
        tidy_size(ex.ceildiv(words, _WINDOW_TURNS * THREADS)),
        ex.all_of([plain.when, _aligned(WORD, 1)]),
    )
    return Part(
        "shared",
        (grid,),
        body,
        (_WINDOW_TURNS + 1) * WORD,
        _WINDOW_BYTES,
        when,
        ex.le(stop, _MOST_OFFSET),
    )
