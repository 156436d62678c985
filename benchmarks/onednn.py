"""oneDNN's reorder as a peer, through the C interface of version 3."""

from __future__ import annotations

import ctypes
import ctypes.util
import os
import sys
from collections.abc import Callable, Iterator
from ctypes import byref, c_int64, c_size_t, c_void_p
from functools import cache
from pathlib import Path

import numpy as np

_TYPES = {"float16": 1, "float32": 3, "int8": 5, "uint8": 6}
_CPU, _IN_ORDER, _FROM, _TO = 1, 1, 1, 17
# oneDNN's own names call the axes a, b, c and d.
_LETTERS = str.maketrans("nchwoiNCHWOI", "abcdabABCDAB")


class _Argument(ctypes.Structure):
    _fields_ = (("role", ctypes.c_int), ("memory", c_void_p))


def _candidates() -> Iterator[str | None]:
    yield os.environ.get("ONEDNN_LIBRARY")
    yield from map(str, Path(sys.prefix, "lib").glob("libdnnl.so.3"))
    yield ctypes.util.find_library("dnnl")


@cache
def library() -> ctypes.CDLL | None:
    for path in filter(None, _candidates()):
        found = ctypes.CDLL(path)
        if hasattr(found, "dnnl_memory_desc_create_with_tag"):
            found.dnnl_fmt_tag2str.restype = ctypes.c_char_p
            found.dnnl_version.restype = ctypes.POINTER(ctypes.c_int)
            return found
    return None


def version() -> str:
    found = library()
    return ".".join(map(str, found.dnnl_version()[:3])) if found else "not found"


def _create(kind: str, *arguments: object) -> c_void_p:
    handle = c_void_p()
    if status := getattr(library(), f"dnnl_{kind}")(byref(handle), *arguments):
        raise RuntimeError(f"dnnl_{kind} failed with status {status}")
    return handle


@cache
def _engine() -> c_void_p:
    return _create("engine_create", _CPU, c_size_t(0))


def reorder(
    x: np.ndarray, y: np.ndarray, shape: tuple[int, ...], tags: tuple[str, ...], order: str
) -> Callable[[], object] | None:
    """The prepared reorder between two format tags. The plain tag `order` names `shape`'s axes."""
    dnnl = library()
    if dnnl is None:
        return None
    axes = sorted(zip(order.translate(_LETTERS), shape, strict=True))
    engine, extents = _engine(), (c_int64 * 12)(*(n for _, n in axes))
    layouts = []
    for tag in tags:
        name = tag if tag in ("ab", "ba") else tag.translate(_LETTERS)
        number = next(k for k in range(2, 1000) if dnnl.dnnl_fmt_tag2str(k) == name.encode())
        layouts.append(
            _create(
                "memory_desc_create_with_tag", len(shape), extents, _TYPES[x.dtype.name], number
            )
        )
    source, target = (
        _create("memory_create", layout, engine, c_void_p(array.ctypes.data))
        for layout, array in zip(layouts, (x, y), strict=True)
    )
    plan = _create("reorder_primitive_desc_create", layouts[0], engine, layouts[1], engine, None)
    primitive, stream = (
        _create("primitive_create", plan),
        _create("stream_create", engine, _IN_ORDER),
    )
    arguments = (_Argument * 2)((_FROM, source), (_TO, target))
    # A CPU stream runs in the caller's threads, so there is nothing to wait for.
    return lambda: dnnl.dnnl_primitive_execute(primitive, stream, 2, arguments)
