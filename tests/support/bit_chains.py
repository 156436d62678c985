"""Random chains with bitcasts and XORs, and what they do to each bit, by brute force.

A tensor has a last axis for the bits of a cell. Each holds 0 or 1, or 2 * (1 + the number of an
input bit), plus 1 if it is flipped. An undefined bit is -2, or -1 once it is flipped.
"""

import math

import ml_dtypes
import numpy as np

import layoutir as lir
from tests.support import generate, oracle

BITS = {"uint1": 1, "uint2": 2, "int4": 4, "uint4": 4, "uint8": 8, "int16": 16, "uint32": 32}
BITS |= {"float4_e2m1fn": 4, "float16": 16, "float32": 32, "int32": 32, "int64": 64}
INTEGERS = [name for name in BITS if "int" in name]


def numpy_dtype(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def _bits_of(number, dtype):
    return np.array([number >> k & 1 for k in range(BITS[dtype])])


class BitTokens:
    def __init__(self, shape, dtype):
        self.dtype, self.promised, self.broken = dtype, {}, False
        self.input_dtype = dtype
        count = math.prod(shape) * BITS[dtype]
        self.input = self.x = 2 + 2 * np.arange(count).reshape(*shape, BITS[dtype])

    @property
    def shape(self):
        return self.x.shape[:-1]

    def _filled(self, token):
        if token == oracle.UNDEF:
            return np.full(BITS[self.dtype], -2)
        return _bits_of(int(token.split()[1]), self.dtype)

    def promise(self, token, bit):
        known = (
            self.promised.setdefault(token // 2, bit ^ token % 2) ^ token % 2
            if token > 1
            else token
        )
        self.broken |= known != bit

    def run(self, calls):
        for name, *arguments in calls:
            if name == "bitcast":
                old, new = BITS[self.dtype], BITS[arguments[0]]
                shape = self.shape[:-1] if new > old else (*self.shape, *[old // new] * (old > new))
                self.x, self.dtype = self.x.reshape(*shape, new), arguments[0]
            elif name == "xor":
                self.x = self.x ^ _bits_of(arguments[0], self.dtype)
            elif name == "join":
                other = BitTokens((), self.dtype)
                other.x, other.promised = self.x, self.promised
                self.x = np.concatenate([self.x, other.run(arguments[0]).x], arguments[1])
            else:
                self._move([(name, *arguments)])
        return self

    def _move(self, calls):
        moved, cells = oracle.Tokens(self.shape).run(calls), self.x.reshape(-1, BITS[self.dtype])
        for cell, token in moved.promised.items():
            for held, bit in zip(cells[cell].tolist(), self._filled(token).tolist(), strict=True):
                self.promise(held, bit)
        rows = [cells[t] if isinstance(t, int) else self._filled(t) for t in moved.x.ravel()]
        self.x = np.array(rows, int).reshape(*moved.x.shape, BITS[self.dtype])

    def on(self, x):
        """The result for an array, with zeros in undefined cells."""
        data = np.unpackbits(np.array(x)[..., None].copy().view(np.uint8), -1, bitorder="little")
        table = np.concatenate([[0], data[..., : self.input.shape[-1]].ravel()])
        bits = (table[np.maximum(self.x // 2, 0)] ^ self.x % 2).astype(np.uint8)
        packed = np.ascontiguousarray(np.packbits(bits, -1, bitorder="little"))
        return packed.view(numpy_dtype(self.dtype)).reshape(self.shape)


def extended(chain, calls):
    for name, *arguments in calls:
        if name == "join":
            chain = lir.concat([chain, extended(chain, arguments[0])], arguments[1])
        elif name == "xor":
            chain = chain.xor(lir.bits(arguments[0]))
        else:
            chain = getattr(chain, name)(*arguments)
    return chain


def random_cells(shape, dtype, seed=0):
    """Aligned, and with nothing in the unused bits of a narrow cell's byte."""
    size = math.prod(shape) * numpy_dtype(dtype).itemsize
    raw = np.random.default_rng(seed).integers(0, 1 << min(BITS[dtype], 8), size + 128, np.uint8)
    return raw[-raw.ctypes.data % 128 :][:size].view(numpy_dtype(dtype)).reshape(shape)


def _cast(rng, shape, old, new):
    """Calls that reach another dtype, through padding if need be, and their way back."""
    ratio, calls, back = BITS[new] // BITS[old], [("bitcast", new)], [("bitcast", old)]
    if ratio > 1 and shape[-1] != ratio:
        names = ", ".join(generate.NAMES[: len(shape)])
        *outer, last = generate.NAMES[: len(shape)]
        packing = f"lambda {names}: [{', '.join([*outer, f'{last} // {ratio}, {last} % {ratio}'])}]"
        value = rng.choice([0, 0, int("float" not in old)])
        calls.insert(0, ("transform_layout", packing, value))
        back.append(("inv_transform_layout", packing, shape, rng.choice([value, None])))
    elif ratio > 1 and len(shape) == 1:
        calls.insert(0, ("reshape", (1, ratio)))
        back.append(("reshape", shape))
    return calls, back


def _step(rng, shape, dtype, most_cells):
    kind = rng.choice(["move", "move", "move", "cast", "cast", "xor", "join"])
    if len(shape) > 4:
        return [("reshape", (math.prod(shape[:-2]), *shape[-2:]))], [("reshape", shape)]
    if kind == "cast" or "float" in dtype:
        return _cast(rng, shape, dtype, rng.choice(INTEGERS if "float" in dtype else list(BITS)))
    if kind == "xor":
        mask = rng.choice([rng.getrandbits(BITS[dtype]), 0x88888888 % (1 << BITS[dtype]), 1])
        return [("xor", mask)], [("xor", mask)]
    if kind == "join":
        axis = rng.randrange(len(shape))
        other = rng.choice([[("flip", axis)], [("xor", 1)], [("roll", 1, -1)]])
        return [("join", other, axis)], [("crop", [0] * len(shape), shape)]
    (call,), (back,) = generate.random_calls(rng, shape, 1, most_cells)
    return [call], back


def random_steps(rng, shape, dtype, count, most_bits=3000):
    """Calls, at least one of them on bits, and for each group of them its way back or None."""
    calls, ways_back, tokens = [], [], BitTokens(shape, dtype)
    while len(ways_back) < count or not any(call[0] in ("bitcast", "xor") for call in calls):
        most_cells = max(most_bits // BITS[tokens.dtype], math.prod(tokens.shape), *tokens.shape)
        own, back = _step(rng, tokens.shape, tokens.dtype, most_cells)
        try:
            after = BitTokens(tokens.shape, tokens.dtype).run(own)
        except oracle.Invalid:
            continue
        if after.x.size <= max(2 * most_bits, tokens.x.size):
            calls, ways_back, tokens = calls + own, [*ways_back, back], after
    return calls, ways_back


def random_claim(rng):
    """A shape, a dtype, and calls that mostly go there and back."""
    dtype = rng.choice(list(BITS))
    shape = tuple(rng.choice([0, *[1, 2, 3, 4, 5, 8] * 4]) for _ in range(rng.randint(1, 2)))
    while True:
        calls, ways_back = random_steps(rng, shape, dtype, rng.randint(1, 4))
        if None in ways_back:
            continue
        back = [call for way in reversed(ways_back) for call in way]
        if rng.random() < 0.5:
            fault = rng.choice([("xor", 1), ("flip", -1), ("roll", 1, 0), ("roll", 1, -1)])
            back.insert(rng.randint(0, len(back)), fault)
        back = back[:-1] if rng.random() < 0.1 else back
        try:
            BitTokens(shape, dtype).run(calls + back)
        except (oracle.Invalid, ValueError):
            continue
        return shape, dtype, calls + back


def differing_cells(tokens):
    """Where the result is not the input, given what is promised. None if the types differ."""
    if (tokens.x.shape, tokens.dtype) != (tokens.input.shape, tokens.input_dtype):
        return None

    def known(x):
        return [
            tokens.promised[t // 2] ^ t % 2 if t // 2 in tokens.promised else t for t in x.tolist()
        ]

    return [
        index
        for index in np.ndindex(*tokens.shape)
        if any(
            a != b and a >= 0
            for a, b in zip(known(tokens.x[index]), known(tokens.input[index]), strict=True)
        )
    ]


def random_kernel_case(rng):
    """A chain on axes long enough for tiles, an input, and the right result."""
    dtype = rng.choice(
        ["uint4", "uint4", "uint8", "uint8", "uint32", "uint32", "uint2", "float16", "uint1"]
    )
    while True:
        shape = [
            rng.choice([1, 2, 3, 8, 16, 17, 32, 64, 70, 128]) for _ in range(rng.randint(1, 3))
        ]
        if 32 <= math.prod(shape) * BITS[dtype] // 4 <= 8000:
            break
    narrow = rng.choice(
        [
            name
            for name in ("uint4", "uint4", "int4", "uint2", "uint1", "uint8")
            if BITS[name] <= BITS[dtype]
        ]
    )
    calls = [("bitcast", narrow)]
    calls += (
        random_steps(rng, BitTokens(shape, dtype).run(calls).shape, narrow, 1, 40_000)[0]
        if rng.random() < 0.3
        else []
    )
    tokens = BitTokens(shape, dtype).run(calls)
    if "float" not in tokens.dtype and tokens.x.ndim <= 6:
        order = rng.sample(range(len(tokens.shape)), len(tokens.shape))
        more = [("transpose", order)]
        moved = [tokens.shape[k] for k in order]
        more += generate.random_calls(rng, moved, rng.randint(0, 1), 4 * math.prod(moved) + 400)[0]
        tokens.run(more)
        calls += more
        if len(tokens.shape) <= 4 and tokens.x.size:
            more = _cast(
                rng,
                tokens.shape,
                tokens.dtype,
                rng.choice(["uint8", "uint8", "uint32", "int16", "uint4"]),
            )[0]
            tokens.run(more)
            calls += more
    x = random_cells(shape, dtype)
    return extended(lir.Chain(shape, dtype), calls), x, tokens.on(x)
