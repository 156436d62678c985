"""Advanced indexing against NumPy and PyTorch, and proofs about it."""

import itertools
import pickle
import random

import numpy as np
import pytest
import torch

import layoutir as lir
from layoutir.cli.main import main
from layoutir.targets.cpu.kernel import CpuKernel
from tests.support import generate, kernels
from tests.support.indexing import random_key, with_placeholders

G, H = lir.Indices((6,), "g"), lir.Indices((6,), "h")


def numbered(shape, dtype="int32"):
    return np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)


def same(a, b):
    a, b = np.asarray(a), np.asarray(b)
    return (a.shape, a.dtype, a.tobytes()) == (b.shape, b.dtype, b.tobytes())


def random_shape(rng):
    return tuple(rng.randint(rng.random() > 0.2, 5) for _ in range(rng.randint(1, 5)))


@pytest.mark.parametrize("seed", range(2))
def test_random_keys_match_numpy(seed):
    rng = random.Random(seed)
    for _ in range(150):
        x = numbered(shape := random_shape(rng))
        key, start = random_key(rng, shape), lir.Chain(shape, "int32")
        open_key, arrays = with_placeholders(key)
        assert same(lir.getitem(x, key), x[key]), key
        for chain, given in ((start[key], []), (start[open_key], arrays)):
            assert same(chain.reference(x, *given), x[key]), key
            assert same(lir.decompose_indexing(chain).reference(x, *given), x[key]), key
            assert lir.parse(repr(chain)).chain(None) == chain == pickle.loads(pickle.dumps(chain))
        if x[key].size:
            cell = tuple(rng.randrange(n) for n in x[key].shape)
            assert x[start[key].access.value_at(cell).index] == x[key][cell]


@pytest.mark.parametrize("seed", range(2))
def test_random_keys_match_pytorch(seed):
    rng, differences = random.Random(seed), 0
    for _ in range(200):
        x = numbered(shape := random_shape(rng))
        key = random_key(rng, shape, steps=(1, 2))
        tensors = tuple(torch.as_tensor(e) if isinstance(e, np.ndarray) else e for e in key)
        expected = torch.from_numpy(x)[tensors]
        assert torch.equal(lir.getitem(torch.from_numpy(x), tensors, "torch"), expected), key
        chain = lir.Chain(shape, "int32").getitem(key, semantics="torch")
        assert same(chain.reference(x), expected)
        assert same(lir.decompose_indexing(chain).reference(x), expected)
        assert lir.parse(repr(chain)).chain(None) == chain
        differences += not same(x[key], expected)
    assert differences


@pytest.mark.parametrize("seed", range(15))
def test_kernels_on_keys_among_other_ops(seed):
    rng = random.Random(seed)
    shape, dtype = generate.random_shape(rng, 9), rng.choice(kernels.DTYPES)
    x = kernels.fenced(shape, dtype, at_end=seed % 2)[0]
    chain = lir.Chain(shape, dtype)
    for name, *arguments in generate.random_calls(rng, shape, rng.randint(0, 2))[0]:
        chain = getattr(chain, name)(*arguments)
    middle, key = chain.reference(x), random_key(rng, chain.output_shape)
    open_key, arrays = with_placeholders(key) if seed % 3 else (key, [])
    tail = lir.Chain(middle[key].shape, dtype)
    if middle[key].size and 0 < middle[key].ndim < 5:
        for name, *arguments in generate.random_calls(
            rng, tail.input_shape, rng.randint(0, 2), 4000
        )[0]:
            tail = getattr(tail, name)(*arguments)
    machine = kernels.machine(rng.choice([16, 32, 64]), streams=rng.random() < 0.5)
    kernel = CpuKernel(chain[open_key].then(tail), machine=machine, verify=seed % 5 == 0)
    kernels.check(
        lambda x, out: kernel(x, *arrays, out=out), x, tail.reference(np.asarray(middle[key]))
    )


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("row", [1, 16, 25, 3000])
def test_long_gathers_read_and_write_in_bounds(row, streams):
    chain = lir.Chain(("n", row), "float32")[lir.Indices(("k",))]
    kernel = CpuKernel(chain, machine=kernels.machine(32, streams))
    for n, k in ((1, 1), (70, 333), (300, 5)):
        x, rows = (
            kernels.fenced((n, row), "float32", True)[0],
            kernels.fenced((k,), "int64", True)[0],
        )
        rows[:] = np.random.default_rng(k).integers(-n, n, k)
        kernels.check(
            lambda x, out, rows=rows: kernel(x, rows, out=out), x, x[rows], offsets=(0, 4)
        )


def test_large_calls_get_code_of_their_own():
    rng = np.random.default_rng(0)
    for n in (300, 301, 302, 303):
        x = numbered((n, 7, 40), "int16")
        rows, mask = rng.integers(-n, n, 900), rng.random((n, 7)) < 0.9
        for key in (rows, mask, (rows[:, None], [0, 3, 1], slice(None, None, -1))):
            assert same(lir.getitem(x, key), x[key])
        with pytest.raises(IndexError, match=rf"index {n} at \[899\]"):
            lir.getitem(x, [*rows[:-1], n])


def patterns(rank):
    for kinds in itertools.product("sai", repeat=rank):
        if "a" in kinds:
            yield kinds
            yield from (
                (*kinds[:k], "n", *kinds[k:])
                for k in range(rank + 1)
                if rank < 4 or k == len(set(kinds[1:]))
            )


@pytest.mark.parametrize("semantics", ["numpy", "torch"])
@pytest.mark.parametrize("rank", range(1, 6))
@pytest.mark.thinned(3)
def test_every_pattern_equals_its_decomposition(rank, semantics):
    start = lir.Chain([f"n{axis}" for axis in range(rank)])
    shapes = [("k", 1), ("m",), ("k", "m")]
    for kinds in patterns(rank):
        entries = {"s": slice(1, None, 2), "i": -1, "n": None}
        key = tuple(
            lir.Indices(shapes[k % 3]) if kind == "a" else entries[kind]
            for k, kind in enumerate(kinds)
        )
        chain = start.getitem(key, semantics)
        parts = lir.decompose_indexing(chain)
        assert lir.prove_equivalent(chain, parts), kinds
        names = [op.name for op in parts.ops]
        assert names.count("gather_nd") == 1 and names.count("getitem") <= 1
        text = "".join(kinds).replace("i", "a" if semantics == "numpy" else "")
        together = set(text.strip("sn")) == {"a"}
        assert (names[-1] == "transpose") == (together and text[0] != "a"), kinds


def test_the_two_textbook_decompositions():
    t = lir.Chain((2, 3, 4, 5))
    assert lir.decompose_indexing(t[:, G, :, G]) == t.transpose(1, 3, 0, 2).gather_nd((G, G))
    assert lir.prove_equivalent(t[:, G, :, G], t.transpose(1, 3, 0, 2)[G, G])
    assert lir.prove_equivalent(t[:, :, G, G], t.transpose(2, 3, 0, 1)[G, G].transpose(1, 2, 0))
    assert not lir.prove_equivalent(t[:, :, G, G], t.transpose(2, 3, 0, 1)[G, G])
    (gather,) = lir.decompose_indexing(t[[-1, 0], [[0]]]).ops
    assert gather.stacked().tolist() == [[[1, 0], [0, 0]]]


SQUARE, LINE = lir.Chain((6, 6), "int32"), lir.Chain((1000,), "int32")


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (SQUARE[G, H], SQUARE[H, G]),
        (SQUARE[G], SQUARE[H]),
        (SQUARE[G], SQUARE[:, G].transpose()),
        (SQUARE[G], SQUARE[G].roll(1, 0)),
        (SQUARE[G, G], SQUARE[G, np.arange(6)]),
        (LINE[G], LINE.fill("lambda i: i == 777", -1)[G]),
        (LINE[G][H], LINE[G].fill("lambda i: i == 4", -1)[H]),
        (LINE[[5, 1, 900, 7]], LINE[[5, 1, 900, 8]]),
    ],
)
def test_a_counterexample_gives_index_arrays_that_show_the_difference(a, b):
    failure, x = lir.prove_equivalent(a, b).counterexample, numbered(a.input_shape)
    left, right = (c.reference(x, *(failure.indices[g.name] for g in c.indices)) for c in (a, b))
    assert left[failure.index] != right[failure.index]


@pytest.mark.parametrize("seed", range(2))
def test_verdicts_agree_with_trying_every_index_array(seed):
    rng, seen, g = random.Random(seed), set(), lir.Indices((2,), "g")
    for _ in range(25):
        shape = (rng.randint(1, 3), rng.randint(2, 3))
        moves = [
            ("flip", 0),
            ("flip", 1),
            ("roll", 1, 0),
            ("roll", -1, 1),
            ("roll", 3, 0),
            ("pad", [(0, 0), (1, 0)]),
        ]
        calls = [*rng.sample(moves, 2), ("__getitem__", g)]
        sides = [rng.sample(calls, 3) for _ in range(2)]
        chains = [lir.Chain(shape) for _ in sides]
        for k, side in enumerate(sides):
            for name, *arguments in side:
                chains[k] = getattr(chains[k], name)(*arguments)
        x, verdict = numbered(shape, "float32") + 1, lir.prove_equivalent(*chains)
        arrays = itertools.product(range(-shape[0], shape[0]), repeat=2)
        truth = all(same(*(c.reference(x, list(values)) for c in chains)) for values in arrays)
        assert verdict.status == ("proved" if truth else "refuted"), chains
        assert not verdict or all(
            step.recheck() == "confirmed" for step in verdict.steps[-1:] if seed == 0
        )
        seen.add(truth)
    assert seen == {True, False}


def test_chains_that_refuse_different_indices_are_not_equivalent():
    twice = lir.Chain((3,)).broadcast_to((2, 3)).reshape(6)[G]
    verdict = lir.prove_equivalent(twice, lir.Chain((3,))[G])
    assert verdict.status == "refuted" and "-6 to 5" in str(verdict)
    assert same(
        lir.minimize(twice).reference(numbered((3,), "float32"), [5] * 6), np.full(6, 2, "float32")
    )


def test_a_constant_permutation_and_its_inverse_cancel():
    order = np.random.default_rng(0).permutation(100_000)
    there = lir.Chain((100_000, 3))[order]
    assert lir.prove_identity(there[np.argsort(order)])
    assert lir.prove_identity(there[order]).status == "refuted"


@pytest.mark.parametrize(
    ("key", "names"),
    [
        ([2, 3, 4], ["crop"]),
        ([-3, -2, -1], ["crop"]),
        ([9, 6, 3], ["getitem"]),
        (np.arange(12), []),
        (np.roll(np.arange(12), 5), ["roll"]),
        (np.arange(12).reshape(3, 4).T, ["transform_layout"]),
        (np.arange(12).reshape(3, 4).T.ravel(), ["transform_layout"]),
        ([3, 1, 2], ["index"]),
    ],
)
def test_evenly_spaced_indices_need_no_gather(key, names):
    short, x = lir.minimize(lir.Chain((12, 5), "int32")[key]), numbered((12, 5))
    assert [op.name for op in short.ops] == names and same(short.reference(x), x[key])


@pytest.mark.parametrize("seed", range(13))
def test_ops_around_a_gather_fold_into_it(seed):
    rng = random.Random(seed)
    shape, rows = (rng.randint(4, 7), rng.randint(2, 7)), [3, -1, 0, 0, 2, 1]
    chain = lir.Chain(shape, "int32").transform_layout(lambda i, j: [i, j // 4, j % 4], 0)
    chain = chain[G if seed % 2 else rows]
    chain = chain.transform_layout(generate.random_map(rng, chain.output_shape, 1), 0)
    short, x, arrays = lir.minimize(chain), numbered(shape) + 1, [rows] * (seed % 2)
    assert len(short.ops) == 1 and lir.parse(repr(short)).chain(None) == short
    assert same(short.reference(x, *arrays), chain.reference(x, *arrays))
    if seed < 4:
        assert same(lir.compile(short)(x, *arrays), chain.reference(x, *arrays))


def test_promises_behind_a_gather():
    blocked = lambda i, j: [i, j // 4, j % 4]
    for rows in (G, [3, 1, 1, 0, 7, 2]):
        back = lambda c: c[rows].inv_transform_layout(blocked, (6, 5), pad_value=0)  # noqa: B023
        start = lir.Chain((9, 5))
        assert lir.prove_equivalent(back(start.transform_layout(blocked, 0)), start[rows])
        with pytest.raises(lir.PromiseError):
            lir.minimize(back(start.transform_layout(blocked, 1)))
        (assumed,) = back(lir.Chain((9, 2, 4))).assumptions
        assert assumed.region(7, 1, 1) and assumed.region(8, 1, 1) == (rows is G)


@pytest.mark.parametrize("bad", [5, -6, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("count", [1, 40])
def test_an_index_out_of_range_is_named_and_nothing_is_written(bad, count):
    x, rows, out = numbered((5, 4)), np.zeros(count, int), np.full(count, -1, "int32")
    rows[count // 2] = bad
    chain = lir.Chain((5, 4), "int32")[lir.Indices("k", "rows"), lir.Indices("k")]
    for call in (
        lambda: lir.compile(chain)(x, rows, rows * 0, out=out),
        lambda: chain.reference(x, rows, rows * 0),
        lambda: lir.getitem(x, (rows, 0), out=out),
        lambda: lir.getitem(x, (rows, slice(0))),
        lambda: lir.Chain((5, 4))[rows],
    ):
        with pytest.raises(lir.IndexRangeError, match=rf"index {bad} at \[{count // 2}\]"):
            call()
    assert (out == -1).all()


def test_index_vectors_have_a_range_for_each_entry():
    kernel, x = (
        lir.compile(lir.Chain((2, 9), "int32").gather_nd(lir.Indices((2, 2)))),
        numbered((2, 9)),
    )
    assert kernel(x, [[1, 8], [-2, 3]]).tolist() == [17, 3]
    with pytest.raises(IndexError, match="index 8"):
        kernel(x, [[1, 8], [8, 1]])


def test_calls_with_index_arrays():
    x, rows = numbered((6, 6)), np.array([5, 0, 1, 1, 4, 2])
    kernel = lir.compile(SQUARE[G, G])
    for given in (
        [rows],
        [rows, rows],
        [rows.astype("uint8")],
        [torch.from_numpy(rows)],
        [rows[::-1].copy()[::-1]],
    ):
        assert same(kernel(x, *given), x[rows, rows])
    assert lir.compile(SQUARE[lir.Indices("k")]).output_shape((6, 6), (9,)) == (9, 6)
    for given, text in [
        ([], "takes 1"),
        ([rows, rows[::-1]], "two different"),
        ([rows[:3]], "has shape"),
        ([rows * 1.0], "must be integers"),
        ([rows > 1], "mask"),
        ([np.full(6, 2**64 - 1, "uint64")], "out of range"),
    ]:
        with pytest.raises(lir.LayoutError, match=text):
            kernel(x, *given)


@pytest.mark.parametrize(
    ("key", "text"),
    [
        (([0, 1], [0, 1, 2]), "do not broadcast"),
        (np.ones(5, bool), "mask of shape"),
        ([0.5], "must be integers"),
        ([[0], [1, 2]], "even length"),
        ([2**70], "64 bits"),
        (([0], [0], [0]), "only 2 axes"),
        ((..., [0], ...), "only one"),
    ],
)
def test_bad_keys(key, text):
    for target in (SQUARE, numbered((6, 6))):
        with pytest.raises(lir.LayoutError, match=text):
            lir.getitem(target, key)


@kernels.needs("cc")
def test_lower_and_export_take_index_arrays(tmp_path):
    import tvm

    chain = lir.Chain(("n", 6), "int32")[lir.Indices(("k", 1)), [4, 0, 1]].pad([(1, 0), (0, 0)], 7)
    x, rows = numbered((9, 6)), np.array([[8], [-2]])
    exported = tvm.runtime.load_module(str(lir.compile(chain).export(tmp_path)))["main"]
    for function in (exported, tvm.compile(lir.lower(chain), "llvm")):
        y = np.zeros((3, 3), "int32")
        function(x, rows, y)
        assert same(y, np.pad(x[rows, [4, 0, 1]], [(1, 0), (0, 0)], constant_values=7))
    with pytest.raises(IndexError):
        exported(x, rows + 1, y)


def test_files_with_index_arrays(tmp_path):
    (tmp_path / "f.lir").write_text(
        'def rows(x: Tensor[("n", 3), "int32"], g: Indices["k"]):\n    return x[g]\n'
        '@equals(rows, when="k == 2")\n'
        'def again(x: Tensor[("n", 3), "int32"], g: Indices["k"]):\n'
        "    return rows(x[:, [1, 2, 0]], g)[:, [2, 0, 1]]\n"
    )
    x, paths = numbered((4, 3)), [str(tmp_path / name) for name in ("x.npy", "g.npy", "y.npy")]
    np.save(paths[0], x)
    np.save(paths[1], np.array([3, -4], ">i2"))
    assert main(["prove", str(tmp_path)]) == 0
    assert main(["run", f"{tmp_path}/f.lir:again", *paths[:2], "-o", paths[2]]) == 0
    assert same(np.load(paths[2]), x[[3, 0]])
    with pytest.raises(lir.ParseError, match="order of their first use"):
        lir.parse("def f(x: Tensor[4, 4], a: Indices[2], b: Indices[2]):\n    return x[b, a]")
