"""Blocks: the groups of tiles that are moved together, sized for long runs on both sides."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from layoutir.plan import Box
from layoutir.plan.shuffles import Load
from layoutir.plan.tiles import Tile
from layoutir.targets.cpu.machine import LINE


@dataclass(frozen=True)
class BlockGoals:
    """Consecutive bytes to write and to read, and the bounds on a block's own size."""

    write_run: int
    read_run: int
    least: int
    most: int


def loop_order(box: Box) -> list[int]:
    """Axes from the outermost loop in: by the input's strides, so that reads stay sequential."""
    return sorted(range(len(box.axes)), key=lambda k: -(abs(box.axes[k].src) or box.axes[k].dst))


def choose_block(box: Box, tile: Tile, itemsize: int, goals: BlockGoals) -> tuple[int, ...]:
    """Grow the tile along whichever side is further from its goal, for as long as it fits."""
    axes, block = box.axes, list(tile.sizes)
    writes = sorted((axis.dst, k) for k, axis in enumerate(axes))
    reads = sorted((abs(axis.src), k) for k, axis in enumerate(axes) if axis.src)

    def run(side: list[tuple[int, int]]) -> tuple[int, int | None]:
        """The bytes that the block covers without a gap, and the axis that would extend them."""
        span = itemsize
        for stride, k in side:
            if stride > max(2 * span, LINE):
                break
            span = max(span, stride * block[k])
            if block[k] < axes[k].extent:
                return span, k
        return span, None

    def grow(k: int) -> bool:
        """To the next size that cuts the axis evenly."""
        n, t = axes[k].extent, tile.sizes[k]
        parts = -(-n // block[k]) * 3 // 4
        size = min(max(-(-n // (parts * t)) * t, block[k] + t), n)
        fits = math.prod(block) // block[k] * size * itemsize <= goals.most
        block[k] = size if fits else block[k]
        return fits

    full: set[int | None] = {None}
    while True:
        sides = [(*run(writes), goals.write_run), (*run(reads), goals.read_run)]
        short = [(span / goal, k) for span, k, goal in sides if k not in full and span < goal]
        if not short:
            break
        k = min(short)[1]
        if k is not None and not grow(k):
            full.add(k)
    for k in reversed(loop_order(box)):
        while block[k] < axes[k].extent and math.prod(block) * itemsize < goals.least and grow(k):
            pass
    return tuple(block)


def lines_read(box: Box, tile: Tile, block: tuple[int, ...]) -> list[int]:
    """An offset from a block's first source cell into each cache line that it reads."""
    loads = [value for value in tile.network.values if isinstance(value, Load)]
    if tile.detours or not loads:
        return []
    ends = [(load.offset, load.offset + load.lanes * tile.network.unit - 1) for load in loads]
    offsets = np.array(ends).ravel()
    for axis, size, extent in zip(box.axes, tile.sizes, block, strict=True):
        corners = np.minimum(np.arange(0, extent, size), extent - size)
        offsets = np.unique(np.add.outer(corners * axis.src, offsets))
    # The block's alignment is not known, so step by lines from the start of each run to its end.
    runs = np.split(offsets, np.flatnonzero(np.diff(offsets) > LINE) + 1)
    return [x for run in runs for x in (*range(int(run[0]), int(run[-1]), LINE), int(run[-1]))]
