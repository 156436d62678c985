"""The shared derivation of shuffles, with each step an HVX instruction.

A merge may leave lanes anywhere. It takes the instruction that brings them nearest to their goals,
so a transpose needs nothing but `vshuff`, and whatever is left is mended once, at the output.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from layoutir.plan import shuffles
from layoutir.plan.shuffles import Content, LanePlace, Literal, Network, Output, Router, VectorLoad
from layoutir.targets.hexagon import permutes
from layoutir.targets.hexagon.permutes import VECTOR, Instruction

# A merge scores a point for each bit of the lane numbers that it leaves right, or one of these.
_IN_PLACE, _ONLY_TURNED = 20, 10
_ALREADY_PAID = 2.5
_NEEDS_MASK = 0.5
_PROBES = 8


def _scores(places: np.ndarray, goals: np.ndarray, lanes: int) -> np.ndarray:
    """For each row of `places`."""
    wrong = np.bitwise_or.reduce(places ^ goals, axis=1)
    shifts = (places - goals) % lanes
    is_turned = (shifts == shifts[:, :1]).all(axis=1)
    right_bits = np.bitwise_count(~wrong & (lanes - 1))
    return np.where(wrong == 0, _IN_PLACE, np.where(is_turned, _ONLY_TURNED, right_bits)) * 1.0


def _without_collisions(
    values: Sequence[int], holders: dict[int, LanePlace]
) -> list[tuple[int, int]]:
    """Pairs of values whose needed lanes differ. The farthest apart tend to share one mask."""
    used = dict.fromkeys(values, 0)
    for value, lane in holders.values():
        if value in used:
            used[value] |= 1 << lane
    pairs, left = [], list(values)
    while left:
        a, middle = left.pop(0), len(left) // 2
        b = next((b for b in left[middle:] + left[:middle] if not used[a] & used[b]), None)
        if b is not None:
            left.remove(b)
            pairs.append((a, b))
    return pairs


class HvxRouter(Router):
    _blends_first = False

    def __init__(self, network: Network) -> None:
        super().__init__(network, network.width)
        self._unit, self._numbers = network.unit, dict[Instruction, int]()
        bits = range(self.lanes.bit_length() - 1)
        self._masks = [{k for k in range(self.lanes) if k >> bit & 1} for bit in reversed(bits)]
        self._siblings: dict[tuple[int, int], list[int]] = {}

    def _add(self, instruction: Instruction) -> int:
        if instruction not in self._numbers:
            self._numbers[instruction] = self.network.add(instruction)
        return self._numbers[instruction]

    def first_half(self, outputs: int) -> int:
        return shuffles.power_above(outputs) // 2

    def _rearranged(self, value: int, sources: Mapping[int, int]) -> int:
        for step in permutes.rearrangement(sources, self._unit):
            value = self._add(replace(step, operands=(value,)))
        return value

    def _blended(self, a: int, b: int, of_a: set[int], of_b: set[int]) -> int:
        """There are four registers for masks, so one that is already in use is best."""
        for mask in self._masks:
            for operands, left, taken in (((a, b), of_a, of_b), ((b, a), of_b, of_a)):
                if taken <= mask and not left & mask:
                    from_second = [k in mask for k in range(self.lanes)]
                    return self._add(permutes.blend(*operands, from_second, self._unit))
        self._masks.append(min(of_b, of_a, key=len))
        return self._blended(a, b, of_a, of_b)

    def merge_pairs(
        self,
        values: Sequence[int],
        holders: dict[int, LanePlace],
        goals: dict[int, int],
        lanes: int,
    ) -> None:
        if self._blends_first:
            pairs = _without_collisions(values, holders)
            # While several outputs are left, a merge that moves lanes may spoil later blends.
            if pairs or len(goals) > self.lanes:
                values = [pair[side] for side in (0, 1) for pair in pairs]
        super().merge_pairs(values, holders, goals, lanes)

    def merge(self, places: Sequence[LanePlace], goals: Sequence[int]) -> tuple[int, Sequence[int]]:
        values, lanes = np.array(places).T
        a, wanted = places[0][0], np.array(goals)
        in_b = values != a
        b = int(values[in_b][0])
        score, operands, row, found = max(
            self._best_form((a, b), lanes + self.lanes * in_b, wanted),
            self._best_form((b, a), lanes + self.lanes * ~in_b, wanted),
            key=lambda option: option[0],
        )
        if score < _IN_PLACE:
            blend_score, apart = self._apart(lanes, in_b, wanted)
            if blend_score > score or (self._blends_first and (apart == lanes).all()):
                moves = dict(zip(apart[in_b].tolist(), lanes[in_b].tolist(), strict=True))
                lanes_of = set(apart[~in_b].tolist()), set(moves)
                return self._blended(a, self._rearranged(b, moves), *lanes_of), apart.tolist()
        form = permutes.pair_forms(self._unit)[0][row]
        if form.op != "valign":
            self._siblings.setdefault(operands, []).append(row ^ 1)
        return self._add(permutes.on_pair(operands, form, self._unit)), found.tolist()

    def _best_form(
        self, operands: tuple[int, int], lanes: np.ndarray, goals: np.ndarray
    ) -> tuple[float, tuple[int, int], int, np.ndarray]:
        table = permutes.pair_forms(self._unit)[2]
        probes = lanes[np.linspace(0, lanes.size - 1, _PROBES).astype(int)]
        rows = np.flatnonzero((table[:, probes] >= 0).all(axis=1))
        places = table[rows][:, lanes]
        keeps_all = (places >= 0).all(axis=1)
        rows, places = rows[keeps_all], places[keeps_all]
        if not rows.size:
            return -np.inf, operands, 0, lanes
        scores = _scores(places, goals, self.lanes)
        for sibling in self._siblings.get(operands, ()):
            scores[rows == sibling] += _ALREADY_PAID
        best = int(scores.argmax())
        return scores[best], operands, int(rows[best]), places[best]

    def _apart(
        self, lanes: np.ndarray, in_b: np.ndarray, goals: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """New lanes for b's elements that a does not use, so that the two can be blended."""
        is_free = np.ones(self.lanes, bool)
        is_free[lanes[~in_b]] = False
        turned = (lanes + np.arange(self.lanes)[:, None] * in_b) % self.lanes
        shifts = np.flatnonzero(is_free[turned[:, in_b]].all(axis=1))
        if shifts.size:
            shifts = shifts[:1] if self._blends_first and shifts[0] == 0 else shifts
            scores = _scores(turned[shifts], goals, self.lanes) - _NEEDS_MASK - (shifts != 0)
            return scores.max(), turned[shifts[scores.argmax()]]
        apart = lanes.copy()
        apart[in_b] = np.flatnonzero(is_free)[: in_b.sum()]
        return -_IN_PLACE, apart

    def assemble(
        self, wanted: Sequence[Content], holders: dict[int, LanePlace], goals: dict[int, int]
    ) -> int:
        while len(values := shuffles.values_of(holders)) > 1:
            self.merge_pairs(values, holders, goals, self.lanes)
        sources = {lane: holders[x][1] for lane, x in enumerate(wanted) if isinstance(x, int)}
        fills = {lane: x for lane, x in enumerate(wanted) if isinstance(x, bytes)}
        data = self._rearranged(values[0], sources) if sources else -1
        if not fills:
            return data
        # Unused lanes repeat the first, so that most fills are one word in every lane.
        first = next(iter(fills.values()))
        literal = Literal(tuple(fills.get(lane, first) for lane in range(self.lanes)))
        number = self.network.add(literal)
        return self._blended(data, number, set(sources), set(fills)) if sources else number


class BlendingRouter(HvxRouter):
    """Lanes that do not collide are merged where they are."""

    _blends_first = True


def ends_of(
    contents: Sequence[Content],
    targets: Sequence[int],
    unit: int,
    reach: int | None,
    by_source: bool,
) -> tuple[list[list[int]], list[Output]]:
    """The elements of each load, which spans gaps of up to `reach` lanes, and the outputs.

    With no `reach`, loads are aligned if the first is. Outputs are halved in the order of their
    sources, if `by_source`, and otherwise in their own.
    """
    sources, lanes = sorted({x for x in contents if isinstance(x, int)}), VECTOR // unit
    loads: list[list[int]] = []
    if (
        reach is None
        and sources
        and sources[0] == 0
        and sources[-1] < 2**31
        and not any(x % unit for x in sources)
    ):
        for line, own in itertools.groupby(sources, lambda x: x - x % VECTOR):
            loads.append(sorted({line, *own}))
    else:
        for run in shuffles.runs(sources, unit, reach or 1):
            for k in run:
                if k == run.start or sources[k] - loads[-1][0] >= VECTOR:
                    loads.append([])
                loads[-1].append(sources[k])
    outputs: list[Output] = [
        (start, contents[start : min(start + lanes, run.stop)])
        for run in shuffles.runs(targets, unit, 1)
        for start in run[::lanes]
    ]
    if by_source:
        outputs.sort(
            key=lambda output: min((x for x in output[1] if isinstance(x, int)), default=0)
        )
    return loads, outputs


def interleaved(outputs: Sequence[Output], unit: int) -> list[Output]:
    """A halfway point for outputs that each take a few strided cells from all rows of the source.

    Its vectors have each row in the lanes that the outputs have it in, but with consecutive cells.
    Interleaves reach that. With an odd stride, an output's cells then lie in different lanes.
    """
    first, count = outputs[0][1], len(outputs)
    sources = sorted({x for _, wanted in outputs for x in wanted if isinstance(x, int)})
    rows = [sources[run.start : run.stop] for run in shuffles.runs(sources, unit, 1)]
    row_of: dict[Content, int] = {x: number for number, row in enumerate(rows) for x in row}
    order = [row_of.get(x) for x in first]
    shares = [order.count(number) for number in range(len(rows))]
    is_regular = all(len(row) == n * count for row, n in zip(rows, shares, strict=True))
    if not is_regular or len(rows) < 2 or max(shares) < 2 or count & count - 1 == 0:
        return []
    ranks = [order[:lane].count(number) for lane, number in enumerate(order)]
    places = list(zip(first, order, ranks, strict=True))
    return [
        (0, [fill if n is None else rows[n][v * shares[n] + k] for fill, n, k in places])
        for v in range(count)
    ]


def derive(
    loads: Sequence[Sequence[int]],
    outputs: Sequence[Output],
    unit: int,
    router: type[HvxRouter],
    halfway: Sequence[Output] = (),
) -> Network:
    network, holders = Network(unit, width=VECTOR // unit), dict[int, LanePlace]()
    for row in loads:
        load = network.add(VectorLoad(row[0], (row[-1] - row[0]) // unit + 1))
        holders.update({x: (load, (x - row[0]) // unit) for x in row})
    if halfway:
        HvxRouter(network).route(halfway, holders)
        for (_, wanted), store in zip(halfway, network.stores, strict=True):
            holders.update(
                {x: (store.value, k) for k, x in enumerate(wanted) if isinstance(x, int)}
            )
        network.stores.clear()
    router(network).route(outputs, holders)
    return network
