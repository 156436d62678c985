"""Cases that the emulated targets share."""

import math
import random
from collections import defaultdict
from contextlib import suppress

import numpy as np

import layoutir as lir
from layoutir.layouts.catalog import CATALOG
from tests.support import generate, oracle, symbolic
from tests.support.indexing import random_key, with_placeholders

# Those of quantised weights have tests of their own.
LAYOUTS = [entry.name for entry in CATALOG]


def random_bytes(shape, dtype, seed=0):
    """Aligned, so that the fastest route is taken."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.random.default_rng(seed).integers(0, 256, size + 128, np.uint8)
    return raw[-raw.ctypes.data % 128 :][:size].view(dtype).reshape(shape)


def check(kernel, x, *indices, expected=None, **options):
    sizes = options.get("sizes")
    if expected is None:
        expected = kernel.chain.reference(x, *indices, sizes=sizes)
    found = kernel.emulate(x, *indices, **options)
    is_same = found.shape == expected.shape and found.tobytes() == expected.tobytes()
    assert is_same, (kernel.chain, x.shape, sizes)


def check_random_chain(compile, seed, dtypes, **options):
    """On axes long enough for tiles and vectors, against the oracle."""
    rng = random.Random(seed)
    while True:
        shape = [
            rng.choice([1, 2, 3, 4, 7, 16, 32, 33, 64, 70, 128, 200])
            for _ in range(rng.randint(1, 3))
        ]
        if 16 <= math.prod(shape) <= 20_000:
            break
    dtype, order, arrays = rng.choice(dtypes), list(range(len(shape))), []
    if rng.random() < 0.5:
        order = rng.sample(order, len(shape))
    calls = generate.random_calls(rng, [shape[k] for k in order], rng.randint(1, 2), 60_000)[0]
    calls, x = [("transpose", order), *calls], random_bytes(shape, dtype)
    chain, expected = oracle.build(shape, calls, dtype), oracle.expected_array(x, calls)[0]
    if seed % 4 == 0:
        key = random_key(rng, chain.output_shape)
        expected = np.asarray(expected[key])
        key, arrays = with_placeholders(key) if seed % 8 else (key, [])
        chain = chain[key]
    check(compile(chain), x, *arrays, expected=expected, **options)


def check_symbolic_chain(compile, seed, dtypes, choices, rounds):
    """Against the oracle where that is quick. Gives at how many sizes the chain was valid."""
    rng, declared, valid = random.Random(seed), None, 0
    while declared is None:
        shape, calls = symbolic.random_claim(rng, constant_tiles=rng.random() < 0.7)
        calls = calls[: rng.randint(1, 2)]
        with suppress(lir.LayoutError):
            declared = oracle.build(shape, calls, rng.choice(dtypes))
    kernel = compile(declared)
    for _ in range(rounds):
        sizes = {str(size): rng.choice(choices) for size in kernel.chain.sizes}
        try:
            chain, expected = kernel.chain.specialize(sizes), None
        except lir.LayoutError:
            continue
        if math.prod(chain.output_shape) <= 1 << 21:
            x = random_bytes([oracle.value_of(str(n), sizes) for n in shape], chain.dtype)
            if max(x.size, math.prod(chain.output_shape)) <= 1 << 14:
                with suppress(oracle.Shapeless):
                    expected = oracle.expected_array(x, calls, defaultdict(int, sizes))[0]
            check(kernel, x, sizes=sizes, expected=expected)
            valid += 1
    return valid


def layout_chains(name, dtype):
    """Into a named layout and back at ragged sizes, and the same with symbolic ones."""
    shape = {2: (70, 136), 4: (2, 37, 9, 40)}[lir.layouts.get(name).input_ndim]
    if "swizzle" in name:
        shape = (70, int(name.removeprefix("swizzle-")[:-1]) // np.dtype(dtype).itemsize)
    open_shape = ("N", shape[1]) if "swizzle" in name else ("N", "C", "H", "W")[: len(shape)]
    chains = [
        lir.Chain(s, dtype).transform_layout(lir.layouts.get(name, dtype, s), 1)
        for s in (shape, open_shape)
    ]
    sizes = {str(size): shape["NCHW".index(str(size))] for size in chains[1].sizes}
    return [
        (c, given)
        for chain, given in zip(chains, (None, sizes), strict=True)
        for c in (chain, chain.inverse())
    ]


def check_layout(target, name, dtype, which):
    chain, sizes = layout_chains(name, dtype)[which]
    x = random_bytes(chain.specialize(sizes or {}).input_shape, dtype)
    check(lir.compile(chain, target), x, sizes=sizes)
