"""The loops of one route: a task's share of blocks, their strips and tiles, and staged rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.sizes import dot
from layoutir.plan import Box
from layoutir.plan.choices import union
from layoutir.plan.shuffles import Network
from layoutir.plan.tiles import Tile
from layoutir.targets.cpu.emit import fill_tables, lookahead
from layoutir.targets.cpu.emit.line_queues import Queue
from layoutir.targets.cpu.emit.prefetch import Prefetcher, prefetches
from layoutir.targets.cpu.emit.waiting_rows import WaitingRows
from layoutir.targets.cpu.schedule.blocks import folded, source_order, volume
from layoutir.targets.cpu.schedule.routes import OUT_ADDRESS, Route, Stores
from layoutir.tir.emit.builder import FunctionBuilder
from layoutir.tir.emit.shuffle_networks import NetworkWriter
from layoutir.tir.emit.splices import byte_by_formula

# The first index and the number of cells, along each axis.
Bounds = tuple[list[IntLike], list[IntLike]]


@dataclass(frozen=True)
class Buffers:
    itemsize: int
    src: Any
    src_address: Expr
    dst: Any
    stage: Any
    lists: Any
    rows: Any
    ends: Any


def _divides(size: IntLike, extent: IntLike) -> bool:
    both_known = isinstance(size, int) and isinstance(extent, int)
    return size in (1, extent) or (both_known and extent % size == 0)


class RouteWriter:
    def __init__(
        self,
        f: FunctionBuilder,
        route: Route,
        buffers: Buffers,
        place: int,
        number: int,
    ) -> None:
        self._f, self._route, self._buffers = f, route, buffers
        box = self._box = route.box
        self._tile, rows = route.tile, route.rows
        self._src_strides = [axis.src for axis in box.axes]
        self._dst_strides = [axis.dst for axis in box.axes]
        self._place_strides = rows.stage_strides if rows else self._dst_strides
        self._counts = [
            1 if axis.extent == size else folded(ex.ceildiv(axis.extent, size))
            for axis, size in zip(box.axes, route.block, strict=True)
        ]
        f.remember(*box.formulas, *route.block, *route.strip, *self._place_strides, *self._counts)
        is_queued = route.stores is Stores.QUEUED
        self._queue = Queue(f, buffers.dst, buffers.stage) if is_queued else None
        self._waiting = WaitingRows(f, buffers.rows) if rows else None
        if rows and rows.keeps_ends:
            buffers.ends.make_room(volume([axis.extent for axis in box.axes[: rows.axis]]))
        self._prefetcher = None
        if prefetches(route):
            source = buffers.src, buffers.src_address
            self._prefetcher = Prefetcher(
                f, route, buffers.itemsize, source, buffers.lists, place, number
            )

    def write(self, first_task: Expr, stop_task: Expr, tasks: Expr) -> None:
        f = self._f
        blocks = f.let(volume(self._counts))
        first, stop = (f.ask("portion", blocks, t, tasks) for t in (first_task, stop_task))
        with f.loop("block", stop - first) as step:
            number = f.let(first + step)
            block = self._block(number)
            if self._prefetcher:
                following = self._block(number + 1)[0]
                self._prefetcher.start(dot(self._src_strides, following, self._box.src))
            if self._queue:
                self._queue.start(self._first_byte(block))
            with self._parts(
                block, self._route.block, self._route.strip, self._route.strip_order
            ) as strip:
                self._move_strip(strip)
            if self._queue:
                self._queue.finish(self._end_byte(block))
        if self._waiting:
            self._waiting.finish()

    def _first_byte(self, span: Bounds) -> IntLike:
        return dot(self._dst_strides, span[0], self._box.dst)

    def _end_byte(self, span: Bounds) -> IntLike:
        last = [start + n - 1 for start, n in zip(*span, strict=True)]
        return dot(self._dst_strides, last, self._box.dst + self._buffers.itemsize)

    def _loop(self, name: str, count: IntLike) -> AbstractContextManager[Expr]:
        count = folded(count)
        return self._f.loop(name, count if count == 1 else self._f.ask("opaque", count))

    def _part(
        self, k: int, start: IntLike, size: IntLike, whole: IntLike
    ) -> tuple[IntLike, IntLike]:
        """Up to `size` of `whole` cells. The last part backs up, if need be, to hold a tile."""
        f, least = self._f, self._tile.sizes[k]
        if _divides(size, whole):
            return start, size
        if not _divides(least, self._box.axes[k].extent) or not _divides(least, size):
            start = f.let(ex.minimum(start, whole - least))
        return start, size if size == least else f.let(ex.minimum(whole - start, size))

    def _block(self, number: Expr) -> Bounds:
        f, block = self._f, self._route.block
        starts, extents = list[IntLike]([0] * len(block)), list(block)
        order = [
            k
            for k in reversed(self._route.block_order or range(len(block)))
            if self._counts[k] != 1
        ]
        for k in order:
            digit = f.let(f.remainder(number, self._counts[k]))
            whole = self._box.axes[k].extent
            starts[k], extents[k] = self._part(k, digit * block[k], block[k], whole)
            number = f.let(f.quotient(number, self._counts[k]))
        return starts, extents

    @contextmanager
    def _parts(
        self, span: Bounds, most: Sequence[IntLike], sizes: Sequence[IntLike], order: Sequence[int]
    ) -> Iterator[Bounds]:
        """Loop over a span, whose extents are at `most` these, in parts of `sizes`."""
        f, starts, extents = self._f, list(span[0]), list(span[1])
        with ExitStack() as loops:
            for k in order:
                if most[k] != sizes[k]:
                    count = f.quotient(extents[k] + (sizes[k] - 1), sizes[k])
                    step = loops.enter_context(self._loop("part", count))
                    start, extents[k] = self._part(k, step * sizes[k], sizes[k], extents[k])
                    starts[k] = f.let(starts[k] + start)
            yield starts, extents

    def _move_strip(self, strip: Bounds) -> None:
        f, route = self._f, self._route
        origin = self._box.dst
        if self._waiting:
            buffer, pace = self._waiting.free_buffer(), f.let(self._rows_per_tile())
            origin = f.let(buffer - dot(self._place_strides, strip[0]))
        if self._queue:
            origin = f.let(origin + self._queue.shift)
        # An index array is read once for each row, in the innermost loop that it depends on.
        gathered = lookahead.gathered_axes(route)
        depth = route.tile_order.index(gathered[-1]) + 1 if gathered else 0
        outer, inner = route.tile_order[:depth], route.tile_order[depth:]
        with self._parts(strip, route.strip, self._tile.sizes, outer) as row:
            ahead: Any = self._start_row(row[0]) if gathered else None
            with self._parts(row, route.strip, self._tile.sizes, inner) as (index, _):
                if self._prefetcher:
                    self._prefetcher.at_tile()
                if ahead is not None:
                    lines = lookahead.lines_read(self._box, self._tile)
                    self._prefetch(
                        lookahead.cache_for_rows(route),
                        self._buffers.src,
                        self._source(index) + ahead,
                        lines,
                    )
                if (k := lookahead.axis_ahead(route)) is not None:
                    self._prefetch_neighbour(index, k)
                self._move_tile_or_cells(index, origin)
                if self._waiting:
                    self._waiting.stream(pace)
        if self._waiting:
            self._list_rows(strip, buffer)
        elif self._queue:
            self._queue.stream(self._end_byte(strip))

    def _prefetch(
        self, kind: str, memory: Any, start: IntLike, lines: Sequence[lookahead.Offset]
    ) -> None:
        f = self._f
        for far, near in lines:
            f.run(f"prefetch_{kind}", f.address(memory, f.let(start + far) + near))

    def _inputs(self) -> Iterable[tuple[Any, Box, Tile]]:
        """The memory of each array that a tile reads, and how it is read."""
        return [(self._buffers.src, self._box, self._tile)]

    def _prefetch_neighbour(self, index: Sequence[IntLike], k: int) -> None:
        # With several operands, more lines are on their way, and each takes longer to arrive.
        step = self._tile.sizes[k] * (2 if self._box.operands or self._route.rows else 1)
        f, later = self._f, [*index[:k], index[k] + step, *index[k + 1 :]]
        target = f.let(dot(self._dst_strides, later, self._box.dst))
        is_cached = self._route.stores is Stores.CACHED
        if is_cached:
            self._prefetch(
                "near", self._buffers.dst, target, lookahead.lines_written(self._box, self._tile)
            )
        reads_ahead = self._route.prefetch == "near" or self._box.operands or not is_cached
        for memory, box, tile in self._inputs() if reads_ahead else ():
            if not tile.detours:
                source = f.let(dot([axis.src for axis in box.axes], later, box.src))
                self._prefetch("near", memory, source, lookahead.lines_read(box, tile))

    def _at(self, index: Sequence[IntLike]) -> dict[Expr, IntLike]:
        return {axis.var: i for axis, i in zip(self._box.axes, index, strict=True)}

    def _start_row(self, index: Sequence[IntLike]) -> Any:
        """Read the indices of a row. Gives how far ahead its tiles prefetch, if they do."""
        for node in ex.substitute_all(ex.lookups(*self._tile.detours), self._at(index)):
            self._f.let(node)
        ahead = lookahead.distance_ahead(self._route, self._buffers.itemsize, index)
        return None if ahead is None else self._f.let(ahead)

    def _source(self, index: Sequence[IntLike]) -> Expr:
        straight = dot(self._src_strides, index, self._box.src)
        return self._f.let(sum(ex.substitute_all(self._tile.detours, self._at(index)), straight))

    def _move_tile_or_cells(self, index: Sequence[IntLike], origin: IntLike) -> None:
        f, tile = self._f, self._tile

        def move(writer: RouteWriter, at: Sequence[IntLike]) -> None:
            writer._move_tile(at, f.let(dot(self._place_strides, at, origin)))

        def cell_by_cell() -> None:
            assert tile.cell
            by_cell = copy(self)
            by_cell._tile = tile.cell
            with ExitStack() as loops:
                steps = [loops.enter_context(self._loop("cell", size)) for size in tile.sizes]
                move(by_cell, [start + step for start, step in zip(index, steps, strict=True)])

        is_whole = ex.substitute(tile.unbroken, self._at(index))
        f.first_of([(is_whole, partial(move, self, index)), (ex.TRUE, cell_by_cell)])

    def _move_tile(self, index: Sequence[IntLike], target: Expr) -> None:
        if len(self._tile.fills) > fill_tables.MOST_BRANCHES:
            self._fill_from_table(index, target)
            return
        cases: list[tuple[Expr, Callable[[], None]]] = [
            (ex.substitute(guard, self._at(index)), partial(self._run, network, 0, target))
            for guard, network in self._tile.fills
        ]
        self._f.first_of([*cases, (ex.TRUE, partial(self._move_data, index, target))])

    def _fill_from_table(self, index: Sequence[IntLike], target: Expr) -> None:
        f, tile, here = self._f, self._tile, self._at(index)
        guards = [guard for guard, _ in tile.fills]

        def fill() -> None:
            for cell, value in fill_tables.values(
                f, tile, fill_tables.first_to_hold(f, guards, here)
            ):
                self._store(cell, value, target)

        is_filled = ex.substitute(union(guards), here)
        f.first_of([(is_filled, fill), (ex.TRUE, partial(self._move_data, index, target))])

    def _move_data(self, index: Sequence[IntLike], target: Expr) -> None:
        if self._tile.by_formula:
            read = partial(self._f.load, self._buffers.src, unit=1, lanes=1)
            byte = byte_by_formula(self._f, self._box.fields, self._at(index), read)
            self._store(0, byte, target)
        else:
            self._run(self._tile.network, self._source(index), target)

    def _run(self, network: Network, source: IntLike, target: Expr) -> None:
        writer = NetworkWriter(
            self._f, network, self._buffers.src, source, self._tile, self._src_strides
        )
        for store in network.stores:
            self._store(store.cell, writer.value(store.value), target)

    def _store(self, cell: int, value: Any, target: Expr) -> None:
        f, buffers = self._f, self._buffers
        far, near = self._tile.offset_of(cell, self._place_strides)
        offset = f.let(target + far) + near
        if self._route.stores is Stores.DIRECT and self._tile is self._route.tile:
            data = f.as_bytes(value)
            f.run(f"stream_{data.ty.dtype.lanes}", f.address(buffers.dst, offset), data)
        else:
            is_staged = self._route.stores in (Stores.STAGED, Stores.QUEUED)
            f.store(buffers.stage if is_staged else buffers.dst, offset, value)

    def _rows_per_tile(self) -> IntLike:
        assert self._route.rows
        k, strip, sizes = self._route.rows.axis, self._route.strip, self._tile.sizes
        return ex.ceildiv(volume(sizes[:k]), volume(list(map(ex.ceildiv, strip[k:], sizes[k:]))))

    def _list_rows(self, strip: Bounds, buffer: Expr) -> None:
        f, rows, waiting = self._f, self._route.rows, self._waiting
        assert rows and waiting
        waiting.finish()
        (starts, extents), outer = strip, rows.axis
        target = f.let(OUT_ADDRESS + self._first_byte(strip))
        staged = f.as_address(f.address(self._buffers.stage, buffer))
        length = f.let(extents[outer] * self._dst_strides[outer])
        with ExitStack() as loops:
            row = [loops.enter_context(self._loop("row", extent)) for extent in extents[:outer]]
            to = f.let(dot(self._dst_strides[:outer], row, target))
            at = f.let(dot(self._place_strides[:outer], row, staged))
            if rows.keeps_ends:
                number: IntLike = 0
                for k in (k for k in source_order(self._box) if k < outer):
                    number = number * self._box.axes[k].extent + starts[k] + row[k]
                waiting.add(*self._buffers.ends.join(number, to, at, length))
            else:
                waiting.add(to, at, length)
