"""Machines, guarded arrays and views for testing kernels."""

import ctypes
import mmap
import os
import shutil
import sys
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
import pytest

from layoutir.targets.cpu.machine import Machine, host
from tests.support import oracle, symbolic

DTYPES = ["uint8", "float16", "float32", "int64", "complex128"]


class _WideMachine(Machine):
    """Gets the tiles of AVX-512, which LLVM then splits into the vectors that this CPU has."""

    vector_bytes = 64


def machine(vector_bytes=64, streams=False):
    """This CPU with vectors of `vector_bytes`; with no cache, every output is streamed."""
    dropped = {64: (), 32: ("-avx512f",), 16: ("-avx512f", "-avx2")}[vector_bytes]
    here = host()
    if vector_bytes == 64:
        here = _WideMachine(*astuple(here))
    if here.is_x86 and dropped:
        off = tuple(f"+{name[1:]}" for name in dropped)
        here = replace(
            here,
            features=(*(f for f in here.features if not f.startswith((*off, "+avx512"))), *dropped),
        )
    return replace(here, cache_bytes=0) if streams else here


def fenced(shape, dtype, at_end, offset=0):
    """Random bytes next to a page that faults, so that any overrun crashes the test."""
    size, page = int(np.prod(shape)) * np.dtype(dtype).itemsize, mmap.PAGESIZE
    inner = -(-(size + offset + 1) // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    memory[:] = np.random.default_rng(size).integers(0, 256, memory.size, np.uint8)
    for start in (0, page + inner):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), page, 0) == 0
    start = inner - size - offset if at_end else offset
    around = memory[page : page + inner]
    return (
        around[start : start + size].view(dtype).reshape(shape),
        around,
        slice(start, start + size),
    )


def check(kernel, x, expected, offsets=(0,), **options):
    for offset in offsets:
        out, around, inside = fenced(expected.shape, expected.dtype, at_end=False, offset=offset)
        wanted = around.copy()
        wanted[inside] = np.frombuffer(expected.tobytes(), np.uint8)
        assert kernel(x, out=out, **options) is out
        assert np.array_equal(around, wanted), (
            getattr(kernel, "chain", ""),
            x.shape,
            x.strides,
            options,
        )


def needs(*programs):
    """Skips where a program is missing, except in CI, where the test then fails."""
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing) and not os.environ.get("CI"), reason=f"needs {missing}")


def needs_webgpu():
    """As `needs`, for a driver."""
    has_driver = sys.platform == "darwin" or any(Path("/usr/share/vulkan/icd.d").glob("*.json"))
    return pytest.mark.skipif(
        not (has_driver or os.environ.get("CI")), reason="needs a Vulkan driver"
    )


def random_view(rng, shape, dtype):
    """A view of this shape with steps, gaps and turned axes, and all the bytes around it."""
    order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.4 else range(len(shape))
    steps = [rng.choice([1, 1, 1, 1, 2, -1]) for _ in shape]
    spans = [shape[k] * abs(step) for k, step in zip(order, steps, strict=True)]
    whole, around, _ = fenced([n + rng.choice([0, 0, 3]) for n in spans], dtype, rng.random() < 0.5)
    view = whole[(*map(slice, spans), ...)][(*(slice(None, None, step) for step in steps), ...)]
    return view.transpose(np.argsort(list(order))), around


def check_into_view(rng, kernel, x, expected, **options):
    out, around = random_view(rng, expected.shape, x.dtype)
    before = around.copy()
    out[...] = expected
    wanted, around[:] = around.copy(), before
    kernel(x, out=out, **options)
    assert np.array_equal(around, wanted), (
        getattr(kernel, "chain", ""),
        x.shape,
        x.strides,
        out.strides,
    )


LAYOUTS = [
    (("n", 20, "h", "w"), "lambda n, c, h, w: [n, c // 16, h, w, c % 16]"),
    (("n", "c", "h", 5), "lambda n, c, h, w: [n, c // 8, h, w, c % 8]"),
    (("n", "h", "w", 3), "lambda n, h, w, c: [n, c, h, w]"),
    (("n", "m"), "lambda i, j: [j, i]"),
    (("n", "m"), "lambda i, j: [i // 32, j // 4, i % 32, j % 4]"),
    (("n",), "lambda i: [i // 7, (i % 7) % 8]"),
    (("n", 64), "lambda r, c: [r, (c // 8) ^ (r % 8), c % 8]"),
    ((20, 18, "h", "w"), "lambda o, i, h, w: [o // 16, i // 16, h, w, i % 16, o % 16]"),
]


def random_symbolic_chain(rng):
    shape, steps = symbolic.random_claim(rng, constant_tiles=rng.random() < 0.7)
    return oracle.build(shape, steps[: rng.randint(1, len(steps))], rng.choice(DTYPES))


def assert_same(found, expected, zeros=True):
    """NaNs may differ in their payload, and with `zeros` false, zeros in their sign."""
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    bits = f"u{found.itemsize}"
    same = (found.view(bits) == expected.view(bits)) | ((found != found) & (expected != expected))
    same |= (found == expected) & (not zeros)
    assert same.all(), (np.argwhere(~same)[:4], found[~same][:4], expected[~same][:4])
