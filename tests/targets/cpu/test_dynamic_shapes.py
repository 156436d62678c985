"""Kernels with symbolic sizes: one compilation, and the reference's bytes at every size."""

import random

import numpy as np
import pytest

import layoutir as lir
from layoutir import Chain
from layoutir.runtime import specialising
from layoutir.targets.cpu import kernel as cpu_kernel
from layoutir.targets.cpu.kernel import CpuKernel
from tests.support import oracle
from tests.support.kernels import (
    DTYPES,
    LAYOUTS,
    check,
    check_into_view,
    fenced,
    machine,
    random_symbolic_chain,
    random_view,
)


@pytest.fixture
def builds(monkeypatch):
    seen, real = [], cpu_kernel.entry_for
    monkeypatch.setattr(cpu_kernel, "entry_for", lambda *job: seen.append(job) or real(*job))
    return seen


def check_at_sizes(rng, kernel, choices, rounds, views=0.3):
    """Gives the number of sizes at which the chain was valid."""
    chain, valid = kernel.chain, 0
    for _ in range(rounds):
        sizes = {str(size): rng.choice(choices) for size in chain.sizes}
        shape = [oracle.value_of(str(n), sizes) for n in chain.input_shape]
        if np.prod(shape) > 2**20:
            continue
        x = fenced(shape, chain.dtype, at_end=rng.random() < 0.5)[0]
        x = random_view(rng, shape, chain.dtype)[0] if rng.random() < views else x
        try:
            expected = chain.reference(x, sizes)
        except lir.LayoutError:
            with pytest.raises(lir.LayoutError):
                kernel(x, sizes=sizes)
            continue
        valid += 1
        assert kernel.output_shape(shape, sizes) == expected.shape
        check(kernel, x, expected, (0, rng.randrange(64)), sizes=sizes)
        if rng.random() < views:
            check_into_view(rng, kernel, x, expected, sizes=sizes)
    return valid


def check_random_chain(rng):
    kernel = CpuKernel(
        random_symbolic_chain(rng), machine=machine(rng.choice([64, 32, 16]), rng.random() < 0.5)
    )
    return check_at_sizes(rng, kernel, [*range(10), 12, 16, 28, 63, 64, 84, 301, 420], 24, 0.15)


@pytest.mark.parametrize("seed", range(2))
def test_random_chains(seed):
    rng = random.Random(seed)
    assert sum(check_random_chain(rng) for _ in range(5)) > 20


@pytest.mark.parametrize(("shape", "index_map"), LAYOUTS)
@pytest.mark.thinned(2)
def test_layouts_compile_once_for_all_sizes_and_views(shape, index_map, builds):
    rng = random.Random(index_map)
    pack = Chain(shape, rng.choice(DTYPES[:3])).transform_layout(index_map, 7)
    for chain in (pack, pack.inverse()):
        kernel = CpuKernel(chain, machine=machine(streams=True))
        assert check_at_sizes(rng, kernel, [0, 1, 1, 2, 3, 7, 16, 17, 33, 64, 150], 25) > 10
    assert len(builds) == 2


def test_views_of_one_buffer_get_code_of_their_own_once(builds, monkeypatch):
    monkeypatch.setattr(specialising, "GENERAL_CELLS", 100_000)
    kernel = lir.compile(Chain(("n", "m")).pad([(0, 1), (0, 0)], 3).transpose())
    source, target = (fenced((400, 400), "float32", at_end)[0] for at_end in (True, False))
    for n, m in [(5, 7), (300, 399), (33, 2), (398, 100), (64, 64), (2, 2)]:
        x, (rows, columns) = source[:n, :m], kernel.output_shape((n, m))
        wanted = target.copy()
        wanted[:m, : n + 1] = np.pad(x, [(0, 1), (0, 0)], constant_values=3).T
        kernel(x, out=target[:rows, :columns])
        assert target.tobytes() == wanted.tobytes()
    assert len(builds) == 2


def test_a_short_axis_gets_code_of_its_own_once(builds, monkeypatch):
    monkeypatch.setattr(specialising, "GENERAL_CELLS", 100_000)
    kernel = lir.compile(Chain(("c", "h", "w")).transpose([1, 2, 0]))
    for shape in [
        (3, 100, 120),
        (3, 200, 200),
        (3, 150, 90),
        (40, 700, 2),
        (40, 900, 2),
        (3, 1, 0),
    ]:
        x = fenced(shape, "float32", at_end=True)[0]
        check(kernel, x, x.transpose(1, 2, 0))
    assert [job[0].chain.input_shape[0] == 3 for job in builds] == [False, True]


def test_code_for_each_kind_of_view(monkeypatch):
    monkeypatch.setattr(specialising, "GENERAL_CELLS", 0)
    rng = random.Random(0)
    kernel = CpuKernel(Chain(("n", "m"), "float16").transpose(), machine=machine(streams=True))
    assert check_at_sizes(rng, kernel, [1, 3, 40, 97, 256], 6, views=1) == 6


def test_filters_with_a_symbolic_window():
    shape, index_map = LAYOUTS[-1]
    chain = Chain(shape, "int8").transform_layout(index_map, 7)
    kernel = CpuKernel(chain, machine=machine(streams=True))
    for window in [(1, 1), (3, 3), (1, 9), (3, 1), (7, 7)]:
        x = fenced((*shape[:2], *window), "int8", at_end=True)[0]
        check(kernel, x, chain.reference(x), (0, 5))


def test_boxes_that_vanish_at_small_sizes():
    rolled = Chain(("n + 1",), "uint8").roll(3, 0)
    halves = rolled.transform_layout("lambda a: [a % 2, a // 2]", 0)
    thirds = rolled.transform_layout("lambda a: [a % 3, a // 3]", 0)
    for chain, cpu in [
        (halves.transform_layout("lambda a, b: [a % 2, b]", 0), machine(32)),
        (Chain((2, "n"), "complex128").reshape((2, "n // 2", 2)).roll("m", 1), machine(64)),
        (Chain(("n", "m")).reshape(("n", "m // 3", 3)), machine(64, streams=True)),
        (thirds.reshape((-1,)).roll(-3, 0), machine(16, streams=True)),
    ]:
        kernel = CpuKernel(chain, machine=cpu)
        assert check_at_sizes(random.Random(0), kernel, [*range(10), 12, 28, 63], 40, 0.15) > 5


def test_valid_sizes_that_a_symbolic_requirement_leaves_out():
    kernel = lir.compile(Chain(("n", "m")).transform_layout("lambda i, j: [i * k + j]", 7))
    x = np.arange(5, dtype="float32").reshape(1, 5)
    assert kernel(x, sizes={"k": 2}).tolist() == [0, 1, 2, 3, 4]


def test_broadcast_and_overlapping_inputs():
    kernel, row = lir.compile(Chain(("n", "m")).transpose()), np.arange(50, dtype="float32")
    for x in (np.broadcast_to(row, (9, 50)), np.lib.stride_tricks.sliding_window_view(row, 8)):
        assert np.array_equal(kernel(x), x.T)


def test_sizes_that_would_overflow_are_refused():
    kernel = lir.compile(Chain((4,)).roll("k * k * k", 0))
    x = np.arange(4, dtype="float32")
    assert np.array_equal(kernel(x, sizes={"k": 3}), np.roll(x, 27))
    for k in (2**30 + 1, 2**70 + 1):
        with pytest.raises(lir.LayoutError, match="overflow"):
            kernel(x, sizes={"k": k})
