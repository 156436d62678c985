"""What the notations of strides share: an index as digits, and XOR swizzles of an offset."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.sizes import row_major_strides
from layoutir.errors import LayoutError


def low_digits_first(index: IntLike, extents: Sequence[int]) -> list[Expr]:
    """The last that can change takes whatever is left, as in CuTe and TVM."""
    last = max((k for k, n in enumerate(extents) if n > 1), default=len(extents) - 1)
    digits = []
    for k, n in enumerate(extents):
        high = ex.as_expr(index) // math.prod(extents[:k])
        digits.append(high if k == last else high % n if n > 1 else ex.as_expr(0))
    return digits


def flat_index(index: Iterable[Any], shape: Sequence[int]) -> Any:
    """In row-major order, of numbers, arrays or formulas."""
    return sum(i * stride for i, stride in zip(index, row_major_strides(tuple(shape)), strict=True))


class Swizzle(NamedTuple):
    """CuTe's `Swizzle<bits, base, shift>`."""

    bits: int
    base: int
    shift: int

    def checked(self) -> Swizzle:
        if not all(isinstance(n, int) for n in self) or min(self.bits, self.base) < 0:
            raise LayoutError("a swizzle takes integers, with bits and base from 0 up")
        if not self.bits <= abs(self.shift) or self.bits + self.base + abs(self.shift) > 62:
            raise LayoutError("a swizzle needs abs(shift) >= bits, and all its bits below bit 62")
        return self

    @property
    def source(self) -> int:
        return self.base + max(self.shift, 0)

    @property
    def target(self) -> int:
        return self.base + max(-self.shift, 0)

    def of(self, offset: Any) -> Any:
        """Of a number, an array or a formula."""
        change = offset // (1 << self.source) % (1 << self.bits) * (1 << self.target)
        return offset ^ change if self.bits else offset

    def __str__(self) -> str:
        return f"<{self.bits},{self.base},{self.shift}>"
