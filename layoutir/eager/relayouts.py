"""`relayout`: repack an array by an index map."""

from __future__ import annotations

import types
from collections.abc import Hashable
from typing import Any

import numpy as np

from layoutir.caching import remember
from layoutir.errors import LayoutError
from layoutir.ir.chain import Chain
from layoutir.ir.index_map import IndexMap
from layoutir.ir.values import Value, dtype_name, to_optional_value
from layoutir.targets.arrays import cells_of
from layoutir.targets.cpu.kernel import CpuKernel

Ints = tuple[int, ...]

_MOST_CALLS, _MOST_FAMILIES = 4096, 256
# So many shapes get code of their own, before the axes in which they differ turn symbolic.
_CONSTANT_SHAPES = 2


class _Family:
    """The kernels of one map, dtype and pad value."""

    def __init__(self, index_map: IndexMap, dtype: str, pad_value: Value | None) -> None:
        self._map, self._dtype, self._pad_value = index_map, dtype, pad_value
        self._constant: dict[Ints, CpuKernel] = {}
        self._symbolic: dict[tuple[int | str, ...], CpuKernel | None] = {}
        self._varying: set[int] = set()

    def _chain(self, shape: tuple[int | str, ...], pad_value: Any) -> Chain:
        return Chain(shape, self._dtype).transform_layout(self._map, pad_value)

    def kernel(self, shape: Ints) -> CpuKernel:
        if kernel := self._constant.get(shape):
            return kernel
        # Whether the map is valid, and whether it needs a pad value, is decided on the real shape.
        chain, seen = self._chain(shape, self._pad_value), list(self._constant)
        if len(seen) >= _CONSTANT_SHAPES and 0 not in shape:
            self._varying |= {k for other in seen for k, n in enumerate(shape) if other[k] != n}
            declared = tuple(f"n{k}" if k in self._varying else n for k, n in enumerate(shape))
            if declared not in self._symbolic:
                self._symbolic[declared] = self._for_any_size(declared)
            if kernel := self._symbolic[declared]:
                return kernel
        return remember(self._constant, shape, CpuKernel(chain), _MOST_FAMILIES)

    def _for_any_size(self, declared: tuple[int | str, ...]) -> CpuKernel | None:
        try:
            return CpuKernel(self._chain(declared, self._pad_value or 0))
        except LayoutError:
            return None


_families: dict[Hashable, _Family] = {}
_kernels: dict[Hashable, CpuKernel] = {}


def _identity(index_map: Any) -> Hashable | None:
    """A key for a map that is quicker than tracing it; None if its meaning could change."""
    if isinstance(index_map, str | IndexMap):
        return index_map
    if type(index_map) is types.FunctionType:
        code = index_map.__code__
        extras = index_map.__closure__, index_map.__defaults__, index_map.__kwdefaults__
        if not (code.co_names or any(extras) or types.CodeType in map(type, code.co_consts)):
            return code
    return None


def relayout(x: Any, index_map: Any, pad_value: Any = None) -> Any:
    """A fresh array of `x`'s kind, in which each cell lies where `index_map` says.

    >>> relayout(np.arange(5), lambda i: [i % 2, i // 2], pad_value=-1).tolist()
    [[0, 2, 4], [1, 3, -1]]
    """
    plain = x if type(x) is np.ndarray else cells_of(x, "the input")
    shape = plain.shape
    if (name := _identity(index_map)) is None:
        name = index_map = IndexMap(index_map, len(shape))
    # Other values may be equal and yet differ in their bits, as 0.0 and -0.0 do.
    simple = pad_value is None or type(pad_value) is int
    value = pad_value if simple else to_optional_value(pad_value, dtype_name(plain.dtype))
    key = (name, plain.dtype, shape, value)
    if (kernel := _kernels.get(key)) is None:
        mapping, dtype = IndexMap(index_map, len(shape)), dtype_name(plain.dtype)
        if free := mapping.sizes():
            raise LayoutError(f"the map names the size `{free[0]}`; write its value in the map")
        kind = mapping, dtype, to_optional_value(pad_value, dtype)
        family = remember(_families, kind, _Family(*kind), _MOST_FAMILIES)
        kernel = remember(_kernels, key, family.kernel(shape), _MOST_CALLS)
    return kernel(x)
