"""The sizes of tile that are worth trying on a box, and the places to cut it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from layoutir.arith.expr import Expr, IntLike
from layoutir.plan import tiles
from layoutir.plan.estimates import typical
from layoutir.plan.tiles import SampleBox, Tile
from layoutir.targets.hexagon.movers import Mover, irregular_indices, longest
from layoutir.targets.hexagon.permutes import VECTOR

_MOST_JOINED_BYTES = 64 * VECTOR
_UNROLLED_BYTES = (8 * VECTOR, 16 * VECTOR, 32 * VECTOR)
# A network of so few rounds keeps few vectors live, and may be larger than the registers.
_SHALLOW_ROUNDS, _SHALLOW_BYTES = 3, 64 * VECTOR
_WASTE_WORTH_A_CUT, _MOST_CUTS, _LONGEST_PERIOD = 0.05, 2, 8


def least_shapes(box: SampleBox, read: int) -> Iterator[tuple[tuple[int, ...], frozenset[Expr]]]:
    """Tiles that write whole vectors and read runs of `read` bytes, and the formulas in them."""
    irregular, small = tiles.irregular_axes(box)
    for inside, exact in itertools.product({small: 0, frozenset(): 0}, (False, True)):
        sizes = {axis: axis.extent if axis.var in inside else 1 for axis in box.axes}
        free = [axis for axis in box.axes if axis.var in inside or axis.var not in irregular]
        tiles.grow(sizes, [(a, a.dst) for a in free], box.itemsize, VECTOR, True, slack=1)
        reads = [(axis, abs(axis.src)) for axis in free if axis.src]
        spanned = max((stride * sizes[a] for a, stride in reads if sizes[a] > 1), default=0)
        tiles.grow(sizes, reads, box.itemsize, read, exact, slack=8)
        yield tuple(sizes.values()), inside
        if exact and read < spanned <= _MOST_JOINED_BYTES:
            # Whole rows, end to end, need no unaligned load.
            tiles.grow(sizes, reads, box.itemsize, spanned, exact, slack=1)
            yield tuple(sizes.values()), inside


def unrolled_shapes(
    box: SampleBox, tile: Tile, inside: frozenset[Expr]
) -> Iterator[tuple[int, ...]]:
    """Larger tiles, which give each packet independent work."""
    irregular = tiles.irregular_axes(box)[0] - inside
    is_shallow = 0 < max(tile.network.rounds()) <= _SHALLOW_ROUNDS
    for size in (*_UNROLLED_BYTES, *[_SHALLOW_BYTES] * is_shallow):
        grown = list(tile.sizes)
        for k, axis in reversed(list(enumerate(box.axes))):
            times = size // (math.prod(grown) * box.itemsize)
            if times > 1 and axis.var not in irregular and (grown[k] > 1 or not axis.is_symbolic):
                count = -(-axis.extent // (grown[k] * times))
                steps = -(-axis.extent // (count * grown[k]))
                grown[k] = min(grown[k] * (times if axis.is_symbolic else steps), axis.extent)
        yield tuple(grown)


def _period(stride: IntLike) -> int:
    """After so many steps an address lies in a vector as it did before."""
    return VECTOR // math.gcd(stride, VECTOR) if isinstance(stride, int) else 1


def _keeps_fastest_axis(axes: Sequence[Any], itemsize: int) -> bool:
    """Otherwise shuffles outweigh unaligned loads, and a large tile is slow to route."""
    return any(axis.src == axis.dst == itemsize for axis in axes)


def aligned_shapes(
    box: SampleBox, least: Sequence[int], inside: frozenset[Expr]
) -> Iterator[tuple[int, ...]]:
    """Larger tiles, each of which starts on a vector of the source."""
    if not _keeps_fastest_axis(box.axes, box.itemsize):
        return
    fixed = tiles.irregular_axes(box)[0] - inside
    sizes = [
        size if a.is_symbolic or a.var in fixed else min(math.lcm(size, _period(a.src)), a.extent)
        for a, size in zip(box.axes, least, strict=True)
    ]
    yield tuple(sizes)
    if not (fixed or any(a.is_symbolic for a in box.axes)):
        yield tuple(a.extent for a in box.axes)
    rows = (a.src for a, size in zip(box.axes, sizes, strict=True) if size > 1)
    if any(stride > VECTOR and stride % VECTOR for stride in rows):
        # A row that starts inside a vector takes one more load, which a longer row shares.
        yield tuple(
            min(2 * size, a.extent) if size * a.src == VECTOR and not a.is_symbolic else size
            for a, size in zip(box.axes, sizes, strict=True)
        )


def cuts_of(best: Mover) -> list[dict[int, int]]:
    """The cell at which to cut each of some axes, so that tiles are aligned or need not overlap."""
    box, even, aligned = best.box, dict[int, int](), dict[int, int]()
    irregular = irregular_indices(box)
    can_align = _keeps_fastest_axis(box.axes, best.itemsize)
    for k, (axis, size) in enumerate(zip(box.axes, best.sizes, strict=True)):
        extent, period = longest(axis), _period(axis.src)
        stride = abs(typical(axis.src))
        if axis.var in irregular or (size == extent and extent * stride < 4 * VECTOR):
            continue
        if size < extent and -extent % size > _WASTE_WORTH_A_CUT * extent:
            even[k] = extent - extent % size
        if extent % period and period < extent:
            # The tiles of `aligned_shapes` may be two vectors long.
            step = 2 * period if stride < VECTOR and 2 * period < extent else period
            aligned[k] = extent - extent % step
            can_align &= period <= _LONGEST_PERIOD
    options = [even, aligned] if can_align and aligned != even else [even]
    return [cuts for cuts in options if 0 < len(cuts) <= _MOST_CUTS]
