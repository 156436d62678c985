"""Choose a box's tile: the few cells, contiguous on both sides, that move through registers.

A guard or detour on axes that lie wholly inside the tile is worked out here, once, and becomes
part of the shuffles. The others are left to run time, and their axes have a tile size of 1.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from layoutir.arith import expr as ex
from layoutir.arith.evaluate import evaluate_on_grid
from layoutir.arith.expr import Expr
from layoutir.plan import shuffles
from layoutir.plan.boxes import Axis, Box
from layoutir.plan.shuffles import Content, Literal, Network

_WIDEST_LANE = 8
_MOST_IRREGULAR_CELLS = 256
_LOOP_COST = 2
_RUN_TIME_FORMULA_COST = 4


@dataclass(frozen=True)
class Tile:
    sizes: tuple[int, ...]
    network: Network
    detours: tuple[Expr, ...]
    fills: tuple[tuple[Expr, Network], ...]
    """Guards left to run time, each with the network that fills a whole tile."""
    lanes_per_cell: int

    def offset_of(self, cell: int, strides: Sequence[int]) -> int:
        """The byte offset of a `Store`'s cell, under these strides of the box's axes."""
        *index, lane = np.unravel_index(cell, (*self.sizes, self.lanes_per_cell))
        return (
            sum(int(i) * s for i, s in zip(index, strides, strict=True))
            + int(lane) * self.network.unit
        )

    @property
    def operations(self) -> int:
        values = sum(not isinstance(value, Literal) for value in self.network.values)
        return values + len(self.network.stores)


def choose_tile(
    box: Box, itemsize: int, vector_bytes: int, most_vectors: int, line: int = 0
) -> Tile:
    """The tile with the fewest operations per cell among those of at most `most_vectors` vectors.

    Given a `line`, only tiles that try to write that many consecutive bytes are considered.
    """
    options = dict.fromkeys(_options(box, itemsize, vector_bytes, line))
    single = (tuple(1 for _ in box.axes), frozenset[Expr](), max(vector_bytes, itemsize))
    fitting = [o for o in options if math.prod(o[0]) * itemsize <= most_vectors * o[2]]
    tiles = [_build(box, itemsize, *option) for option in (*fitting, single)]
    return min(tiles, key=lambda tile: (tile.operations > 10 * most_vectors, _cost(box, tile)))


def _cost(box: Box, tile: Tile) -> float:
    """Operations for the whole box. The last tile on a ragged axis overlaps the one before."""
    count = math.prod(-(-axis.extent // t) for axis, t in zip(box.axes, tile.sizes, strict=True))
    formulas = len(tile.detours) + len(tile.fills)
    extra_for_stores = len(tile.network.stores)
    return count * (
        tile.operations + extra_for_stores + _LOOP_COST + _RUN_TIME_FORMULA_COST * formulas
    )


def _formulas(box: Box) -> list[frozenset[Expr]]:
    """The variables of each detour, and those of all guards together, since they have an order."""
    guards = frozenset(ex.variables(*(guard for guard, _ in box.fills)))
    return [guards, *(frozenset(ex.variables(detour)) for detour in box.detours)]


def _options(
    box: Box, itemsize: int, vector_bytes: int, line: int
) -> Iterator[tuple[tuple[int, ...], frozenset[Expr], int]]:
    """(tile sizes, the irregular axes that lie inside, bytes in a vector)."""
    groups: list[frozenset[Expr]] = []
    for variables in filter(None, _formulas(box)):
        linked = [group for group in groups if group & variables]
        groups = [g for g in groups if g not in linked] + [variables.union(*linked)]
    irregular, small = frozenset[Expr]().union(*groups), frozenset[Expr]()
    for group in sorted(groups, key=lambda g: max(a.dst for a in box.axes if a.var in g)):
        if math.prod(a.extent for a in box.axes if a.var in small | group) <= _MOST_IRREGULAR_CELLS:
            small |= group
    widths = [w for w in (vector_bytes, vector_bytes // 2, vector_bytes // 4) if w >= 16]
    for inside, src_width, dst_width in itertools.product(
        {small: 0, frozenset(): 0}, widths, widths
    ):
        for src_exact, dst_exact in itertools.product((True, False), repeat=2):
            sizes = {axis: axis.extent if axis.var in inside else 1 for axis in box.axes}
            free = [axis for axis in box.axes if axis.var in inside or axis.var not in irregular]
            _grow(
                sizes,
                [(a, a.dst) for a in free],
                itemsize,
                line or dst_width,
                dst_exact or bool(line),
                slack=1,
            )
            _grow(
                sizes,
                [(a, abs(a.src)) for a in free if a.src],
                itemsize,
                src_width,
                src_exact,
                slack=4,
            )
            yield tuple(sizes.values()), inside, max(src_width, dst_width)


def _grow(
    sizes: dict[Axis, int],
    strides: list[tuple[Axis, int]],
    itemsize: int,
    width: int,
    exact: bool,
    slack: int,
) -> None:
    """Grow `sizes` until they span a vector on one side; if `exact`, a whole number of vectors."""
    span = itemsize
    for axis, stride in sorted(strides, key=lambda pair: pair[1]):
        if stride > slack * span or (span >= width and not (exact and span % width)):
            return
        wanted = width // math.gcd(stride, width) if exact else -(-width // stride)
        sizes[axis] = min(max(sizes[axis], wanted), axis.extent)
        span = max(span, stride * sizes[axis])
        if sizes[axis] < axis.extent:
            return


def _build(
    box: Box, itemsize: int, sizes: tuple[int, ...], inside: frozenset[Expr], width: int
) -> Tile:
    unit = min(itemsize, _WIDEST_LANE)
    starts = range(0, itemsize, unit)
    fixed = [detour for detour in box.detours if inside.issuperset(ex.variables(detour))]
    fills_are_fixed = _formulas(box)[0] <= inside
    fills = box.fills if fills_are_fixed else ()
    source = sum((axis.src * axis.var for axis in box.axes), sum(fixed, ex.as_expr(0)))
    target = sum((axis.dst * axis.var for axis in box.axes), ex.as_expr(0))
    grid = {axis.var: range(size) for axis, size in zip(box.axes, sizes, strict=True)}
    sources, places, *guards = (
        values.ravel().tolist()
        for values in evaluate_on_grid([source, target, *(g for g, _ in fills)], grid)
    )
    targets = [place + start for place in places for start in starts]

    def network(cells: Sequence[Content]) -> Network:
        lanes = [x + k if isinstance(x, int) else x[k : k + unit] for x in cells for k in starts]
        return shuffles.derive(lanes, targets, unit, width // unit)

    cells = [
        next((data for (_, data), holds in zip(fills, guards, strict=True) if holds[k]), offset)
        for k, offset in enumerate(sources)
    ]
    late = (
        () if fills_are_fixed else tuple((g, network([data] * len(cells))) for g, data in box.fills)
    )
    return Tile(
        sizes, network(cells), tuple(d for d in box.detours if d not in fixed), late, len(starts)
    )
