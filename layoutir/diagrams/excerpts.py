"""Which cells of a tile are drawn, so that both they and their places in memory fit a given room.

An index is a few digits, and so is an address. If some values of each digit are taken, the cells
make a full grid in both panels.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from layoutir.caching import cached_property
from layoutir.diagrams.grids import cell_width, length_of
from layoutir.diagrams.model import Coordinates, joined
from layoutir.diagrams.scene import CELL_HEIGHT
from layoutir.diagrams.tiling import Tiling
from layoutir.layouts.digits import flat_index

_MOST_VALUES, _MOST_CELLS, _SHORTEST_ROW, _MOST_LENGTHS = 16, 1024, 4, 4


class Room(NamedTuple):
    width: float
    height: float
    overlay_letters: int
    """The length of an overlay's labels, or 0."""


class _Digit(NamedTuple):
    axis: int
    base: int
    stride: int
    wanted: list[int]
    """Its values, the most telling first."""


@dataclass(frozen=True)
class Excerpt:
    """Of the cells in a `window`, those with these `indices`. Memory has rows of `length` cells."""

    tiling: Tiling
    window: Sequence[range]
    indices: Sequence[Sequence[int]]
    length: int

    @cached_property
    def axes(self) -> list[int]:
        """Those that vary. The last runs across the logical panel, and the others down it."""
        return [k for k, span in enumerate(self.window) if len(span) > 1] or [len(self.window) - 1]

    @cached_property
    def offsets(self) -> np.ndarray:
        """Of each cell of the logical panel."""
        return self.tiling.offsets(np.ix_(*self.indices)).reshape(
            -1, len(self.indices[self.axes[-1]])
        )

    @cached_property
    def start(self) -> int:
        """The address of the first row of memory."""
        corner = self.tiling.offsets([span[:1] for span in self.window]).item()
        return int(min(corner, self.offsets.min())) // self.length * self.length

    @cached_property
    def logical(self) -> tuple[Coordinates, list[Coordinates]]:
        """The panel's shape, and the rows and columns that it shows."""
        shape, shown = [], []
        for group in (self.axes[:-1], self.axes[-1:]):
            extents = [len(self.window[k]) for k in group]
            steps = ([i - self.window[k][0] for i in self.indices[k]] for k in group)
            shape.append(math.prod(extents))
            shown.append(tuple(flat_index(x, extents) for x in itertools.product(*steps)))
        return tuple(shape), shown

    @cached_property
    def memory(self) -> tuple[Coordinates, list[Coordinates]]:
        at = (self.offsets - self.start).ravel().tolist()
        rows, columns = {x // self.length for x in at}, {x % self.length for x in at}
        return (max(rows) + 1, self.length), [tuple(sorted(rows)), tuple(sorted(columns))]

    @property
    def fullness(self) -> float:
        return self.offsets.size / math.prod(map(len, self.memory[1]))

    def excess(self, room: Room) -> float:
        """How far the two panels, side by side, stand out."""
        last = [self.indices[k][-1] for k in self.axes]
        labels = (
            ("0" * room.overlay_letters,) * 2
            if room.overlay_letters
            else (str(self.offsets.max() - self.start), joined(last))
        )
        width, excess = 0.0, 0.0
        for (shape, shown), label, tick in zip(
            (self.logical, self.memory), labels, (last[-1], self.length), strict=True
        ):
            width += length_of(shown[1], shape[1], cell_width(len(label), len(str(tick))))
            excess += max(length_of(shown[0], shape[0], CELL_HEIGHT) / room.height - 1, 0)
        return excess + max(width / room.width - 1, 0)


def _digits(
    tiling: Tiling, window: Sequence[range], radices_of: Callable[[int, int], list[int]]
) -> list[_Digit]:
    """The last tile keeps the last cell of the data, and the padding next to it."""
    digits, is_last = [], all(span.stop >= n for span, n in zip(window, tiling.shape, strict=True))
    is_ragged = tiling.padded != tiling.shape
    for axis, span in enumerate(window):
        radices, end = radices_of(axis, len(span)), tiling.shape[axis] - span.start
        marks = [end - 1, 0, *[end] * (end < len(span))] if is_last else [0]
        marks = marks if is_ragged or any(span.start for span in window) else [0]
        for k, radix in enumerate(radices):
            base = math.prod(radices[:k])
            wanted = [
                *(i // base % radix for i in marks),
                1,
                radix - 1,
                *range(min(radix, _MOST_VALUES)),
            ]
            # Of a vector that a swizzle keeps whole, one cell says all.
            if (
                tiling.is_swizzled
                and k == 0
                and radix > 2
                and radices[2:]
                and axis == len(window) - 1
            ):
                wanted = wanted[:1]
            digits.append(
                _Digit(axis, base, tiling.stride(axis, base), list(dict.fromkeys(wanted)))
            )
    return digits


def _row_lengths(tiling: Tiling, digits: Sequence[_Digit], cells: int) -> list[int]:
    """The rows of the physical tensor come first."""
    if tiling.is_swizzled:
        return [tiling.tile[-1]]
    physical = (math.prod(tiling.physical[k:]) for k in range(len(tiling.physical) - 1, 0, -1))
    ends = sorted(
        x for digit in digits for x in (digit.stride, digit.stride * (max(digit.wanted) + 1))
    )
    lengths = dict.fromkeys(n for n in (*physical, *ends) if _SHORTEST_ROW <= n <= cells)
    return list(lengths)[: 2 * _MOST_LENGTHS] or [max(min(cells, 16), 1)]


@dataclass(frozen=True)
class _Fitting:
    """A search for how many values of each digit to take."""

    whole: Excerpt
    digits: Sequence[_Digit]
    room: Room
    minds_holes: bool

    def _taking(self, counts: Sequence[int]) -> Excerpt:
        indices = [[span.start] for span in self.whole.window]
        for (axis, base, _, wanted), count in zip(self.digits, counts, strict=True):
            own = (i + base * x for i in indices[axis] for x in wanted[:count])
            indices[axis] = sorted(i for i in own if i in self.whole.window[axis])
        return replace(self.whole, indices=indices)

    def _reduced(self, counts: list[int]) -> list[int] | None:
        """The digit with most values gives way, if that helps and leaves no hole in memory."""
        is_large, tried = math.prod(counts) > _MOST_CELLS, []
        if not (excess := is_large or self._taking(counts).excess(self.room)):
            return None
        for k, count in ((k, count) for k, count in enumerate(counts) if count > 1):
            less = [*counts[:k], count - max(count // 4, 1), *counts[k + 1 :]]
            found = None if is_large or not self.minds_holes else self._taking(less)
            gains = (found.excess(self.room) < excess, found.fullness) if found else ()
            tried.append(((*gains, count, self.digits[k].stride), less))
        return max(tried)[1] if tried else None

    def best(self) -> Excerpt:
        counts = [min(len(digit.wanted), _MOST_VALUES) for digit in self.digits]
        while less := self._reduced(counts):
            counts = less
        return self._taking(counts)


def excerpt_of(tiling: Tiling, window: Sequence[range], room: Room | None) -> Excerpt:
    """Without a `room`, all of the window is taken."""
    digits = _digits(tiling, window, tiling.radices)
    lengths = _row_lengths(tiling, digits, math.prod(map(len, window)))
    found = [Excerpt(tiling, window, window, n) for n in lengths]
    if room:
        found = [_Fitting(whole, digits, room, True).best() for whole in found]
        if tiling.is_swizzled and found[0].offsets.size < min(
            _MOST_VALUES, math.prod(map(len, window))
        ):
            # A rotation has no digits, so neighbours are taken as they come.
            plain = _digits(tiling, window, lambda _, extent: [extent])
            return _Fitting(found[0], plain, room, False).best()

    def worth(excerpt: Excerpt) -> float:
        rows, columns = map(len, excerpt.memory[1])
        cells = excerpt.offsets.size if room else min(rows, columns) / max(rows, columns)
        is_physical = len(tiling.physical) > 1 and excerpt.length == lengths[0]
        return cells * excerpt.fullness**2 * (1 + is_physical)

    return max(found, key=worth)
