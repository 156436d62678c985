"""Seeded claims at real sizes. Too large to list, each is true or false by its making."""

import math

import layoutir as lir
from tests.support.oracle import build

MOST_CELLS = 2**40
MOST_AXES = 12


def _factors(n):
    found, p = [], 2
    while n > 1 and p < 1000:
        n, found, p = (n // p, [*found, p], p) if n % p == 0 else (n, found, p + 1)
    return [*found, n]


def _refactored(rng, count, rank):
    shape = [1] * rank
    for factor in _factors(count):
        shape[rng.randrange(rank)] *= factor
    return tuple(shape)


def random_shape(rng):
    cells = 2 ** rng.uniform(16, 34)
    rank = rng.randint(1, 8)
    return tuple(max(2, round(cells ** (1 / rank) * rng.uniform(0.7, 1.3))) for _ in range(rank))


def _step(rng, shape):
    """One op, and a way back that is spelt differently."""
    rank, k = len(shape), rng.randrange(len(shape))
    n, names = shape[k], [f"i{axis}" for axis in range(rank)]
    i, t = names[k], rng.choice([2, 4, 7, 8, 16, 32])

    def mapped(*outputs):
        return f"lambda {', '.join(names)}: [{', '.join([*names[:k], *outputs, *names[k + 1 :]])}]"

    def at_axis(entry, other):
        return [entry if axis == k else other for axis in range(rank)]

    kind = rng.choice(
        [
            "tile",
            "tile",
            "pad",
            "reshape",
            "reshape",
            "transpose",
            "transpose",
            "flip",
            "roll",
            "xor",
        ]
    )
    if kind == "tile" and rank < MOST_AXES:
        tiled, whole = mapped(f"{i} // {t}", f"{i} % {t}"), (*shape[:k], -1, *shape[k + 1 :])
        by_hand = [("reshape", whole), ("crop", [0] * rank, shape, 0)]
        return ("transform_layout", tiled, 0), rng.choice(
            [by_hand, [("inv_transform_layout", tiled, shape, 0)]]
        )
    if kind == "pad":
        low, mode = (
            rng.randint(0, 3),
            rng.choice(["constant", "constant", "edge", "reflect", "wrap"]),
        )
        back = [
            ("crop", at_axis(low, 0), shape),
            ("__getitem__", tuple(at_axis(slice(low, low + n), slice(None)))),
        ]
        return ("pad", at_axis((low, rng.randint(1, 3)), (0, 0)), rng.randint(0, 1), mode), [
            rng.choice(back)
        ]
    if kind == "reshape":
        stop = rng.randint(k + 1, min(k + 3, rank))
        count, room = math.prod(shape[k:stop]), min(3, MOST_AXES - rank + stop - k)
        there, via = (
            (*shape[:k], *_refactored(rng, count, rng.randint(1, room)), *shape[stop:])
            for _ in "ab"
        )
        return ("reshape", there), [("reshape", via), ("reshape", shape)][rng.randint(0, 1) :]
    if kind == "transpose":
        order = rng.sample(range(rank), rank)
        as_map = f"lambda {', '.join(names[axis] for axis in order)}: [{', '.join(names)}]"
        back = [
            ("transpose", [order.index(axis) for axis in range(rank)]),
            ("transform_layout", as_map),
        ]
        return ("transpose", order), [rng.choice(back)]
    if kind == "flip":
        return ("flip", k), [("transform_layout", mapped(f"{n - 1} - {i}"))]
    if kind == "xor" and n % 2 == 0 and rank > 1:
        swizzle = mapped(f"{i} ^ ({names[k - 1]} % {min(n & -n, 8)})")
        return ("transform_layout", swizzle), [("transform_layout", swizzle)]
    shift = rng.randrange(n)
    return ("roll", shift, k), [("transform_layout", mapped(f"({i} + {n - shift}) % {n}"))]


def _wrong_in_one_cell(rng, chain):
    """Calls that overwrite one cell of `chain`'s result: one that holds data."""
    shape, count = chain.output_shape, math.prod(chain.output_shape)
    index = [rng.randrange(n) for n in chain.input_shape]
    for op in chain.ops:
        index = _landing(op, index)
    flat = sum(i * math.prod(shape[axis + 1 :]) for axis, i in enumerate(index))
    hole = [("roll", -flat, 0), ("crop", [1], [count - 1]), ("pad", [(1, 0)], 5), ("roll", flat, 0)]
    return [("reshape", (count,)), *hole, ("reshape", shape)]


def _landing(op, index):
    shape = op.input_shape
    if op.name == "transform_layout":
        return op.index_map.map_indices(index)
    if op.name == "pad":
        return [i + low for i, (low, _, _) in zip(index, op.paddings, strict=True)]
    if op.name == "transpose":
        return [index[axis] for axis in op.axes]
    if op.name == "reshape":
        flat, new = sum(i * math.prod(shape[k + 1 :]) for k, i in enumerate(index)), op.output_shape
        return [flat // math.prod(new[k + 1 :]) % n for k, n in enumerate(new)]
    moved, (k,) = list(index), op.axis
    moved[k] = shape[k] - 1 - index[k] if op.name == "flip" else (index[k] + op.shift[0]) % shape[k]
    return moved


def round_trip(rng, ops, is_true, shape=None):
    """At most `ops` ops: a way out and a disguised way back."""
    start = lir.Chain(shape or random_shape(rng))
    out, backs, fault = start, [], None if is_true else rng.random()
    room = ops - (0 if is_true else 6)
    while not backs or len(out.ops) + sum(map(len, backs)) + 3 <= room:
        call, back = _step(rng, out.output_shape)
        longer = getattr(out, call[0])(*call[1:])
        if math.prod(longer.output_shape) <= MOST_CELLS:
            out, backs = longer, [*backs, back]
    if fault is not None:
        # On the way back, after `depth` ops have yet to be undone.
        depth = int(fault * len(backs))
        backs[depth] = [*backs[depth], *_wrong_in_one_cell(rng, start.extended(out.ops[:depth]))]
    return out.then(build(out.output_shape, [call for back in reversed(backs) for call in back]))


def shuffles(rng, is_true):
    """Flat transposes multiply positions modulo N - 1, and cancel if their rows multiply to N."""
    parts = [
        rng.choice([2, 3, 4, 5, 6, 7, 9, 10, 12, 14, 15, 35]) for _ in range(rng.randint(2, 6))
    ]
    count = math.prod(parts) * (1 if is_true else 11)
    chain = lir.Chain((count,))
    for rows in rng.sample(parts, len(parts)):
        chain = chain.reshape((rows, -1)).transpose()
    return chain.reshape((count,))


def gray_codes(rng, is_true):
    """A Gray code, undone by doubling steps; the false one lacks the last step."""
    bits = rng.randint(5, 40)
    chain = lir.Chain((2**bits,)).transform_layout("lambda i: [i ^ (i >> 1)]")
    shifts = [2**k for k in range((bits - 1).bit_length())]
    for shift in shifts if is_true else shifts[:-1]:
        chain = chain.transform_layout(f"lambda i: [i ^ (i >> {shift})]")
    return chain


def random_claim(rng):
    """(family, a chain that is claimed to be the identity, whether it is)."""
    is_true, pick = rng.random() < 0.5, rng.random()
    if pick < 0.1:
        return "shuffles", shuffles(rng, is_true), is_true
    if pick < 0.15:
        return "Gray codes", gray_codes(rng, is_true), is_true
    family = "round trips" if is_true else "one wrong cell"
    return family, round_trip(rng, rng.randint(2 if is_true else 9, 64), is_true), is_true
