"""What `ChooseLayouts` chooses, fuses and reports. Values are held to NumPy and PyTorch."""

from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
import tvm
from tvm import relax
from tvm.relax import op as R

import layoutir as lir
from layoutir.primitives import ChooseLayouts, operators
from layoutir.primitives.operators.offers import OPERATORS
from tests.support.random_models import module_of_ops


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype("float32")


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (("m", "k"), ("k", "n")),
        ((2, 1, "m", 16), (3, 16, "n")),
        (("k",), (2, "k", 9)),
        ((2, 5, "k"), ("k",)),
        (("k",), ("k",)),
        ((1, 300), (300, 301)),
    ],
)
@pytest.mark.thinned(2)
def test_matmuls_of_two_inputs_at_any_size(a, b):
    model = lir.compile_model(module_of_ops(R.matmul, a, b))
    assert not model.report.unknown
    for sizes in [(0, 3, 3), (3, 0, 3), (3, 3, 0), (1, 1, 1), (13, 9, 35)]:
        values = dict(zip("mkn", sizes, strict=True))
        x, y = (numbers(*(values.get(n, n) for n in shape)) for shape in (a, b))
        np.testing.assert_array_equal(model(x, y), x @ y, strict=True)


def test_one_row_by_a_transposed_input_is_not_transposed():
    module = module_of_ops(lambda x, w: R.matmul(x, R.permute_dims(w)), (1, 64), (208, 64))
    model, x, w = lir.compile_model(module), numbers(1, 64), numbers(208, 64)
    assert model.report.copies == [] and np.array_equal(model(x, w), x @ w.T)


def test_ragged_channels_stay_in_vectors_from_conv_to_conv():
    shapes = (19, 3, 3, 3), (19, 1, 3, 3), (19, 19, 1, 1), (5, 19, 1, 1)
    first, each, third, last = (numbers(*shape, seed=k) for k, shape in enumerate(shapes))

    def network(conv, relu, pool, constant, x):
        x = pool(relu(conv(x, constant(first)) + constant(numbers(19, 1, 1))), 2)
        y = conv(conv(x, constant(each), padding=1, groups=19), constant(third))
        return conv(relu(x + y), constant(last))

    ours = R.nn.conv2d, R.nn.relu, lambda x, k: R.nn.max_pool2d(x, k, k), relax.const
    model = lir.compile_model(module_of_ops(partial(network, *ours), ("n", 3, "h", 20)))
    assert [x.ops for x in model.report.layouts] == [
        ("nn.conv2d", "add", "nn.relu"),
        ("nn.max_pool2d",),
        ("nn.conv2d",),
        ("nn.conv2d", "add", "nn.relu"),
        ("nn.conv2d",),
    ]
    assert len(model.report.copies) == 2 and "proved" in model.report.text()
    F = torch.nn.functional
    for shape in [(0, 3, 9, 20), (1, 3, 4, 20), (2, 3, 15, 20)]:
        x = torch.tensor(numbers(*shape))
        assert torch.equal(model(x), network(F.conv2d, F.relu, F.max_pool2d, torch.tensor, x))


def test_of_attentions_transposes_only_the_keys_are_copied():
    def attention(x):
        heads = (
            R.reshape(R.matmul(x, relax.const(numbers(64, 64, seed=k))), [1, 48, 2, 32])
            for k in range(3)
        )
        return R.matmul(R.reshape(R.nn.attention(*heads), [48, 64]), relax.const(numbers(64, 64)))

    choose = ChooseLayouts()
    choose(module_of_ops(attention, (48, 64)))
    assert len(choose.report.copies) == 1 and len(choose.report.layouts) == 7
    assert "<svg" in choose.report._repr_html_() and "folded" in repr(choose.report)


def test_an_unknown_op_runs_and_is_named():
    def ops(x):
        return R.nn.relu(R.cumsum(R.add(R.astype(R.astype(x, "float16"), "float32"), x), 1))

    model, x = lir.compile_model(module_of_ops(ops, (3, 10))), numbers(3, 10)
    assert model.report.unknown == {"astype": 2, "cumsum": 1} and "1 cumsum" in model.report.text()
    assert np.array_equal(model(x), (2 * x).cumsum(1).clip(0))


@pytest.mark.parametrize("target", ["cuda", "hexagon"])
def test_other_targets_keep_their_compute(target):
    choose = ChooseLayouts(target)
    module = choose(module_of_ops(lambda x: R.matmul(R.flip(R.flip(x, 0), 0), x), (4, 4)))
    assert "R.matmul" in module.script() and "flip" not in module.script()
    assert f"left to TVM, since no operator has layouts for {target}" in choose.report.text()


@pytest.mark.parametrize(
    ("triple", "cpu", "lanes", "instruction"),
    [
        ("x86_64-linux-gnu", "haswell", 8, "%ymm"),
        ("x86_64-linux-gnu", "skylake-avx512", 16, "%zmm"),
        ("aarch64-linux-gnu", "neoverse-n1", 4, "fmla\tv"),
    ],
)
def test_tiles_come_from_the_target(triple, cpu, lanes, instruction):
    target = tvm.target.Target({"kind": "llvm", "mtriple": triple, "mcpu": cpu})
    choose = ChooseLayouts(target)
    module = choose(module_of_ops(lambda x: R.matmul(x, relax.const(numbers(64, 64))), (60, 64)))
    assert choose.report.layouts[0].layout == f"[i0, i1 by {lanes}]"
    kernel = module["matmul"].with_attr("global_symbol", "matmul")
    assert instruction in tvm.compile(kernel, target).mod.inspect_source("asm")


def test_a_users_own_operator_wins_if_it_is_cheaper():
    with mock.patch.dict(OPERATORS, {"matmul": list(OPERATORS["matmul"])}):

        @operators.register("relax.matmul")
        def outer_product(op):
            layout = operators.VectorLayout.along(1, 2, op.lanes)
            inputs = op.inputs[0], layout.pack(op.inputs[1])

            def compute(_, a, b):
                return lambda i, vector, lane: a(i, 0) * b(0, vector, lane)

            if op.inputs[0].output_shape[1] == 1:
                yield operators.Alternative("mine", inputs, layout, 1, compute, lambda sch: None)

        model = lir.compile_model(
            module_of_ops(lambda a, b: R.nn.relu(R.matmul(a, b)), (5, 1), (1, 11))
        )
    a, b = numbers(5, 1), numbers(1, 11)
    assert [x.alternative for x in model.report.layouts] == ["mine"]
    assert np.array_equal(model(a, b), (a @ b).clip(0))


def test_reductions_over_no_cells_and_over_infinities():
    def ops(x):
        return relax.Tuple([R.sum(x, 0), R.sum(x, 1), R.nn.softmax(x)])

    model = lir.compile_model(module_of_ops(ops, ("n", "m")))
    for x in (numbers(0, 5), numbers(5, 0), np.float32([[1, -np.inf, 1], [np.nan, 0, 0]])):
        for found, wanted in zip(
            model(x), (x.sum(0), x.sum(1), torch.tensor(x).softmax(1)), strict=True
        ):
            np.testing.assert_allclose(found, wanted, 1e-6)


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize(
    "options",
    [(13, 1, 6), (14, 14, 0), ((7, 10), (3, 4), (2, 1)), (1280, 1280, 0), ((20, 23), 1, 0)],
)
def test_large_pools(kind, options):
    pools = (getattr(library, f"{kind}_pool2d") for library in (R.nn, torch.nn.functional))
    flags = {"ceil_mode": True} | ({"count_include_pad": True} if kind == "avg" else {})
    ours, theirs = (lambda x, pool=pool: pool(x, *options, **flags) for pool in pools)
    x = torch.tensor(numbers(1, 9, 20, 23))
    model = lir.compile_model(module_of_ops(ours, x.shape))
    assert not model.report.unknown
    torch.testing.assert_close(model(x), theirs(x))


def test_a_deep_formula_is_cut_into_several_kernels():
    def deep(x, tanh, multiply):
        for _ in range(5):
            x = tanh(multiply(x, x))
        return x

    model = lir.compile_model(module_of_ops(lambda x: deep(x, R.tanh, R.multiply), (3, 9)))
    assert len(model.report.layouts) > 2
    np.testing.assert_allclose(model(x := numbers(3, 9)), deep(x, np.tanh, np.multiply), 1e-4)


@pytest.mark.parametrize(
    ("cell", "fault"),
    [
        (lambda x, i, v, lane: x(i, v, 0) * 0.5 + x(i, v, lane), None),
        (lambda x, i, v, lane: x(i, v, x.shape[-1] - 1 - lane), "padding of `operand0` reaches"),
        (lambda x, i, v, lane: x(i + 1, v, lane), "reads outside `operand0`"),
    ],
)
def test_an_operator_that_reads_junk_is_not_used(cell, fault):
    with mock.patch.dict(OPERATORS):

        @operators.register("atan")
        def mine(op):
            layout = operators.VectorLayout.along(1, 2, op.lanes)
            inputs = [layout.pack(op.inputs[0])]
            yield operators.Alternative(
                "mine", inputs, layout, 1, lambda _, x: partial(cell, x), id
            )

        choose = ChooseLayouts()
        module = choose(module_of_ops(R.atan, ("n", 19)))
    assert ("R.atan" in module.script()) == bool(fault) == bool(choose.report.notes)
    assert not fault or fault in choose.report.text()


def test_a_conv_on_images_of_any_height_and_width():
    w = numbers(5, 3, 3, 3)
    model = lir.compile_model(
        module_of_ops(lambda x: R.nn.conv2d(x, relax.const(w), 2, 1), ("n", 3, "h", "w"))
    )
    assert not model.report.unknown, model.report.notes
    for shape in [(0, 3, 4, 4), (1, 3, 1, 1), (2, 3, 9, 14)]:
        x = torch.tensor(numbers(*shape))
        assert torch.equal(model(x), torch.nn.functional.conv2d(x, torch.tensor(w), None, 2, 1))
