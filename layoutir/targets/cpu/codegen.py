"""A schedule as a TIR module: two entries, a worker that takes tasks, and the loops of each box."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.plan.shuffles import Literal, Load, Network
from layoutir.targets.cpu.machine import LINE
from layoutir.targets.cpu.runtime import MAX_THREADS, WORKER, llvm_helpers
from layoutir.targets.cpu.schedule import BoxSchedule, Schedule, Staging
from layoutir.tir import native
from layoutir.tir.builder import FunctionBuilder

TENSOR_ENTRY = "main"
ADDRESS_ENTRY = "at_addresses"
PF = 0
PFW = 1


@dataclass(frozen=True)
class Signature:
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    dtype: str


def generate(schedule: Schedule, threads: int | None, signature: Signature | None) -> Any:
    """With a signature the entry takes two tensors; otherwise, their addresses."""
    entry = FunctionBuilder(TENSOR_ENTRY if signature else ADDRESS_ENTRY)
    if signature is None:
        src, dst = entry.integer_param("src"), entry.integer_param("dst")
    else:
        x = entry.tensor_param("x", signature.input_shape, signature.dtype)
        y = entry.tensor_param("y", signature.output_shape, signature.dtype)
        src, dst = entry.as_address(x), entry.as_address(y)
    count: IntLike = min(schedule.useful_threads, threads or MAX_THREADS, MAX_THREADS)
    if threads is None and count != 1:
        count = ex.minimum(count, entry.let(entry.call("usable_cores", returns="int64"), "cores"))
    taken = entry.let(entry.call("run_job", src, dst, count, returns="int64"), "taken")
    entry.check(ex.ge(taken, schedule.tasks), "MemoryError", "no memory for the staging buffer")
    functions = {entry.name: entry.finish("", llvm_helpers(schedule.machine)), WORKER: _worker(schedule)}
    return native.module_of(functions)


def _worker(schedule: Schedule) -> Any:
    f = FunctionBuilder(WORKER)
    job = f.pointer_param("job")
    src, dst = (f.let(f.call("job_word", job, k, returns="int64"), "word") for k in (0, 1))
    buffers = _Buffers(f.memory(f.as_pointer(src), "src"), f.memory(f.as_pointer(dst), "dst"), dst)
    if schedule.stage_bytes:
        # A line more to align it, and another because a row's last part is read as a whole line.
        allocation = f.call_for_pointer("malloc", schedule.stage_bytes + 2 * LINE)
        start = f.as_address(allocation)
        with f.when(ex.eq(start, 0)):
            f.leave()
        buffers.stage = f.memory(f.as_pointer(ex.binary("&", start + LINE - 1, -LINE)), "stage")
    with f.loop("turn", schedule.tasks + 1):
        task = f.let(f.call("take_task", job, returns="int64"), "task")
        with f.when(ex.ge(task, schedule.tasks)):
            if schedule.stage_bytes:
                f.run("store_fence")
                f.run("free", allocation)
            f.leave()
        for box in schedule.boxes:
            blocks = math.prod(box.counts)
            whole, part = divmod(blocks, schedule.tasks)
            first, stop = (f.let(whole * t + part * t // schedule.tasks, "bound") for t in (task, task + 1))
            with f.loop("block", stop - first) as step:
                _BoxWriter(f, box, buffers).block(f.let(first + step, "number"))
    f.leave()
    return f.finish()


@dataclass
class _Buffers:
    src: Any
    dst: Any
    dst_address: Expr
    stage: Any = None


def _dot(index: Sequence[IntLike], strides: Sequence[int], base: IntLike = 0) -> Expr:
    return sum((i * stride for i, stride in zip(index, strides, strict=True) if stride), ex.as_expr(base))


class _BoxWriter:
    def __init__(self, f: FunctionBuilder, schedule: BoxSchedule, buffers: _Buffers) -> None:
        self._f, self._schedule, self._buffers = f, schedule, buffers
        self._box, self._tile = schedule.box, schedule.tile
        self._src_strides = [axis.src for axis in self._box.axes]
        self._dst_strides = [axis.dst for axis in self._box.axes]

    def _bounds(self, number: Expr) -> tuple[list[IntLike], list[IntLike]]:
        """A block's corner and extents. The last on an axis backs up to hold a whole tile."""
        f, schedule = self._f, self._schedule
        starts: list[IntLike] = [0] * len(self._box.axes)
        extents: list[IntLike] = list(schedule.block)
        for k in reversed(schedule.order):
            n, size, count = self._box.axes[k].extent, schedule.block[k], schedule.counts[k]
            if count > 1:
                starts[k] = f.let(ex.minimum(number % count * size, n - self._tile.sizes[k]), "start")
                extents[k] = f.let(ex.minimum(n - starts[k], size), "extent") if n % size else size
                number = f.let(number // count, "number")
        return starts, extents

    def block(self, number: Expr) -> None:
        f, staging = self._f, self._schedule.staging
        starts, extents = self._bounds(number)
        target = f.let(_dot(starts, self._dst_strides, self._box.dst), "target")
        self._ahead = None
        if PF and staging and self._box.reads:
            self._ahead = f.let(_dot(self._bounds(number + 1)[0], self._src_strides) - _dot(starts, self._src_strides), "ahead")
        if staging and PFW:
            self._rows(staging, extents, target, True)
        with ExitStack() as loops:
            corner: list[IntLike] = [0] * len(starts)
            for k in self._schedule.order:
                size = self._tile.sizes[k]
                corner[k] = size * loops.enter_context(f.loop("tile", (extents[k] + size - 1) // size))
                if self._box.axes[k].extent % size:
                    # A ragged edge is covered by a last tile that overlaps the one before.
                    corner[k] = f.let(ex.minimum(corner[k], extents[k] - size), "corner")
            index = [start + offset for start, offset in zip(starts, corner, strict=True)]
            if staging is None:
                self._move_tile(index, self._buffers.dst, self._dst_strides, _dot(corner, self._dst_strides, target))
            else:
                self._move_tile(index, self._buffers.stage, staging.strides, _dot(corner, staging.strides))
        if staging is not None:
            self._rows(staging, extents, target, False)

    def _move_tile(self, index: Sequence[IntLike], memory: Any, strides: Sequence[int], target: Expr) -> None:
        f, tile = self._f, self._tile
        here = {axis.var: i for axis, i in zip(self._box.axes, index, strict=True)}
        target = f.let(target, "to")
        undecided = ex.TRUE
        for guard, network in tile.fills:
            holds = ex.substitute(guard, here)
            with f.when(ex.all_of([undecided, holds])):
                self._run(network, ex.as_expr(0), memory, strides, target)
            undecided = ex.all_of([undecided, ex.negate(holds)])
        with ExitStack() as stack:
            if tile.fills:
                stack.enter_context(f.when(undecided))
            source = sum(ex.substitute_all(tile.detours, here), _dot(index, self._src_strides, self._box.src))
            self._run(tile.network, f.let(source, "from"), memory, strides, target)

    def _run(self, network: Network, source: Expr, memory: Any, strides: Sequence[int], target: Expr) -> None:
        f, values = self._f, list[Any]()
        for value in network.values:
            if isinstance(value, Load):
                if self._ahead is not None and PF == 1:
                    f.run("prefetch_to_read", f.address(self._buffers.src, source + self._ahead + value.offset))
                values.append(f.load(self._buffers.src, source + value.offset, network.unit, value.lanes))
            elif isinstance(value, Literal):
                values.append(f.literal(value.lanes))
            else:
                values.append(f.shuffle([values[k] for k in value.operands], value.picks))
        for store in network.stores:
            f.store(memory, target + self._tile.offset_of(store.cell, strides), values[store.value])

    def _rows(self, staging: Staging, extents: Sequence[IntLike], target: Expr, warm: bool) -> None:
        f, dst, stage, outer = self._f, self._buffers.dst, self._buffers.stage, staging.row_axis
        length = extents[outer] * self._dst_strides[outer]
        with ExitStack() as loops:
            row = [loops.enter_context(f.loop("row", extent)) for extent in extents[:outer]]
            to = f.let(_dot(row, self._dst_strides[:outer], target), "to")
            at = f.let(_dot(row, staging.strides[:outer]), "from")
            head = f.let(ex.minimum(ex.binary("&", -(self._buffers.dst_address + to), LINE - 1), length), "head")
            lines = f.let(ex.binary(">>", length - head, 6), "lines")
            done = f.let(head + lines * LINE, "done")
            with f.when(ex.ge(head, 1)):
                if warm: f.run("prefetch_to_write", f.address(dst, to))
                else: f.run("copy_part", f.address(dst, to), f.address(stage, at), head)
            if not warm:
              with f.loop("line", lines) as line:
                f.run("stream_line", *(f.address(m, p + head + line * LINE) for m, p in ((dst, to), (stage, at))))
            with f.when(ex.ge(length - done, 1)):
                if warm: f.run("prefetch_to_write", f.address(dst, to + done))
                else: f.run("copy_part", f.address(dst, to + done), f.address(stage, at + done), length - done)
