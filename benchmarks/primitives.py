"""The scheduling examples at realistic sizes, with and without branches. Results are checked."""

from __future__ import annotations

import statistics

from benchmarks import measure
from examples import conv1d_by_seven, max_pool, padded_conv1d, row_sum
from examples.checking import checked_call

CASES = {
    "row sum, 4096 x 250": (row_sum, (4096, 250)),
    "max-pool, 64 x 112 x 112": (max_pool, (112, 64)),
    "conv1d, 64 x 4096": (padded_conv1d, (64, 4096)),
    "conv1d by 7 and matmul, 256 x 1000 x 16": (conv1d_by_seven, (256, 1000, 16)),
}
RUNS = 21


def main() -> None:
    print(
        f"{measure.cpu_name()}, 1 thread\n"
        f"{'':42}{'branching':>12}{'overcompute':>13}{'speed-up':>10}"
    )
    for name, (example, sizes) in CASES.items():
        calls = [
            checked_call(example.schedule(*sizes, on), *example.data(*sizes, on))
            for on in (False, True)
        ]
        before, after = zip(*([*map(measure.seconds, calls)] for _ in range(RUNS)), strict=True)
        times = "".join(f"{1e6 * statistics.median(x):10.0f} µs" for x in (before, after))
        print(f"{name:41}{times}{measure.speedup(after, before):10.2f}")


if __name__ == "__main__":
    main()
