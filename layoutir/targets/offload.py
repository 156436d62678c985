"""What the kernels for other processors share: emulating a call on host arrays, and costs."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr
from layoutir.arith.expr.evaluate import Evaluator
from layoutir.arith.expr.intervals import fits_int64
from layoutir.errors import LayoutError
from layoutir.ir.dtypes import DType
from layoutir.plan import Plan
from layoutir.runtime import arrays, overlaps
from layoutir.runtime.arrangement import Arrangement
from layoutir.runtime.arrays import Cells, Gpu
from layoutir.runtime.binder import Bound, check_indices
from layoutir.runtime.chain_kernel import Call, ChainKernel, Code
from layoutir.runtime.kernel import Emulation
from layoutir.runtime.strides import canonical

_KEPT_ALIGNMENT = 128
# Fresh outputs start out as this, so that a cell which is never written shows.
UNWRITTEN = 0xA5


class Buffer(NamedTuple):
    """All the bytes that an array spans."""

    data: np.ndarray
    origin: int = 0
    """Where its first cell lies in them."""
    misalignment: int = 0
    """How far past an aligned address they start."""

    @classmethod
    def of(cls, x: Cells, itemsize: int) -> Buffer:
        low, high = overlaps.reach(x.shape, x.strides, itemsize)
        span = Cells(x.address + low, "uint8", (high - low,), (1,), x.writable, (x.owner,))
        return cls(arrays.as_numpy(span), -low, span.address % _KEPT_ALIGNMENT)

    @classmethod
    def holding(cls, x: np.ndarray) -> Buffer:
        """The cells in row-major order."""
        return cls(np.ravel(x).view(np.uint8))


class Emulated(NamedTuple):
    """What a function did on an emulated processor."""

    output: np.ndarray
    packets: int | None
    """How many Hexagon ran. CUDA has no such count."""


def dlpack_type(dtype: np.dtype[Any]) -> tuple[int, int, int]:
    """Its kind, bits and lanes."""
    from tvm import DataType

    described = DataType(dtype.name)
    return described.type_code, described.bits, described.lanes


class Figures(Mapping[str, Any]):
    """The fields of a dataclass, which can also be read as a dict."""

    def __iter__(self) -> Iterator[str]:
        return (field.name for field in fields(self))  # type: ignore[arg-type]

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> Any:
        if name not in list(self):
            raise KeyError(name)
        return getattr(self, name)


def aligned_origins(arrangement: Arrangement) -> dict[Expr, int]:
    """Places for the further inputs, where only their alignment matters."""
    return {origin: k << 40 for k, origin in enumerate(arrangement.origins, 1)}


def check_arithmetic(plan: Plan, values: Mapping[Expr, int]) -> None:
    """A Plan without sizes was checked when it was made."""
    for box in plan.boxes if values else ():
        ranges = {size: (n, n) for size, n in values.items()}
        extents = Evaluator([ex.as_expr(axis.extent) for axis in box.axes]).at(values)
        # Addresses past the end of an axis are computed too, and then discarded.
        ranges |= {a.var: (-4, n + (1 << 16)) for a, n in zip(box.axes, extents, strict=True)}
        if not fits_int64(box.formulas, ranges):
            raise LayoutError("at these sizes the chain's index arithmetic may overflow 64 bits")


class OffloadKernel(ChainKernel[Code]):
    def _bind_for_cost(self, sizes: Mapping[str, int] | None) -> Bound:
        bound = self._binder.bind_sizes(sizes)
        return replace(bound, values=bound.values | aligned_origins(bound.arrangement))

    def _cells(self, x: Any, role: str, dtype: DType, gpu: Gpu | None) -> Cells:
        cells, itemsize = super()._cells(x, role, dtype, gpu), dtype.itemsize
        if any(n % itemsize for n in (cells.address, *canonical(*cells[2:4], itemsize))):
            raise LayoutError(f"{role} is not aligned to its cells of {itemsize} bytes; copy it")
        return cells

    @abstractmethod
    def _emulated(self, launch: Any, bound: Bound, buffers: list[Buffer]) -> np.ndarray:
        """Run on the inputs, the index arrays and the output, and give the last one's bytes.

        The options of an emulation come as further keywords.
        """

    def _run(self, call: Call, emulation: Emulation) -> Any:
        (x, *_), shape, itemsize = call.inputs, call.bound.shape, self._dtype.itemsize
        check_indices(self.chain.signature, call.tables, call.bound.values)
        y = arrays.allocate_like(x, shape, self._dtype)[0] if call.out is None else call.out
        if 0 not in shape:
            buffers = [Buffer.of(source, DType(source.dtype).itemsize) for source in call.sources]
            buffers += map(Buffer.holding, call.tables)
            if call.target is None:
                buffers.append(Buffer(np.full(math.prod(shape) * itemsize, UNWRITTEN, np.uint8)))
            else:
                buffers.append(Buffer.of(call.target, itemsize))
            try:
                data = self._emulated(call.launch, call.bound, buffers, **emulation or {})
            except OSError as error:
                raise LayoutError(f"cannot emulate the kernel: {error}") from None
            Buffer.of(arrays.cells_of(y, "the output"), itemsize).data[...] = data
            arrays.mark_written(y)
        return arrays.as_kind_of(x, y) if call.out is None else y
