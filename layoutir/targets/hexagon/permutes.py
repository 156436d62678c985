"""What HVX's permutations do to lanes, and the controls that make them do what is wanted.

A lane has `unit` bytes. Controls are in bytes, as the instructions take them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from layoutir.plan.shuffles import Shuffle

VECTOR = 128


@dataclass(frozen=True)
class Instruction(Shuffle):
    """`picks` follow from the control, so a proof of the tile covers the control too."""

    op: str
    control: int | bytes
    half: int = 0
    """Which vector of the pair that `vshuff` and `vdeal` give."""


class Form(NamedTuple):
    op: str
    control: int
    half: int = 0


def _exchanged(lanes: int, offsets: Sequence[int]) -> np.ndarray:
    """For each offset, lane k + offset of the low vector changes place with lane k of the high."""
    pair = np.arange(2 * lanes)
    for offset in offsets:
        k = np.flatnonzero(np.arange(lanes) & offset == 0)
        pair[k + offset], pair[lanes + k] = pair[lanes + k], pair[k + offset]
    return pair.reshape(2, lanes)


def _offsets(lanes: int, rising: bool) -> list[int]:
    return [1 << bit for bit in range(lanes.bit_length() - 1)][:: 1 if rising else -1]


@cache
def pair_forms(unit: int) -> tuple[list[Form], np.ndarray, np.ndarray]:
    """Each instruction on (low, high) with a scalar control; its picks; and where each lane goes.

    A lane that is dropped goes to -1.
    """
    lanes, forms, picks = VECTOR // unit, [], []
    for control in sorted(range(1, lanes), key=int.bit_count):
        for op in ("vshuff", "vdeal")[: control.bit_count()]:
            offsets = [n for n in _offsets(lanes, op == "vshuff") if control & n]
            forms += [Form(op, control * unit, half) for half in (0, 1)]
            picks += list(_exchanged(lanes, offsets))
    for shift in range(1, lanes):
        forms.append(Form("valign", shift * unit))
        picks.append(np.arange(shift, shift + lanes))
    places = np.full((len(forms), 2 * lanes), -1, np.int16)
    np.put_along_axis(places, np.array(picks), np.arange(lanes, dtype=np.int16)[None], 1)
    return forms, np.array(picks), places


def on_pair(operands: tuple[int, int], form: Form, unit: int) -> Instruction:
    forms, picks, _ = pair_forms(unit)
    return Instruction(operands, tuple(picks[forms.index(form)].tolist()), *form)


def _per_byte(values: Sequence[int], unit: int) -> bytes:
    return np.repeat(np.array(values, np.uint8), unit).tobytes()


def rotation(value: int, shift: int, unit: int) -> Instruction:
    """Lane k comes from lane k + shift."""
    lanes = VECTOR // unit
    picks = tuple((k + shift) % lanes for k in range(lanes))
    return Instruction((value,), picks, "vror", shift % lanes * unit)


def blend(a: int, b: int, from_b: Sequence[bool], unit: int) -> Instruction:
    picks = tuple(k + len(from_b) * taken for k, taken in enumerate(from_b))
    return Instruction((a, b), picks, "vmux", _per_byte([255 * x for x in from_b], unit))


def _delta(value: int, op: str, controls: Sequence[int], unit: int) -> Instruction:
    """At each offset, a lane whose control has that bit takes the lane at its number ^ offset."""
    picks = list(range(len(controls)))
    for offset in _offsets(len(controls), op == "vrdelta"):
        picks = [picks[k ^ (control & offset)] for k, control in enumerate(controls)]
    return Instruction((value,), tuple(picks), op, _per_byte([c * unit for c in controls], unit))


def _delta_controls(sources: Mapping[int, int], lanes: int, rising: bool) -> list[int] | None:
    """There is one path from each source to its lane. None if two paths collide."""
    controls = [0] * lanes
    for offset in _offsets(lanes, not rising):
        earlier: dict[int, int] = {}
        for lane, source in sources.items():
            controls[lane] |= (turn := (lane ^ source) & offset)
            if earlier.setdefault(lane ^ turn, source) != source:
                return None
        sources = earlier
    return controls


def _middles(sources: Mapping[int, int], lanes: int) -> dict[int, int]:
    """For each lane, where its source stands halfway through a Beneš network."""
    spare = iter(sorted(set(range(lanes)) - set(sources.values())))
    paths = [[sources[k] if k in sources else next(spare), k] for k in range(lanes)]
    for offset in _offsets(lanes, rising=True):
        by_start, by_end = ({path[side]: k for k, path in enumerate(paths)} for side in (0, 1))
        turns: dict[int, int] = {}
        for k in range(lanes):
            # Two paths that share a switch at either end take different halves.
            while k not in turns:
                neighbour = by_start[paths[k][0] ^ offset]
                turns[k], turns[neighbour] = 0, offset
                k = by_end[paths[neighbour][1] ^ offset]
        paths = [[end & ~offset | turns[k] for end in path] for k, path in enumerate(paths)]
    return {lane: paths[lane][0] for lane in sources}


def rearrangement(sources: Mapping[int, int], unit: int) -> list[Instruction]:
    """The fewest steps, each on the result of the last, after which lane k holds `sources[k]`."""
    lanes = VECTOR // unit
    shifts = {(source - lane) % lanes for lane, source in sources.items()}
    if len(shifts) == 1:
        return [rotation(0, shift, unit) for shift in shifts if shift]
    for op in ("vdelta", "vrdelta"):
        if controls := _delta_controls(sources, lanes, op == "vrdelta"):
            return [_delta(0, op, controls, unit)]
    if len(set(sources.values())) == len(sources):
        middles = _middles(sources, lanes)
        first = _delta_controls({middles[k]: x for k, x in sources.items()}, lanes, rising=True)
        second = _delta_controls(middles, lanes, rising=False)
        if first and second:
            return [_delta(0, "vrdelta", first, unit), _delta(0, "vdelta", second, unit)]
    # A table lookup, which alone can repeat lanes freely. It numbers the even bytes first.
    picks = tuple(sources.get(lane, 0) for lane in range(lanes))
    places = (pick * unit + k for pick in picks for k in range(unit))
    return [Instruction((0,), picks, "vlut", bytes(at // 2 + at % 2 * 64 for at in places))]
