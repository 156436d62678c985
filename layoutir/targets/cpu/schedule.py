"""Decide how a box moves: its tile, its block, and whether blocks are staged and streamed.

An output larger than the cache is written with non-temporal stores, which skip reading the old
line but want whole, aligned lines. So tiles go to a small staging buffer first, and its rows are
then streamed out at whatever alignment the output has.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from layoutir.plan import Axis, Box, Plan
from layoutir.plan.tiles import Tile, choose_tile
from layoutir.targets.cpu.machine import LINE, Machine

STAGE_BYTES = 64 << 10
DST_RUN = 1024
SRC_RUN = 1024
BLOCK_BYTES = 16 << 10
_SHORTEST_STREAM = 256
_TASK_BYTES = 512 << 10
_THREAD_BYTES = 1 << 20
_TINY_BOX_BYTES = 1024
_MOST_VECTORS = 32


@dataclass(frozen=True)
class Staging:
    """A block in the staging buffer: rows that are each contiguous in the output."""

    strides: tuple[int, ...]
    row_axis: int
    """A row covers the block along this axis and all later ones."""
    size: int


@dataclass(frozen=True)
class BoxSchedule:
    box: Box
    tile: Tile
    block: tuple[int, ...]
    staging: Staging | None

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(-(-axis.extent // b) for axis, b in zip(self.box.axes, self.block, strict=True))

    @property
    def order(self) -> list[int]:
        """Axes from the outermost loop in: by the input's strides, so that reads stay sequential."""
        axes = self.box.axes
        return sorted(range(len(axes)), key=lambda k: -(abs(axes[k].src) or axes[k].dst))


@dataclass(frozen=True)
class Schedule:
    """Task t of `tasks` does that share of each box's blocks, so that neighbours run together."""

    machine: Machine
    boxes: tuple[BoxSchedule, ...]
    tasks: int
    useful_threads: int

    @property
    def stage_bytes(self) -> int:
        return max((box.staging.size for box in self.boxes if box.staging), default=0)


def make_schedule(plan: Plan, machine: Machine) -> Schedule:
    total = plan.output_bytes
    streams = 2 * total > machine.cache_bytes
    boxes = tuple(_schedule_box(box, plan.itemsize, machine, streams) for box in plan.boxes)
    return Schedule(machine, boxes, max(total // _TASK_BYTES, 1), max(total // _THREAD_BYTES, 1))


def _schedule_box(box: Box, itemsize: int, machine: Machine, streams: bool) -> BoxSchedule:
    is_tiny = box.cells * itemsize < _TINY_BOX_BYTES
    tile = choose_tile(box, itemsize, machine.vector_bytes, 4 if is_tiny else _MOST_VECTORS)
    block = _choose_block(box, tile, itemsize)
    return BoxSchedule(box, tile, block, _stage(box, block, itemsize) if streams else None)


def _run(strides: list[tuple[int, int]], block: list[int], axes: tuple[Axis, ...], itemsize: int) -> tuple[int, int | None]:
    """The bytes that a block covers without a gap on one side, and the axis that would extend them."""
    span = itemsize
    for stride, k in strides:
        if stride > max(span, LINE):
            break
        span = max(span, stride * block[k])
        if block[k] < axes[k].extent:
            return span, k
    return span, None


def _choose_block(box: Box, tile: Tile, itemsize: int) -> tuple[int, ...]:
    """Grow the tile along whichever side has the shorter run, for as long as it fits the stage."""
    axes, block = box.axes, list(tile.sizes)
    writes = sorted((axis.dst, k) for k, axis in enumerate(axes))
    reads = sorted((abs(axis.src), k) for k, axis in enumerate(axes) if axis.src)

    def grow(k: int) -> bool:
        """To the next size that cuts the axis evenly."""
        n, t = axes[k].extent, tile.sizes[k]
        parts = -(-n // block[k])
        size = min(-(-n // (parts * 2 // 3 * t)) * t, n)
        size = size if size > block[k] else min(block[k] + t, n)
        fits = math.prod(block) // block[k] * size * itemsize <= STAGE_BYTES
        block[k] = size if fits else block[k]
        return fits

    full: set[int | None] = {None}
    while True:
        runs = [(_run(side, block, axes, itemsize), goal) for side, goal in ((writes, DST_RUN), (reads, SRC_RUN))]
        short = [(span / goal, k) for (span, k), goal in runs if k is not None and k not in full]
        if not short or (min(short)[0] >= 1 and math.prod(block) * itemsize >= BLOCK_BYTES):
            break
        if not grow(min(short)[1]):
            full.add(min(short)[1])
    for _, k in reads + writes:
        while block[k] < axes[k].extent and math.prod(block) * itemsize < BLOCK_BYTES and grow(k):
            pass
    return tuple(block)


def _stage(box: Box, block: tuple[int, ...], itemsize: int) -> Staging | None:
    axes, row_axis, row = box.axes, len(box.axes), itemsize
    while row_axis > 0 and axes[row_axis - 1].dst == row:
        row_axis -= 1
        row *= block[row_axis]
        if block[row_axis] < axes[row_axis].extent:
            break
    if row < _SHORTEST_STREAM:
        return None
    # An odd number of lines between rows keeps them from fighting over cache sets.
    size = (-(-row // LINE) | 1) * LINE
    strides = [axis.dst for axis in axes]
    for k in reversed(range(row_axis)):
        strides[k], size = size, size * block[k]
    return Staging(tuple(strides), row_axis, size)
