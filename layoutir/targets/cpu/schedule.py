"""Decide how each box moves: its tile, its block, and the kind of store.

An output that fits in the cache gets ordinary stores. A larger one gets non-temporal stores, which
skip reading the old line but are fast only on whole lines. Tiles that write whole lines do so
straight from registers, if the output turns out to be aligned. All others go to a staging buffer,
whose rows are then streamed out while the next block is prefetched.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from layoutir.plan import Box, Plan
from layoutir.plan.tiles import Tile, choose_tile
from layoutir.targets.cpu.blocks import BlockGoals, choose_block, lines_read
from layoutir.targets.cpu.machine import LINE, Machine

_CACHED = BlockGoals(write_run=256, read_run=256, least=8 << 10, most=16 << 10)
_DIRECT = BlockGoals(write_run=512, read_run=2048, least=16 << 10, most=256 << 10)
_STAGED = BlockGoals(write_run=2048, read_run=512, least=8 << 10, most=128 << 10)
_SHORTEST_ROW = 128
_TASK_BYTES = 256 << 10
_THREAD_BYTES = 1 << 20
_SMALL_BOX_BYTES = 1024
_STREAMED_BOX_BYTES = 64 << 10
_MOST_VECTORS = 16


@dataclass(frozen=True)
class Staging:
    """A block in the staging buffer, as rows that are each contiguous in the output."""

    strides: tuple[int, ...]
    row_axis: int
    """A row covers the block along this axis and all later ones."""
    size: int
    prefetches: tuple[int, ...]


@dataclass(frozen=True)
class Route:
    box: Box
    tile: Tile
    block: tuple[int, ...]
    streams: bool = False
    staging: Staging | None = None

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(
            -(-axis.extent // b) for axis, b in zip(self.box.axes, self.block, strict=True)
        )


@dataclass(frozen=True)
class BoxSchedule:
    """`aligned`, if there is one, is taken when the output starts on a cache line."""

    general: Route
    aligned: Route | None = None


@dataclass(frozen=True)
class Schedule:
    """Task t of `tasks` does that share of each box's blocks, so that neighbours run together."""

    machine: Machine
    boxes: tuple[BoxSchedule, ...]
    tasks: int
    useful_threads: int
    streams: bool

    @property
    def stage_bytes(self) -> int:
        return max(
            (box.general.staging.size for box in self.boxes if box.general.staging), default=0
        )


def make_schedule(plan: Plan, machine: Machine) -> Schedule:
    total = plan.output_bytes
    streams = 2 * total > machine.cache_bytes
    # A box is too small to be worth streaming only in proportion to what the cache holds.
    least = min(_STREAMED_BOX_BYTES, machine.cache_bytes)
    boxes = tuple(
        _schedule_box(box, plan.itemsize, machine, streams and box.cells * plan.itemsize >= least)
        for box in plan.boxes
    )
    return Schedule(
        machine, boxes, max(total // _TASK_BYTES, 1), max(total // _THREAD_BYTES, 1), streams
    )


def _schedule_box(box: Box, itemsize: int, machine: Machine, streams: bool) -> BoxSchedule:
    vectors = 4 if box.cells * itemsize < _SMALL_BOX_BYTES else _MOST_VECTORS
    tile = choose_tile(box, itemsize, machine.vector_bytes, vectors)
    general = Route(box, tile, choose_block(box, tile, itemsize, _CACHED))
    if not streams:
        return BoxSchedule(general)
    block = choose_block(box, tile, itemsize, _STAGED)
    staging = _stage(box, tile, block, itemsize)
    if staging is not None:
        general = Route(box, tile, block, streams=True, staging=staging)
    if not _writes_whole_lines(box, tile):
        tile = choose_tile(box, itemsize, machine.vector_bytes, vectors, LINE)
    if not _writes_whole_lines(box, tile):
        return BoxSchedule(general)
    return BoxSchedule(
        general, Route(box, tile, choose_block(box, tile, itemsize, _DIRECT), streams=True)
    )


def _writes_whole_lines(box: Box, tile: Tile) -> bool:
    """Whether each tile, in an aligned output, fills whole lines with aligned vectors."""
    strides = [axis.dst for axis in box.axes]
    steps = [
        a.dst * math.gcd(t, a.extent)
        for a, t in zip(box.axes, tile.sizes, strict=True)
        if t < a.extent
    ]
    if any(offset % LINE for offset in (box.dst, *steps)):
        return False
    network, filled = tile.network, dict[int, int]()
    for store in network.stores:
        offset, size = (
            tile.offset_of(store.cell, strides),
            network.lanes(store.value) * network.unit,
        )
        if size < 16 or offset % size:
            return False
        filled[offset // LINE] = filled.get(offset // LINE, 0) + size
    return set(filled.values()) == {LINE}


def _stage(box: Box, tile: Tile, block: tuple[int, ...], itemsize: int) -> Staging | None:
    axes, row_axis, row = box.axes, len(box.axes), itemsize
    while row_axis > 0 and axes[row_axis - 1].dst == row:
        row_axis -= 1
        row *= block[row_axis]
        if block[row_axis] < axes[row_axis].extent:
            break
    if row < _SHORTEST_ROW:
        return None
    # An odd number of lines between rows keeps them from fighting over cache sets.
    size = (-(-row // LINE) | 1) * LINE
    strides = [axis.dst for axis in axes]
    for k in reversed(range(row_axis)):
        strides[k], size = size, size * block[k]
    return Staging(tuple(strides), row_axis, size, tuple(lines_read(box, tile, block)))
