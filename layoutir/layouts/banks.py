"""How a warp's accesses to shared memory fall on its 32 banks of 4 bytes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from layoutir.aliases import DTypeLike, MapLike, ShapeLike
from layoutir.arith.expr.evaluate import Evaluator
from layoutir.arith.sizes import constant_shape
from layoutir.errors import LayoutError
from layoutir.ir.dtypes import DType
from layoutir.ir.maps.index_map import IndexMap
from layoutir.layouts.digits import flat_index
from layoutir.layouts.lookup import on_cells, placed

WARP, WORD = 32, 4
_WIDTHS = (1, 2, 4, 8, 16)
USUAL = ("row", "column", "ldmatrix")


def ways(addresses: np.ndarray, active: np.ndarray, size: int, word: int = WORD) -> int:
    """The most different words that one bank serves at once. Wide accesses go in several phases."""
    width = max(size, word)
    banks = WARP * word // width
    words = np.sort(np.where(active, addresses // width, -1).reshape(-1, banks), -1)
    first = (words >= 0) & (np.diff(words, axis=1, prepend=-1) != 0)
    places = np.arange(len(words))[:, None] * banks + words % banks
    return int(np.bincount(places[first], minlength=1).max())


class WarpAccess:
    """A read or write by a warp. For a lane, `cell` gives the index at which its `bytes` start.

    It may give None for a lane that takes no part. By default a lane moves one cell.

    >>> WarpAccess(lambda lane: [lane % 8, lane // 8 * 8], bytes=16).cells[9]
    (1, 8)
    """

    def __init__(self, cell: Callable[[int], Any], bytes: int | None = None) -> None:
        if bytes is not None and (isinstance(bytes, bool) or bytes not in _WIDTHS):
            raise LayoutError(f"a lane moves 1, 2, 4, 8 or 16 bytes, not {bytes!r}")
        if not callable(cell):
            raise LayoutError(f"give a function such as `lambda lane: [lane, 0]`, not {cell!r}")
        found = [None if (x := cell(lane)) is None else np.ravel(x) for lane in range(WARP)]
        if all(x is None for x in found) or any(
            x.dtype.kind not in "iu" for x in found if x is not None
        ):
            raise LayoutError("an access must give an index of integers, for one lane at least")
        self.cells = tuple(None if x is None else tuple(x.tolist()) for x in found)
        self.bytes = bytes

    def __repr__(self) -> str:
        size = f"{self.bytes} bytes" if self.bytes else "a cell"
        return f"<WarpAccess: {size} at {', '.join(map(str, self.cells[:3]))}, ...>"


def _usual(name: str, shape: Sequence[int], itemsize: int) -> WarpAccess:
    """At the tile's first corner, by as many lanes as fit."""
    if name not in USUAL or len(shape) < 1 + (name != "row"):
        raise LayoutError(f"an access is a WarpAccess, or on a matrix one of {', '.join(USUAL)}")
    rows, columns = (1, *shape)[-2:]
    run = 16 // itemsize if name == "ldmatrix" else 1
    height = {"row": 1, "column": WARP, "ldmatrix": 16 if rows >= 16 else 8}[name]

    def cell(lane: int) -> list[int] | None:
        r, c = lane % height, lane // height * run
        return [*[0] * len(shape), r, c][-len(shape) :] if r < rows and c + run <= columns else None

    return WarpAccess(cell, run * itemsize)


class Lanes:
    """An access on a tile: the `first` cell of each `active` lane, and its `size` in bytes."""

    def __init__(self, access: WarpAccess | str, shape: Sequence[int], dtype: DType) -> None:
        if dtype.bits < 8 or not isinstance(access, WarpAccess | str):
            raise LayoutError("banks take a WarpAccess, on cells of a byte or more")
        given = _usual(access, shape, dtype.itemsize) if isinstance(access, str) else access
        self.shape, self.itemsize, self.size = shape, dtype.itemsize, given.bytes or dtype.itemsize
        self.active = np.array([cell is not None for cell in given.cells])
        for lane, cell in ((lane, x) for lane, x in enumerate(given.cells) if x is not None):
            if len(cell) != len(shape) or not all(
                0 <= i < n for i, n in zip(cell, shape, strict=True)
            ):
                raise LayoutError(f"lane {lane} is at {cell}, which is outside the tile of {shape}")
        usual = next(cell for cell in given.cells if cell is not None)
        self.first = np.array([cell or usual for cell in given.cells]).T

    def vectors(self, offsets: Callable[[Any], np.ndarray]) -> np.ndarray:
        """The index of each cell of each lane's vector, given the `offsets` of any cells.

        A vector runs along one axis, or on from row to row. It must lie together, and be aligned.
        """
        steps, start = np.arange(max(self.size // self.itemsize, 1)), offsets(self.first)
        for lane in np.flatnonzero(self.active & (start * self.itemsize % self.size != 0)):
            raise LayoutError(
                f"lane {lane}'s {self.size} bytes start at byte {start[lane] * self.itemsize}, "
                "which is no multiple of that; move fewer bytes, or keep vectors aligned"
            )
        flat = flat_index(self.first, self.shape)[:, None] + steps
        runs = [np.array(np.unravel_index(flat % math.prod(self.shape), self.shape))]
        runs += [
            self.first[..., None] + unit[:, None, None] * steps
            for unit in np.eye(len(self.shape), dtype=int)
        ]
        for cells in runs:
            if (self.shape > cells.T).all() and (offsets(cells) == start[:, None] + steps).all():
                return cells
        raise LayoutError(
            f"a lane's {self.size} bytes do not lie together in this tile; move fewer"
        )

    def conflicts(self, offsets: Callable[[Any], np.ndarray]) -> int:
        return ways(offsets(self.vectors(offsets)[..., 0]) * self.itemsize, self.active, self.size)


def offsets_in(mapping: IndexMap, shape: Sequence[int]) -> Callable[[Any], np.ndarray]:
    """A function from an array for each index to the cells' offsets."""
    physical = (
        (1,) if mapping.output_ndim == 1 else constant_shape(mapping.map_shape(shape), "a tile")
    )
    if mapping.sizes():
        raise LayoutError(f"`{mapping}` has the size `{mapping.sizes()[0]}`; give it a value")
    outputs = Evaluator(mapping.outputs)

    def offsets(index: Any) -> np.ndarray:
        found = flat_index(outputs.over(dict(zip(mapping.params, index, strict=True))), physical)
        return np.broadcast_to(found, np.broadcast_shapes(*map(np.shape, index)))

    return offsets


def bank_conflicts(
    index_map: MapLike, shape: ShapeLike | None, dtype: DTypeLike, access: WarpAccess | str
) -> int:
    """The worst number of ways of an `access` to a tile of `shape` and `dtype` under `index_map`.

    1 means no conflict. The access may also be "row", "column" or "ldmatrix".

    >>> bank_conflicts("Sw<3,3,3> o (8,64):(64,1)", (8, 64), "float16", "ldmatrix")
    1
    """
    mapping, logical = placed(index_map, shape, dtype)
    extents = constant_shape(logical, "bank_conflicts")
    return Lanes(access, extents, DType(dtype)).conflicts(
        offsets_in(on_cells(mapping, dtype), extents)
    )
