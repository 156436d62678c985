"""Cases that the emulated targets share."""

import math
import random

import numpy as np

import layoutir as lir
from tests.support import generate, oracle, symbolic
from tests.support.indexing import random_key, with_placeholders


def random_bytes(shape, dtype, seed=0):
    """Aligned, so that the fastest route is taken."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.random.default_rng(seed).integers(0, 256, size + 128, np.uint8)
    return raw[-raw.ctypes.data % 128 :][:size].view(dtype).reshape(shape)


def check(kernel, x, *indices, **options):
    sizes = options.get("sizes")
    expected = kernel.chain.reference(x, *indices, sizes=sizes)
    found = kernel.emulate(x, *indices, **options)
    assert found.shape == expected.shape and found.tobytes() == expected.tobytes(), (
        kernel.chain,
        x.shape,
        sizes,
    )


def extended(chain, calls):
    for name, *arguments in calls:
        chain = getattr(chain, name)(*arguments)
    return chain


def random_chain(seed, dtypes):
    """A chain on axes long enough for tiles and vectors, and its index arrays."""
    rng = random.Random(seed)
    while True:
        shape = [
            rng.choice([1, 2, 3, 4, 7, 16, 32, 33, 64, 70, 128, 200])
            for _ in range(rng.randint(1, 3))
        ]
        if 16 <= math.prod(shape) <= 20_000:
            break
    chain, arrays = lir.Chain(shape, rng.choice(dtypes)), []
    if rng.random() < 0.5:
        chain = chain.transpose(rng.sample(range(len(shape)), len(shape)))
    chain = extended(
        chain, generate.random_calls(rng, chain.output_shape, rng.randint(1, 2), 60_000)[0]
    )
    if seed % 4 == 0:
        key = random_key(rng, chain.output_shape)
        key, arrays = with_placeholders(key) if seed % 8 else (key, [])
        chain = chain[key]
    return chain, arrays


def random_symbolic_chain(seed, dtypes):
    rng = random.Random(seed)
    while True:
        shape, calls = symbolic.random_claim(rng, constant_tiles=rng.random() < 0.7)
        try:
            return extended(lir.Chain(shape, rng.choice(dtypes)), calls[: rng.randint(1, 2)])
        except lir.LayoutError:
            continue


def check_at_sizes(kernel, rng, choices, rounds, **options):
    """Gives the number of sizes at which the chain was valid."""
    chain, valid = kernel.chain, 0
    for _ in range(rounds):
        sizes = {str(size): rng.choice(choices) for size in chain.sizes}
        try:
            shape = chain.specialize(sizes).output_shape
        except lir.LayoutError:
            continue
        if math.prod(shape) <= 1 << 21:
            x = random_bytes(
                [oracle.value_of(str(n), sizes) for n in chain.input_shape], chain.dtype
            )
            check(kernel, x, sizes=sizes, **options)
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
