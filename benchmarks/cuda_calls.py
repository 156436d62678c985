"""The Python time of a repeated CUDA call, on host tensors and with a driver that does nothing."""

from __future__ import annotations

import ctypes
import statistics
import timeit
from collections.abc import Callable
from contextlib import ExitStack
from ctypes.util import find_library
from typing import Any
from unittest.mock import patch

import torch

import layoutir as lir
from benchmarks import measure
from layoutir.runtime import arrays
from layoutir.targets.cuda import compilers, driver

_CALLS, _ROUNDS = 2000, 101


class _IdleDriver:
    """Each function is one from C that gives 0, so that the time in ctypes is counted."""

    _gives_zero = ctypes.CDLL(find_library("m")).fegetround

    def __getattr__(self, name: str) -> Any:
        return self._gives_zero


def _calls() -> dict[str, Callable[[], Any]]:
    x, out, both = torch.zeros(64, 64), torch.zeros(64, 64), torch.zeros(128, 64)
    rows, row = torch.arange(64), torch.zeros(1, 64)
    first, second = (lir.Chain(("n", "m"), "float32", name) for name in "ab")
    chains = first.transpose(), lir.concat([first, second]), first[lir.Indices("k")]
    write = first.update_slice(lir.Chain((1, "m"), "float32", "row"), ("p", 0))
    move, join, gather, roll, update = (
        lir.compile(chain, "cuda") for chain in (*chains, first.roll("p", 1), write)
    )
    return {
        "torch.empty alone": lambda: torch.empty(64, 64),
        "one input": lambda: move(x),
        "one input, with out": lambda: move(x, out=out),
        "two inputs": lambda: join(x, out),
        "two inputs, with out": lambda: join(x, out, out=both),
        "one input, with sizes": lambda: roll(x, sizes={"p": 3}),
        "two inputs, in place, with sizes": lambda: update(x, row, out=x, sizes={"p": 3}),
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
        calls = _calls()
        rounds = [
            [timeit.timeit(call, number=_CALLS) / _CALLS for call in calls.values()]
            for _ in range(_ROUNDS + 1)
        ]
    print(f"{f'µs on {measure.cpu_name()}':42}{'least':>8}{'median':>8}")
    # The first round compiles.
    for name, times in zip(calls, zip(*rounds[1:], strict=True), strict=True):
        print(f"{name:42}{1e6 * min(times):8.1f}{1e6 * statistics.median(times):8.1f}")


if __name__ == "__main__":
    main()
