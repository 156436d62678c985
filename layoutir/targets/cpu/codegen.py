"""A schedule as a TIR module: an entry that starts threads, and a worker that takes tasks."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from layoutir.arith import expr as ex
from layoutir.arith.expr import IntLike
from layoutir.targets.cpu.loops import Buffers, write_task
from layoutir.targets.cpu.machine import LINE
from layoutir.targets.cpu.runtime import MAX_THREADS, WORKER, llvm_helpers
from layoutir.targets.cpu.schedule import Schedule
from layoutir.tir import native
from layoutir.tir.builder import FunctionBuilder

TENSOR_ENTRY = "main"
ADDRESS_ENTRY = "at_addresses"

# Enough to even out threads that start late or run slowly, few enough to keep prefetches useful.
_BATCHES_PER_THREAD = 24


@dataclass(frozen=True)
class Signature:
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    dtype: str


def generate(schedule: Schedule, threads: int | None, signature: Signature | None) -> Any:
    """With a signature the entry takes two tensors; otherwise, their addresses."""
    tables: dict[str, list[int]] = {}
    worker = _worker(schedule, tables)
    f = FunctionBuilder(TENSOR_ENTRY if signature else ADDRESS_ENTRY)
    if signature is None:
        src, dst = f.integer_param("src"), f.integer_param("dst")
    else:
        x = f.tensor_param("x", signature.input_shape, signature.dtype)
        y = f.tensor_param("y", signature.output_shape, signature.dtype)
        src, dst = f.as_address(x), f.as_address(y)
    count: IntLike = min(schedule.useful_threads, threads or MAX_THREADS, MAX_THREADS)
    if threads is None and count != 1:
        count = f.let(ex.maximum(ex.minimum(count, f.ask("usable_cores")), 1), "threads")
    batch = ex.ceildiv(schedule.tasks, _BATCHES_PER_THREAD * count)
    taken = f.ask("run_job", src, dst, batch, count)
    f.check(ex.ge(taken, schedule.tasks), "MemoryError", "no memory for the staging buffer")
    entry = f.finish("", llvm_helpers(schedule.machine, tables))
    return native.module_of({f.name: entry, WORKER: worker})


def _worker(schedule: Schedule, tables: dict[str, list[int]]) -> Any:
    f = FunctionBuilder(WORKER)
    job = f.pointer_param("job")
    src, dst, batch = (f.ask("job_word", job, k) for k in range(3))
    allocation = stage = None
    if schedule.stage_bytes:
        # With room to align it, and for the vectors that read a little past either end of a row.
        allocation = f.call_for_pointer("malloc", schedule.stage_bytes + 3 * LINE)
        start = f.as_address(allocation)
        with f.when(ex.eq(start, 0)):
            f.leave()
        stage = f.memory(f.as_pointer(ex.binary("&", start + 2 * LINE - 1, -LINE)), "stage")
    buffers = Buffers(
        f.memory(f.as_pointer(src), "src"), f.memory(f.as_pointer(dst), "dst"), dst, stage, tables
    )
    is_aligned = ex.eq(ex.binary("&", dst, LINE - 1), 0)
    with f.loop("turn", schedule.tasks + 1):
        first = f.ask("take_tasks", job, batch)
        with f.when(ex.ge(first, schedule.tasks)):
            if schedule.streams:
                f.run("store_fence")
            if allocation is not None:
                f.run("free", allocation)
            f.leave()
        with f.loop("task", ex.minimum(batch, schedule.tasks - first)) as step:
            for box in schedule.boxes:
                with ExitStack() as otherwise:
                    if box.aligned is not None:
                        with f.when(is_aligned):
                            write_task(f, box.aligned, buffers, first + step, schedule.tasks)
                        otherwise.enter_context(f.when(ex.negate(is_aligned)))
                    write_task(f, box.general, buffers, first + step, schedule.tasks)
    f.leave()
    return f.finish()
