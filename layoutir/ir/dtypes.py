"""`DType`: the type of a tensor's cells."""

from __future__ import annotations

from typing import Any

import numpy as np

from layoutir.caching import cached_property
from layoutir.errors import LayoutError

_ALIASES = {
    "fp16": "float16",
    "f16": "float16",
    "fp32": "float32",
    "f32": "float32",
    "fp64": "float64",
    "f64": "float64",
    "bf16": "bfloat16",
    "i8": "int8",
    "s8": "int8",
    "u8": "uint8",
}
_KINDS = ("bool", "int", "uint", "float", "complex")
_STANDARD = frozenset(
    ["bool", "float16", "float32", "float64", "complex64", "complex128"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)
_BITS = {f"{sign}int{bits}": bits for sign in ("", "u") for bits in (1, 2, 4)}
_BITS |= {"float4_e2m1fn": 4, "bfloat16": 16}


class DType(str):
    """A dtype's usual name, which also knows its width. It takes NumPy's and PyTorch's dtypes too.

    >>> half = DType("bf16")
    >>> half, half.bits, half.itemsize, half.kind
    ('bfloat16', 16, 2, 'float')
    >>> DType("uint4").bits, DType("uint4").itemsize
    (4, 1)
    """

    bits: int
    itemsize: int
    """The bytes that a cell takes in an array. One of under 8 bits has the low bits of a byte."""
    kind: str
    """One of bool, int, uint, float and complex."""

    def __new__(cls, dtype: Any) -> DType:
        if known := _known.get(dtype) if isinstance(dtype, str | np.dtype) else None:
            return known
        # Importing ml_dtypes takes a second, and a proof needs only the width.
        found = None if isinstance(dtype, str) and dtype in _BITS else _numpy_dtype(dtype)
        self = super().__new__(cls, dtype if found is None else found.name)
        self.bits = _BITS[self] if found is None else _BITS.get(self, 8 * found.itemsize)
        self.itemsize = -(-self.bits // 8)
        self.kind = next(kind for kind in _KINDS if self.startswith((kind, f"b{kind}")))
        known = _known.setdefault(str(self), self)
        return known if found is None else _known.setdefault(found, known)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        return _numpy_dtype(str(self))

    @property
    def in_tvm(self) -> str:
        """The dtype of a TVM tensor with the same bytes. TVM's own `int4` is packed."""
        if self.kind == "complex":
            raise LayoutError(f"TVM has no {self}; use a float dtype, or call the kernel itself")
        return "uint8" if self.bits < 8 else self

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickles hold the plain name.
        return str, (str(self),)


_known: dict[object, DType] = {}


def tvm_dtype(name: str) -> DType:
    """That of a TVM tensor. Its cells of under a byte are packed, unlike those of an array."""
    if (found := DType(name)).bits < 8:
        raise LayoutError(f"TVM packs {found} cells into bytes; declare the words that hold them")
    return found


def _is_from_ml_dtypes(name: str) -> bool:
    return name in _BITS or name.startswith("float8_")


def _numpy_dtype(dtype: Any) -> np.dtype[Any]:
    given = str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype
    try:
        if isinstance(given, str) and _is_from_ml_dtypes(given := _ALIASES.get(given, given)):
            import ml_dtypes

            given = getattr(ml_dtypes, given)
        found: np.dtype[Any] = np.dtype(object if given is None else given)
        if found.isnative and (found.name in _STANDARD or _is_from_ml_dtypes(found.name)):
            return np.dtype(found.name)
    except (TypeError, ValueError, AttributeError, SyntaxError):
        pass
    raise LayoutError(
        f"{dtype!r} is not a supported dtype; use bool, an integer, float or complex type "
        "in native byte order, bfloat16, a float8 type, float4_e2m1fn, or an integer of 1, 2 or "
        "4 bits. Say codes of other widths on uint1"
    )
