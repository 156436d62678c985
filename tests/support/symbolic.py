"""Seeded random claims with symbolic sizes, and their truth at each size by brute force."""

import itertools

import layoutir as lir
from tests.support import oracle

NAMES = "abcdefgh"


def _call(rng, shape, tiles):
    """A call on a symbolic shape, and its way back, which is right at some sizes or at all."""
    rank, axis, t = len(shape), rng.randrange(len(shape)), rng.choice(tiles)
    n, names, value = shape[axis], NAMES[: len(shape)], rng.choice([0, 0, 1])
    promise = rng.choice([value, None])

    def along(entry, others):
        return [entry if k == axis else others(k) for k in range(rank)]

    def mapped(*outputs):
        body = ", ".join([*names[:axis], *outputs, *names[axis + 1 :]])
        return f"lambda {', '.join(names)}: [{body}]"

    def reshaped(*extents):
        return ("reshape", (*shape[:axis], *extents, *shape[axis + 1 :]))

    i, whole, none = names[axis], shape.__getitem__, lambda k: (0, 0)
    low, high = rng.choice([0, 1, t]), rng.choice([0, 2, t, f"-({n}) % {t}"])
    tiled = rng.choice([mapped(f"{i} // {t}", f"{i} % {t}"), mapped(f"{i} % {t}", f"{i} // {t}")])
    other = rng.choice(
        [tiled, tiled, mapped(f"({i} + 1) // {t}", f"({i} + 1) % {t}"), mapped(f"{i} % {t}")]
    )
    order, mode = (
        rng.sample(range(rank), rank),
        rng.choice(["constant"] * 3 + ["edge", "wrap", "reflect"]),
    )
    uncrop = ("crop", along(low, lambda k: 0), shape, promise if mode == "constant" else None)
    kept = rng.choice([f"({n}) // {t} * {t}", f"{n} - 1", f"min({n}, {t})"])
    options = [
        (("pad", along((low, high), none), value, mode), [uncrop]),
        (("transform_layout", other, value), [("inv_transform_layout", other, shape, promise)]),
        (("transform_layout", tiled, value), [reshaped(-1)]),
        (("transform_layout", tiled, value), [reshaped(-1), ("crop", [0] * rank, shape, None)]),
        (reshaped(f"({n}) // {t}", t), [("reshape", shape)]),
        (
            ("crop", [0] * rank, along(kept, whole), promise),
            [("pad", along((0, f"{n} - ({kept})"), none), value)],
        ),
        (("transpose", order), [("transpose", [order.index(k) for k in range(rank)])]),
        (("transpose", order), [("reshape", shape)]),
        (("reshape", (-1,)), [("reshape", shape)]),
        (("reshape", shape[::-1]), [("reshape", shape)]),
        (("flip", axis), rng.choice([[("flip", axis)], [("flip", axis)], [("roll", 1, axis)], []])),
        (("roll", t, axis), [("roll", rng.choice([f"-{t}", f"{n} - {t}", t, 0]), axis)]),
    ]
    return rng.choice(options)


def random_claim(rng, constant_tiles):
    """(shape, calls) for a claim of identity, in one or two sizes."""
    while True:
        shapes = [("n",), ("n",), ("n", rng.randint(1, 3)), (2, "n"), ("2 * n",), ("n + 1",)]
        tiles = [rng.choice([2, 3, 4, 7]), 2] if constant_tiles else ["m", "m", 2]
        shape = rng.choice([*shapes, ("n", "m")])
        calls, ways_back = [], []
        try:
            for _ in range(rng.randint(1, 3)):
                there = oracle.build(shape, calls).output_shape
                call, back = _call(rng, [e if isinstance(e, int) else str(e) for e in there], tiles)
                calls, ways_back = [*calls, call], back + ways_back
            oracle.build(shape, calls + ways_back)
        except lir.LayoutError:
            continue
        return shape, calls + ways_back


def truth_at(shape, calls, sizes):
    """The cells that differ, `None` for a wrong shape or an invalid op, or "vacuous"."""
    try:
        return oracle.differing_cells(shape, calls, sizes=sizes)
    except oracle.Invalid:
        return None
    except oracle.Vacuous:
        return "vacuous"


def check(shape, calls, largest):
    """Hold the verdict and `holds_if` against every size up to `largest`; say what was found."""
    chain = oracle.build(shape, calls)
    names = sorted(map(str, chain.sizes))
    grid = [
        dict(zip(names, v, strict=True))
        for v in itertools.product(range(1, largest + 1), repeat=len(names))
    ]
    truths = [truth_at(shape, calls, sizes) for sizes in grid]
    try:
        verdict = lir.prove_identity(chain)
    except lir.PromiseError:
        assert "vacuous" in truths or all(truth is None for truth in truths), chain
        return "vacuous"
    if verdict.status == "unknown":
        return "unknown"
    assert "vacuous" not in truths, chain
    if verdict:
        assert all(truth == [] for truth in truths), chain
        return "proved"
    witness = verdict.counterexample
    truth = truth_at(shape, calls, witness.sizes)
    assert truth is None if witness.index is None else witness.index in truth, chain
    if verdict.holds_if is None:
        return "refuted, no condition"
    for sizes, truth in zip(grid, truths, strict=True):
        assert oracle.value_of(verdict.holds_if, sizes) == (truth == []), (chain, verdict.holds_if)
    return "refuted"
