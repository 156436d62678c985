"""The kernels of one kind of call, which turn symbolic in the extents that keep changing."""

from __future__ import annotations

from collections.abc import Callable

from layoutir.caching import remember
from layoutir.errors import LayoutError
from layoutir.ir.chain import Chain
from layoutir.targets.cpu.kernel import CpuKernel

Ints = tuple[int, ...]
Extents = tuple[int | str, ...]

MOST_CALLS, MOST_FAMILIES = 4096, 256
# So many shapes get code of their own, before the axes in which they differ turn symbolic.
_CONSTANT_SHAPES = 2


class Family:
    def __init__(self, build: Callable[[Extents], Chain]) -> None:
        self._build = build
        self._constant: dict[Ints, CpuKernel] = {}
        self._symbolic: dict[Extents, CpuKernel | None] = {}
        self._varying: set[int] = set()

    def kernel(self, shape: Ints) -> CpuKernel:
        if kernel := self._constant.get(shape):
            return kernel
        # Whether the call is valid is decided on the real shape.
        chain, seen = self._build(shape), list(self._constant)
        if len(seen) >= _CONSTANT_SHAPES and 0 not in shape:
            self._varying |= {k for other in seen for k, n in enumerate(shape) if other[k] != n}
            declared = tuple(f"n{k}" if k in self._varying else n for k, n in enumerate(shape))
            if declared not in self._symbolic:
                self._symbolic[declared] = self._for_any_size(declared)
            if kernel := self._symbolic[declared]:
                return kernel
        return remember(self._constant, shape, CpuKernel(chain, lazy=True), MOST_FAMILIES)

    def _for_any_size(self, declared: Extents) -> CpuKernel | None:
        try:
            return CpuKernel(self._build(declared))
        except LayoutError:
            return None
