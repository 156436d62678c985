"""`find_swizzle`: from accesses on a tile to a map under which none has a bank conflict."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from layoutir.aliases import DTypeLike, ShapeLike
from layoutir.arith.expr import Expr
from layoutir.arith.expr.printing import axis_names
from layoutir.arith.normal.scope import Scope
from layoutir.arith.sizes import constant_shape, row_major_strides, to_shape
from layoutir.errors import LayoutError, UndecidedError
from layoutir.ir.dtypes import DType
from layoutir.ir.maps.index_map import IndexMap
from layoutir.layouts.banks import WARP, WORD, Lanes, WarpAccess, offsets_in
from layoutir.layouts.digits import flat_index
from layoutir.layouts.layout import Layout
from layoutir.layouts.strided import as_strided
from layoutir.layouts.swizzle_search import Search, Term, WordOrder

_MOST_BYTES, _RESTARTS = 1 << 20, 24


class Swizzled(Layout):
    """It prints as its name: CuTe's text if it has one, and else its formula."""

    __slots__ = ()

    def __str__(self) -> str:
        return self.name

    @property
    def facts(self) -> list[str]:
        return [*[f"In CuTe: {self.name}"] * (not self.name.startswith("lambda")), self.origin]


def _group_cells(shape: Sequence[int]) -> int:
    """The largest aligned group within which an XOR of the offset is one of each index."""
    cells = 1
    for n in reversed(shape):
        cells *= n & -n
        if n != n & -n:
            break
    return cells


def _requests(lanes: Lanes) -> np.ndarray:
    """The words of each phase, in a row-major tile."""
    offsets = partial(flat_index, shape=lanes.shape)
    first = offsets(lanes.vectors(offsets)[..., 0]) * lanes.itemsize // WORD
    words = first[:, None] + np.arange(max(lanes.size // WORD, 1))
    return np.where(lanes.active[:, None], words, -1).reshape(-1, WARP)


def _as_map(order: WordOrder, shape: Sequence[int], itemsize: int) -> IndexMap:
    """It repeats from tile to tile, so it also suits a buffer of several tiles."""
    params, scope = axis_names(len(shape)), Scope()
    flat = flat_index([i % n for i, n in zip(params, shape, strict=True)], shape)
    terms = [
        Term(x.period * WORD // itemsize, x.keys, x.step * WORD // itemsize) for x in order.terms
    ]
    outputs: list[Expr] = list(params)
    if order.turns:
        last, group = params[-1], order.group * WORD // itemsize
        turned = scope.simplify(sum((term.of(flat) for term in terms), last) % group)
        outputs[-1] = last // group * group + turned
    for k, (n, stride) in enumerate(zip(shape, row_major_strides(tuple(shape)), strict=True)):
        for term in () if order.turns else terms:
            if term.keys == 2:
                key = term._replace(step=term.step // stride % n).of(flat)
            else:
                key = term.of(flat) // stride % n
            outputs[k] = outputs[k] ^ scope.simplify(key)
    return IndexMap.from_exprs(params, outputs)


def find_swizzle(
    shape: ShapeLike, dtype: DTypeLike, accesses: Sequence[WarpAccess | str] | WarpAccess | str
) -> Layout:
    """A map of a tile of `shape` and `dtype` that frees all `accesses` of bank conflicts.

    It is proved one to one, has no padding, and keeps each lane's vector whole. If none is found,
    the error names the best, and has it as `best`.

    >>> print(find_swizzle((8, 64), "float16", ["ldmatrix"]))
    Swizzle<3,3,3> o (8,64):(64,1)
    """
    extents, cell = constant_shape(to_shape(shape), "find_swizzle"), DType(dtype)
    given: list[Any] = list(accesses) if isinstance(accesses, list | tuple) else [accesses]
    if not (given and extents and 0 < math.prod(extents) * cell.itemsize <= _MOST_BYTES):
        raise LayoutError("find_swizzle takes at least one access, and a tile of 1 byte to 1 MiB")
    each = [Lanes(access, extents, cell) for access in given]
    group = min(max(_group_cells(extents) * cell.itemsize // WORD, 1), WARP)
    kept = max(max(cell.itemsize, *(lanes.size for lanes in each)) // WORD, 1)
    # Keys that follow the rows come first, since their formulas are the plainest.
    strides = [n * cell.itemsize for n in row_major_strides(extents)[-2::-1]] + [WORD]
    sizes = (stride << k for stride in strides for k in range(_MOST_BYTES.bit_length()))
    periods = [size // WORD for size in sizes if size % (group * WORD) == 0]
    search = Search(np.concatenate(list(map(_requests, each))), periods, group, kept)
    may_turn = extents[-1] * cell.itemsize % (group * WORD) == 0
    mapping = _as_map(search.best(may_turn, _RESTARTS)[0], extents, cell.itemsize)
    # The search is not trusted: the map is proved one to one here, and its conflicts are counted.
    if mapping.placed_on(extents).physical.shape != extents:
        raise UndecidedError(f"`{mapping}` is not proved to keep the shape {extents}")
    offsets = offsets_in(mapping, extents)
    conflicts = [lanes.conflicts(offsets) for lanes in each]
    strided = as_strided(flat_index(mapping.outputs, extents), mapping.params, extents)
    name = strided.as_cute("Swizzle") if strided else str(mapping)
    origin = f"Found by find_swizzle, for {cell} cells."
    found = Swizzled(mapping, name, origin, shape=extents, dtype=cell)
    if max(conflicts) == 1:
        return found
    left = ", ".join(f"{n}-way in access {k + 1}" for k, n in enumerate(conflicts) if n > 1)
    error = LayoutError(
        f"no swizzle was found that frees all accesses; the best, {found}, leaves conflicts: "
        f"{left}. Give the accesses one width, or pad the tile"
    )
    vars(error)["best"] = found
    raise error
