"""`CpuKernel`: check the arrays of a call, and run the machine code built for their strides."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from layoutir.arith.sizes import constant_shape, row_major_strides, size_values, to_shape
from layoutir.caching import cached_property
from layoutir.errors import LayoutError
from layoutir.files import replacing
from layoutir.ir.binding import check_array
from layoutir.ir.chain import Chain
from layoutir.ir.values import numpy_dtype
from layoutir.plan import Plan, make_plan
from layoutir.targets.cpu import codegen
from layoutir.targets.cpu.machine import LINE, Machine, host
from layoutir.targets.cpu.schedule import make_schedule
from layoutir.tir import native

_MOST_VARIANTS = 64
# Large outputs are written faster if they start on a cache line, which NumPy does not see to.
_ALIGN_FROM_BYTES = 64 << 10
_OVERLAP_WORK: Any = 100_000


@dataclass(frozen=True)
class _Variant:
    """Machine code for one shape and one set of strides."""

    output_shape: tuple[int, ...]
    plan: Plan
    tir: Any
    module: Any
    run: Callable[[int, int], None]


class CpuKernel:
    """A compiled chain: `y = k(x)`, or `k(x, out=y)`. Any thread may call it.

    The code is built for the input's shape and strides, so the first call with new ones compiles.
    """

    def __init__(
        self, chain: Chain, threads: int | None = None, machine: Machine | None = None
    ) -> None:
        if threads is not None and (
            isinstance(threads, bool) or not isinstance(threads, int | np.integer) or threads < 1
        ):
            raise LayoutError(f"threads must be None or an integer of at least 1, not {threads!r}")
        self.chain, self.threads = chain, threads and int(threads)
        self.machine = machine or host()
        self._dtype = numpy_dtype(chain.dtype)
        self._variants: dict[object, _Variant] = {}
        if not chain.sizes:
            _ = self._row_major

    def __reduce__(self) -> tuple[Any, ...]:
        return CpuKernel, (self.chain, self.threads)

    def __repr__(self) -> str:
        chain = self.chain
        return f"<CPU kernel: {chain.dtype} {chain.input_shape} -> {chain.output_shape}>"

    @cached_property
    def _row_major(self) -> _Variant:
        if self.chain.sizes:
            raise LayoutError("this needs constant sizes; compile chain.specialize({...}) instead")
        shape = constant_shape(self.chain.input_shape, "a kernel")
        return self._variant(shape, row_major_strides(shape, self._dtype.itemsize), None)

    @property
    def plan(self) -> Plan:
        """The boxes that the kernel moves for a row-major input."""
        return self._row_major.plan

    @property
    def tir(self) -> Any:
        """The scheduled `IRModule` for a row-major input."""
        return self._row_major.tir

    @property
    def source(self) -> str:
        """The assembly code for a row-major input."""
        return str(self._row_major.module.inspect_source("asm"))

    def output_shape(
        self, input_shape: Any, sizes: Mapping[str, int] | None = None
    ) -> tuple[int, ...]:
        shape = constant_shape(to_shape(input_shape), "output_shape")
        return constant_shape(self.chain.for_input(shape, sizes).output_shape, "output_shape")

    def _variant(
        self, shape: tuple[int, ...], strides: tuple[int, ...], sizes: Mapping[str, int] | None
    ) -> _Variant:
        chain = self.chain.for_input(shape, sizes)
        # The stride of an axis of one cell is never used, and NumPy leaves it arbitrary.
        key = (chain, tuple(stride * (n > 1) for stride, n in zip(strides, shape, strict=True)))
        found = self._variants.get(key)
        if found is None:
            plan = make_plan(chain, key[1])
            tir = codegen.generate(make_schedule(plan, self.machine), self.threads, None)
            module = native.build(tir, self.machine.target(), codegen.ADDRESS_ENTRY)
            output_shape = constant_shape(chain.output_shape, "a kernel")
            found = self._remember(
                key, _Variant(output_shape, plan, tir, module, module[codegen.ADDRESS_ENTRY])
            )
        return found

    def _remember(self, key: object, variant: _Variant) -> _Variant:
        for old in list(self._variants)[:-_MOST_VARIANTS]:
            self._variants.pop(old, None)
        return self._variants.setdefault(key, variant)

    def __call__(
        self,
        x: np.ndarray,
        *,
        out: np.ndarray | None = None,
        sizes: Mapping[str, int] | None = None,
    ) -> np.ndarray:
        if type(x) is not np.ndarray or x.dtype != self._dtype:
            x = np.asarray(x) if isinstance(x, np.generic) else x
            check_array(x, self.chain.dtype, "the input")
            x = np.asarray(x)
        key = (x.shape, x.strides, None if sizes is None else frozenset(size_values(sizes).items()))
        variant = self._variants.get(key) or self._remember(
            key, self._variant(x.shape, x.strides, sizes)
        )
        if out is not None:
            self._check_out(out, x, variant.output_shape)
        direct = out is not None and out.flags.c_contiguous
        result = out if out is not None and direct else self._allocate(variant.output_shape)
        variant.run(x.ctypes.data, result.ctypes.data)
        if out is None or direct:
            return result
        np.copyto(out, result)
        return out

    def _allocate(self, shape: tuple[int, ...]) -> np.ndarray:
        size = math.prod(shape) * self._dtype.itemsize
        try:
            if size < _ALIGN_FROM_BYTES:
                return np.empty(shape, self._dtype)
            raw = np.empty(size + LINE, np.uint8)
            return np.ndarray(shape, self._dtype, raw, -raw.ctypes.data % LINE)
        except (MemoryError, ValueError):
            raise LayoutError(
                f"there is no memory for an output of shape {shape}, {size} bytes"
            ) from None

    def _check_out(self, out: np.ndarray, x: np.ndarray, shape: tuple[int, ...]) -> None:
        if type(out) is not np.ndarray or out.dtype != self._dtype:
            check_array(out, self.chain.dtype, "`out`")
        if out.shape != shape:
            raise LayoutError(f"`out` has shape {out.shape}, but the chain gives {shape}")
        if not out.flags.writeable:
            raise LayoutError("`out` is read-only; pass a writable array, or leave it out")
        if np.may_share_memory(x, out) and _really_overlap(x, out):
            raise LayoutError(
                "`out` overlaps the input, which would be overwritten; use another array"
            )
        if not out.flags.c_contiguous and _overlaps_itself(out):
            raise LayoutError("cells of `out` may share memory with each other; use another array")

    def export(self, folder: str | os.PathLike[str]) -> Path:
        """Write `kernel.so` and give its path, for TVM's `load_module(path)["main"](x, y)`."""
        variant, chain = self._row_major, self.chain
        shapes = constant_shape(chain.input_shape, "export"), variant.output_shape
        signature = codegen.Signature(*shapes, chain.dtype)
        if chain.dtype.startswith("complex"):
            raise LayoutError(
                f"TVM's tensors have no {chain.dtype}; export the chain on a float dtype"
            )
        tir = codegen.generate(make_schedule(variant.plan, self.machine), self.threads, signature)
        module = native.build(tir, self.machine.target(), codegen.TENSOR_ENTRY)
        path = Path(folder) / "kernel.so"
        with replacing(path, make_folder=True) as draft:
            native.link(module, draft)
        return path


def _really_overlap(a: np.ndarray, b: np.ndarray) -> bool:
    try:
        return bool(np.shares_memory(a, b, max_work=_OVERLAP_WORK))
    except np.exceptions.TooHardError:
        return True


def _overlaps_itself(x: np.ndarray) -> bool:
    span = x.itemsize
    for stride, n in sorted((abs(s), n) for s, n in zip(x.strides, x.shape, strict=True) if n > 1):
        if stride < span:
            return True
        span += stride * (n - 1)
    return False
