"""Choose a box's tile: the few cells, contiguous on both sides, that move through registers.

A guard or detour on axes that lie wholly inside the tile is worked out here, once, and becomes
part of the shuffles. The others are left to run time, and their axes have a tile size of 1.

The choice is made on a stand-in for the box that has only constants. A stride that is known only at
run time stands as a huge power of 2, so that no vector spans it and offsets can be read back.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.expr.evaluate import evaluate_on_grid
from layoutir.plan import shuffles
from layoutir.plan.boxes import ANY_BYTES, Box
from layoutir.plan.estimates import usual
from layoutir.plan.shuffles import Content, Literal, Network, Shuffle, Splice, Store, VectorLoad
from layoutir.plan.splices import FieldSource, Planes, field_sources

_WIDEST_LANE = 8
_MOST_IRREGULAR_CELLS = 256
_LOOP_COST = 4
_UNROLLED_BYTES = 128
_RUN_TIME_FORMULA_COST = 4
_CROSSING_COST = 3
_OPERATIONS_PER_VECTOR = 10
_FAR_BITS, _BITS_PER_FAR_AXIS = 70, 16
# A symbolic axis that never grows this long, such as a ragged edge, stays outside the tile.
_SHORTEST_SYMBOLIC_AXIS = 64
LONG = 1001


@dataclass(frozen=True)
class Vectors:
    """A machine's registers: their bytes, how many a tile may fill, and how they shuffle."""

    width: int
    count: int
    in_halves: bool = False
    """Whether a shuffle is slower if it crosses the middle of a vector."""


@dataclass(frozen=True)
class Tile:
    sizes: tuple[int, ...]
    network: Network
    detours: tuple[Expr, ...]
    fills: tuple[tuple[Expr, Network], ...]
    """Guards left to run time, each with the network that fills a whole tile."""
    lanes_per_cell: int
    _: KW_ONLY
    unbroken: Expr = ex.TRUE
    """Where its first cell does not meet this, the tile is moved one `cell` at a time."""
    cell: Tile | None = None
    by_formula: bool = False
    """Whether it is one byte, whose fields are worked out at run time in place of the network."""

    def offset_of(self, cell: int, strides: Sequence[IntLike]) -> tuple[IntLike, int]:
        """A `Store`'s byte offset under these strides: its symbolic part, and its constant one."""
        cell, lane = divmod(cell, self.lanes_per_cell)
        far: IntLike = 0
        near = lane * self.network.unit
        for size, stride in zip(reversed(self.sizes), reversed(strides), strict=True):
            cell, step = divmod(cell, size)
            if isinstance(stride, int):
                near += step * stride
            elif step:
                far = far + step * stride
        return far, near

    def source_of(self, load: VectorLoad, strides: Sequence[IntLike]) -> tuple[IntLike, int]:
        """The same for a `VectorLoad`, given the source strides that the tile was chosen for."""
        digits = (load.offset + (1 << _FAR_BITS - 1)) >> _FAR_BITS
        far = load.far
        for k, stride in enumerate(strides):
            if step := (digits >> _BITS_PER_FAR_AXIS * k) % (1 << _BITS_PER_FAR_AXIS):
                far = far + step * stride
        return far, load.offset - (digits << _FAR_BITS)

    @property
    def leading(self) -> Tile:
        """The tile as it reads the box's own source."""
        return self

    @property
    def bytes_read(self) -> int:
        return self.network.unit * sum(
            v.lanes for v in self.network.values if isinstance(v, VectorLoad)
        )


class _Axis(NamedTuple):
    var: Expr
    extent: int
    src: int
    dst: int
    is_symbolic: bool


class SampleBox(NamedTuple):
    axes: tuple[_Axis, ...]
    detours: tuple[Expr, ...]
    fills: tuple[tuple[Expr, bytes], ...]
    itemsize: int
    fields: tuple[FieldSource, ...] = ()


def choose_tile(
    box: Box, itemsize: int, vectors: Vectors, line: int = 0, longest: int = LONG
) -> Tile:
    """The tile with the fewest operations per cell among those that fit in the registers.

    Given a `line`, only tiles that try to write that many consecutive bytes are considered. A tile
    takes at most `longest` cells along a symbolic axis, and serves only sizes that have as many.
    """
    return _choose(stand_in(box, itemsize, longest), vectors, line)


def stand_in(box: Box, itemsize: int, longest: int) -> SampleBox:
    def known(stride: IntLike, k: int) -> int:
        return stride if isinstance(stride, int) else 1 << _FAR_BITS + _BITS_PER_FAR_AXIS * k

    def extent(n: IntLike) -> int:
        return (
            n if isinstance(n, int) else longest if max(usual(n)) >= _SHORTEST_SYMBOLIC_AXIS else 1
        )

    last = len(box.axes) - 1
    axes = tuple(
        _Axis(
            a.var,
            extent(a.extent),
            known(a.src, k),
            known(a.dst, last - k),
            isinstance(a.extent, Expr),
        )
        for k, a in enumerate(box.axes)
    )
    return SampleBox(axes, box.detours, box.fills, itemsize, field_sources(box))


@lru_cache(maxsize=64)
def _choose(box: SampleBox, vectors: Vectors, line: int) -> Tile:
    options = dict.fromkeys(_options(box, vectors.width, line))
    single = (tuple(1 for _ in box.axes), frozenset[Expr](), max(vectors.width, box.itemsize))
    fitting = [
        (sizes, inside, width)
        for sizes, inside, width in options
        # Being rid of a formula is worth a few spilled registers.
        if math.prod(sizes) * box.itemsize <= vectors.count * width * (2 if inside else 1)
        and knows_fields(box, inside)
    ]
    tiles = [build(box, vectors, *option) for option in (*fitting, single)]
    longest = _OPERATIONS_PER_VECTOR * vectors.count
    return min(tiles, key=lambda t: (len(t.network.values) > longest, _cost(box, vectors, t)))


def _operations(network: Network, vectors: Vectors) -> float:
    """Stores count twice, since cores do about half as many of them as of loads or shuffles."""
    total, half = 2.0 * len(network.stores), 16 // network.unit
    for value in network.values:
        if not isinstance(value, Shuffle):
            total += (
                value.operations if isinstance(value, Splice) else not isinstance(value, Literal)
            )
            continue
        operands = [network.values[k] for k in value.operands]
        if value.picks == tuple(range(len(value.picks))) and isinstance(operands[-1], VectorLoad):
            total += 0.25
        elif vectors.in_halves and len(value.picks) > half:
            narrow = any(network.lanes(k) <= half for k in value.operands)
            crosses = any(p // half % 2 != lane // half for lane, p in enumerate(value.picks))
            total += _CROSSING_COST if narrow or crosses else 1
        else:
            total += 1
    return total


def _cost(box: SampleBox, vectors: Vectors, tile: Tile) -> float:
    """Operations for the whole box. The last tile on a ragged axis overlaps the one before."""
    return tile_count(box, tile) * tile_cost(tile, vectors)


def tile_count(box: SampleBox, tile: Tile) -> int:
    return math.prod(-(-axis.extent // t) for axis, t in zip(box.axes, tile.sizes, strict=True))


def tile_cost(tile: Tile, vectors: Vectors) -> float:
    formulas = _RUN_TIME_FORMULA_COST * (len(tile.detours) + len(tile.fills) + 2 * tile.by_formula)
    return _operations(tile.network, vectors) + _LOOP_COST + formulas


def _formulas(box: SampleBox) -> list[frozenset[Expr]]:
    """The variables of each detour, and those of all guards together, since they have an order."""
    own = [_inputs(*(guard for guard, _ in box.fills)), *map(_inputs, box.detours)]
    return [*own, _field_inputs(box)]


def _field_inputs(box: SampleBox) -> frozenset[Expr]:
    return _inputs(*(formula for field in box.fields for formula in field.formulas))


def knows_fields(box: SampleBox, inside: frozenset[Expr]) -> bool:
    """Whether a tile with these axes inside it can be derived. Otherwise bytes go `by_formula`."""
    return _field_inputs(box) <= inside


def _inputs(*formulas: Expr) -> frozenset[Expr]:
    """What has no value until run time."""
    return frozenset([*ex.variables(*formulas), *ex.lookups(*formulas, unknown=True)])


def irregular_axes(box: SampleBox) -> tuple[frozenset[Expr], frozenset[Expr]]:
    """The axes that a formula names, and those of them that are short enough to lie in a tile."""
    groups: list[frozenset[Expr]] = []
    for variables in filter(None, _formulas(box)):
        linked = [group for group in groups if group & variables]
        groups = [g for g in groups if g not in linked] + [variables.union(*linked)]
    irregular, small = frozenset[Expr]().union(*groups), frozenset[Expr]()
    constant = {axis.var for axis in box.axes if not axis.is_symbolic}
    groups = [group for group in groups if group <= constant]
    for group in sorted(groups, key=lambda g: max(a.dst for a in box.axes if a.var in g)):
        if math.prod(a.extent for a in box.axes if a.var in small | group) <= _MOST_IRREGULAR_CELLS:
            small |= group
    return irregular, small


def _options(
    box: SampleBox, vector_bytes: int, line: int
) -> Iterator[tuple[tuple[int, ...], frozenset[Expr], int]]:
    """(tile sizes, the irregular axes that lie inside, bytes in a vector)."""
    irregular, small = irregular_axes(box)
    widths = [w for w in (vector_bytes, vector_bytes // 2, vector_bytes // 4) if w >= 16]
    for inside, src_width, dst_width, src_exact, dst_exact in itertools.product(
        {small: 0, frozenset(): 0}, widths, widths, (True, False), (True, False)
    ):
        sizes = {axis: axis.extent if axis.var in inside else 1 for axis in box.axes}
        free = [axis for axis in box.axes if axis.var in inside or axis.var not in irregular]
        writes, reads = [(a, a.dst) for a in free], [(a, abs(a.src)) for a in free if a.src]
        grow(sizes, writes, box.itemsize, line or dst_width, dst_exact or bool(line), slack=1)
        grow(sizes, reads, box.itemsize, src_width, src_exact, slack=4)
        yield tuple(sizes.values()), inside, max(src_width, dst_width)
        if math.prod(sizes.values()) * box.itemsize < _UNROLLED_BYTES:
            writes = [(axis, stride) for axis, stride in writes if not axis.is_symbolic]
            grow(sizes, writes, box.itemsize, _UNROLLED_BYTES, exact=True, slack=1)
            if all(axis.extent % sizes[axis] == 0 for axis, _ in writes):
                yield tuple(sizes.values()), inside, max(src_width, dst_width)


def grow(
    sizes: dict[_Axis, int],
    strides: list[tuple[_Axis, int]],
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
        if sizes[axis] < axis.extent or axis.is_symbolic:
            return


def _offsets(sizes: Sequence[int], strides: Sequence[int]) -> list[int]:
    offsets = [0]
    for size, stride in zip(sizes, strides, strict=True):
        offsets = [offset + k * stride for offset in offsets for k in range(size)]
    return offsets


def build(
    box: SampleBox, vectors: Vectors, sizes: tuple[int, ...], inside: frozenset[Expr], width: int
) -> Tile:
    def derive(contents: Sequence[Content], targets: Sequence[int], unit: int) -> Network:
        arguments = contents, targets, unit, width // unit
        halved = shuffles.derive_by_halves(*arguments) if vectors.in_halves and width > 16 else None
        found = [shuffles.derive(*arguments), *([halved] if halved else [])]
        return min(found, key=lambda option: _operations(option, vectors))

    return tile_of(box, sizes, inside, derive)


def tile_of(
    box: SampleBox,
    sizes: tuple[int, ...],
    inside: frozenset[Expr],
    derive: Callable[[Sequence[Content], Sequence[int], int], Network],
) -> Tile:
    """`derive` is given what each lane must hold, its byte in the output, and its size."""
    unit = min(box.itemsize, _WIDEST_LANE)
    starts = range(0, box.itemsize, unit)
    fixed = [detour for detour in box.detours if _inputs(detour) <= inside]
    late_detours = tuple(detour for detour in box.detours if detour not in fixed)
    if not knows_fields(box, inside):
        one_byte = Network(1, [VectorLoad(0, 1)], [Store(0, 0)])
        return Tile(sizes, one_byte, late_detours, (), 1, by_formula=True)
    fills_are_fixed = _formulas(box)[0] <= inside
    fills = box.fills if fills_are_fixed else ()
    grid = {axis.var: range(size) for axis, size in zip(box.axes, sizes, strict=True)}
    detours, *guards = (
        values.ravel().tolist()
        for values in evaluate_on_grid([sum(fixed, ex.as_expr(0)), *(g for g, _ in fills)], grid)
    )
    sources = _offsets(sizes, [axis.src for axis in box.axes])
    targets = [at + k for at in _offsets(sizes, [axis.dst for axis in box.axes]) for k in starts]

    def network(cells: Sequence[Content]) -> Network:
        lanes = [x + k if isinstance(x, int) else x[k : k + unit] for x in cells for k in starts]
        return derive(lanes, targets, unit)

    if box.fields:
        planes, offsets = Planes(), [at + more for at, more in zip(sources, detours, strict=True)]
        imagined = network(planes.contents(box.fields, grid, offsets))
        return Tile(sizes, planes.on_memory(imagined), late_detours, (), 1)
    cells = [
        next((data for (_, data), holds in zip(fills, guards, strict=True) if holds[k]), at + more)
        for k, (at, more) in enumerate(zip(sources, detours, strict=True))
    ]
    # Lanes that nobody uses repeat a neighbour, which costs no blend.
    used = [cell for cell in cells if cell != ANY_BYTES] or [bytes(box.itemsize)]
    cells = list(
        itertools.accumulate(cells, lambda a, b: a if b == ANY_BYTES else b, initial=used[0])
    )[1:]
    late = [fill for fill in box.fills if not fills_are_fixed and fill[1] != ANY_BYTES]
    moving, marks = network(cells), bytes(range(1, box.itemsize + 1))
    blank = network([marks] * len(cells)) if late else moving
    return Tile(
        sizes,
        moving,
        late_detours,
        tuple((guard, _refilled(blank, marks, data)) for guard, data in late),
        len(starts),
    )


def _refilled(network: Network, old: bytes, new: bytes) -> Network:
    """The network that fills a tile with `new` cells, from the one for `old` cells."""
    unit = network.unit
    lanes = {old[k : k + unit]: new[k : k + unit] for k in range(0, len(old), unit)}
    values = [
        Literal(tuple(lanes.get(x, x) for x in value.lanes))
        if isinstance(value, Literal)
        else value
        for value in network.values
    ]
    return replace(network, values=values)
