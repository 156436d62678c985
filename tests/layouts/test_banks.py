"""Bank conflicts and the search for a swizzle, against a count of bytes."""

import pickle
import random

import numpy as np
import pytest

import layoutir as lir
from tests.support.banks import counted, usual

DTYPES = {1: "uint8", 2: "float16", 4: "float32", 8: "float64"}


def table_of(mapping, shape):
    """Each cell's offset, by the reference."""
    numbers = np.arange(np.prod(shape), dtype="int32").reshape(shape)
    packed = lir.Chain(shape, "int32").transform_layout(mapping, -1).reference(numbers).ravel()
    return np.argsort(packed)[-numbers.size :].reshape(shape)


def random_access(rng, shape, itemsize):
    size = rng.choice([n for n in (1, 2, 4, 8, 16) if n >= itemsize])
    run, height, step = size // itemsize, rng.choice([1, 2, 4, 8, 16, 32]), rng.choice([1, 1, 2])
    return [
        (lane % height * step % shape[0], lane // height * run % shape[1]) for lane in range(32)
    ], size


def as_access(cells, size):
    return lir.WarpAccess(lambda lane: cells[lane] if lane < len(cells) else None, bytes=size)


@pytest.mark.parametrize("seed", range(30))
def test_conflicts_agree_with_a_count_of_bytes(seed):
    rng = random.Random(seed)
    itemsize, shape = rng.choice(list(DTYPES)), (32, rng.choice([16, 32, 64]))
    pitch = shape[1] + 16 // itemsize * rng.randint(0, 3)
    mapping = rng.choice([f"lambda r, c: [{pitch} * r + c]", f"Sw<2,4,3> o {shape}:({shape[1]},1)"])
    cells, size = random_access(rng, shape, itemsize)
    cells = cells[: rng.choice([1, 20, 32, 32])]
    found = lir.bank_conflicts(mapping, shape, DTYPES[itemsize], as_access(cells, size))
    assert found == counted(table_of(mapping, shape), itemsize, cells, size)


@pytest.mark.parametrize("itemsize", DTYPES)
@pytest.mark.parametrize("shape", [(32, 32), (64, 64), (16, 128), (128, 16), (32, 96), (48, 48)])
def test_the_usual_accesses_are_freed(shape, itemsize):
    for names in (["row", "column"], ["row", "ldmatrix"]):
        found = lir.find_swizzle(shape, DTYPES[itemsize], names)
        table = table_of(found, shape)
        assert sorted(table.ravel()) == list(range(table.size))
        assert [counted(table, itemsize, *usual(x, shape, itemsize)) for x in names] == [1, 1]
        assert (table_of(str(found), shape) == table).all()


@pytest.mark.parametrize("seed", range(20))
def test_a_search_succeeds_or_gives_its_best(seed):
    rng = random.Random(seed)
    itemsize, shape = rng.choice(list(DTYPES)), (rng.choice([32, 64]), rng.choice([16, 32, 64]))
    accesses = [random_access(rng, shape, itemsize) for _ in range(rng.randint(1, 3))]
    try:
        found, said = (
            lir.find_swizzle(shape, DTYPES[itemsize], [as_access(*x) for x in accesses]),
            "",
        )
    except lir.LayoutError as error:
        found, said = error.best, str(error)
    table = table_of(pickle.loads(pickle.dumps(found)), shape)
    for k, access in enumerate(accesses):
        ways = counted(table, itemsize, *access)
        assert (f"{ways}-way in access {k + 1}" in said) == (ways > 1)


def test_known_answers():
    found = lir.find_swizzle((64, 64), "float16", ["ldmatrix", "row"])
    assert str(found) == "Swizzle<3,3,3> o (64,64):(64,1)"
    assert str(lir.find_swizzle((32, 32), "float32", "column")).startswith("Swizzle<5,0,5>")
    assert lir.bank_conflicts("swizzle-128B", (32, 32), "float32", "column") == 4
    assert lir.bank_conflicts("(32,32):(0,1)", None, "float32", "column") == 1
    assert lir.find_swizzle((1, 1), "int8", "row").map_indices((0, 0)) == (0, 0)
    with pytest.raises(lir.LayoutError, match=r"the best, Swizzle.*4-way in access 1"):
        lir.find_swizzle((32, 32), "float32", ["column", "ldmatrix"])


def test_bad_accesses_are_refused():
    wide = lir.WarpAccess(lambda lane: [lane, 0], bytes=16)
    for call, cause in [
        (lambda: lir.WarpAccess(lambda lane: [lane], bytes=3), "1, 2, 4, 8 or 16"),
        (lambda: lir.WarpAccess(lambda lane: [lane / 2]), "integers"),
        (lambda: lir.bank_conflicts("ab", (8, 8), "int32", wide), "lane 8"),
        (lambda: lir.bank_conflicts("(32,32):(33,1)", None, "int32", wide), "aligned"),
        (
            lambda: lir.bank_conflicts(lambda r, c: [r, c % 2, c // 2], (32, 8), "int32", wide),
            "together",
        ),
        (lambda: lir.find_swizzle((0, 4), "int8", "row"), "1 byte"),
        (lambda: lir.find_swizzle((4096, 4096), "int8", "row"), "1 MiB"),
        (lambda: lir.find_swizzle((32, 32), "int8", "rows"), "column"),
        (lambda: lir.find_swizzle((32, 32), "uint4", "row"), "a byte or more"),
    ]:
        with pytest.raises(lir.LayoutError, match=cause):
            call()
