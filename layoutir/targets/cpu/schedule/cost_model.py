"""The cost model: for each box, its tile, its blocks, their order and the kind of store.

An output that fits in the cache gets ordinary stores. A larger one gets non-temporal stores, which
skip reading the old line but are fast only on whole lines. Tiles that write whole lines do so
straight from registers, if the output turns out to be aligned. All others go to a staging buffer,
whose rows are then streamed out. Either way the next block is prefetched meanwhile. Gathered rows
are written in order, so they only queue in that buffer until they fill whole lines.

What depends on sizes or addresses is a condition, and each call takes the first route that fits.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from layoutir.arith import expr as ex
from layoutir.arith.expr import FALSE, TRUE, Expr, IntLike
from layoutir.arith.sizes import product
from layoutir.errors import LayoutError
from layoutir.plan import Box, Plan
from layoutir.plan.estimates import typical, usual
from layoutir.plan.straightening import straightened
from layoutir.plan.tiles import Tile, Vectors, choose_tile
from layoutir.targets.cpu.machine import LINE, Machine, largest_cached_output
from layoutir.targets.cpu.schedule.blocks import (
    BlockGoals,
    choose_block,
    consecutive_block,
    folded,
    row_axis,
    source_order,
    volume,
)
from layoutir.targets.cpu.schedule.choices import DEFAULT, Choices
from layoutir.targets.cpu.schedule.routes import (
    KEPT_ENDS,
    OUT_ADDRESS,
    SHORTEST_ROW,
    STAGE_BYTES,
    Route,
    Rows,
    Schedule,
    Stores,
)

_CACHED = BlockGoals(write_run=4096, read_run=256, least=8 << 10, most=64 << 10, even=False)
_JOINT = BlockGoals(write_run=8192, read_run=64, least=64 << 10, most=128 << 10, even=False)
_DIRECT = BlockGoals(write_run=128, read_run=2048, least=16 << 10, most=96 << 10)
# Where a store is part of a line, memory wants longer runs of them.
_NARROW_DIRECT = BlockGoals(write_run=512, read_run=1024, least=16 << 10, most=96 << 10)
_STAGED = BlockGoals(write_run=1024, read_run=2048, least=2 << 10, most=96 << 10)
_JOINED_STAGED = BlockGoals(write_run=336, read_run=2048, least=2 << 10, most=256 << 10)
_ALIGNED_STAGED = BlockGoals(write_run=768, read_run=256, least=2 << 10, most=96 << 10)
_DIRECT_STRIP = BlockGoals(write_run=512, read_run=1, least=0, most=96 << 10, even=False)
_STAGED_STRIP = BlockGoals(write_run=1024, read_run=1, least=4 << 10, most=96 << 10, even=False)
_JOINED_STRIP = replace(_STAGED_STRIP, least=0)
_PAGED = BlockGoals(write_run=16 << 10, read_run=16 << 10, least=256 << 10, most=64 << 20)
# Prefetches pause while a queue is emptied, so its strips are short.
_QUEUED_BLOCK_BYTES, _QUEUED_STRIP_BYTES = 16 << 10, 1 << 10
# A loop over a short row sets off the CPU's own prefetcher, which then reads past the row's end.
_UNROLLED_ROW_BYTES = 1024
_LONGEST_ROW = 4 << 10
_MOST_BLOCK_BYTES = 384 << 10
_SMALL_BOX_BYTES = 1024
_STREAMED_BOX_BYTES = 64 << 10
_MINOR_SHARE = 32
_MOST_VECTORS = 16
_USUAL_WINDOWS = (1, 3)
# Rows at a multiple of these strides fight over cache sets, and over write-combining buffers.
_CROWDED_READS, _CROWDED_WRITES = 2048, 2048
_PAGE = 4096
_FEW_ROWS = 4
_MOST_REWRITTEN = 1.5
_GATHERED_CELL_BYTES = 16

# Takes the arguments of `choose_tile`.
Tiler = Callable[..., Tile]


def make_schedule(
    plan: Plan,
    machine: Machine,
    choices: Choices = DEFAULT,
    paged: bool = False,
    tiler: Tiler = choose_tile,
    start: int = 0,
) -> Schedule:
    """If `paged`, the arrays are files that may not fit in memory, so blocks span whole pages.

    The output is expected to `start` so far into a cache line.
    """
    large = ex.compare(">", plan.output_bytes, largest_cached_output(machine))
    if paged or choices.stores != "usual":
        large = FALSE if paged or choices.stores == "cached" else TRUE
    router = _Router(plan, machine, choices, paged, tiler, start)
    boxes = tuple(_reachable(router.routes(box, large)) for box in plan.boxes)
    streams = any(route.stores is not Stores.CACHED for routes in boxes for route in routes)
    schedule = _shared_out(plan, boxes, large if streams else FALSE)
    return replace(schedule, thread_bytes=choices.thread_bytes)


def cached_schedule(plan: Plan, tiles: Sequence[tuple[Box, Tile]]) -> Schedule:
    """Ordinary stores, with a given tile for each box."""
    return _shared_out(
        plan, tuple((_cached(box, tile, plan.itemsize, DEFAULT),) for box, tile in tiles)
    )


def plain_schedule(plan: Plan) -> Schedule:
    """One cell at a time, which is right at any strides and takes little code."""
    routes = []
    for box in plan.boxes:
        tile = choose_tile(box, plan.itemsize, Vectors(16, 0))
        row = [folded(ex.minimum(axis.extent, _CACHED.least)) for axis in box.axes[-1:]]
        block = (*(1 for _ in box.axes[:-1]), *row)
        order = tuple(range(len(block)))
        routes.append(
            (Route(_fits(box, tile), box, tile, Stores.CACHED, block, block, order, order),)
        )
    return _shared_out(plan, tuple(routes))


def usual_vectors(machine: Machine) -> Vectors:
    return machine.vectors(_MOST_VECTORS)


def _shared_out(
    plan: Plan, boxes: tuple[tuple[Route, ...], ...], streams: Expr = FALSE
) -> Schedule:
    per_cell = (plan.itemsize + (plan.read_per_cell or plan.itemsize)) // 2
    for box in plan.boxes:
        if box.axes and box.axes[-1].var in ex.variables(*ex.lookups(*box.detours)):
            per_cell = max(per_cell, _GATHERED_CELL_BYTES)
    return Schedule(plan, boxes, product([per_cell, plan.written_cells]), streams)


def _cached(box: Box, tile: Tile, itemsize: int, choices: Choices, paged: bool = False) -> Route:
    goals, order = _CACHED, _order(box, choices, "output")
    if box.operands:
        # Most of the operands run as the output does.
        goals, order = _JOINT, tuple(range(len(order)))
    strip = choose_block(box, tile.sizes, itemsize, _scaled(goals, choices))
    block = choose_block(box, tile.sizes, itemsize, _PAGED) if paged else strip
    return Route(_fits(box, tile), box, tile, Stores.CACHED, block, strip, order, order)


def _order(box: Box, choices: Choices, usual: str) -> tuple[int, ...]:
    order = usual if choices.order == "usual" else choices.order
    return tuple(source_order(box) if order == "input" else range(len(box.axes)))


def _scaled(goals: BlockGoals, choices: Choices) -> BlockGoals:
    write, read = goals.write_run * choices.write_run, goals.read_run * choices.read_run
    most = goals.most * max(choices.write_run, 1) * choices.read_run
    return replace(
        goals, write_run=int(write), read_run=int(read), most=min(int(most), _MOST_BLOCK_BYTES)
    )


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
    choices: Choices
    paged: bool
    tiler: Tiler
    start: int

    def routes(self, box: Box, large: Expr) -> Iterator[Route | None]:
        found = straightened(box) if self.choices.straightens and not box.fields else None
        router, box = (replace(self, tiler=found.tile), found.box) if found else (self, box)
        for route in filter(None, router._routes(box, large)):
            is_cached = route.stores is Stores.CACHED and not self.paged
            order = _order(route.box, self.choices, "output" if is_cached else "input")
            yield replace(route, block_order=order, prefetch=self.choices.prefetch)

    def _routes(self, box: Box, large: Expr) -> Iterator[Route | None]:
        total, own = self.plan.output_bytes, volume([box.cells], self.plan.itemsize)
        share = max(a / max(b, 1) for a, b in zip(usual(own), usual(total), strict=True))
        most = max(usual(own))
        # A box is too small to be worth streaming only in proportion to what the cache holds.
        streams = large != FALSE and most >= min(_STREAMED_BOX_BYTES, self.machine.cache_bytes)
        minor = share * _MINOR_SHARE < 1 and self.machine.cache_bytes > 0
        few = minor or most < _SMALL_BOX_BYTES
        count = _MOST_VECTORS // 4 if few else _MOST_VECTORS
        vectors = self.machine.vectors(count, self.choices.vector_bytes or LINE)
        tile = self.tiler(box, self.plan.itemsize, vectors)
        if streams and not minor and _gathers_rows(box, tile):
            yield from self._for_rows(box, vectors, large)
        elif streams and not minor:
            yield from self._for_filters(box, vectors, large)
            yield self._direct(box, vectors, large)
            yield self._staged(box, vectors, large)
        yield _cached(box, tile, self.plan.itemsize, self.choices, self.paged)
        narrowest = self.tiler(box, self.plan.itemsize, replace(vectors, count=4), longest=1)
        if _fits(box, narrowest) != _fits(box, tile):
            yield _cached(box, narrowest, self.plan.itemsize, self.choices, self.paged)

    def _for_rows(self, box: Box, vectors: Vectors, large: Expr) -> Iterator[Route | None]:
        """Routes for a box whose rows an index array picks."""
        itemsize = self.plan.itemsize
        row = box.axes[-1].extent * itemsize
        is_short = isinstance(row, int) and LINE < row <= _UNROLLED_ROW_BYTES
        count = _UNROLLED_ROW_BYTES // vectors.width if is_short else vectors.count
        tile = self.tiler(box, itemsize, Vectors(vectors.width, count), row if is_short else 0)
        route = _cached(box, tile, itemsize, self.choices)
        when = ex.all_of([large, route.when])
        aligned = _writes_whole_lines(box, tile, self.start)
        yield replace(route, when=ex.all_of([when, aligned]), stores=Stores.DIRECT)
        block, strip = (
            consecutive_block(box, tile.sizes, size)
            for size in (_QUEUED_BLOCK_BYTES, _QUEUED_STRIP_BYTES)
        )
        when = ex.all_of([when, _is_one_run(box, tile, itemsize)])
        yield replace(route, when=when, stores=Stores.QUEUED, block=block, strip=strip)

    def _for_filters(self, box: Box, vectors: Vectors, large: Expr) -> Iterator[Route | None]:
        """Routes for weights whose window is symbolic, and shorter than a vector at usual sizes."""
        sizes = ex.variables(box.axes[source_order(box)[-1]].extent) if box.axes else ()
        for side in (
            _USUAL_WINDOWS if sizes and not box.operands and self.tiler is choose_tile else ()
        ):
            values = dict.fromkeys(sizes, side)
            try:
                fixed, is_large = box.with_sizes(values), ex.substitute(large, values)
            except LayoutError:
                # A division by 0: the box does not exist at these sizes.
                continue
            when = ex.all_equal(sizes, [side] * len(sizes))
            exists = ex.all_of([fixed.when, *(ex.ge(axis.extent, 1) for axis in fixed.axes)])
            if is_large == TRUE and fixed.axes and exists != FALSE:
                yield self._direct(fixed, vectors, when) or self._staged(fixed, vectors, when)

    def _strip(
        self, box: Box, tile: Tile, block: Sequence[IntLike], goals: BlockGoals
    ) -> tuple[tuple[IntLike, ...], tuple[int, ...]]:
        """A strip of a block, and the order of its tiles."""
        axes = tuple(replace(a, extent=n) for a, n in zip(box.axes, block, strict=True))
        order = tuple(range(len(axes)))
        is_crowded = _crowded(tile, [axis.src for axis in axes], _CROWDED_READS) == TRUE
        if is_crowded or goals is _STAGED_STRIP:
            # These lines would not stay in the cache, so each is used up at once.
            goals, order = replace(goals, read_run=LINE * 5 // 4), tuple(source_order(box))
        return choose_block(replace(box, axes=axes), tile.sizes, self.plan.itemsize, goals), order

    def _direct(self, box: Box, vectors: Vectors, when: Expr) -> Route | None:
        itemsize, wide = self.plan.itemsize, vectors.count * LINE // max(vectors.width, 32)
        halves = self.machine.vectors(2 * vectors.count, LINE // 2)
        for line, each in ((0, vectors), (LINE, replace(vectors, count=wide)), (LINE, halves)):
            tile = self.tiler(box, itemsize, each, line)
            aligned = _writes_whole_lines(box, tile, self.start)
            crowded = _crowds_writes(box, tile, vectors)
            crowded = {"direct": FALSE, "staged": TRUE}.get(self.choices.stores, crowded)
            if aligned != FALSE and crowded == TRUE:
                # Staging writes one row at a time.
                return self._staged(box, vectors, ex.all_of([when, aligned]), aligned=True)
            if aligned != FALSE and _rewritten(box, tile) < _MOST_REWRITTEN:
                goals = _DIRECT if self.machine.vector_bytes == LINE else _NARROW_DIRECT
                block = choose_block(box, tile.sizes, itemsize, _scaled(goals, self.choices))
                strip, inner = self._strip(box, tile, block, _DIRECT_STRIP)
                when = ex.all_of([when, _fits(box, tile), aligned, ex.negate(crowded)])
                outer = tuple(source_order(box))
                return Route(when, box, tile, Stores.DIRECT, block, strip, outer, inner)
        return None

    def _staged(
        self, box: Box, vectors: Vectors, when: Expr, aligned: bool = False
    ) -> Route | None:
        # Narrow shuffles are cheaper, unless crowded rows must be read a whole line at a time.
        is_crowded = any(0 == typical(axis.src) % _CROWDED_READS != axis.src for axis in box.axes)
        widest = self.choices.vector_bytes or (LINE if is_crowded else LINE // 2)
        tile = self.tiler(box, self.plan.itemsize, self.machine.vectors(vectors.count, widest))
        axes, itemsize, goals = (
            box.axes,
            self.plan.itemsize,
            _scaled(_ALIGNED_STAGED if aligned else _STAGED, self.choices),
        )
        k = row_axis(box, tile.sizes, itemsize, goals.write_run)
        if k == len(axes):
            return None
        block = choose_block(box, tile.sizes, itemsize, goals)
        keeps_ends, strips = not aligned and block[k] != axes[k].extent, _STAGED_STRIP
        if keeps_ends and _rows_in_progress(box, k) <= KEPT_ENDS:
            goals, strips = _scaled(_JOINED_STAGED, self.choices), _JOINED_STRIP
            run = max(goals.write_run, typical(axes[k].dst))
            block = choose_block(box, tile.sizes, itemsize, replace(goals, write_run=run))
        strip, inner = self._strip(box, tile, block, strips)
        tiles = ex.ceildiv(_LONGEST_ROW, axes[k].dst * tile.sizes[k])
        length = folded(ex.minimum(tiles * tile.sizes[k], block[k]))
        strip = (*strip[:k], length, *block[k + 1 :])
        row = strip[k] * axes[k].dst
        # An odd number of lines between rows keeps them from fighting over cache sets.
        size = folded(ex.binary("|", ex.ceildiv(row, LINE) + keeps_ends, 1) * LINE)
        strides = [axis.dst for axis in axes]
        for outer in reversed(range(k)):
            strides[outer], size = size, size * strip[outer]
        fits = [_fits(box, tile), ex.ge(row, SHORTEST_ROW), ex.le(size, STAGE_BYTES)]
        rows, order = Rows(k, tuple(strides), keeps_ends), tuple(range(len(axes)))
        when = ex.all_of([when, *fits])
        return Route(when, box, tile, Stores.STAGED, block, strip, order, inner, rows)


def _gathers_rows(box: Box, tile: Tile) -> bool:
    """Whether an index array picks runs of cells, which the loops then write end to end."""
    in_order = source_order(box) == list(range(len(box.axes)))
    spans = [typical(axis.dst) * typical(axis.extent) for axis in box.axes[1:]]
    is_dense = spans == [typical(axis.dst) for axis in box.axes[:-1]]
    return bool(box.axes and ex.lookups(*tile.leading.detours)) and in_order and is_dense


def _is_one_run(box: Box, tile: Tile, itemsize: int) -> Expr:
    """The condition for the box, and for each of its tiles, to be consecutive in the output."""
    spans = [*(axis.dst * axis.extent for axis in box.axes[1:]), itemsize]
    first = next((k for k, size in enumerate(tile.sizes) if size > 1), len(box.axes))
    wholes = ex.all_equal([axis.extent for axis in box.axes[first + 1 :]], tile.sizes[first + 1 :])
    return ex.all_of([ex.all_equal([axis.dst for axis in box.axes], spans), wholes])


def _rewritten(box: Box, tile: Tile) -> float:
    """How often a cell is written, on average. The last tile of a ragged axis overlaps."""
    pairs = ((a.extent, t) for a, t in zip(box.axes, tile.sizes, strict=True))
    return math.prod(-(-n // t) * t / n for n, t in pairs if isinstance(n, int))


def _crowds_writes(box: Box, tile: Tile, vectors: Vectors) -> Expr:
    """Stores of part of a line can, and sooner if each cell of a row is from another page."""
    is_scattered = bool(box.axes) and abs(typical(box.axes[-1].src)) >= _PAGE
    period = _CROWDED_WRITES // (1 + is_scattered)
    return _crowded(tile, [a.dst for a in box.axes], period) if vectors.width < LINE else FALSE


def _crowded(tile: Tile, strides: Sequence[IntLike], period: int) -> Expr:
    """The condition for many of a tile's rows to share their low address bits."""
    rows = [s for s, size in zip(strides, tile.sizes, strict=True) if size > _FEW_ROWS and s != 0]
    return ex.any_of(ex.eq(ex.binary("&", stride, period - 1), 0) for stride in rows)


def _rows_in_progress(box: Box, k: int) -> int:
    """How many rows along axis `k` are begun before the first of them is continued."""
    order = source_order(box)
    return math.prod(typical(box.axes[j].extent) for j in order[order.index(k) :] if j < k)


def _writes_whole_lines(box: Box, tile: Tile, start: int) -> Expr:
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
    if set(filled.values()) != {LINE} or (isinstance(box.dst, int) and (start + box.dst) % LINE):
        return FALSE
    starts = (*steps, OUT_ADDRESS + box.dst)
    return ex.all_of(ex.eq(ex.binary("&", step, LINE - 1), 0) for step in starts)
