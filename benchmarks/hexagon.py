"""Packets of Hexagon kernels under qemu, beside TVM's scalar and `vectorize` schedules."""

from __future__ import annotations

import argparse
import math
import re
from dataclasses import replace

import numpy as np

import layoutir as lir
from benchmarks import measure, stock_hexagon, workloads
from benchmarks.workloads import Workload

_MOST_BYTES = 8_000_000
_GEOMEAN_TARGET = 10


def shortened(case: Workload) -> Workload:
    """With a batch of 1, and the longest axis halved until the output is small. Odd stays odd."""
    names = map(str, case.index_map.params)
    shape = [1 if name == "n" else n for name, n in zip(names, case.shape, strict=True)]
    while True:
        case = replace(case, shape=tuple(shape))
        if math.prod(case.chain.output_shape) * np.dtype(case.dtype).itemsize < _MOST_BYTES:
            return case
        longest = shape.index(max(shape))
        shape[longest] = shape[longest] // 4 * 2 + shape[longest] % 2


def landmarks() -> dict[Workload, int]:
    """Cases with a target of their own, in packets per vector."""
    crouton = lir.IndexMap("lambda n, h, w, c: [n, h // 8, w // 8, c // 32, h % 8, w % 8, c % 32]")
    shapes = [(1, 30, 28, 128), (1, 64, 64, 32), (1, 56, 56, 64), (1, 56, 56, 96)]
    shapes += [(1, 28, 28, 160), (1, 28, 28, 192), (1, 14, 14, 576)]
    shapes += [(1, 7, 7, channels) for channels in (32, 160, 320, 512, 736, 960, 1280, 2048)]
    cases = {
        Workload(f"u8 crouton, {'x'.join(map(str, shape))}", crouton, shape, "uint8"): 2
        for shape in shapes
    }
    transpose = lir.IndexMap("lambda i, j: [j, i]")
    weights = lir.layouts.get("OIhw4i16o4i")
    return cases | {
        Workload("u8 128x128 transpose", transpose, (128, 128), "uint8"): 5,
        Workload("s8 OIhw4i16o4i, 256x256x3x3", weights, (256, 256, 3, 3), "int8"): 8,
    }


def row(case: Workload, arch: str, peers: bool) -> list[float]:
    chain = case.chain
    x = np.random.default_rng(0).integers(1, 100, chain.input_shape).astype(chain.dtype)
    kernel, expected = lir.compile(chain, "hexagon", arch=arch), chain.reference(x)
    if kernel.emulate(x).tobytes() != expected.tobytes():
        raise SystemExit(f"{case.name}: a wrong result")
    figures = [kernel.cost().packets_per_vector]
    for schedule in stock_hexagon.SCHEDULES if peers else ():
        figures.append(stock_hexagon.packets(chain, x, expected, schedule) * 128 / expected.nbytes)
    print(f"{case.name:36}" + "".join(f"{figure:11.2f}" for figure in figures), flush=True)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="REGEX", default="", help="cases whose name matches")
    parser.add_argument("--arch", default="v66")
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    given = parser.parse_args()
    columns = ["layoutir", *(stock_hexagon.SCHEDULES if given.peers else ())]
    print(f"{'packets per 128 bytes of output':36}" + "".join(f"{name:>11}" for name in columns))
    missed = [
        case.name
        for case, target in landmarks().items()
        if re.search(given.only, case.name) and row(case, given.arch, given.peers)[0] > target
    ]
    packs = [shortened(case) for case in workloads.packs() if re.search(given.only, case.name)]
    if rows := [row(case, given.arch, given.peers) for case in packs]:
        means = [measure.geomean(column) for column in zip(*rows, strict=True)]
        print(f"{f'geomean of {len(rows)} packs':36}" + "".join(f"{x:11.2f}" for x in means))
        missed += ["the geomean"] * (means[0] > _GEOMEAN_TARGET)
    print(f"short of their targets: {', '.join(missed) or 'none'}")


if __name__ == "__main__":
    main()
