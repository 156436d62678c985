"""Load and launch kernels through NVIDIA's driver, in the context that PyTorch and CuPy use.

It is called through ctypes, so that a machine with nvcc needs no further package.
"""

from __future__ import annotations

import ctypes
import struct
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_int64, c_uint, c_void_p
from functools import cache, partial
from typing import Any

from layoutir.caching import built_once
from layoutir.errors import LayoutError
from layoutir.targets.gpu.program import THREADS

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
# It takes the arguments that were left open, and a stream.
Launcher = Callable[[Sequence[int], int], None]


@cache
def library() -> Any:
    """None if there is no driver, or no GPU."""
    try:
        cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    return None if cuda.cuInit(0) else cuda


def _fail(function: str, code: int) -> None:
    library().cuGetErrorString(code, byref(text := c_char_p()))
    raise LayoutError(f"{function} failed: {(text.value or b'error').decode()} ({code})")


def _call(function: str, *args: Any) -> None:
    if code := getattr(library(), function)(*args):
        _fail(function, code)


class Device:
    def __init__(self, ordinal: int) -> None:
        handle, major, minor, self._context = c_int(), c_int(), c_int(), c_void_p()
        _call("cuDeviceGet", byref(handle), ordinal)
        _call("cuDeviceGetAttribute", byref(major), _CAPABILITY_MAJOR, handle)
        _call("cuDeviceGetAttribute", byref(minor), _CAPABILITY_MINOR, handle)
        _call("cuDevicePrimaryCtxRetain", byref(self._context), handle)
        _call("cuDriverGetVersion", byref(version := c_int()))
        self.cuda_version = version.value // 1000
        self.arch = f"sm_{major.value}{minor.value}"
        # A stream, and where the answer goes.
        words = (c_void_p * 2)()
        self._ask_if_capturing = self._repeatable(
            "cuStreamIsCapturing",
            partial(struct.Struct("2P").pack_into, words, 0),
            *(c_void_p.from_buffer(words, k * ctypes.sizeof(c_void_p)) for k in range(2)),
        )

    @contextmanager
    def _current(self) -> Iterator[None]:
        _call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            _call("cuCtxPopCurrent_v2", byref(c_void_p()))

    def load(self, image: bytes, names: Sequence[str]) -> list[c_void_p]:
        """The module is never unloaded, since a stream or a graph may still hold a launch."""
        module, functions = c_void_p(), [c_void_p() for _ in names]
        with self._current():
            _call("cuModuleLoadData", byref(module), image)
            for function, name in zip(functions, names, strict=True):
                _call("cuModuleGetFunction", byref(function), module, name.encode())
        return functions

    def _repeatable(self, function: str, write: Callable[..., None], *args: Any) -> Launcher:
        """A call that `write(stream, *words)` gives new arguments, made quick for every launch."""
        call, lock = partial(getattr(library(), function), *args), threading.Lock()
        current, context = c_void_p(), self._context.value
        ask_for_context = partial(library().cuCtxGetCurrent, byref(current))

        def run(words: Sequence[int], stream: int) -> None:
            # The driver copies the arguments before it returns.
            with lock:
                write(stream, *words)
                ask_for_context()
                if current.value == context:
                    failure = call()
                else:
                    with self._current():
                        failure = call()
            if failure:
                _fail(function, failure)

        return run

    def is_capturing(self, stream: int) -> bool:
        """Whether launches go into a graph, so that nothing may be read back."""
        status = c_int()
        self._ask_if_capturing((ctypes.addressof(status),), stream)
        return status.value != 0

    def launcher(self, function: c_void_p, blocks: int, given: Sequence[int | None]) -> Launcher:
        """Each launch supplies the arguments that are None here."""
        order = sorted(range(len(given)), key=lambda k: given[k] is not None)
        # The stream comes first and then what is open, so that one write sets them all.
        words = (c_int64 * (1 + len(given)))(0, *(given[k] or 0 for k in order))
        write = partial(struct.Struct(f"{1 + given.count(None)}q").pack_into, words, 0)
        places = (ctypes.addressof(words) + 8 * (1 + order.index(k)) for k in range(len(given)))
        shape = map(c_uint, (blocks, 1, 1, THREADS, 1, 1, 0))
        own_stream, arguments = c_void_p.from_buffer(words), (c_void_p * len(given))(*places)
        fixed = function, *shape, own_stream, arguments, None
        return self._repeatable("cuLaunchKernel", write, *fixed)


_devices: dict[int, Device] = {}


def device(ordinal: int) -> Device:
    return built_once(_devices, ordinal, lambda: Device(ordinal))
