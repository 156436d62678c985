"""Prefetch the next block's input while this block is written.

Tiles visit the input in an order that hardware prefetchers cannot follow. So each thread lists the
cache lines of one block, in the order that memory serves best: a few long streams, taken in turn.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.expr.evaluate import evaluate
from layoutir.arith.expr.intervals import interval_of
from layoutir.plan.estimates import typical
from layoutir.plan.splices import distances
from layoutir.targets.cpu.machine import LINE
from layoutir.targets.cpu.schedule.blocks import source_order, volume
from layoutir.targets.cpu.schedule.routes import Route, Stores
from layoutir.tir.emit.builder import FunctionBuilder

LISTER = "layoutir_list_lines"
_AXES = 6
_STREAMS, _LINES_PER_TURN = 4, 2
_MOST_LINES = 8192
_MOST_AT_ONCE = 32
# A list is these words: the route that made it, its length, and the offsets with some to spare.
_OWNER, _LENGTH, _OFFSETS = 0, 1, 2
_SPARE = _MOST_AT_ONCE + _STREAMS * _LINES_PER_TURN
LIST_WORDS = _OFFSETS + _MOST_LINES + 2 * _SPARE
LISTS = 8
# Rows that are not aligned touch more lines than their bytes fill.
_MARGIN = 1.12


def clear_lists(f: FunctionBuilder, lists: Any) -> None:
    for k in range(LISTS):
        f.set_word(lists, k * LIST_WORDS + _OWNER, -1)
    f.run("order_accesses")


def lister() -> Any:
    """Adds the lines of `run` bytes at `start`, repeated along each (count, stride) in turn."""
    f = FunctionBuilder(LISTER)
    table = f.words(f.pointer_param("table"), "list")
    most, address, start, run = map(f.integer_param, ("most", "address", "start", "run"))
    rows = []
    for k in range(_AXES):
        count, signed = f.integer_param(f"count{k}"), f.integer_param(f"stride{k}")
        start = f.let(start + ex.minimum(signed, 0) * (count - 1))
        stride = f.let(ex.maximum(signed, -signed))
        joined = f.let(ex.minimum(ex.maximum(run + LINE - stride, 0), 1) * (count - 1))
        run = f.let(run + joined * stride)
        rows.append((f.let(count - joined), stride))
        address = ex.binary("|", address, stride * ex.minimum(rows[-1][0] - 1, 1))
    crooked = ex.minimum(ex.binary("&", ex.binary("|", address, start), LINE - 1), 1)
    lines = f.let(ex.minimum(ex.ceildiv(run, LINE) + crooked, most))
    height = f.let(ex.minimum(volume([n for n, _ in rows]), most // lines))
    turn = _STREAMS * _LINES_PER_TURN
    each = f.let(ex.ceildiv(height * lines, turn) * _LINES_PER_TURN)
    free = f.let(f.word(table, _LENGTH) + _OFFSETS)
    f.set_word(table, _LENGTH, free - _OFFSETS + each * _STREAMS)
    with f.loop("spare", f.ask("opaque", _SPARE + turn)) as spare:
        f.set_word(table, free + each * _STREAMS - turn + spare, start)
    with f.loop("row", height) as row:
        first, rest = start, row
        for count, stride in rows:
            first, rest = first + rest % count * stride, f.let(rest // count)
        first = f.let(first)
        with f.loop("line", lines) as line:
            number = f.let(row * lines + line)
            stream, step = number // each, f.let(number % each)
            place = step // _LINES_PER_TURN * turn + stream * _LINES_PER_TURN
            offset = first + ex.minimum(line * LINE, run - 1)
            f.set_word(table, free + place + step % _LINES_PER_TURN, offset)
    f.leave()
    return f.finish()


def prefetches(route: Route) -> bool:
    tile = route.tile.leading
    is_wanted = route.stores is not Stores.CACHED and route.prefetch != "none"
    return is_wanted and tile.bytes_read > 0 and not tile.detours


def _parts(route: Route) -> list[tuple[Sequence[IntLike], IntLike, IntLike]]:
    """A block's extents, and its least and greatest detour. Seams and fields have several parts."""
    box, detour = route.box, sum(route.box.detours, ex.as_expr(0))
    if box.axes and not box.fields and ex.variables(detour) == ((row := box.axes[-1]).var,):
        steps = [evaluate(detour, {row.var: k}) for k in range(route.tile.sizes[-1])]
        groups = [list(group) for _, group in groupby(range(len(steps)), steps.__getitem__)]
        if len(groups) == 2:
            starts = [steps[group[0]] + group[0] * row.src for group in groups]
            return [
                ((*route.block[:-1], len(x)), k, k) for x, k in zip(groups, starts, strict=True)
            ]
    low, high = interval_of(detour, {a.var: (0, typical(a.extent) - 1) for a in box.axes})
    near = [gap for gap in distances(box) if isinstance(gap, int) and abs(gap) < LINE]
    far = (
        (route.block, gap + int(low), gap + int(high)) for gap in distances(box) if gap not in near
    )
    return [(route.block, int(low) + min(near), int(high) + max(near)), *far]


class Prefetcher:
    """Spreads a route's list evenly over the tiles of each block."""

    def __init__(
        self,
        f: FunctionBuilder,
        route: Route,
        itemsize: int,
        src: tuple[Any, Expr],
        lists: Any,
        place: int,
        number: int,
    ) -> None:
        """`place` counts boxes, each of which keeps a list, and `number` counts routes."""
        self._f, self._src, self._lists = f, src[0], lists
        box, tile, base = route.box, route.tile.leading, place % LISTS * LIST_WORDS
        self._function = "prefetch_near" if route.prefetch == "near" else "prefetch_far"
        self._offsets = base + _OFFSETS
        with f.when(ex.compare("!=", f.word(lists, base + _OWNER), number)):
            f.set_word(lists, base + _OWNER, number)
            f.set_word(lists, base + _LENGTH, 0)
            for block, low, high in (parts := _parts(route)):
                spans = [(block[k], box.axes[k].src) for k in reversed(source_order(box))]
                spans = [*(x for x in spans if x[0] != 1 and x[1] != 0), *[(1, 0)] * _AXES]
                run = _MOST_LINES // len(parts), src[1] + box.src, low, high - low + itemsize
                f.run("order_accesses")
                f.run(LISTER, f.address(lists, base), *run, *sum(spans[:_AXES], ()))
            f.run("order_accesses")
        # The cursor counts in 64ths of a line, since a small tile takes less than one.
        self._end = f.let(f.word(lists, base + _LENGTH) * LINE)
        self._cursor, self._block = f.variable(), ex.as_expr(0)
        tiles = volume([ex.ceildiv(n, t) for n, t in zip(route.block, tile.sizes, strict=True)])
        read = tile.bytes_read * (_MARGIN if tile.bytes_read > LINE else 1)
        self._count = min(math.ceil(read / LINE), _MOST_AT_ONCE)
        self._step = f.let(ex.minimum(ex.ceildiv(self._end, tiles), self._count * LINE))

    def start(self, block: Expr) -> None:
        """Begin on the block whose first cell is at this offset of the input."""
        self._block = self._f.let(block)
        self._f.set_word(self._cursor, 0, 0)

    def at_tile(self) -> None:
        f, cursor = self._f, self._f.word(self._cursor, 0)
        f.set_word(self._cursor, 0, ex.minimum(cursor + self._step, self._end))
        place = f.let(ex.binary(">>", cursor, LINE.bit_length() - 1))
        for k in range(self._count):
            offset = f.word(self._lists, place + (self._offsets + k))
            f.run(self._function, f.address(self._src, self._block + offset))
