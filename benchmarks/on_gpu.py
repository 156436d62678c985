"""Check and time the kernels in this folder on a GPU: `python run.py`. It needs nvcc and PyTorch.

Each is timed in turn with a device-to-device copy of the same traffic, and with PyTorch.
"""

from __future__ import annotations

import argparse
import ctypes
import json
import math
import os
import re
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch

HERE = Path(__file__).resolve().parent
DEVICE = "cuda"
_CALLS = 10
_BY_ITEMSIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_OPERATORS = {
    "+": torch.add,
    "-": torch.sub,
    "*": torch.mul,
    "//": torch.floor_divide,
    "%": torch.remainder,
    "^": torch.bitwise_xor,
}


def build(folder: str, name: str) -> Any:
    library = Path(folder, f"{name}.so")
    arch = "-arch=sm_{}{}".format(*torch.cuda.get_device_capability())
    options = [arch, "-w", "-shared", "-Xcompiler=-fPIC"]
    subprocess.run(["nvcc", *options, HERE / f"{name}.cu", "-o", library], check=True)
    return getattr(ctypes.CDLL(str(library)), name)


def seconds(work: Callable[[], object]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    work()
    start.record()
    for _ in range(_CALLS):
        work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / _CALLS


def evaluate(tree: Any, grid: list[torch.Tensor]) -> torch.Tensor:
    """A formula is a number, ["index", axis], or [operator, left, right]."""
    if isinstance(tree, int):
        return torch.tensor(tree, device=DEVICE)
    if tree[0] == "index":
        return grid[tree[1]]
    return _OPERATORS[tree[0]](evaluate(tree[1], grid), evaluate(tree[2], grid))


def expected(case: dict[str, Any], x: torch.Tensor) -> torch.Tensor:
    """From the index map alone, by advanced indexing."""
    shape = case["logical"]
    lines = [torch.arange(n, device=DEVICE) for n in shape]
    grid = [line.view([-1] + [1] * (len(shape) - 1 - k)) for k, line in enumerate(lines)]
    place = tuple(evaluate(tree, grid).expand(shape) for tree in case["map"])
    if case["unpacks"]:
        return x[place]
    y = x.new_zeros(case["physical"])
    y[place] = x
    return y


def by_views(case: dict[str, Any], x: torch.Tensor, y: torch.Tensor) -> Callable[[], object] | None:
    """One strided copy, and a second through a buffer that is kept, if there is padding."""
    if case["tiling"] is None:
        return None
    (padded, digits, axes), (logical, physical) = (
        case["tiling"],
        (y, x) if case["unpacks"] else (x, y),
    )
    whole = logical if padded == case["logical"] else x.new_zeros(padded)
    copies = [(physical, whole.reshape(digits).permute(axes))]
    if whole is not logical:
        copies.insert(0, (whole[tuple(map(slice, case["logical"]))], logical))
    if case["unpacks"]:
        copies = [pair[::-1] for pair in reversed(copies)]
    return lambda: [target.copy_(source) for target, source in copies]


def measure(case: dict[str, Any], launcher: Any, runs: int) -> dict[str, float]:
    shapes = [case["logical"], case["physical"]][:: -1 if case["unpacks"] else 1]
    raw = torch.randint(
        256, (math.prod(shapes[0]) * case["itemsize"],), dtype=torch.uint8, device=DEVICE
    )
    x = raw.view(_BY_ITEMSIZE[case["itemsize"]]).reshape(shapes[0])
    y = x.new_ones(shapes[1])
    words = [
        ctypes.c_void_p(n)
        for n in (x.data_ptr(), y.data_ptr(), torch.cuda.current_stream().cuda_stream)
    ]
    if launcher(*words) or not torch.equal(y, expected(case, x)):
        raise SystemExit(f"{case['title']}: the kernel failed, or gave a wrong result")
    source, target = (raw.new_zeros((x.nbytes + y.nbytes) // 2) for _ in range(2))
    works = {
        "copy": partial(target.copy_, source),
        "layoutir": partial(launcher, *words),
        "PyTorch": by_views(case, x, y),
    }
    rounds = [{name: seconds(work) for name, work in works.items() if work} for _ in range(runs)]
    shares = {name: statistics.median(r["copy"] / r[name] for r in rounds) for name in rounds[0]}
    return shares | {"copy": 2 * source.nbytes / statistics.median(r["copy"] for r in rounds) / 1e9}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="REGEX", default="", help="cases whose name matches")
    parser.add_argument("--runs", type=int, default=7)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no GPU")
    cases = json.loads((HERE / "cases.json").read_text())
    cases = [case for case in cases if re.search(arguments.only, case["title"])]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        launchers = list(pool.map(partial(build, folder), [case["name"] for case in cases]))
    print(f"{torch.cuda.get_device_name():46}{'copy GB/s':>10}{'layoutir':>10}{'PyTorch':>10}")
    results = []
    for case, launcher in zip(cases, launchers, strict=True):
        results.append(result := measure(case, launcher, arguments.runs))
        shares = "".join(f"{result.get(name, math.nan):10.2f}" for name in ("layoutir", "PyTorch"))
        print(f"{case['title']:46}{result['copy']:10.0f}{shares}", flush=True)
    for name in ("layoutir", "PyTorch"):
        if found := [result[name] for result in results if name in result]:
            print(
                f"{name}: geomean {statistics.geometric_mean(found):.2f}, lowest {min(found):.2f}"
            )


if __name__ == "__main__":
    main()
