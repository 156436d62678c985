"""How a map cuts a tensor into tiles, and what it pads, as found from some of its cells."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from layoutir.arith.expr.evaluate import Evaluator
from layoutir.caching import cached_property
from layoutir.diagrams.model import Coordinates
from layoutir.ir.maps.index_map import IndexMap
from layoutir.layouts.digits import flat_index

_LONGEST, _SAMPLES = 1024, 16
# What an axis counts, for the usual sets of names.
_NOUNS = (
    {"n": "images", "c": "channels", "d": "planes", "h": "rows", "w": "columns"},
    {
        "g": "groups",
        "o": "output channels",
        "i": "input channels",
        "d": "planes",
        "h": "rows",
        "w": "columns",
    },
    {"r": "rows", "c": "columns"},
)


def axis_noun(name: str, names: Sequence[str]) -> str:
    usual = (
        nouns for nouns in _NOUNS if set(names) <= set(nouns) and len(names) >= min(len(nouns), 3)
    )
    return next(usual, {}).get(name, f"along {name}")


class Tiling:
    """For a map without sizes, from a `shape` that has cells to the `physical` one."""

    def __init__(self, mapping: IndexMap, shape: Coordinates, physical: Coordinates) -> None:
        self.shape, self.physical = shape, physical
        self._params, self._evaluator = mapping.params, Evaluator(mapping.outputs)
        self.names = tuple(map(str, mapping.params))
        self._rng = np.random.default_rng(0)

    def places(self, index: Sequence[Any]) -> np.ndarray:
        """Physical indices along the first axis, from an array for each logical index."""
        found = self._evaluator.over(dict(zip(self._params, map(np.asarray, index), strict=True)))
        shape = np.broadcast_shapes(1, *map(np.shape, index))
        return np.array([np.broadcast_to(x, shape) for x in found])

    def offsets(self, index: Sequence[Any]) -> np.ndarray:
        return np.asarray(flat_index(self.places(index), self.physical))

    def _along(self, axis: int, line: Any, others: Sequence[Any] | None = None) -> list[Any]:
        return [line if k == axis else others[k] if others else 0 for k in range(len(self.shape))]

    def _samples(self) -> list[np.ndarray]:
        return [self._rng.integers(n, size=(_SAMPLES, 1)) for n in self.shape]

    def _period(self, axis: int) -> int:
        """The least step along an axis that moves all cells alike, or else its extent."""
        others = self._samples()
        others[axis] = others[axis] + self._rng.integers(_LONGEST, size=(_SAMPLES, 1))
        places = self.places(self._along(axis, others[axis] + np.arange(_LONGEST + 1), others))
        steps = places[..., 1:] - places[..., :1]
        for period in np.flatnonzero((steps == steps[:, :1]).all((0, 1))) + 1:
            moves = places[..., period:] - places[..., :-period]
            if (moves == moves[..., :1]).all():
                return int(period)
        return self.shape[axis]

    @cached_property
    def periods(self) -> Coordinates:
        return tuple(map(self._period, range(len(self.shape))))

    @cached_property
    def padded(self) -> Coordinates:
        """The logical shape with its padding, if that is all at the ends of its axes."""
        extents = []
        for axis, (n, period) in enumerate(zip(self.shape, self.periods, strict=True)):
            places = self.places(self._along(axis, n + np.arange(-n % period)))
            is_inside = ((places >= 0) & (places < np.reshape(self.physical, (-1, 1)))).all(0)
            extents.append(n + int(is_inside.cumprod().sum()))
        if math.prod(extents) == math.prod(self.physical):
            index = [self._rng.integers(m, size=_SAMPLES**2) for m in extents]
            places = self.places([np.append(i, m - 1) for i, m in zip(index, extents, strict=True)])
            if ((places >= 0) & (places < np.reshape(self.physical, (-1, 1)))).all():
                return tuple(extents)
        return self.shape

    def stride(self, axis: int, step: int = 1) -> int:
        return abs(int(np.diff(self.offsets(self._along(axis, np.array([0, step]))))[0]))

    @cached_property
    def tile(self) -> Coordinates:
        """A period of each axis. To make a surface, it takes in the fastest other axes whole."""
        tile = list(map(min, self.periods, self.padded))
        for axis in sorted(range(len(tile)), key=self.stride):
            if tile[axis] == 1 and sum(n > 1 for n in tile) < 2:
                tile[axis] = self.shape[axis]
        return tuple(tile)

    @cached_property
    def is_swizzled(self) -> bool:
        """Whether the order along the last axis depends on the others."""
        line = np.arange(min(self.tile[-1], _LONGEST))
        steps = np.diff(self.offsets(self._along(len(self.shape) - 1, line, self._samples())))
        return bool((steps != steps[:1]).any())

    def radices(self, axis: int, extent: int) -> list[int]:
        """An index as digits, the lowest first. A digit lasts while every line keeps its step."""
        radices = list[int]()
        while (left := -(-extent // (base := math.prod(radices)))) > 1:
            line = np.arange(min(left, _LONGEST)) * base
            steps = np.diff(
                self.offsets(self._along(axis, line, self._samples())).reshape(-1, len(line))
            )
            breaks = np.flatnonzero((steps != steps[:, :1]).any(0))
            radices.append(int(breaks[0]) + 1 if breaks.size else left)
        return radices

    def padding_note(self) -> list[str]:
        cells, stored = math.prod(self.shape), math.prod(self.physical)
        axes = [
            f"{n} {axis_noun(name, self.names)} pad to {m}"
            for name, n, m in zip(self.names, self.shape, self.padded, strict=True)
            if m > n
        ]
        growth = ", ".join(axes) or f"{cells} cells pad to {stored}"
        return [f"{growth}: {stored - cells:,} of {stored:,} cells are padding."] * (stored > cells)
