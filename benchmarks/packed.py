"""Packed weights from one format to another, as shares of the roof. Every result is checked."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np

import layoutir as lir
from benchmarks import measure

RUNS = 9
_SHIFTS = np.arange(0, 32, 4, dtype=np.uint32)
_AWQ_ORDER = np.array([0, 4, 1, 5, 2, 6, 3, 7])


def _words(codes: np.ndarray) -> np.ndarray:
    """Eight codes along the last axis into each word."""
    words = np.zeros(codes.shape[:-1], np.uint32)
    for place, shift in enumerate(_SHIFTS):
        words |= codes[..., place].astype(np.uint32) << shift
    return words


def from_awq(words: np.ndarray) -> np.ndarray:
    codes = (words.view(np.uint32)[..., None] >> _SHIFTS[_AWQ_ORDER]).astype(np.uint8) & 15
    return codes.reshape(len(words), -1)


def from_gptq(words: np.ndarray) -> np.ndarray:
    codes = (words.view(np.uint32)[:, None] >> _SHIFTS[:, None]).astype(np.uint8) & 15
    return codes.reshape(-1, words.shape[1])


def to_gptq(codes: np.ndarray) -> np.ndarray:
    return _words(codes.reshape(-1, 8, codes.shape[1]).swapaxes(1, 2))


def to_awq(codes: np.ndarray) -> np.ndarray:
    return _words(codes.reshape(len(codes), -1, 8)[..., np.argsort(_AWQ_ORDER)])


def to_marlin(codes: np.ndarray) -> np.ndarray:
    k, n = codes.shape
    tiles = codes.reshape(k // 16, 2, 4, 2, n // 64, 4, 2, 8).transpose(0, 4, 7, 2, 5, 3, 6, 1)
    return _words(tiles.reshape(-1, 8))


def q4_0_to_8x8(blocks: np.ndarray) -> np.ndarray:
    rows = blocks.reshape(-1, 8, *blocks.shape[1:]).swapaxes(1, 2)
    codes = rows[..., 2:].reshape(*rows.shape[:3], 2, 8).swapaxes(2, 3) ^ 0x88
    return np.concatenate([x.reshape(*rows.shape[:2], -1) for x in (rows[..., :2], codes)], -1)


def q4_0_chain(n: int, k: int) -> lir.Chain:
    """A block is a float16 scale and 32 codes. Eight rows' blocks become one, scales first."""
    scales, codes = lir.Chain((n, k // 32, 18), "uint8").split([2], axis=-1)
    scales = scales.bitcast("float16").transform_layout(lambda n, b: [n // 8, b, n % 8])
    codes = codes.then(lir.layouts.convert("ggml-q4_0", "ggml-q4_0-8x8", (n, k)))
    parts = (scales.bitcast("uint8"), codes)
    return lir.concat([part.reshape(n // 8, k // 32, -1) for part in parts], axis=-1)


def compare(
    title: str, chain: lir.Chain, peer: Callable[[np.ndarray], np.ndarray], arch: str | None
) -> None:
    x = measure.random_buffer(chain.input_shape, chain.input_dtype)
    y = measure.buffer(chain.output_shape, chain.dtype)
    roof = measure.Roof(x.nbytes + y.nbytes, measure.cores())
    ours = measure.alternate(roof, {"own": partial(lir.compile(chain, arch=arch), x, out=y)}, RUNS)
    theirs = measure.alternate(roof, {"own": partial(peer, x)}, 2)
    if peer(x).tobytes() != y.tobytes():
        raise SystemExit(f"the results of {title} differ")
    shares = "".join(f"{measure.speedup(t['own'], t['roof']):10.3f}" for t in (ours, theirs))
    print(f"{title:36}{shares}{1e3 * np.median(ours['own']):10.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", nargs=2, type=int, default=(4096, 14336), metavar=("K", "N"))
    parser.add_argument("--arch", help="such as x86-64-v3; by default, this CPU")
    (k, n), arch = (arguments := parser.parse_args()).shape, arguments.arch
    print(f"{measure.cpu_name():36}{'layoutir':>10}{'NumPy':>10}{'our ms':>10}")
    readers = {"awq-gemm-int4": from_awq, "gptq-int4": from_gptq}
    writers = {"gptq-int4": to_gptq, "marlin-int4": to_marlin, "awq-gemm-int4": to_awq}
    for src, read in readers.items():
        for dst, write in writers.items():
            if src != dst:
                chain = lir.layouts.convert(src, dst, (k, n))
                compare(f"{src} to {dst}", chain, lambda x, r=read, w=write: w(r(x)), arch)
    compare("ggml-q4_0 to 8x8, with scales", q4_0_chain(n, k), q4_0_to_8x8, arch)


if __name__ == "__main__":
    main()
