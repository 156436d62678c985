"""The cost model: for each box, its tile, its blocks, their order and the kind of store.

An output that fits in the cache gets ordinary stores. A larger one gets non-temporal stores, which
skip reading the old line but are fast only on whole lines. Tiles that write whole lines do so
straight from registers, if the output turns out to be aligned. All others go to a staging buffer,
whose rows are then streamed out. Either way the next block is prefetched meanwhile.

Whatever depends on sizes or addresses is a condition, and each call takes the first route that fits.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass, replace

from layoutir.arith import expr as ex
from layoutir.arith.expr import FALSE, TRUE, Expr, IntLike
from layoutir.plan import Box, Plan
from layoutir.plan.estimates import typical, usual
from layoutir.plan.tiles import Tile, Vectors, choose_tile
from layoutir.targets.cpu.blocks import (
    BlockGoals,
    choose_block,
    folded,
    row_axis,
    source_order,
    volume,
)
from layoutir.targets.cpu.machine import LINE, Machine

OUT_ADDRESS = ex.size_var("out.address")
STAGE_BYTES = 512 << 10

_CACHED = BlockGoals(write_run=256, read_run=256, least=8 << 10, most=16 << 10)
_DIRECT = BlockGoals(write_run=128, read_run=2048, least=16 << 10, most=96 << 10)
_STAGED = BlockGoals(write_run=1024, read_run=512, least=16 << 10, most=96 << 10)
_STRIP = BlockGoals(write_run=1024, read_run=1, least=4 << 10, most=96 << 10)
_PAGED = BlockGoals(write_run=16 << 10, read_run=16 << 10, least=256 << 10, most=64 << 20)
_SHORTEST_ROW = 128
_TASK_BYTES = 256 << 10
_THREAD_BYTES = 1 << 20
# Its square must fit in a word.
_MOST_TASKS = 1 << 30
_SMALL_BOX_BYTES = 1024
_STREAMED_BOX_BYTES = 64 << 10
_MINOR_SHARE = 32
_MOST_VECTORS = 16
_SHORT_AXIS = 8
_ORDER = "d"


class Stores(enum.Enum):
    CACHED = enum.auto()
    DIRECT = enum.auto()
    STAGED = enum.auto()


@dataclass(frozen=True)
class Route:
    """Blocks are shared among threads. Each is moved strip by strip, and a strip tile by tile."""

    when: Expr
    box: Box
    tile: Tile
    stores: Stores
    block: tuple[IntLike, ...]
    strip: tuple[IntLike, ...]
    order: tuple[int, ...]
    """The axes within a block, from the outermost loop in."""
    row_axis: int = 0
    """A staged strip is a set of rows, each along this axis and all later ones."""
    stage_strides: tuple[IntLike, ...] = ()


@dataclass(frozen=True)
class Schedule:
    """Task t of `tasks` does that share of each box's blocks, so that neighbours run together."""

    plan: Plan
    boxes: tuple[tuple[Route, ...], ...]
    tasks: IntLike
    useful_threads: IntLike
    streams: Expr = FALSE
    """The condition for a call to take any route with non-temporal stores."""


def make_schedule(plan: Plan, machine: Machine, paged: bool = False) -> Schedule:
    """If `paged`, the arrays are files that may not fit in memory, so blocks span whole pages."""
    total = plan.output_bytes
    large = FALSE if paged else ex.compare(">", 2 * total, machine.cache_bytes)
    boxes = tuple(_reachable(_Router(plan, machine, paged).routes(b, large)) for b in plan.boxes)
    streams = any(route.stores is not Stores.CACHED for routes in boxes for route in routes)
    shares = _shares(total, _TASK_BYTES), _shares(total, _THREAD_BYTES)
    return Schedule(plan, boxes, *shares, large if streams else FALSE)


def plain_schedule(plan: Plan) -> Schedule:
    """One cell at a time, which is right at any strides and takes little code."""
    routes = []
    for box in plan.boxes:
        tile = choose_tile(box, plan.itemsize, Vectors(16, 0))
        block = tuple(_CACHED.least if k == len(box.axes) else 1 for k, _ in enumerate(box.axes, 1))
        block = tuple(folded(ex.minimum(n, a.extent)) for n, a in zip(block, box.axes, strict=True))
        order = tuple(range(len(block)))
        routes.append((Route(_fits(box, tile), box, tile, Stores.CACHED, block, block, order),))
    total = plan.output_bytes
    shares = (_shares(total, each) for each in (_TASK_BYTES, _THREAD_BYTES))
    return Schedule(plan, tuple(routes), *shares)


def _shares(total: IntLike, each: int) -> IntLike:
    return folded(ex.minimum(ex.maximum(total // each, 1), _MOST_TASKS))


def _reachable(routes: Iterator[Route | None]) -> tuple[Route, ...]:
    kept = []
    for route in routes:
        if route is not None and route.when != FALSE:
            kept.append(route)
            if route.when == TRUE:
                break
    return tuple(kept)


def _fits(box: Box, tile: Tile) -> Expr:
    sizes = zip(box.axes, tile.sizes, strict=True)
    return ex.all_of([box.when, *(ex.ge(axis.extent, size) for axis, size in sizes)])


@dataclass(frozen=True)
class _Router:
    plan: Plan
    machine: Machine
    paged: bool

    def routes(self, box: Box, large: Expr) -> Iterator[Route | None]:
        total, own = self.plan.output_bytes, volume([box.cells], self.plan.itemsize)
        share = max(a / max(b, 1) for a, b in zip(usual(own), usual(total), strict=True))
        if isinstance(total, int):
            # A box is too small to be worth streaming only in proportion to what the cache holds.
            streams = typical(own) >= min(_STREAMED_BOX_BYTES, self.machine.cache_bytes)
        else:
            streams = share * _MINOR_SHARE >= 1 and typical(own) >= _STREAMED_BOX_BYTES
        small = typical(own) < _SMALL_BOX_BYTES
        vectors = self.machine.vectors(_MOST_VECTORS // 4 if small else _MOST_VECTORS)
        tile = choose_tile(box, self.plan.itemsize, vectors)
        if streams and large != FALSE:
            yield self._direct(box, vectors, large)
            yield self._staged(box, tile, large)
        yield self._cached(box, tile)
        fitting = _fits(box, tile)
        narrowest = choose_tile(box, self.plan.itemsize, replace(vectors, count=4), longest=1)
        if _fits(box, narrowest) == fitting:
            return
        if share > 0.5 and large != FALSE:
            yield from self._for_short_axes(box, tile, vectors, large)
        yield self._cached(box, narrowest)

    def _for_short_axes(
        self, box: Box, tile: Tile, vectors: Vectors, large: Expr
    ) -> Iterator[Route | None]:
        """Routes for a large tensor whose fastest input axis is short, as filters' windows are."""
        k = source_order(box)[-1]
        extent, itemsize = box.axes[k].extent, self.plan.itemsize
        if isinstance(extent, int) or tile.sizes[k] == 1:
            return
        if tile.sizes[k] > _SHORT_AXIS:
            short = choose_tile(box, itemsize, vectors, longest=_SHORT_AXIS)
            yield self._direct(box, vectors, large, _SHORT_AXIS) or self._staged(box, short, large)
        sizes = ex.variables(extent)
        flat = box.with_sizes(dict.fromkeys(sizes, 1))
        if sum(isinstance(axis.extent, int) for axis in flat.axes) > 2:
            when = ex.all_of([large, *(ex.eq(size, 1) for size in sizes)])
            yield self._direct(flat, vectors, when) or self._staged(
                flat, choose_tile(flat, itemsize, vectors), when
            )

    def _cached(self, box: Box, tile: Tile) -> Route:
        itemsize, order = self.plan.itemsize, tuple(source_order(box))
        block = strip = choose_block(box, tile.sizes, itemsize, _CACHED)
        if self.paged:
            block = choose_block(box, tile.sizes, itemsize, _PAGED)
        return Route(_fits(box, tile), box, tile, Stores.CACHED, block, strip, order)

    def _direct(self, box: Box, vectors: Vectors, when: Expr, *longest: int) -> Route | None:
        itemsize = self.plan.itemsize
        for line, count in (
            (0, vectors.count),
            (LINE, vectors.count * LINE // max(vectors.width, 32)),
        ):
            tile = choose_tile(box, itemsize, replace(vectors, count=count), line, *longest)
            aligned = _writes_whole_lines(box, tile)
            if aligned != FALSE:
                block = choose_block(box, tile.sizes, itemsize, _DIRECT)
                order = tuple(range(len(block)) if _ORDER == "d" else source_order(box))
                when = ex.all_of([when, _fits(box, tile), aligned])
                return Route(when, box, tile, Stores.DIRECT, block, block, order)
        return None

    def _staged(self, box: Box, tile: Tile, when: Expr) -> Route | None:
        axes, itemsize = box.axes, self.plan.itemsize
        outer = row_axis(box, tile.sizes, itemsize, _STAGED.write_run)
        if outer == len(axes):
            return None
        block = choose_block(box, tile.sizes, itemsize, _STAGED)
        within = replace(
            box, axes=tuple(replace(a, extent=n) for a, n in zip(axes, block, strict=True))
        )
        strip = (*choose_block(within, tile.sizes, itemsize, _STRIP)[:outer], *block[outer:])
        row = strip[outer] * axes[outer].dst
        # An odd number of lines between rows keeps them from fighting over cache sets.
        size = folded(ex.binary("|", ex.ceildiv(row, LINE), 1) * LINE)
        strides = [axis.dst for axis in axes]
        for k in reversed(range(outer)):
            strides[k], size = size, size * strip[k]
        when = ex.all_of(
            [when, _fits(box, tile), ex.ge(row, _SHORTEST_ROW), ex.le(size, STAGE_BYTES)]
        )
        order = tuple(range(len(axes)))
        return Route(when, box, tile, Stores.STAGED, block, strip, order, outer, tuple(strides))


def _writes_whole_lines(box: Box, tile: Tile) -> Expr:
    """The condition for each tile to fill whole lines with aligned vectors."""
    strides, network = [axis.dst for axis in box.axes], tile.network
    filled = dict[tuple[IntLike, int], int]()
    for store in network.stores:
        far, near = tile.offset_of(store.cell, strides)
        size = network.lanes(store.value) * network.unit
        if size < 16 or near % size:
            return FALSE
        filled[far, near // LINE] = filled.get((far, near // LINE), 0) + size
    steps: list[IntLike] = []
    for axis, size in zip(box.axes, tile.sizes, strict=True):
        if isinstance(axis.dst, Expr):
            steps.append(axis.dst)
        elif axis.extent != size and axis.dst % LINE:
            # The last tile of a ragged axis ends where the axis does.
            steps += [axis.dst * size, axis.dst * axis.extent]
    if set(filled.values()) != {LINE} or (isinstance(box.dst, int) and box.dst % LINE):
        return FALSE
    starts = (*steps, OUT_ADDRESS + box.dst)
    return ex.all_of(ex.eq(ex.binary("&", step, LINE - 1), 0) for step in starts)
