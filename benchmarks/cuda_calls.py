"""The Python time of a repeated CUDA call, on host tensors and with a driver that does nothing."""

from __future__ import annotations

import ctypes
import timeit
from collections.abc import Callable
from contextlib import ExitStack
from ctypes.util import find_library
from typing import Any
from unittest.mock import patch

import torch

import layoutir as lir
from layoutir.runtime import arrays
from layoutir.targets.cuda import compilers, driver

_CALLS, _REPEATS = 5000, 9


class _IdleDriver:
    """Each function is one from C that gives 0, so that the time in ctypes is counted."""

    _gives_zero = ctypes.CDLL(find_library("m")).fegetround

    def __getattr__(self, name: str) -> Any:
        return self._gives_zero


def _calls() -> dict[str, Callable[[], Any]]:
    x, out, both = torch.zeros(64, 64), torch.zeros(64, 64), torch.zeros(128, 64)
    rows = torch.arange(64)
    first, second = (lir.Chain(("n", "m"), "float32", name) for name in "ab")
    move, join, gather = (
        lir.compile(chain, "cuda")
        for chain in (first.transpose(), lir.concat([first, second]), first[lir.Indices("k")])
    )
    return {
        "torch.empty alone": lambda: torch.empty(64, 64),
        "one input": lambda: move(x),
        "one input, with out": lambda: move(x, out=out),
        "two inputs": lambda: join(x, out),
        "two inputs, with out": lambda: join(x, out, out=both),
        "an index array, whose range is checked": lambda: gather(x, rows),
    }


def main() -> None:
    stand_ins = [
        (driver, "library", _IdleDriver),
        (compilers, "compile_source", lambda *_: compilers.Cubin(b"", "")),
        (arrays, "gpu_of", lambda _: arrays.Gpu("torch", 0)),
        (arrays, "stream_finder", lambda _: int),
    ]
    with ExitStack() as stack:
        for stand_in in stand_ins:
            stack.enter_context(patch.object(*stand_in))
        for name, call in _calls().items():
            call()
            seconds = min(timeit.repeat(call, number=_CALLS, repeat=_REPEATS)) / _CALLS
            print(f"{name:42}{1e6 * seconds:6.1f} µs")


if __name__ == "__main__":
    main()
