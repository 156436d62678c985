"""Elementwise functions against NumPy, bit for bit."""

import math
import random

import ml_dtypes
import numpy as np
import pytest
import torch

import layoutir as lir
from layoutir.eager import pointwise
from layoutir.ir.dtypes import DType
from layoutir.ir.scalar_ops import DTYPES, FLOATS
from layoutir.runtime.specialising import KEPT
from layoutir.targets.cpu.native import loading
from layoutir.targets.cpu.pointwise import PointwiseKernel
from tests.support import generate, kernels
from tests.support import programs_of_tensors as programs
from tests.support.kernels import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

lerp = lambda a, b, w: a + w * (b - a)


def corners(dtype):
    """The values at which arithmetic and casts go wrong, and some ordinary ones."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype not in FLOATS:
        span = np.iinfo(dtype)
        values = [
            span.min,
            span.min + 1,
            span.max,
            span.max - 1,
            0,
            1,
            2,
            7,
            8,
            31,
            64,
            100,
            -1,
            -2,
            -7,
        ]
        return np.array([v for v in values if span.min <= v <= span.max], dtype)
    values = [
        0,
        0.5,
        1,
        1.5,
        2.5,
        0.1,
        7,
        255.5,
        1e-40,
        6e-8,
        65519.9,
        2.0**31,
        2.0**63,
        1e30,
        np.inf,
    ]
    values += [1 + 2.0**-11 + 2.0**-30]
    return np.array([*values, *(-v for v in values), -0.0, np.nan]).astype(DType(dtype).numpy)


FUNCTIONS = [
    *(np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder),
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift),
    *(np.minimum, np.maximum, np.logical_and, np.logical_xor),
    *(lambda a, b, f=f: f(a) for f in (np.negative, abs, np.sqrt, np.invert, np.sign, np.square)),
    *(
        lambda a, b, f=f: f(a)
        for f in (np.rint, np.floor, np.ceil, np.trunc, np.isnan, np.isinf, np.isfinite)
    ),
    lambda a, b: np.round(a, 1),
    lambda a, b: np.round(a, -1) if a.dtype.kind == "f" else a**3,
    lambda a, b: np.clip(a, 1, b),
    lambda a, b: a.clip(-300, 2.5),
    lambda a, b: np.where(a, b, 3),
    lambda a, b: a * b + a,
    lambda a, b: (a < 300) ^ (b >= -1),
    lambda a, b: 0.1 * a,
]
PAIRS = [
    (d, d) for d in ("bool", "int8", "uint16", "int64", "float16", "bfloat16", "float32", "float64")
]
PAIRS += [("int8", "uint64"), ("uint8", "float32"), ("uint32", "int32")]


@pytest.mark.parametrize("pair", PAIRS, ids="-".join)
@pytest.mark.thinned(2)
def test_every_function_on_corner_values(pair):
    """One kernel for each type of result holds them all, and an operand chooses among them."""
    a, b = (np.ascontiguousarray(x) for x in np.meshgrid(*map(corners, pair)))
    by_dtype = {}
    for function in FUNCTIONS:
        try:
            by_dtype.setdefault(function(a, b).dtype, []).append(function)
        except TypeError:
            with pytest.raises(lir.LayoutError):
                lir.elementwise(function)(a, b)
    for dtype, functions in by_dtype.items():

        def chosen(a, b, k, functions=functions):
            result = functions[0](a, b)
            for number, function in enumerate(functions):
                result = np.where(k == number, function(a, b), result)
            return result

        for number, function in enumerate(functions):
            assert lir.elementwise(function).build(a, b).dtype == dtype.name
            picks_a_zero = (
                function in (np.minimum, np.maximum)
                or "clip" in getattr(function, "__code__", lerp.__code__).co_names
            )
            assert_same(
                lir.elementwise(chosen)(a, b, np.array(number, "int8")),
                function(a, b),
                not picks_a_zero,
            )


def saturated(value, dtype):
    span = np.iinfo(dtype)
    return (
        0
        if math.isnan(value)
        else span.max
        if value >= span.max
        else span.min
        if value <= span.min
        else int(value)
    )


@pytest.mark.parametrize(
    "old", ["bool", "int8", "uint32", "uint64", "float16", "float32", "float64"]
)
@pytest.mark.thinned(2)
def test_casts(old):
    x = np.tile(corners(old), 9)
    for new in DTYPES:
        expected = x.astype(DType(new).numpy)
        if old in FLOATS and "int" in new:
            expected = np.array([saturated(v, new) for v in x.tolist()], new)
        assert_same(lir.cast(x, new), expected)


@pytest.fixture
def on_machine(monkeypatch):
    def choose(machine):
        monkeypatch.setattr(
            pointwise, "entry_for", lambda v, _, verify: loading.entry_for(v, machine, verify)
        )
        KEPT.clear()

    yield choose
    KEPT.clear()


def random_operand(rng, shape, dtype):
    own = [rng.choice([n, n, n, 1]) for n in shape[rng.choice([0, 0, 1]) :]]
    x = kernels.random_view(rng, own, dtype)[0]
    x[...] = np.random.default_rng(rng.randrange(99)).integers(0, 99, own)
    return x


@pytest.mark.parametrize("seed", range(15))
def test_views_that_broadcast(seed, on_machine):
    rng = random.Random(seed)
    on_machine(kernels.machine(rng.choice([16, 32, 64]), streams=rng.random() < 0.4))
    shape = [rng.choice([0, 1, 3, 17, 17, 40, 40, 64, 67, 67]) for _ in range(rng.randint(1, 3))]
    dtypes = [rng.choice(["uint8", "int16", "float32", "float64"]) for _ in range(3)]
    operands = [random_operand(rng, shape, dtype) for dtype in dtypes]
    f, expected = lir.elementwise(lerp), np.asarray(lerp(*operands))
    if seed % 2:
        assert_same(f(*operands), expected)
    else:
        call = lambda x, out: f(*operands, out=out)
        kernels.check_into_view(rng, call, expected, expected)


@pytest.mark.parametrize("shape", [(5,), (1000,), (37, 45), (300, 3, 100)])
def test_out_may_be_an_operand(shape):
    rng, f = np.random.default_rng(0), lir.elementwise(lerp)
    x, y = rng.random(shape, "float32"), rng.random(shape[::-1], "float32").T
    expected = lerp(x, y, 0.3)
    assert f(x, y, 0.3, out=x) is x
    assert_same(x, expected)
    expected = lerp(x[1:], x[:-1], 0.3)
    assert_same(f(x[1:], x[:-1], 0.3, out=x[1:]), expected)


def test_the_builder():
    f, x = lir.elementwise(lerp), np.zeros((4, 5, 6), "float32")
    loop = f.build(x, x.astype("int16"), 0.5)
    assert (loop.shape, loop.strides, loop.dtype) == ((120,), ((4,), (2,), (4,)), "float32")
    loop = f.build(x.T, np.zeros((6, 1, 1)), 0.5)
    assert (loop.shape, loop.strides) == ((20, 6), ((24, 4), (0, 8), (48, 8)))
    assert f(x.T, x.T, 1).flags.f_contiguous and f(x.T, x.T.copy(), 1).flags.c_contiguous


def test_one_kernel_serves_every_size_and_scalar(on_machine):
    on_machine(None)
    rng = np.random.default_rng(0)
    for n, m in ((2, 3), (8, 8), (100, 33), (700, 900)):
        x, y = rng.random((n, m), "float32"), rng.random((m, n), "float32").T
        assert_same(lir.elementwise(lerp)(x, y, 1 / n), lerp(x, y, 1 / n))
    assert sum(isinstance(key, PointwiseKernel) for key in KEPT) == 1


SCALE = 1.0


def test_a_function_sees_what_changes_around_it(monkeypatch):
    x, offsets = np.ones(3), np.zeros(3)
    scaled, shifted = lir.elementwise(lambda a: a * SCALE), lir.elementwise(lambda a: offsets + a)
    for value in (2.0, 0.0, -0.0):
        monkeypatch.setitem(globals(), "SCALE", value)
        offsets = offsets + value
        assert_same(scaled(x), x * value)
        assert_same(shifted(x), x + offsets)
        assert_same(lir.elementwise(np.multiply)(x, value), x * value)


def test_kinds_of_operand():
    f, t = lir.elementwise(lambda a, b: a + b), torch.arange(6, dtype=torch.bfloat16).reshape(2, 3)
    assert torch.equal(f(t.T, t.T), t.T + t.T)
    assert torch.equal(f(np.ones(3, ml_dtypes.bfloat16), t), t + 1)
    assert_same(f([1, 2], np.int8(3)), np.array([4, 5]))
    assert_same(f(1, 2.5), np.array(3.5))
    assert_same(f(np.ones((0, 3), "int8"), 1), np.ones((0, 3), "int8"))
    assert_same(f(np.ones(2), 1, out=np.zeros((3, 2), "float32")), np.full((3, 2), 2, "float32"))
    windows = np.lib.stride_tricks.sliding_window_view(np.arange(50.0), 20)
    assert_same(f(windows, windows[::-1]), windows + windows[::-1])


@pytest.mark.parametrize("shape", [(2, 9, 11, 3), ("n", "h", "w", 3)])
def test_an_image_is_normalised_and_blocked_in_one_pass(shape):
    mean, std = np.float32([123.7, 116.3, 103.5]), np.float32([58.4, 57.1, 57.4])
    blocked = lir.Chain(shape).transpose(0, 3, 1, 2).transform_layout(lir.layouts.get("nChw8c"), 0)
    f = lir.elementwise(lambda x, mean, std: (x - mean) / std).then(blocked)
    for size in [(2, 9, 11, 3), (1, 1, 2, 3), (3, 40, 50, 3)][: 3 if blocked.sizes else 1]:
        x = kernels.fenced(size, "uint8", at_end=True)[0]
        assert_same(f(x, mean, std), blocked.reference((x - mean) / std))


@pytest.mark.parametrize("seed", range(12))
def test_random_chains_before_and_after(seed, on_machine):
    rng = random.Random(seed)
    on_machine(kernels.machine(rng.choice([16, 32, 64]), streams=rng.random() < 0.3))

    def chain_on(shape, dtype, count):
        chain = lir.Chain(shape, dtype)
        for name, *arguments in generate.random_calls(rng, shape, count, 3000)[0]:
            chain = getattr(chain, name)(*arguments)
        return chain

    before = chain_on(generate.random_shape(rng, 14), "uint8", seed % 3)
    after = chain_on(before.output_shape, "float32", (seed + 1) % 3)
    x, y = (
        kernels.random_view(rng, before.input_shape, "uint8")[0],
        random_operand(rng, before.output_shape, "float32"),
    )
    f = lir.elementwise(lambda a, b: a * b + 5)
    f = before.then(f) if before.ops else f
    f = f.then(after) if after.ops else f
    expected = after.reference(np.asarray(before.reference(x) * y + 5))
    kernels.check(lambda x, out: f(x, y, out=out), x, expected)


def test_a_gather_fuses_too():
    table, rows = np.arange(400, dtype="int16").reshape(20, 20), np.array([3, -1, 3])
    f = lir.Chain((20, 20), "int16")[lir.Indices("k")].then(lir.elementwise(lambda a, s: a * s))
    assert_same(f(table, 0.5, indices=[rows]), table[rows] * 0.5)
    with pytest.raises(IndexError, match="index 20"):
        f(table, 0.5, indices=[[1, 20]])


BYTES = np.ones(4, "uint8")


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: lir.elementwise(lambda a: max(a, 0))(BYTES), "cannot branch"),
        (lambda: lir.elementwise(np.exp)(BYTES), "`exp` is not offered"),
        (lambda: lir.elementwise(math.sqrt)(BYTES), "no Python number"),
        (lambda: lir.elementwise(lambda a: a + 300)(BYTES), "cannot hold 300"),
        (lambda: lir.elementwise(lambda a: (a, a))(BYTES), "one value"),
        (lambda: lir.elementwise(lerp)(BYTES, BYTES), "missing 1 required"),
        (lambda: lir.elementwise(np.add)(BYTES, BYTES[:3]), "do not broadcast"),
        (lambda: lir.elementwise(np.add)(BYTES, 0.5, out=BYTES), "astype"),
        (lambda: lir.elementwise(np.add)(BYTES, 1, out=BYTES[:1].copy()), "has shape"),
        (lambda: lir.elementwise(np.add)(BYTES, 1, out=np.broadcast_to(BYTES, 4)), "read-only"),
        (lambda: lir.elementwise(abs)(np.ones(2, complex)), "complex128"),
        (lambda: lir.elementwise(abs).then(lir.Chain((4,)))(BYTES), "astype"),
        (lambda: lir.elementwise("a + b"), "takes a function"),
    ],
)
def test_errors_name_the_cause(call, text):
    with pytest.raises(lir.LayoutError, match=text):
        call()


def test_a_repeated_call_still_checks_its_arrays():
    f, whole = lir.elementwise(lambda a, w: a * w), np.arange(300.0)
    for start in (200, 200, 1, 0, 200):
        expected = whole[:100] * 2
        assert_same(f(whole[:100], 2, out=whole[start : start + 100]), expected)
    frozen = np.zeros(100)
    frozen.flags.writeable = False
    with pytest.raises(lir.LayoutError, match="read-only"):
        f(whole[:100], 2, out=frozen)
    small = np.ones(3, "int8")
    assert [f(small, w).dtype.name for w in (1, 1.0, 1)] == ["int8", "float64", "int8"]
    t = torch.ones(3)
    assert torch.equal(f(t, 2), f(t, 2))
    for bad in (t.clone().requires_grad_(), t.to_sparse(), t.to("meta"), torch._neg_view(t)):
        with pytest.raises(lir.LayoutError):
            f(bad, 2)


@pytest.mark.parametrize("seed", range(5))
def test_a_function_after_a_program_over_several_tensors(seed):
    rng = random.Random(seed)
    fixed, grid = programs.random_sizes(rng)
    fixed = {name: n * rng.choice([1, 23]) for name, n in fixed.items()}
    program = programs.random_program(rng, fixed)
    chain, bias = program.chain, np.array([0.5, 7.0])
    after = lir.Chain(chain.output_shape, "float64").transpose().pad([(1, 0), (0, 0)], 3)
    f = chain.then(lir.elementwise(lambda x, b, w: x * w + b))
    for sizes in [fixed] if fixed else [rng.choice(grid), {"n": 70, "m": 9, "p": 5}]:
        if (moved := programs.result_at(program, sizes)) is not None:
            inputs = [programs.tensors_at(sizes)[name] for name in chain.inputs]
            inputs = [rng.choice([x, np.asfortranarray(x), x[::-1].copy()[::-1]]) for x in inputs]
            own, expected = {n.leaf: sizes[n.leaf] for n in chain.sizes}, moved * 2 + bias
            assert_same(f(*inputs, bias, 2, sizes=own), expected)
            padded = np.pad(expected.T, [(1, 0), (0, 0)], constant_values=3)
            assert_same(f.then(after)(*inputs, bias, 2, sizes=own), padded)


def test_several_tensors_are_refused_clearly_where_they_do_not_fit():
    both, f = (
        lir.concat([lir.Chain((2,), name="a"), lir.Chain((3,), name="b")]),
        lir.elementwise(abs),
    )
    for call, message in [
        (lambda: f.then(both), "cannot go into a concat"),
        (lambda: both.then(f)(np.zeros(2, "float32")), "takes the tensors a, b"),
        (lambda: both.then(f)(np.zeros(2, "float32"), np.zeros(3)), "`b` has dtype float64"),
    ]:
        with pytest.raises(lir.LayoutError, match=message):
            call()
