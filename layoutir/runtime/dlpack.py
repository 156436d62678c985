"""DLPack capsules, read and written directly: NumPy's own support lacks bfloat16 and float8."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any

import numpy as np

# Plain memory, and the pinned kinds of CUDA and ROCm.
HOST_DEVICES = (1, 3, 11)
_READ_ONLY, _COPIED = 1, 2
_SIZED = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_ONE_BYTE = {6: "bool", **{code: f"float8_{kind}" for code, kind in enumerate(_FLOAT8, 7)}}
_BEYOND_NUMPY = {"bfloat16": 4, **{name: code for code, name in _ONE_BYTE.items() if code > 6}}


class Header(ctypes.Structure):
    """DLPack's `DLTensor`."""

    _fields_ = (
        ("data", c_uint64),
        ("device", c_int32),
        ("device_number", c_int32),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )

    @property
    def dtype(self) -> str:
        name = f"DLPack type {self.code} of {self.bits} bits"
        if self.code in _SIZED and self.bits >= 8:
            name = f"{_SIZED[self.code]}{self.bits}"
        elif self.bits == 8:
            name = _ONE_BYTE.get(self.code, name)
        return name if self.lanes == 1 else f"{name}x{self.lanes}"


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", c_int32),
        ("minor", c_int32),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("header", Header),
    )


_name_of = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def capsule_of(x: Any) -> Any:
    """The capsule is never consumed, so it keeps the memory alive and then frees it itself."""
    try:
        return x.__dlpack__(max_version=(1, 0))
    except TypeError:
        return x.__dlpack__()


def read(capsule: Any) -> tuple[Header, bool]:
    """A capsule's header, and whether writes to its memory would reach the producer's tensor."""
    name = _name_of(capsule)
    if name == b"dltensor":
        return Header.from_address(_pointer_of(capsule, name)), True
    managed = _Versioned.from_address(_pointer_of(capsule, b"dltensor_versioned"))
    if managed.major != 1:
        raise BufferError(f"it uses DLPack {managed.major}, not 1")
    return managed.header, not managed.flags & (_READ_ONLY | _COPIED)


class Producer:
    """Offers a NumPy array of any of our dtypes to a `from_dlpack`."""

    def __init__(self, array: np.ndarray) -> None:
        self._code = _BEYOND_NUMPY.get(array.dtype.name)
        self._array = array if self._code is None else array.view(f"u{array.itemsize}")

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._array.__dlpack__(**options)
        if self._code is not None:
            read(capsule)[0].code = self._code
        return capsule
