"""Gathers against the roof, and `getitem` and `elementwise` against NumPy and PyTorch."""

from __future__ import annotations

import argparse
import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

import layoutir as lir
from benchmarks import measure

_OUTPUT_BYTES = 128 << 20
_SETTLING = 0.01

Work = Callable[[], object]


def rows(runs: int) -> None:
    tables = {"256 MiB": (256, 0), "16 B off": (256, 16), "16 MiB": (16, 0)}
    print(f"\n{'random rows, by table':34}{'roof':>8}{''.join(f'{name:>10}' for name in tables)}")
    for size in (64, 100, 128, 256, 512, 1024, 4096, 65536):
        count, contenders = _OUTPUT_BYTES // size, {}
        kernel = lir.compile(lir.Chain(("n", size // 4))[lir.Indices(("k",))])
        y = measure.buffer((count, size // 4), "float32")
        for name, (mebibytes, offset) in tables.items():
            x = measure.random_buffer(((mebibytes << 20) // size, size // 4), "float32", offset)
            index = np.random.default_rng(0).integers(0, len(x), count)
            contenders[name] = partial(kernel, x, index, out=y)
            if not measure.same_bytes(kernel(x, index, out=y), x[index]):
                raise SystemExit(f"rows of {size} bytes are wrong")
        roof = measure.Roof(2 * y.nbytes + 8 * count, measure.cores())
        times = measure.alternate(roof, contenders, runs)
        shares = "".join(f"{measure.speedup(times[k], times['roof']):10.2f}" for k in contenders)
        speed = roof.traffic / statistics.median(times["roof"]) / 1e9
        print(f"{f'{size} bytes':34}{speed:8.1f}{shares}")


def _in_turn(contenders: Mapping[str, Work], runs: int) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(runs):
        for name, work in contenders.items():
            work()
            times[name].append(measure.seconds(work))
            time.sleep(_SETTLING)
    return times


def _keys() -> Iterator[tuple[str, tuple[int, ...], Any]]:
    rng, every = np.random.default_rng(0), slice(None)
    g = partial(rng.integers, 0)
    yield "x[g], embedding rows", (50_000, 256), g(50_000, (64, 256))
    yield "x[g], single cells", (1 << 22,), g(1 << 22, 1 << 20)
    yield "x[:, g]", (2048, 2048), (every, g(2048, 1024))
    yield "x[g, h]", (2048, 2048), (g(2048, 1 << 20), g(2048, 1 << 20))
    yield "x[g[:, None], h]", (2048, 2048), (g(2048, (1024, 1)), g(2048, 1024))
    yield "x[:, g, :, h]", (32, 64, 64, 64), (every, g(64, 512), every, g(64, 512))
    yield "x[:, :, g, h]", (32, 64, 56, 56), (every, every, g(56, 1024), g(56, 1024))
    yield "x[::2, g, 1:-1]", (64, 512, 258), (slice(None, None, 2), g(512, 384), slice(1, -1))
    yield "x[..., [2, 0, 1]]", (16, 224, 224, 4), (..., np.array([2, 0, 1]))
    yield "x[mask]", (2048, 2048), rng.random((2048, 2048)) < 0.5


def keys(runs: int) -> None:
    import torch

    print(f"\n{'getitem, into fresh memory':34}{'ms':>8}{'NumPy':>10}{'PyTorch':>10}{'faster':>10}")
    ratios = []
    for name, shape, key in _keys():
        x, entries = (
            np.array(measure.random_buffer(shape, "float32")),
            key if isinstance(key, tuple) else (key,),
        )
        tensors = tuple(torch.from_numpy(e) if isinstance(e, np.ndarray) else e for e in entries)
        if not measure.same_bytes(lir.getitem(x, key), x[key]):
            raise SystemExit(f"{name} is wrong")
        times = _in_turn(
            {
                "own": partial(lir.getitem, x, key),
                "NumPy": partial(x.__getitem__, key),
                "PyTorch": partial(torch.from_numpy(x).__getitem__, tensors),
            },
            runs,
        )
        gains = [measure.speedup(times["own"], times[peer]) for peer in ("NumPy", "PyTorch")]
        ratios.append(min(gains))
        cells = "".join(f"{gain:10.2f}" for gain in (*gains, min(gains)))
        print(f"{name:34}{statistics.median(times['own']) * 1e3:8.2f}{cells}")
    print(f"geomean over the faster peer: {measure.geomean(ratios):.2f}")


def _lerp_gains(f: Callable[..., Any], side: int, turned: bool, runs: int) -> list[float]:
    """On new arrays: the time of a call, and each kind of call's speed against `torch.lerp`."""
    import torch

    x, y, out = (torch.rand(side, side) for _ in range(3))
    y, gains = y.T if turned else y, []
    if not torch.equal(f(x, y, 0.25), x + 0.25 * (y - x)):
        raise SystemExit("lerp is wrong")
    calls = [partial(f, x, y, 0.25), partial(f, x, y, 0.25, out=out)]
    calls.append(partial(f, x.numpy(), y.numpy(), 0.25, out=out.numpy()))
    for own, options in zip(calls, ({}, {"out": out}, {"out": out}), strict=True):
        times = _in_turn({"own": own, "peer": partial(torch.lerp, x, y, 0.25, **options)}, runs)
        gains.append(measure.speedup(times["own"], times["peer"]))
    return [statistics.median(times["own"]), *gains]


def lerp(runs: int) -> None:
    import torch

    print(f"\n{'lerp on 1M floats':34}{'µs':>8}{'fresh':>10}{'out=':>10}{'NumPy':>10}  (x torch)")
    for threads in (1, measure.cores()):
        torch.set_num_threads(threads)
        f = lir.elementwise(lambda a, b, w: a + w * (b - a), threads)
        for side, turned in ((1000, False), (1000, True), (1024, True)):
            # Where the arrays happen to lie changes either side by a tenth.
            trials = [_lerp_gains(f, side, turned, runs) for _ in range(runs)]
            seconds, *gains = map(statistics.median, zip(*trials, strict=True))
            name = f"{side}x{side}{', y.T' * turned}, {threads} thread{'s' * (threads > 1)}"
            print(f"{name:34}{seconds * 1e6:8.0f}{''.join(f'{gain:10.2f}' for gain in gains)}")


def fused(runs: int) -> None:
    mean, std = np.float32([123.7, 116.3, 103.5]), np.float32([58.4, 57.1, 57.4])
    x = measure.random_buffer((96, 224, 224, 3), "uint8")
    blocked = (
        lir.Chain(x.shape).transpose(0, 3, 1, 2).transform_layout(lir.layouts.get("nChw8c"), 0)
    )
    f = lir.elementwise(lambda x, mean, std: (x - mean) / std).then(blocked)
    y = measure.buffer(blocked.output_shape, "float32")
    if not measure.same_bytes(f(x, mean, std, out=y), blocked.reference((x - mean) / std)):
        raise SystemExit("the fused kernel is wrong")
    roof = measure.Roof(x.nbytes + y.nbytes, measure.cores())
    times = measure.alternate(roof, {"own": partial(f, x, mean, std, out=y)}, runs)
    share = measure.speedup(times["own"], times["roof"])
    print(f"\nuint8 NHWC to normalised float32 nChw8c: {share:.2f} of the roof")


def main() -> None:
    parts = {"rows": rows, "keys": keys, "lerp": lerp, "fused": fused}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--runs", type=int, default=9)
    arguments = parser.parse_args()
    if not set(arguments.parts) <= set(parts):
        parser.error(f"the parts are {', '.join(parts)}")
    # PyTorch's pool stays awake between back-to-back calls, as it would in use.
    os.environ.update(GOMP_SPINCOUNT="100000")
    print(f"{measure.cpu_name()}, {measure.cores()} threads")
    for part in arguments.parts or parts:
        parts[part](arguments.runs)


if __name__ == "__main__":
    main()
