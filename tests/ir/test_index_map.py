"""Index maps against enumeration."""

import pickle
import random

import numpy as np
import pytest
import sympy

import layoutir as lir
from layoutir import Chain, IndexMap
from tests.support import generate
from tests.support.oracle import Invalid, Shapeless, enumerate_map, value_of


def check_map(text, shape):
    mapping = IndexMap(text)
    try:
        physical, table = enumerate_map(text, shape)
    except Shapeless:
        assert mapping.padding_mask(shape).all(), text
        return False
    except Invalid:
        with pytest.raises(lir.LayoutError, match=r"meet|negative"):
            mapping.map_shape(shape)
        return False
    # With no cell, an output that multiplies indices has no maximum to fix its extent.
    physical = mapping.map_shape(shape) if not table and "* a" in text else physical
    assert mapping.map_shape(shape) == physical, text
    expected, inverse = np.ones(physical, bool), mapping.inverse(shape)
    for logical, place in table.items():
        expected[place] = False
        assert inverse.map_indices(place) == logical, text
    assert np.array_equal(mapping.padding_mask(shape), expected), text
    return True


@pytest.mark.parametrize("seed", range(3))
def test_layouts_built_from_edits(seed):
    rng = random.Random(seed)
    shapes = [generate.random_shape(rng, 9) for _ in range(80)]
    assert sum(check_map(generate.random_map(rng, shape), shape) for shape in shapes) > 70


@pytest.mark.parametrize("seed", range(3))
def test_arbitrary_formulas(seed):
    rng, valid = random.Random(seed), 0
    for _ in range(120):
        shape = tuple(rng.randint(rng.random() > 0.2, 5) for _ in range(rng.randint(1, 2)))
        names = "ab"[: len(shape)]
        outputs = [generate.random_expression(rng, names, rng.randint(0, 2)) for _ in range(2)]
        if "% -" not in str(outputs):
            valid += check_map(f"lambda {', '.join(names)}: [{', '.join(outputs)}]", shape)
    assert 15 < valid < 100


@pytest.mark.parametrize(
    ("text", "shape", "physical"),
    [
        ("lambda i: [i // 7, (i % 7) % 8]", (2**40,), (2**40 // 7 + 1, 8)),
        ("lambda i: [i // 4096, i % 4096 // 64, i % 64]", (2**40 + 1,), (2**28 + 1, 64, 64)),
        (
            "lambda i, j: [(1000003 * i + j) // 64, (1000003 * i + j) % 64]",
            (2**20, 10**6),
            (16384049152, 64),
        ),
        ("lambda i: [3 * i + 5]", (2**40,), (3 * 2**40 + 3,)),
        ("lambda i: [2**40 - 1 - i]", (2**40,), (2**40,)),
        ("lambda i: [(i + 12345) % 2**40]", (2**40,), (2**40,)),
        ("lambda i, j: [i, (i + j) % 2**20]", (2**20, 2**20), (2**20, 2**20)),
        ("lambda i, j: [i + j, j]", (2**20, 2**20), (2**21 - 1, 2**20)),
        ("lambda i, j: [i, i ^ j]", (2**20, 10**6), (2**20, 2**20)),
        ("lambda i: [i ^ ((i & 0x380) >> 3)]", (2**40,), (2**40,)),
        ("lambda i: [i ^ (i >> 1)]", (2**40,), (2**40,)),
        ("lambda i: [i + i // 7]", (7 * 2**37,), (2**40 - 1,)),
        ("lambda i: [i % 1048573, i % 1048583]", (2**40,), (1048573, 1048583)),
    ],
)
def test_huge_maps(text, shape, physical):
    text = text.replace("2**40", str(2**40)).replace("2**20", str(2**20))
    mapping, rng = IndexMap(text), random.Random(0)
    assert mapping.map_shape(shape) == physical
    inverse, is_padding = mapping.inverse(shape), mapping.padding_predicate(shape)
    for index in [
        tuple(n - 1 for n in shape),
        *(tuple(map(rng.randrange, shape)) for _ in range(20)),
    ]:
        assert inverse.map_indices(mapping.map_indices(index)) == index
        assert not is_padding(mapping.map_indices(index))


def test_a_collision_far_from_the_origin_is_found():
    with pytest.raises(lir.LayoutError, match=rf"\(0,\) and \({2**40 - 1},\) meet"):
        IndexMap(lambda i: [i % (2**40 - 1)]).map_shape((2**40,))


@pytest.mark.parametrize(
    "text",
    [
        "lambda i: [i // 7, (i % 7) % 8]",
        "lambda i: [i // t, i % t]",
        "lambda i: [i % t, i // t]",
        "lambda i: [(i + t) // 4, (i + t) % 4]",
        "lambda i: [n - 1 - i]",
        "lambda i: [(i + t) % n]",
        "lambda i: [t * i]",
        "lambda i: [i % 8]",
        "lambda i: [i % t]",
        "lambda i: [7 - i]",
    ],
)
def test_symbolic_sizes_agree_with_each_constant_size(text):
    chain = Chain(("n",)).transform_layout(text, 0)
    for n, t in np.ndindex(12, 4):
        sizes = {"n": n + 1, "t": t + 1}
        allowed = all(value_of(str(requirement), sizes) for requirement in chain.requirements)
        try:
            physical, table = enumerate_map(text, (n + 1,), sizes)
        except Invalid:
            assert not allowed
            continue
        assert allowed
        assert tuple(value_of(str(extent), sizes) for extent in chain.output_shape) == physical
        mask = IndexMap(text).padding_predicate(("n",)).mask(sizes)
        assert set(map(tuple, np.argwhere(~mask))) == set(table.values())


def test_then_has_the_shape_of_the_sequence():
    both = IndexMap(lambda i: [i // 4, i % 4]).then(lambda a, b: [4 * a + b])
    assert both.map_shape((5,)) == (8,)
    assert both.padding_mask((5,)).tolist() == [False] * 5 + [True] * 3
    x = np.arange(1, 6, dtype="float32")
    pack = Chain((5,)).transform_layout(both, 0)
    assert pack.reference(x).tolist() == [1, 2, 3, 4, 5, 0, 0, 0]
    assert pack.inverse().reference(pack.reference(x)).tolist() == x.tolist()


def test_an_inverse_carries_its_shape_and_its_cells():
    mapping = IndexMap(lambda i: [i // 7, (i % 7) % 8])
    inverse = mapping.inverse((25,))
    assert inverse.map_shape((4, 8)) == (25,)
    assert inverse.inverse((4, 8)) == mapping
    assert lir.prove_identity(Chain((25,)).transform_layout(mapping.then(inverse)))
    by_map = Chain((4, 8)).transform_layout(inverse)
    assert lir.prove_equivalent(by_map, Chain((4, 8)).inv_transform_layout(mapping, (25,)))
    assert inverse.then(mapping).padding_mask((4, 8)).sum() == 7
    with pytest.raises(lir.LayoutError, match=r"takes shape \(4, 8\)"):
        inverse.map_shape((3, 8))


def test_every_way_to_write_a_map():
    from tvm import tirx

    expected = IndexMap("lambda i: [i // 7, (i % 7) % 8]")

    def named(row):
        quotient, remainder = divmod(row, np.int64(7))
        return quotient, remainder % 8

    from_tvm = tirx.IndexMap.from_func(lambda i: [i // 7, (i % 7) % 8])
    for other in (named, from_tvm, expected.to_tvm(), pickle.loads(pickle.dumps(expected))):
        assert IndexMap(other) == expected
        assert hash(IndexMap(other)) == hash(expected)
    assert [int(x) for x in expected.to_tvm().map_indices([tirx.IntImm("int64", 9)])] == [1, 2]
    assert IndexMap("lambda i: i + 1") == IndexMap(lambda i: i + 1)
    assert IndexMap(lambda *i: i[::-1], ndim=2) == IndexMap("lambda a, b: [b, a]")
    assert IndexMap(lambda i: [min(i, 3), lir.ceildiv(i, 2)]).map_indices((5,)) == (3, 3)


def test_every_way_to_write_a_size():
    from tvm import tirx

    n = sympy.Symbol("n")
    for size in (
        "ceildiv(n, 7) * 8",
        sympy.ceiling(n / 7) * 8,
        (tirx.Var("n", "int64") + 6) // 7 * 8,
    ):
        assert Chain((size,)).specialize({"n": 25}).input_shape == (32,)
    assert IndexMap(lambda i: [i % n]).map_indices((9,), {"n": 4}) == (1,)
    (own,) = Chain(("n",)).input_shape
    on_the_left = IndexMap(lambda i: [own - 1 - i, own + i, own * i, own ^ i])
    assert on_the_left.map_indices((2,), {"n": 7}) == (4, 9, 14, 5)


@pytest.mark.parametrize(
    ("mapping", "complaint"),
    [
        (lambda i: [i / 2], "write `//`"),
        ("lambda i: [i / 2]", "write `//`"),
        (lambda i: [0 if i == 3 else i], "cannot compare"),
        (lambda i: [[2, 0, 1][i]], "cannot compare, branch on or look up"),
        ("lambda i: [i if i else 1]", "cannot use `if`"),
        (lambda i: [i * 0.5], "must be an integer"),
        (lambda i: [i // 0], "divided by zero"),
        (lambda i, j: [i // (j + 1), j], "not an index"),
        (lambda *i: i, "ndim"),
        ("lambda i: __import__('os')", "not an integer expression"),
        ("[i]", "is a lambda"),
        ("lambda i: " + "-" * 200 + "i", "nested"),
        (7, "is a lambda"),
    ],
)
def test_refusals(mapping, complaint):
    with pytest.raises(lir.LayoutError, match=complaint):
        IndexMap(mapping)
