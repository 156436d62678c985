"""The ops that look inside a cell. They have an Access only once `Grain` has split the cells."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from layoutir.arith import expr as ex
from layoutir.arith.expr import FALSE, Expr, IntLike
from layoutir.arith.sizes import Shape
from layoutir.errors import LayoutError
from layoutir.ir.dtypes import DType
from layoutir.ir.ops.base import Op
from layoutir.ir.values import Constant


class OnBits(Op):
    def _source(self, index: tuple[Expr, ...]) -> list[IntLike]:
        raise LayoutError(
            f"{self.name} works on the bits within cells, and this takes only ops that move whole "
            "cells; compile that part of the chain on its own"
        )


@dataclass(frozen=True)
class Bitcast(OnBits):
    """The bits of `source` cells as `dtype` cells, low bits first along a last axis."""

    dtype: str
    source: str

    name = "bitcast"

    @property
    def _widths(self) -> tuple[int, int]:
        return DType(self.source).bits, DType(self.dtype).bits

    def _conditions(self) -> Iterator[tuple[Expr, str]]:
        old, new = self._widths
        if "bool" in (self.source, self.dtype):
            yield FALSE, "not every byte is a bool; use uint8 or uint1"
        if new > old:
            yield (
                ex.eq(self.input_shape[-1], new // old) if self.input_shape else FALSE,
                f"one {self.dtype} is made of {new // old} {self.source} cells, so the last axis "
                f"must have {new // old}; reshape it to that first",
            )

    def _shape(self) -> Shape:
        old, new = self._widths
        return (
            self.input_shape[:-1] if new > old else self.input_shape + (old // new,) * (old > new)
        )

    def inverse(self) -> list[Op]:
        return [Bitcast(self.output_shape, self.source, self.dtype)]


@dataclass(frozen=True)
class Xor(OnBits):
    value: Constant

    name = "xor"

    def _shape(self) -> Shape:
        return self.input_shape

    def inverse(self) -> list[Op]:
        return [self]
