"""Derive the vector loads, shuffles and stores that move one tile, from the tile's cells alone.

The outputs are halved again and again. For each half, two vectors that feed the same outputs are
merged whenever what the half needs of them fits in one. On a square transpose this finds the
usual rounds of interleaves, and it serves narrow axes, padding and swizzles unchanged.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from layoutir.arith.expr import IntLike

# What a lane must hold: the element at a byte offset of the source, or the bytes of a fill.
Content = int | bytes
LanePlace = tuple[int, int]
# The first cell of a vector to be stored, and what its lanes must hold.
Output = tuple[int, Sequence[Content]]


@dataclass(frozen=True)
class VectorLoad:
    offset: int
    lanes: int
    far: IntLike = 0
    """A further offset that depends on sizes."""


@dataclass(frozen=True)
class Literal:
    lanes: tuple[bytes, ...]


@dataclass(frozen=True)
class Shuffle:
    """Lanes picked from the concatenation of one or two earlier values."""

    operands: tuple[int, ...]
    picks: tuple[int, ...]


@dataclass(frozen=True)
class Splice:
    """In each byte, `flip` XORed with bits of each operand: shifted left, and then masked."""

    operands: tuple[int, ...]
    shifts: tuple[int, ...]
    masks: tuple[int, ...]
    flip: int

    @property
    def operations(self) -> int:
        return sum(map(bool, (*self.shifts, self.flip))) + len(self.operands)


@dataclass(frozen=True)
class Store:
    """Write a value at the tile's cell number `cell`, counting lanes in output order."""

    cell: int
    value: int
    lanes: int | None = None
    """How many of its first lanes, if not all."""


@dataclass
class Network:
    """Values are numbered by their place in `values`. Each lane has `unit` bytes."""

    unit: int
    values: list[VectorLoad | Literal | Shuffle | Splice] = field(default_factory=list)
    stores: list[Store] = field(default_factory=list)
    width: int = 0
    """The lanes of every value, on a machine with one size of vector. A load may fill fewer."""

    def lanes(self, number: int) -> int:
        value = self.values[number]
        if isinstance(value, VectorLoad):
            return self.width or value.lanes
        if isinstance(value, Splice):
            return self.lanes(value.operands[0])
        return len(value.lanes if isinstance(value, Literal) else value.picks)

    def rounds(self) -> list[int]:
        """For each value, the most shuffles that lie between a load and it."""
        found: list[int] = []
        for value in self.values:
            operands = value.operands if isinstance(value, Shuffle) else ()
            found.append(max((found[k] + 1 for k in operands), default=0))
        return found

    def add(self, value: VectorLoad | Literal | Shuffle | Splice) -> int:
        if isinstance(value, Literal) and value in self.values:
            return self.values.index(value)
        self.values.append(value)
        return len(self.values) - 1

    def gather(self, places: Sequence[LanePlace], lanes: int) -> int:
        """A value of `lanes` lanes that starts with these (value, lane) places of two values."""
        operands = tuple(dict.fromkeys(value for value, _ in places))
        second = self.lanes(operands[0])
        picks = [lane if value == operands[0] else second + lane for value, lane in places]
        if len(operands) == 1 and lanes == second and picks == list(range(lanes)):
            return operands[0]
        return self.add(Shuffle(operands, (*picks, *picks[-1:] * (lanes - len(picks)))))


def _power_below(n: int) -> int:
    return 1 << n.bit_length() - 1


def power_above(n: int) -> int:
    return 1 << (n - 1).bit_length()


def runs(offsets: Sequence[int], unit: int, reach: int) -> Iterator[range]:
    """Stretches of offsets in which each lies at most `reach` whole lanes after the last."""
    gaps = (b - a for a, b in pairwise(offsets))
    breaks = [k for k, gap in enumerate(gaps, 1) if gap % unit or not 0 < gap <= reach * unit]
    return (range(a, b) for a, b in pairwise([0, *breaks, len(offsets)]) if a < b)


def _windows(wanted: Sequence[int], lanes: int) -> Iterator[tuple[int, int]]:
    """(start, width) with widths that are powers of 2, covering `wanted` but nothing outside it."""
    widest = min(lanes, _power_below(wanted[-1] - wanted[0] + 1))
    covered = wanted[0]
    for first in wanted:
        if first >= covered:
            last = max(w for w in wanted if w < first + widest)
            width = power_above(last - first + 1)
            start = min(first, wanted[-1] + 1 - width)
            covered = start + width
            yield start, width


def derive(contents: Sequence[Content], targets: Sequence[int], unit: int, lanes: int) -> Network:
    """The network that puts `contents[k]` at byte `targets[k]`."""
    network, holders = Network(unit), dict[int, LanePlace]()
    sources = sorted({content for content in contents if isinstance(content, int)})
    for run in runs(sources, unit, max(lanes // 2, 1)):
        base = sources[run.start]
        for start, width in _windows([(sources[k] - base) // unit for k in run], lanes):
            load = network.add(VectorLoad(base + start * unit, width))
            for lane in range(width):
                holders.setdefault(base + (start + lane) * unit, (load, lane))
    Router(network, lanes).route(_outputs(contents, targets, unit, lanes), holders)
    return network


def _outputs(
    contents: Sequence[Content], targets: Sequence[int], unit: int, lanes: int
) -> list[Output]:
    return [
        (start, contents[start : start + width])
        for run in runs(targets, unit, 1)
        for start, width in _windows(run, lanes)
    ]


def derive_by_halves(
    contents: Sequence[Content], targets: Sequence[int], unit: int, lanes: int
) -> Network | None:
    """Like `derive`, but no shuffle crosses the middle of a vector, which is slow in AVX2.

    The low and the high halves of the outputs each get a network. If the two differ only in what
    they load, they run side by side in the same vectors.
    """
    outputs, half = _outputs(contents, targets, unit, lanes), lanes // 2
    if any(len(wanted) != lanes for _, wanted in outputs):
        return None
    apart = [(k * lanes + lane) * unit for k in range(len(outputs)) for lane in range(half)]
    low, high = (
        derive([x for _, wanted in outputs for x in wanted[at : at + half]], apart, unit, half)
        for at in (0, half)
    )
    if low.stores != high.stores or len(low.values) != len(high.values):
        return None
    network, numbers = Network(unit), list[int]()
    for number, (a, b) in enumerate(zip(low.values, high.values, strict=True)):
        if not low.lanes(number) == high.lanes(number) == half:
            return None
        both: VectorLoad | Literal | Shuffle
        if isinstance(a, VectorLoad) and isinstance(b, VectorLoad):
            both = VectorLoad(a.offset, lanes)
            if b.offset != a.offset + half * unit:
                both = Shuffle((network.add(a), network.add(b)), tuple(range(lanes)))
        elif isinstance(a, Literal) and isinstance(b, Literal):
            both = Literal(a.lanes + b.lanes)
        elif isinstance(a, Shuffle) and isinstance(b, Shuffle) and a.operands == b.operands:
            sides = ((0, a.picks), (half, b.picks))
            picks = tuple(p // half * lanes + at + p % half for at, side in sides for p in side)
            both = Shuffle(tuple(numbers[k] for k in a.operands), picks)
        else:
            return None
        numbers.append(network.add(both))
    network.stores = [Store(outputs[s.cell // half][0], numbers[s.value]) for s in low.stores]
    return network


class Router:
    """Adds the shuffles that take elements from where they are held to the outputs.

    A machine that cannot do every shuffle in one step overrides `merge` and `assemble`.
    """

    def __init__(self, network: Network, lanes: int) -> None:
        self.network, self.lanes = network, lanes

    def route(self, outputs: Sequence[Output], holders: dict[int, LanePlace]) -> None:
        goals: dict[int, int] = {}
        for _, wanted in outputs:
            for lane, x in enumerate(wanted):
                if isinstance(x, int):
                    goals.setdefault(x, lane)
        holders = {x: holders[x] for x in goals}
        if len(outputs) == 1:
            ((cell, wanted),) = outputs
            value = self.assemble(wanted, holders, goals)
            is_whole = len(wanted) == self.network.lanes(value)
            self.network.stores.append(Store(cell, value, None if is_whole else len(wanted)))
            return
        users: dict[int, set[int]] = {}
        for number, (_, wanted) in enumerate(outputs):
            for value in dict.fromkeys(holders[x][0] for x in wanted if isinstance(x, int)):
                users.setdefault(value, set()).add(number)
        alike: dict[frozenset[int], list[int]] = {}
        for value, numbers in users.items():
            alike.setdefault(frozenset(numbers), []).append(value)
        for shared, values in alike.items():
            if len(shared) > 1:
                self.merge_pairs(values, holders, goals, self.lanes)
        middle = self.first_half(len(outputs))
        for half in (outputs[:middle], outputs[middle:]):
            self.route(half, holders)

    def first_half(self, outputs: int) -> int:
        return outputs // 2

    def merge_pairs(
        self,
        values: Sequence[int],
        holders: dict[int, LanePlace],
        goals: dict[int, int],
        lanes: int,
    ) -> None:
        """Merge value k with value k + n/2, so each shuffle of a transpose is an interleave."""
        half = len(values) // 2
        pairs = list[list[int]]([] for _ in range(half))
        pair_of = dict(zip(values, pairs * 2, strict=False))
        for x, (value, _) in holders.items():
            if value in pair_of:
                pair_of[value].append(x)
        for moved in pairs:
            if len(moved) <= lanes:
                merged, places = self.merge([holders[x] for x in moved], [goals[x] for x in moved])
                holders.update({x: (merged, lane) for x, lane in zip(moved, places, strict=True)})

    def merge(self, places: Sequence[LanePlace], goals: Sequence[int]) -> tuple[int, Sequence[int]]:
        """One value with these lanes of two, and where each is in it. `goals` are lanes too."""
        return self.network.gather(places, power_above(len(places))), range(len(places))

    def assemble(
        self, wanted: Sequence[Content], holders: dict[int, LanePlace], goals: dict[int, int]
    ) -> int:
        fills = [x for x in wanted if isinstance(x, bytes)]
        literal = -1
        if fills:
            literal = self.network.add(
                Literal(tuple(x if isinstance(x, bytes) else fills[0] for x in wanted))
            )
        while len(values := values_of(holders)) + bool(fills) > 2:
            self.merge_pairs(values, holders, goals, len(wanted))
        places = [
            holders[x] if isinstance(x, int) else (literal, lane) for lane, x in enumerate(wanted)
        ]
        return self.network.gather(places, len(wanted))


def values_of(holders: dict[int, LanePlace]) -> list[int]:
    return list(dict.fromkeys(value for value, _ in holders.values()))
