"""CPU kernels as a share of the roof, beside NumPy. Every result is checked.

python -m benchmarks.kernels [transposes] [packs] [--runs N]
"""

from __future__ import annotations

import argparse
import math
from functools import partial

import numpy as np

import layoutir as lir
from benchmarks import measure, workloads

SUITES = {"transposes": workloads.transposes, "packs": workloads.packs}
# Where `numpy.empty` puts a large array, relative to a cache line.
NUMPY_OFFSET = 16
COLUMNS = ("aligned", "misaligned", "NumPy")
_LARGE_BYTES = 32 << 20


def shares(chain: lir.Chain, runs: int) -> tuple[float, dict[str, float]]:
    """The aligned kernel's GB/s, and each contender's share of the roof."""
    kernel = lir.compile(chain)
    source, target = (tuple(map(int, shape)) for shape in (chain.input_shape, chain.output_shape))
    found, speeds = {}, {}
    roof = None
    for column, offset in (("aligned", 0), ("misaligned", NUMPY_OFFSET)):
        x, y = (
            measure.random_buffer(source, chain.dtype, offset),
            measure.buffer(target, chain.dtype, offset),
        )
        if roof is None:
            roof, expected = measure.Roof(x.nbytes + y.nbytes, measure.cores()), chain.reference(x)
        found[column], speeds[column] = roof.share(partial(kernel, x, out=y), runs)
        if not measure.same_bytes(y, expected):
            raise SystemExit(f"wrong result for\n{chain}")
    (op,) = chain.ops
    if roof is not None and op.name == "transpose":
        found["NumPy"] = roof.share(partial(np.copyto, y, x.transpose(op.axes)), 1)[0]
    return speeds["aligned"], found


def _cells(values: dict[str, float]) -> str:
    return "".join(f"{values[c]:12.2f}" if c in values else f"{'-':>12}" for c in COLUMNS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=" or ".join(SUITES))
    parser.add_argument("--runs", type=int, default=7)
    arguments = parser.parse_args()
    if not set(arguments.suites) <= set(SUITES):
        parser.error(f"the suites are {' and '.join(SUITES)}")
    print(f"{measure.cpu_name()}, {measure.cores()} threads")
    for suite in arguments.suites or SUITES:
        print(f"\n{suite:46}{'GB/s':>6}{''.join(f'{column:>12}' for column in COLUMNS)}")
        large = []
        for workload in SUITES[suite]():
            speed, found = shares(workload.chain, arguments.runs)
            print(f"{workload.name:46}{speed:6.1f}{_cells(found)}", flush=True)
            cells = math.prod(map(int, workload.chain.output_shape))
            if cells * np.dtype(workload.chain.dtype).itemsize >= _LARGE_BYTES:
                large.append(found)
        for name, summary in (("geomean", measure.geomean), ("lowest", min)):
            row = {c: summary(row[c] for row in large) for c in COLUMNS if c in large[0]}
            print(f"{f'{name} of the {len(large)} large cases':52}{_cells(row)}")


if __name__ == "__main__":
    main()
