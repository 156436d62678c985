"""Where a loop asks the L2 cache for the source of a later turn."""

from __future__ import annotations

import math
from dataclasses import dataclass

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.plan.estimates import typical
from layoutir.targets.hexagon.movers import Mover
from layoutir.targets.hexagon.permutes import VECTOR

# `l2fetch` has 16 bits for each of a block's stride, width and height.
FIELD = 1 << 16
_ENOUGH_BYTES, _MOST_BYTES, _BYTES_AHEAD = 2 << 10, 64 << 10, 8 << 10
_MOST_TURNS_AHEAD = 4


@dataclass(frozen=True)
class Prefetch:
    """In the loop over axis `level`, a block of the source that a later turn reads."""

    level: int
    cells_ahead: int
    start: Expr
    """With that axis at the later turn's cell."""
    width: IntLike
    height: IntLike
    stride: IntLike


def _block(mover: Mover, level: int) -> tuple[IntLike, IntLike, IntLike, IntLike] | None:
    """(first byte, width, height, stride) of what one turn reads, if that is a single block."""
    extents = [*mover.sizes[: level + 1], *(axis.extent for axis in mover.box.axes[level + 1 :])]
    first: IntLike = 0
    sides: list[tuple[IntLike, IntLike]] = []
    for axis, extent in zip(mover.box.axes, extents, strict=True):
        if extent != 1 and axis.src != 0:
            is_turned = typical(axis.src) < 0
            first += (extent - 1) * axis.src if is_turned else 0
            sides.append((-axis.src if is_turned else axis.src, extent))
    width: IntLike = mover.itemsize
    height: IntLike = 1
    pitch: IntLike = 0
    for stride, extent in sorted(sides, key=lambda side: typical(side[0])):
        if height == 1 and typical(stride) <= typical(width) + VECTOR:
            width = width + (extent - 1) * stride
        elif height == 1 or typical(stride) == typical(height * pitch):
            height, pitch = height * extent, stride if height == 1 else pitch
        else:
            return None
    # A field of 0 would cancel it, so even one row has a stride.
    return first, width, height, width if height == 1 else pitch


def choose_prefetch(mover: Mover, reach: tuple[IntLike, IntLike] | None) -> Prefetch | None:
    """The innermost loop whose turns read enough, or else the one that reads most.

    A start outside the input faults, so it is kept within the input's `reach`. If that is unknown,
    the start must be a cell that is read.
    """
    box, tile, found = mover.box, mover.tile, None
    if tile is None or not box.reads or (not reach and (box.fills or box.detours or mover.rows)):
        return None
    late = ex.variables(*tile.detours)
    for level in reversed(range(len(box.axes))):
        axis, count, block = box.axes[level], mover.counts[level], _block(mover, level)
        if block and typical(count) > 2 and (axis.src != 0 or axis.var in late):
            first, *sides = block
            size = math.prod(max(typical(n), 1) for n in sides[:2])
            if size > _MOST_BYTES or any(isinstance(n, int) and n >= FIELD for n in sides):
                break
            turns = min(-(-_BYTES_AHEAD // size), _MOST_TURNS_AHEAD, max(typical(count) // 4, 1))
            outer = (a.src * a.var for a in box.axes[: level + 1])
            inner = {a.var: 0 for a in box.axes[level + 1 :]}
            start = sum(
                (*outer, *ex.substitute_all(tile.detours, inner)), ex.as_expr(box.src + first)
            )
            if reach:
                start = ex.as_expr(ex.maximum(ex.minimum(start, reach[1] - 1), reach[0]))
            found = Prefetch(level, turns * mover.sizes[level], start, *sides)
            if size >= _ENOUGH_BYTES:
                break
        if axis.var in late:
            break
    return found
