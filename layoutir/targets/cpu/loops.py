"""The loops of one box: its share of blocks, their tiles, and the streaming of staged rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.sizes import row_major_strides
from layoutir.plan.shuffles import Literal, Load, Network
from layoutir.targets.cpu.blocks import loop_order
from layoutir.targets.cpu.machine import LINE
from layoutir.targets.cpu.schedule import Route, Staging
from layoutir.tir.builder import FunctionBuilder

_MOST_PREFETCHES_PER_LINE = 8


@dataclass(frozen=True)
class Buffers:
    src: Any
    dst: Any
    dst_address: Expr
    stage: Any
    tables: dict[str, list[int]]


def write_task(f: FunctionBuilder, route: Route, buffers: Buffers, task: Expr, tasks: int) -> None:
    whole, part = divmod(math.prod(route.counts), tasks)
    first, stop = (f.let(whole * t + part * t // tasks, "bound") for t in (task, task + 1))
    with f.loop("block", stop - first) as step:
        _BlockWriter(f, route, buffers).write(f.let(first + step, "number"))


def _dot(index: Sequence[IntLike], strides: Sequence[int], base: IntLike = 0) -> Expr:
    terms = (i * stride for i, stride in zip(index, strides, strict=True) if stride)
    return ex.as_expr(sum(terms, base))


class _BlockWriter:
    def __init__(self, f: FunctionBuilder, route: Route, buffers: Buffers) -> None:
        self._f, self._route, self._buffers = f, route, buffers
        self._box, self._tile = route.box, route.tile
        self._src_strides = [axis.src for axis in self._box.axes]
        self._dst_strides = [axis.dst for axis in self._box.axes]

    def write(self, number: Expr) -> None:
        f, staging = self._f, self._route.staging
        starts, extents = self._bounds(number)
        target = f.let(_dot(starts, self._dst_strides, self._box.dst), "target")
        with ExitStack() as loops:
            corner: list[IntLike] = [0] * len(starts)
            for k in loop_order(self._box):
                size = self._tile.sizes[k]
                corner[k] = size * loops.enter_context(
                    self._loop("tile", (extents[k] + size - 1) // size)
                )
                if self._box.axes[k].extent % size:
                    # A ragged edge is covered by a last tile that overlaps the one before.
                    corner[k] = f.let(ex.minimum(corner[k], extents[k] - size), "corner")
            place = (
                _dot(corner, staging.strides)
                if staging
                else _dot(corner, self._dst_strides, target)
            )
            self._move_tile(
                [a + b for a, b in zip(starts, corner, strict=True)], f.let(place, "to")
            )
        if staging is not None:
            following = _dot(self._bounds(number + 1)[0], self._src_strides, self._box.src)
            self._stream_rows(staging, extents, target, f.let(following, "following"))

    def _loop(self, name: str, count: IntLike) -> AbstractContextManager[Expr]:
        return self._f.loop(
            name, self._f.ask("opaque", count) if isinstance(count, int) and count > 1 else count
        )

    def _bounds(self, number: Expr) -> tuple[list[IntLike], list[IntLike]]:
        """A block's corner and extents. The last on an axis backs up to hold a whole tile."""
        f, route = self._f, self._route
        starts: list[IntLike] = [0] * len(self._box.axes)
        extents: list[IntLike] = list(route.block)
        for k in reversed(loop_order(self._box)):
            n, size, count = self._box.axes[k].extent, route.block[k], route.counts[k]
            if count > 1:
                starts[k] = f.let(
                    ex.minimum(number % count * size, n - self._tile.sizes[k]), "start"
                )
                extents[k] = f.let(ex.minimum(n - starts[k], size), "extent") if n % size else size
                number = f.let(number // count, "number")
        return starts, extents

    def _move_tile(self, index: Sequence[IntLike], target: Expr) -> None:
        f, tile = self._f, self._tile
        here = {axis.var: i for axis, i in zip(self._box.axes, index, strict=True)}
        undecided = ex.TRUE
        for guard, network in tile.fills:
            holds = ex.substitute(guard, here)
            with f.when(ex.all_of([undecided, holds])):
                self._run(network, ex.as_expr(0), target)
            undecided = ex.all_of([undecided, ex.negate(holds)])
        with f.when(undecided):
            base = _dot(index, self._src_strides, self._box.src)
            self._run(
                tile.network,
                f.let(sum(ex.substitute_all(tile.detours, here), base), "from"),
                target,
            )

    def _run(self, network: Network, source: Expr, target: Expr) -> None:
        f, buffers, staging, values = self._f, self._buffers, self._route.staging, list[Any]()
        for value in network.values:
            if isinstance(value, Load):
                values.append(f.load(buffers.src, source + value.offset, network.unit, value.lanes))
            elif isinstance(value, Literal):
                values.append(f.literal(value.lanes))
            else:
                values.append(f.shuffle([values[k] for k in value.operands], value.picks))
        for store in network.stores:
            offset = self._tile.offset_of(
                store.cell, staging.strides if staging else self._dst_strides
            )
            if self._route.streams and not staging:
                size = network.lanes(store.value) * network.unit
                f.run(
                    f"stream_{size}",
                    f.address(buffers.dst, target + offset),
                    f.as_bytes(values[store.value]),
                )
            else:
                f.store(
                    buffers.stage if staging else buffers.dst, target + offset, values[store.value]
                )

    def _stream_rows(
        self, staging: Staging, extents: Sequence[IntLike], target: Expr, following: Expr
    ) -> None:
        f, buffers, outer = self._f, self._buffers, staging.row_axis
        length = extents[outer] * self._dst_strides[outer]
        with ExitStack() as loops:
            row = [loops.enter_context(self._loop("row", extent)) for extent in extents[:outer]]
            to = f.let(_dot(row, self._dst_strides[:outer], target), "to")
            at = f.let(_dot(row, staging.strides[:outer]), "from")

            def ends(skip: IntLike) -> tuple[Any, Any]:
                return f.address(buffers.dst, to + skip), f.address(buffers.stage, at + skip)

            head = f.let(
                ex.minimum(ex.binary("&", -(buffers.dst_address + to), LINE - 1), length), "head"
            )
            lines = f.let(ex.binary(">>", length - head, LINE.bit_length() - 1), "lines")
            done = f.let(head + lines * LINE, "done")
            f.run("stream_part", *ends(0), head)
            with f.loop("line", lines) as line:
                f.run("stream_line", *ends(head + line * LINE))
                self._prefetch(staging, following, row, line)
            f.run("stream_part", *ends(done), length - done)

    def _prefetch(self, staging: Staging, following: Expr, row: Sequence[Expr], line: Expr) -> None:
        """Spread the next block's lines over this block's stores, so that reads overlap writes."""
        f, tables, block, outer = self._f, self._buffers.tables, self._route.block, staging.row_axis
        rows, wanted = math.prod(block[:outer]), staging.prefetches
        most_lines = block[outer] * self._dst_strides[outer] // LINE
        # A misaligned row has one whole line fewer, so only those can be counted on.
        sure_lines = max(most_lines - 1, 1)
        each = -(-len(wanted) // (rows * sure_lines))
        if not 0 < each <= _MOST_PREFETCHES_PER_LINE:
            return
        slots = rows * sure_lines * each
        name = f"prefetch_offsets_{len(tables)}"
        tables[name] = [
            wanted[min(k, slots - 1) * len(wanted) // slots] for k in range(slots + each)
        ]
        slot = f.let(_dot(row, row_major_strides(block[:outer], sure_lines), line) * each, "slot")
        for k in range(each):
            f.run("prefetch", f.address(self._buffers.src, following + f.ask(name, slot + k)))
