"""The values that fill padding. Values compare by their bits."""

from __future__ import annotations

import enum
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from layoutir.errors import LayoutError
from layoutir.ir.dtypes import DType

_EXACT_KINDS = ("bool", "int", "uint")
_LARGEST_FLOAT4 = 6


class Undef(enum.Enum):
    """Marks cells that nobody reads."""

    undef = "undef"

    def __repr__(self) -> str:
        return "undef"

    __str__ = __repr__


undef = Undef.undef


@dataclass(frozen=True)
class Constant:
    """One element, as the bytes that a tensor of `dtype` holds for it."""

    dtype: str
    data: bytes

    @classmethod
    def from_bits(cls, bits: int, dtype: str) -> Constant:
        width = DType(dtype).itemsize
        if not 0 <= bits < (2 if dtype == "bool" else 1 << DType(dtype).bits):
            raise LayoutError(f"{bits:#x} is not a bit pattern of {dtype}")
        return cls(dtype, bits.to_bytes(width, "little"))

    @property
    def bits(self) -> int:
        return int.from_bytes(self.data, "little")

    def to_array(self) -> np.ndarray:
        return np.frombuffer(self.data, DType(self.dtype).numpy).reshape(())

    def __repr__(self) -> str:
        """The shortest text that reads back as the same bits."""
        scalar = self.to_array()[()]
        if DType(self.dtype).kind in _EXACT_KINDS:
            return repr(scalar.item())
        parts = [scalar.real, scalar.imag] if scalar.dtype.kind == "c" else [scalar]
        for digits in range(1, 18):
            shown = [float(f"{float(part):.{digits}g}") for part in parts]
            back = _convert(complex(*shown) if shown[1:] else shown[0], scalar.dtype)
            if back is not None and back.tobytes() == self.data:
                texts = [
                    repr(x) if repr(x) == "-0.0" else repr(x).removesuffix(".0") for x in shown
                ]
                return texts[0] if texts[1:] in ([], ["0"]) else f"complex({', '.join(texts)})"
        return f"bits({self.bits:#x})"


Value = Constant | Undef


@dataclass(frozen=True, repr=False)
class Bits:
    pattern: int

    def __repr__(self) -> str:
        return f"bits({self.pattern:#x})"


def bits(pattern: int) -> Bits:
    """A fill value given by its bit pattern, such as one NaN of many.

    >>> from layoutir import Chain
    >>> Chain((1,), "float16").pad([(0, 1)], bits(0x3C00)).reference(np.zeros(1, "float16"))
    array([0., 1.], dtype=float16)
    """
    if isinstance(pattern, bool) or not isinstance(pattern, int | np.integer):
        raise LayoutError("bits takes one integer, such as bits(0x7fc00001)")
    return Bits(int(pattern))


class _ZeroBytes(int):
    pass


ZERO = _ZeroBytes(0)
"""The default fill. It is the number 0 in every dtype that has one."""


def to_value(value: Any, dtype: str) -> Value:
    if isinstance(value, Undef) or (isinstance(value, Constant) and value.dtype == dtype):
        return value
    if isinstance(value, Bits | _ZeroBytes):
        return Constant.from_bits(value.pattern if isinstance(value, Bits) else 0, dtype)
    target = DType(dtype).numpy
    number = value.to_array() if isinstance(value, Constant) else value
    if isinstance(number, np.ndarray | np.generic) and number.ndim == 0:
        if number.dtype == target and DType(dtype).bits >= 8:
            return Constant(dtype, number.tobytes())
        number = number.item()
    if not isinstance(number, numbers.Complex):
        raise LayoutError(f"a fill value must be a number or layoutir.undef, not {value!r}")
    converted = _convert(number, target)
    if converted is None:
        fix = "change the value or the dtype" if number else "for zero bytes, use bits(0)"
        raise LayoutError(f"{dtype} cannot hold the value {value!r}; {fix}")
    return Constant(dtype, converted.tobytes())


def _convert(number: Any, target: np.dtype[Any]) -> np.ndarray | None:
    dtype = DType(target)
    if dtype.kind != "complex":
        if number.imag != 0:
            return None
        number = number.real
    try:
        if dtype.kind not in _EXACT_KINDS:
            exact = complex(number) if dtype.kind == "complex" else float(number)
            with np.errstate(all="ignore"):
                rounded = np.array(exact).astype(target)
                if dtype.bits < 8 and not abs(exact) <= _LARGEST_FLOAT4:
                    return None
                # Some float8 types give NaN for what they lack: zero, signs or large numbers.
                return None if np.isnan(rounded) and not np.isnan(exact) else rounded
        count = 2 if dtype.kind == "bool" else 1 << dtype.bits
        low = -count // 2 if dtype.kind == "int" else 0
        holds = int(number) == number and low <= int(number) < low + count
        return np.array(int(number), target) if holds else None
    except (OverflowError, ValueError):
        return None


def to_optional_value(value: Any, dtype: str) -> Value | None:
    return None if value is None else to_value(value, dtype)
