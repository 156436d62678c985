"""Kernels against brute force and NumPy, on every kind of array, store and vector width."""

import random

import numpy as np
import pytest

import layoutir as lir
from layoutir import Chain
from layoutir.targets.c_names import checked_name
from layoutir.targets.cpu.kernel import CpuKernel
from layoutir.targets.cpu.machine import host
from tests.support import generate, oracle
from tests.support.devices import LAYOUTS
from tests.support.kernels import DTYPES, check, check_into_view, fenced, machine, random_view


def check_small(rng, dtype):
    shape = generate.random_shape(rng, 12)
    calls = generate.random_calls(rng, shape, rng.randint(1, 4), 1500)[0]
    x = fenced(shape, dtype, at_end=rng.random() < 0.5)[0]
    kernel = CpuKernel(
        oracle.build(shape, calls, dtype),
        machine=machine(rng.choice([64, 64, 32, 16]), rng.random() < 0.5),
    )
    check(kernel, x, oracle.expected_array(x, calls)[0], (0, rng.randrange(64)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_small_random_chains(dtype):
    rng = random.Random(dtype)
    for _ in range(25):
        check_small(rng, dtype)


def check_large(rng, dtype):
    """Large enough for whole tiles, ragged blocks, staging and several tasks."""
    rank = rng.choice([1, 2, 2, 3, 3, 4])
    top = int(400_000 ** (1 / rank))
    shape = tuple(
        rng.choice(
            [rng.randint(1, top), rng.randint(top // 2, top), 3, 16, 64][: 2 if rank == 1 else 5]
        )
        for _ in range(rank)
    )
    chain = Chain(shape, dtype)
    for _ in range(rng.randint(1, 3)):
        name, *arguments = generate.random_call(rng, chain.output_shape)[0]
        try:
            longer = getattr(chain, name)(*arguments)
        except lir.LayoutError:
            continue
        chain = (
            longer if 0 < np.prod(longer.output_shape) < 2**21 and longer.output_shape else chain
        )
    rank = len(chain.output_shape)
    chain = chain.transpose(rng.sample(range(rank), rank)) if rng.random() < 0.5 else chain
    x = fenced(shape, dtype, at_end=rng.random() < 0.5)[0]
    kernel = CpuKernel(chain, machine=machine(rng.choice([64, 64, 32, 16]), rng.random() < 0.75))
    check(kernel, x, chain.reference(x), (0, 16, rng.randrange(64)))
    if rng.random() < 0.4:
        x = random_view(rng, shape, dtype)[0]
        check_into_view(rng, kernel, x, chain.reference(x))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.thinned(2)
def test_large_random_chains(dtype):
    rng = random.Random(dtype)
    for _ in range(12):
        check_large(rng, dtype)


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("vector_bytes", [64, 32, 16])
@pytest.mark.parametrize("dtype", DTYPES)
def test_transposes_against_numpy(dtype, vector_bytes, streams):
    x = fenced((2, 320, 197), dtype, at_end=True)[0]
    kernel = CpuKernel(
        Chain(x.shape, dtype).transpose(0, 2, 1), machine=machine(vector_bytes, streams)
    )
    check(kernel, x, x.transpose(0, 2, 1), (0, 1, 20))


@pytest.mark.parametrize("dtype", DTYPES[:3])
def test_long_rows_at_odd_and_power_of_two_strides(dtype):
    any_size = CpuKernel(Chain(("n", "m"), dtype).transpose(), machine=machine(32, streams=True))
    for shape in [(4099, 70), (2048, 2048), (3137, 33)]:
        x = fenced(shape, dtype, at_end=True)[0]
        constant = CpuKernel(Chain(shape, dtype).transpose(), machine=machine(streams=True))
        for kernel in (constant, any_size):
            check(kernel, x, x.T, (0, 1, 48))


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.thinned(3)
def test_named_layouts_there_and_back(name):
    shape = (150, 260) if lir.layouts.get(name).input_ndim == 2 else (3, 37, 9, 35)
    dtype = DTYPES[LAYOUTS.index(name) % 3]
    pack = Chain(shape, dtype).transform_layout(lir.layouts.get(name, dtype, shape), 7)
    x = fenced(shape, dtype, at_end=True)[0]
    packed = CpuKernel(pack, machine=machine(streams=True))(x)
    assert packed.tobytes() == pack.reference(x).tobytes()
    assert lir.compile(pack.inverse())(packed).tobytes() == x.tobytes()


def unusual_arrays(shape):
    big = np.arange(1, 1 + 9 * np.prod(shape), dtype="float32").reshape(3 * shape[0], 3 * shape[1])
    plain = big[: shape[0], : shape[1]].copy()
    records = np.zeros(shape, [("tag", "u1"), ("value", "f4")])
    records["value"] = plain
    return {
        "strided": big[::3, 1::3],
        "reversed": plain[::-1, ::-1],
        "column-major": np.asfortranarray(plain),
        "broadcast": np.broadcast_to(plain[0], shape),
        "odd strides": records["value"],
        "misaligned and read-only": np.frombuffer(b"\0" + plain.tobytes(), "f4", offset=1).reshape(
            shape
        ),
        "subclass": plain.view(np.recarray),
    }


def test_any_array_is_safe_to_pass():
    kernel = lir.compile(Chain((37, 50)).pad([(1, 2), (0, 0)], 5).transpose())
    for kind, x in unusual_arrays((37, 50)).items():
        before = x.copy()
        assert np.array_equal(kernel(x), np.pad(x, [(1, 2), (0, 0)], constant_values=5).T), kind
        assert np.array_equal(x, before)


def test_out_may_be_strided_or_interleaved_with_the_input():
    kernel, both = lir.compile(Chain((6, 5)).flip(0)), np.arange(60, dtype="float32").reshape(6, 10)
    x = both[:, ::2]
    expected = x[::-1].copy()
    kernel(x, out=both[:, 1::2])
    assert np.array_equal(both[:, 1::2], expected)
    assert np.array_equal(x, expected[::-1])


@pytest.mark.parametrize(
    ("chain", "expected"),
    [
        (Chain((0, 3)).transpose(), np.zeros((3, 0))),
        (Chain((0,)).pad([(1, 1, 1)], 4), [4, 4]),
        (Chain((0,)).transform_layout(lambda i: [i // 8, i % 8], 4), np.zeros((0, 8))),
        (Chain((0,)).transform_layout(lambda i: [i % 2], 4), [4, 4]),
        (Chain((3,))[2:1].roll(1).reshape((0, 5)), np.zeros((0, 5))),
        (Chain(()), 1),
        (Chain(()).broadcast_to((2,)), [1, 1]),
        (Chain((3,))[1], 1),
    ],
)
def test_empty_and_scalar_tensors(chain, expected):
    x = np.ones(chain.input_shape, "float32")
    for y in (lir.compile(chain)(x), chain.reference(x)):
        assert isinstance(y, np.ndarray) and np.array_equal(y, expected)


def test_an_identity_copies_and_promises_are_ignored():
    x = np.arange(1, 5, dtype="float32")
    assert not np.shares_memory(lir.compile(Chain((4,)))(x), x)
    chain = Chain((4,)).flip(0).crop([0], [3], cropped_value=0).pad([(0, 1)]).flip(0)
    assert lir.compile(chain)(x).tolist() == [0, 2, 3, 4]


def test_symbolic_sizes_are_read_and_checked_at_the_call():
    kernel = lir.compile(Chain(("n",)).reshape(("n // 2", 2)).transpose())
    for n in (0, 6, 10):
        x = np.arange(n, dtype="float32")
        assert np.array_equal(kernel(x), x.reshape(n // 2, 2).T)
    assert kernel.output_shape((8,)) == (2, 4)
    with pytest.raises(lir.LayoutError, match="at n = 7"):
        kernel(np.zeros(7, "float32"))
    cropping = lir.compile(Chain((8,)).crop([0], ["k"]))
    assert [cropping(np.ones(8, "float32"), sizes={"k": k}).size for k in (3, 5)] == [3, 5]


def test_refusals():
    kernel, x = lir.compile(Chain((4, 4)).transpose()), np.zeros((4, 4), "float32")
    frozen, wide = x.copy(), np.zeros(20, "float32")
    frozen.flags.writeable = False
    attempts = {
        "shape": lambda: kernel(x[:3]),
        "dtype float64": lambda: kernel(x.astype("float64")),
        "dtype >f4": lambda: kernel(x.astype(">f4")),
        "NumPy array": lambda: kernel(x.tolist()),
        "`out` has shape": lambda: kernel(x, out=wide),
        "`out` has dtype": lambda: kernel(x, out=x.astype("int32")),
        "read-only": lambda: kernel(x, out=frozen),
        "overlaps the input": lambda: kernel(wide[:16].reshape(4, 4), out=wide[4:].reshape(4, 4)),
        "with each other": lambda: kernel(
            x, out=np.lib.stride_tricks.as_strided(wide, (4, 4), (4, 4))
        ),
        "no target": lambda: lir.compile(kernel.chain, "tpu"),
        "at least 1": lambda: lir.compile(kernel.chain, threads=0),
        "takes a Chain": lambda: lir.compile("x"),
        "no memory": lambda: lir.compile(Chain((4, 4)).broadcast_to((2**55, 4, 4)))(x),
        "overflow": lambda: lir.compile(Chain((4, 4)).broadcast_to((2**62, 4, 4))),
    }
    for complaint, attempt in attempts.items():
        with pytest.raises(lir.LayoutError, match=complaint):
            attempt()


def test_a_large_transpose_uses_shuffles_and_streaming_stores():
    kernel = lir.compile(Chain((16384, 16384)).transpose())
    assert "Shuffle" in kernel.tir.script()
    assert ("movnt" if host().is_x86 else "stnp") in kernel.source


@pytest.mark.parametrize("target", ["cpu", "cuda", "hexagon"])
def test_an_export_takes_no_name_that_is_taken(target, tmp_path):
    kernel = lir.compile(Chain((4,)).flip(0), target)
    taken = "int class restrict main memcpy sin int64_t INT32_MAX __global__ _Bool dim3 float4"
    for name in [*taken.split(), "cudaSuccess", "lir_div", "hvx_load", "layoutir_kernel_slice", 3]:
        with pytest.raises(lir.LayoutError, match="cannot name"):
            kernel.export(tmp_path, name=name)
    assert not any(tmp_path.iterdir())
    assert all(map(checked_name, ["pack", "weights_t", "Int", "layoutir_pack", "cuda_pack"]))
