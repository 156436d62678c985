"""Arguments as users write them: each means what it does elsewhere, or is refused by name."""

import random
import sys

import ml_dtypes
import numpy as np
import pytest

import layoutir as lir
from layoutir import Chain, IndexMap, Indices, layouts

FLOAT8 = [name for name in dir(ml_dtypes) if name.startswith("float8_")]


@pytest.mark.parametrize(
    "function",
    [
        np.flip,
        np.negative,
        np.squeeze,
        np.copy,
        lambda c: np.pad(c, 1),
        lambda c: np.roll(c, 1),
        lambda c: np.tile(c, 1),
        lambda c: np.moveaxis(c, 0, 1),
        lambda c: np.flip([c]),
        lambda c: np.concatenate([c, c]),
        lambda c: np.ones(3) * c,
    ],
)
def test_numpy_does_not_take_our_objects_for_scalars(function):
    mapping = IndexMap(lambda i: [i // 4, i % 4])
    things = [mapping, Indices((3,)), mapping.padding_predicate((5,))]
    for thing in (*things, lir.compile(Chain((4, 6))), lir.elementwise(abs)):
        with pytest.raises(TypeError):
            function(thing)


def test_what_numpy_could_do_it_still_can():
    chain = Chain((4, 6))
    assert np.transpose(chain) == chain.transpose() == np.transpose(chain, axes=(1, 0))
    assert np.transpose(chain, (0, 1)) == chain.transpose(0, 1)
    assert np.array([chain, chain], object).tolist() == [chain, chain]


@pytest.mark.parametrize("dtype", FLOAT8)
def test_no_number_becomes_a_nan(dtype):
    start, x = Chain((1,), dtype), np.ones(1, getattr(ml_dtypes, dtype))
    for value in (0, -0.0, -1, 1, 1e30, np.inf, np.nan, *map(lir.bits, range(0, 256, 17))):
        try:
            chain = start.pad([(0, 1)], value)
        except lir.LayoutError as error:
            assert np.isnan(np.array(float(value)).astype(x.dtype))
            assert ("bits(0)" in str(error)) == (value == 0)
            continue
        cell = chain.reference(x)[1]
        assert (
            cell.view("u1") == value.pattern
            if "bits" in repr(value)
            else (np.isnan(cell) == np.isnan(value))
        )
        assert lir.parse(str(chain)).chain() == chain


def test_a_default_fill_is_zero_bytes():
    dtype = "float8_e8m0fnu"
    x = np.full((1, 3, 1, 1), 0x7F, "u1").view(getattr(ml_dtypes, dtype))
    padded = Chain(x.shape, dtype).pad([(0, 0), (0, 5), (0, 0), (0, 0)])
    for chain in (padded, layouts.convert("nchw", "nChw8c", x.shape, dtype)):
        assert chain.reference(x).tobytes() == b"\x7f" * 3 + bytes(5)
    assert layouts.convert("nChw8c", "nChw16c", x.shape, dtype).assumptions[0].value.bits == 0
    assert "xx" in lir.draw("nChw8c", x.shape, dtype=dtype).text(ascii=True)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(("name", "shape"), [("nChw16c", (1, 20, 2, 3)), ("FRACTAL_NZ", (20, 40))])
def test_a_name_works_where_a_map_does(name, shape, dtype):
    mapping, start = layouts.get(name, dtype, shape), Chain(shape, dtype)
    packed = start.transform_layout(name, 0)
    assert packed == start.transform_layout(mapping, 0)
    assert lir.prove_identity(packed.inv_transform_layout(name, shape))
    assert IndexMap(name) == layouts.get(name)


def test_xlas_own_spelling():
    drawn = lir.draw("f32[3,5]{1,0:T(2,2)}").text()
    assert "logical (3, 5)" in drawn and "physical (2, 3, 2, 2)" in drawn
    assert layouts.get("f32[3,5]{1,0:T(2,2)S(1)}") == layouts.get("T(2,2)")
    assert layouts.get("{0,1:S(5)}") == IndexMap(lambda i, j: [j, i])
    packed = layouts.get("s4[8,128]{1,0:T(8,128)E(4)S(1)}")
    assert packed == layouts.get("T(8,128)") and packed.dtype == "int4"
    with pytest.raises(lir.LayoutError, match=r"XLA's E\(4\) packs"):
        layouts.get("s8[8,128]{1,0:T(8,128)E(4)S(1)}")


@pytest.mark.parametrize(
    "where",
    [
        lambda i, j: j > i,
        lambda i, j: (1 <= j < 3 and not (i == 1 or abs(i - j) > 1)) or i in (0, 3),
        lambda i, j: (i % 2 == 0) & ~(j >= 2) | (max(i, j) == 3),
        lambda i, j: (i < 2) != (j < 1) if i != j else True,
        lambda *index: all(k < 2 for k in index),
        lambda i, j: False,
    ],
)
def test_cells_named_by_a_python_lambda(where):
    x = np.arange(1, 21, dtype="f4").reshape(4, 5)
    mask = np.array([bool(where(*map(np.int64, index))) for index in np.ndindex(4, 5)])
    expected = np.where(mask.reshape(4, 5), 0, x)
    assert np.array_equal(Chain((4, 5)).fill(where, 0).reference(x), expected)
    assert lir.prove_identity(Chain((4, 5)).assume(where, 0).fill(where, 0))


def test_a_lambda_and_its_text_give_one_chain():
    start = Chain(("n", 4))
    assert start.fill(lambda i, j: j > i and i != 2, 0) == start.fill(
        "lambda i, j: j > i and i != 2", 0
    )


class Two:
    def __index__(self):
        return 2


@pytest.mark.parametrize(
    "key",
    [
        *(5, -5, (0, 0, 0), (..., ...), 1.5, [1.0], [0, 4], ([0, 1], [0, 1, 2]), [True], {0}),
        *((0, np.ones(2, bool)), 2**70, Two(), (Two(), [0, 1]), slice(Two(), None, Two())),
    ],
    ids=lambda key: type(key).__name__,
)
def test_keys_fail_as_in_numpy(key):
    x = np.arange(12, dtype="f4").reshape(4, 3)
    calls = (
        lambda: Chain((4, 3))[key].reference(x),
        lambda: Chain(("n", "m"))[key].reference(x),
        lambda: lir.getitem(x, key),
    )
    for call in calls:
        try:
            expected = x[key]
        except IndexError as error:
            # A mask fixes symbolic sizes, so there it is the input that does not fit.
            is_required = call is calls[1] and "boolean index" in str(error)
            with pytest.raises(lir.LayoutError if is_required else lir.IndexingError):
                call()
        else:
            assert np.array_equal(call(), expected)


def test_slices_as_exporters_write_them():
    start = Chain(("n",))
    assert lir.prove_identity(start[0 : sys.maxsize], allow_zero=True)
    for key in (slice(1, sys.maxsize), slice(-1, -(2**63), -1)):
        kernel = lir.compile(start[key])
        for x in (np.arange(n, dtype="f4") for n in (0, 1, 9)):
            assert np.array_equal(kernel(x), x[key])


def nested(i):
    for k in range(3000):
        i %= 10_000 - k
    return [i]


@pytest.mark.parametrize(
    ("attempt", "complaint"),
    [
        (lambda: Chain((8,)).transform_layout(nested), "nested more than"),
        (lambda: Chain((8,)).fill(lambda i: nested(i)[0] > 0, 0), "nested more than"),
        (lambda: Chain((8,)).fill(lambda i: any(i == k for k in range(10**9)), 0), "too often"),
        (lambda: Chain((8,)).fill(lambda i: i % 2, 0), "must give a condition"),
        (lambda: Chain((2**8000,) * 32).reshape(-1), "wider than the limit"),
        (lambda: Chain((4,)).reshape(2**900_000), "wider than the limit"),
        (lambda: Chain((4,)).transform_layout("i: [i // 2]"), "is a lambda"),
        (lambda: Chain((4,)).pad([(0, 1)], lir.bits(1 << 32)), "not a bit pattern"),
        (lambda: Chain((4,))[[0, 1, 1, 3]].inverse(), "loses data"),
        (lambda: Chain((4,))[Indices((4,))].inverse(), "loses data"),
    ],
)
def test_refusals(attempt, complaint):
    with pytest.raises(lir.LayoutError, match=complaint):
        attempt()


def test_a_permutation_has_an_inverse():
    assert Chain((4,))[[2, 0, 3, 1]].inverse() == Chain((4,))[[1, 3, 0, 2]]
    assert Chain(("n", 3))[:, [2, 0, 1]].inverse() == Chain(("n", 3))[:, [1, 2, 0]]


@pytest.mark.parametrize("seed", range(2))
def test_a_gather_is_undone_exactly_if_it_reads_every_cell(seed):
    rng, undone = random.Random(seed), 0
    for _ in range(60):
        shape = [rng.choice([0, 1, 1, 2, 3, 4]) for _ in range(rng.randint(1, 3))]
        axes = rng.sample(range(len(shape)), rng.randint(1, len(shape)))
        cells = list(np.ndindex(*(shape[k] for k in axes)))
        cells = rng.sample(cells, len(cells))[rng.random() < 0.2 :] + cells[: rng.choice([0, 2])]
        arrays = np.array(cells, "i8").reshape(*rng.choice([[], [1]]), len(cells), len(axes))
        key = [slice(None, None, rng.choice([1, 1, -1])) for _ in shape]
        for number, axis in enumerate(axes):
            key[axis] = arrays[..., number]
        key.insert(rng.randint(0, len(key)), None)
        chain = Chain(shape).getitem(tuple(key), rng.choice(["numpy", "torch"]))
        x = np.arange(np.prod(shape), dtype="f4").reshape(shape)
        y = chain.reference(x)
        if len(np.unique(y)) < x.size:
            with pytest.raises(lir.LayoutError, match="loses data"):
                chain.inverse()
        elif x.size:
            assert np.array_equal(chain.inverse().reference(y), x), chain
            undone += 1
    assert undone > 25


@pytest.mark.parametrize("shape", [(6,), (6, "n")])
def test_a_missing_promise_behind_a_gather_can_be_typed(shape):
    shuffled, first_two = Chain(shape)[[2, 0, 5, 1, 3, 4]], lambda i, *_: i < 2
    chain = shuffled.fill(first_two, 0).then(shuffled.inverse())
    (missing,) = lir.prove_identity(chain).missing_assumptions
    assert str(missing.region) == "i == 0 or i == 2"
    assert lir.prove_identity(Chain(shape).assume(missing.region.as_lambda(), 0).then(chain))
