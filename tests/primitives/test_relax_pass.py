"""`SimplifyLayouts`: what it removes, and that the bits stay those of TVM's own lowering."""

import numpy as np
import pytest
import torch
import tvm
from tvm import relax, te, tirx

import layoutir as lir
from benchmarks import models
from layoutir.ir.scalar_ops import FROM_RELAX
from layoutir.ir.values import to_value
from layoutir.primitives import SimplifyLayouts
from layoutir.simplify import graphs
from layoutir.simplify.graphs import contents, paths
from layoutir.targets.cuda import compilers
from layoutir.tir.emit.hvx_builder import hexagon_target
from tests.support import kernels
from tests.support.relax_graphs import (
    N,
    R,
    module_of,
    ops_of,
    random_flow,
    random_module,
    rolled,
    runner,
    simplified,
)


def batch_of(builder, x):
    return builder.normalize(x).ty.shape[0]


def pad_and_slice(builder, x, off):
    padded = R.nn.pad(x, [0, 0, 1, 2, 0, 3, 0, 0])
    return R.strided_slice(padded, [1, 2], [1 + off, 0], [13 + off, 12])


def permutes(builder, x, off):
    return R.permute_dims(R.permute_dims(x, [0, 2, 3, 1]), [0, 2, 3, 1] if off else [0, 3, 1, 2])


def space_to_depth(builder, x, off):
    n = batch_of(builder, x)
    deep = R.permute_dims(R.reshape(x, [n, 6, 2, 6, 2, 12]), [0, 1, 3, 2, 4, 5])
    back = R.reshape(R.reshape(deep, [n, 6, 6, 48]), [n, 6, 6, 2, 2, 12])
    return R.reshape(R.permute_dims(back, [0, 1, 3 + off, 2, 4 - off, 5]), [n, 12, 12, 12])


def channel_shuffles(builder, x, off):
    n = batch_of(builder, x)
    for groups in (3, 4 - off):
        x = R.permute_dims(R.reshape(x, [n, groups, 12 // groups, 144]), [0, 2, 1, 3])
    return R.reshape(x, [n, 12, 12, 12])


def windows(builder, x, off):
    n, x = batch_of(builder, x), R.nn.pad(x, [0, 0, 0, 2, 0, 2, 0, 0])
    x = rolled(builder, rolled(builder, x, -3, 1), -3, 2)
    x = R.permute_dims(R.reshape(x, [n, 2, 7, 2, 7, 12]), [0, 1, 3, 2, 4, 5])
    x = R.reshape(R.reshape(x, [n * 4, 49, 12]), [n, 2, 2, 7, 7, 12])
    x = R.reshape(R.permute_dims(x, [0, 1, 3, 2, 4, 5]), [n, 14, 14, 12])
    x = rolled(builder, rolled(builder, x, 3, 1), 3 - off, 2)
    return R.strided_slice(x, [1, 2], [0, 0], [12, 12])


def split_and_concat(builder, x, off):
    parts = builder.emit(R.split(x, 3, axis=2))
    return R.concat([parts[off], parts[1 - off], parts[2]], axis=2)


def rolls_by_slices(builder, x, off):
    for cut in (5, 7 - off):
        halves = R.strided_slice(x, [1], [cut], [2**63 - 1]), R.strided_slice(x, [1], [0], [cut])
        x = builder.emit(R.concat(halves, axis=1))
    return x


def stack_and_take(builder, x, off):
    both = R.stack([R.flip(x, 1), R.tile(x, [1])], axis=1)
    return R.squeeze(R.take(both, relax.const([1 - off]), axis=1), [1])


def blocked(builder, x, off):
    n = batch_of(builder, x)
    packed = R.layout_transform(x, lambda n, c, h, w: [n, c // 8, h, w, c % 8], pad_value=0)
    flat = R.reshape(R.permute_dims(packed, [0, 1, 4, 2, 3]), [n, 16, 12, 12])
    return R.strided_slice(flat, [1], [off], [12 + off])


IDIOMS = [
    *(pad_and_slice, permutes, space_to_depth, channel_shuffles, windows),
    *(split_and_concat, rolls_by_slices, stack_and_take, blocked),
]


@pytest.mark.parametrize("batch", [2, N], ids=str)
@pytest.mark.parametrize("idiom", IDIOMS, ids=lambda idiom: idiom.__name__)
@pytest.mark.thinned(2)
def test_identities_leave_no_op_and_look_alikes_one(idiom, batch):
    same, other = (module_of(lambda b, x, k=k: idiom(b, x, k), (batch, 12, 12, 12)) for k in (0, 1))
    simplify = SimplifyLayouts()
    assert ops_of(simplify(same)) == [] and simplify.report.bytes_after == 0
    assert "proved to be the identity" in str(simplify.report)
    result, _ = simplified(other, (1, 3))
    assert len([op for op in ops_of(result) if op != "reshape"]) == 1


def test_a_roll_of_a_symbolic_axis():
    def body(builder, x):
        extent = R.shape_to_tensor(relax.ShapeExpr([N]))
        steps = R.arange(0, N, 1, dtype="int64")
        x = R.take(x, R.mod(R.add(steps, relax.const(3, "int64")), extent), 0)
        return R.take(x, R.subtract(steps, relax.const(3, "int64")), 0, mode="wrap")

    assert ops_of(simplified(module_of(body, (N, 4)), (1, 2, 7))[0]) == []


@pytest.mark.parametrize("seed", [*range(6), 27, 48, 221, 1181])
@pytest.mark.thinned(2)
def test_random_graphs(seed):
    _, report = simplified(random_module(seed), (0, 1, 5), fuse=seed % 2)
    assert all(rewrite.outcome != "unchanged" for rewrite in report.rewrites)


@pytest.mark.parametrize("seed", range(5))
def test_random_elementwise_ops_between_layouts(seed):
    module = random_flow(seed)
    assert len(ops_of(simplified(module, (0, 2))[0])) < len(ops_of(module))


def test_each_kind_of_result():
    weights = relax.const(np.arange(64 * 48, dtype="float32").reshape(48, 64))

    def body(builder, x):
        turned = builder.emit(R.permute_dims(R.flip(x, 0), [1, 0, 2]))
        rows = R.reshape(turned, [256, 64]), R.reshape(turned, [16, 16, 64])
        products = [R.matmul(row, R.permute_dims(weights)) for row in rows]
        view = R.flatten(R.permute_dims(R.expand_dims(x, 0), [1, 0, 2, 3]))
        fused = R.add(R.flip(R.permute_dims(x, [1, 0, 2]), 2), relax.const(1.0))
        return relax.Tuple([*products, view, fused])

    result, report = simplified(module_of(body, (32, 8, 64)), fuse=True)
    calls = [op for op in ops_of(result) if op.startswith("relayout")]
    assert [int(result[name].attrs["op_pattern"]) for name in calls] == [8, 2]
    assert set(ops_of(result)) - set(calls) == {"reshape", "matmul", "add"}
    assert {rewrite.outcome for rewrite in report.rewrites} == {"one op", "constant", "view"}
    assert (report.bytes_before, report.bytes_saved) == (5 * 2 * 65536, 3 * 2 * 65536)
    again = tvm.ir.load_json(tvm.ir.save_json(result))
    assert ops_of(simplified(again)[0]) == ops_of(result)


PACK = lir.Chain((2, 5, 6, 6)).transform_layout(lambda n, c, h, w: [n, c // 4, h, w, c % 4], 0)


def lowered(builder, chain, x):
    function = builder.add_func(lir.lower(chain).without_attr("global_symbol"), "move")
    return relax.call_tir(function, [x], relax.TensorType(chain.output_shape, chain.dtype))


def blocked_operator(x, padding):
    def cell(n, c, h, w, lane):
        return tirx.if_then_else(c * 4 + lane < 5, x[n, c, h, 5 - w, lane] - 1, float(padding))

    return te.compute(x.shape, cell, name="operator")


BIAS = relax.const(np.arange(5, dtype="float32").reshape(5, 1, 1))


@pytest.mark.parametrize(
    ("function", "padding", "left"),
    [
        (R.nn.relu, 0, ["nn.relu"]),
        (R.nn.relu, -1, ["nn.relu"]),
        (lambda x: R.tanh(R.add(x, BIAS)), 0, ["add", "tanh"]),
        (lambda x: R.add(x, relax.const(1.0)), -1, ["add"]),
        (R.nn.relu, 1, ["nn.relu", "relayout"]),
        (R.exp, 0, ["exp", "relayout"]),
        (R.negative, 0, ["negative", "relayout"]),
    ],
)
def test_layouts_flow_with_their_padding(function, padding, left):
    def body(builder, x):
        plain = lowered(builder, PACK.inverse(), builder.emit_te(blocked_operator, x, padding))
        packed = builder.emit(lowered(builder, PACK, builder.emit(function(plain))))
        return builder.emit_te(lambda y: te.compute(y.shape, lambda *i: y(*i) + 2, "last"), packed)

    result, report = simplified(module_of(body, PACK.output_shape))
    assert ops_of(result)[1:-1] == left and "relaid" in str(report)


@pytest.mark.parametrize(
    ("function", "kept", "left"),
    [
        (R.exp, 60, ["exp"]),
        (lambda x: R.add(x, relax.const(np.arange(64, dtype="float32"))), 60, ["add"]),
        (lambda x: R.add(x, relax.const(2.0)), 62, ["relayout", "add"]),
        (R.exp, 62, ["relayout", "exp"]),
    ],
)
def test_padding_that_nobody_needs_is_not_made(function, kept, left):
    def body(_, x):
        padded = R.nn.pad(R.permute_dims(x), [0, 0, 0, 4], pad_value=1)
        return R.permute_dims(R.strided_slice(function(padded), [1], [0], [kept]))

    assert ops_of(simplified(module_of(body, (60, 7)))[0]) == left


def test_a_minimum_cut_places_the_moves():
    def body(builder, a, b, c):
        both = builder.emit(R.add(R.permute_dims(a), R.permute_dims(b)))
        total = builder.emit(R.multiply(R.nn.relu(both), c))
        return relax.Tuple([total, R.abs(total)])

    result, report = simplified(module_of(body, (8, 6), (8, 6), (6, 8)))
    assert ops_of(result).count("permute_dims") == 1 and report.bytes_after == 2 * 48 * 4


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_what_padding_is_said_to_hold_is_what_tvm_computes(dtype):
    table = {name.removeprefix("nn."): op for name, op in FROM_RELAX.items()}
    unary = [name for name, op in table.items() if op.zero_at is not None]
    unary += ["relu", "negative", "abs", "square"]
    names, numbers = (
        [*unary, "add", "subtract", "multiply", "divide", "maximum"],
        [0, -0.0, -1, 3, 0.1],
    )
    operands = [x.ravel().astype(dtype) for x in np.meshgrid(numbers, numbers)]

    def body(_, *xs):
        ops = ((getattr(R, x, None) or getattr(R.nn, x), x in unary) for x in names)
        return relax.Tuple([op(*xs[: 2 - is_unary]) for op, is_unary in ops])

    claims = 0
    for name, found in zip(
        names, runner(module_of(body, (25,), (25,), dtype=dtype))(*operands), strict=True
    ):
        node = graphs.Node("y", graphs.Pointwise(table[name].name), dtype=dtype)
        for k in range(25):
            given = [to_value(x[k], dtype) for x in operands[: 1 if name in unary else 2]]
            if value := contents.result_of(node, given):
                claims += 1
                assert value.data == found[k].tobytes(), (name, given)
    assert claims > 100


def staged(x):
    """Pack, compute and unpack in one function."""
    packed = te.compute((4, 4), lambda i, j: tirx.if_then_else(4 * i + j < 14, x[4 * i + j], 0.0))
    done = te.compute((4, 4), lambda i, j: packed[i, j] * 2, "done")
    return te.compute((14,), lambda i: done[i // 4, i % 4], "unpacked")


def test_stages_of_neighbouring_functions_cancel():
    result, _ = simplified(module_of(lambda b, x: b.emit_te(staged, b.emit_te(staged, x)), (14,)))
    assert ops_of(result) == ["relayout", "staged_compute", "staged_compute", "relayout1"]
    alone = module_of(lambda b, x: b.emit_te(staged, x), (14,))
    assert ops_of(simplified(alone)[0]) == ["staged"]


def test_a_producer_s_last_stage_tells_what_its_padding_holds():
    def summed(x):
        k = te.reduce_axis((0, 3))
        sums = te.compute(x.shape, lambda n, c, h, w, i: te.sum(x[n, c, k, w, i], k), "sums")
        return blocked_operator(sums, 0)

    def body(builder, x):
        y = R.reshape(R.permute_dims(builder.emit_te(summed, x), [0, 1, 4, 2, 3]), [2, 8, 6, 6])
        y = builder.emit(R.nn.relu(R.strided_slice(y, [1], [0], [5])))
        return R.layout_transform(y, lambda n, c, h, w: [n, c // 4, h, w, c % 4], pad_value=0.0)

    assert ops_of(simplified(module_of(body, PACK.output_shape))[0]) == ["summed", "nn.relu"]


def test_long_index_arrays_and_whole_splits():
    picks = relax.const(np.random.default_rng(0).integers(0, 500, 700))

    def body(builder, x):
        parts = builder.emit(R.split(x, 2, 0))
        taken = R.take(R.flip(R.concat(parts, 0), 1), picks, 1)
        joined = R.take(R.concat([taken, R.abs(x)], 1), picks, 1)
        return relax.Tuple([R.nn.relu(joined), R.stack(builder.emit(R.split(x, 2, 1)), 0)])

    assert "split" not in ops_of(simplified(module_of(body, (N, 500)), (1, 4))[0])


def test_pixel_shuffle():
    result = SimplifyLayouts()(module_of(lambda _, x: R.nn.pixel_shuffle(x, 2), (2, 8, 9, 10)))
    x = torch.randn(2, 8, 9, 10)
    assert (runner(result)(x.numpy())[0] == torch.pixel_shuffle(x, 2).numpy()).all()


def test_a_legalised_module_with_symbolic_shapes():
    module = relax.transform.LegalizeOps()(
        module_of(lambda b, x: space_to_depth(b, x, 0), (N, 12, 12, 12))
    )
    result, _ = simplified(module)
    assert ops_of(result) == [] and len(result.functions) == 1


def test_what_is_not_proved_or_not_safe_stays(monkeypatch):
    def in_place(builder, x):
        copy = builder.emit(permutes(builder, x, 0))
        function = builder.add_func(
            tirx.PrimFunc([tirx.decl_buffer((2,) * 4)], tirx.Evaluate(0)), "f"
        )
        return relax.call_tir_inplace(function, [copy], [0], copy.ty)

    def gathered(_, x):
        return R.take(x, R.astype(R.flatten(x), "int64"), 0, "wrap")

    simplify = SimplifyLayouts()
    assert ops_of(simplify(module_of(in_place, (2,) * 4))).count("permute_dims") == 2
    assert "in place" in str(simplify.report)
    assert ops_of(simplified(module_of(gathered, (3, 2)))[0]) == ["flatten", "astype", "take"]
    monkeypatch.setattr(
        paths, "_as_view", lambda *_: lir.Verdict("unknown", "out of budget", (), ())
    )
    module = module_of(lambda b, x: permutes(b, x, 0), (9,) * 4)
    assert ops_of(simplify(module)) == ops_of(module) and "unchanged" in str(simplify.report)


def test_branches_and_casts():
    flag = relax.Var("flag", relax.TensorType([], "bool"))
    x, builder = relax.Var("x", relax.TensorType(ndim=2, dtype="float32")), relax.BlockBuilder()
    with builder.function("main", [flag, x]):
        y = builder.match_cast(x, relax.TensorType([N, 3], "float32"))
        same = builder.emit(R.flip(R.flip(y, 0), 0))
        arms = R.permute_dims(R.permute_dims(same)), R.flip(R.flip(R.flip(same, 1), 1), 1)
        builder.emit_func_output(builder.emit(relax.If(flag, *arms)))
    result, data = SimplifyLayouts()(builder.get()), np.arange(6, dtype="float32").reshape(2, 3)
    assert "permute_dims" not in result["main"].script()
    assert (runner(result)(np.array(True), data)[0] == data).all()
    assert (runner(result)(np.array(False), data)[0] == data[:, ::-1]).all()


def test_a_small_shuffle_net():
    module, inputs = models.shuffle_net(16, 12, 3)
    result = SimplifyLayouts()(module)
    assert not {"split", "concat", "permute_dims"} & set(ops_of(result))
    assert runner(result, fuse=True)(*inputs)[0].tobytes() == runner(module)(*inputs)[0].tobytes()


def turned(batch):
    return module_of(lambda _, x: R.permute_dims(R.flip(x, 1), [0, 2, 1]), (batch, 40, 70))


@pytest.mark.parametrize("batch", [2, N], ids=str)
def test_kernels_for_cuda(batch, monkeypatch):
    target = tvm.target.Target({"kind": "cuda", "arch": "sm_80"}, host="llvm")
    with target:
        result = SimplifyLayouts()(turned(batch))
    program = tvm.compile(result, target)
    source = program.mod.imports[0].imports[0].inspect_source()
    assert "__syncthreads" in source and "__launch_bounds__(256)" in source
    # TVM's own part of the source needs the toolkit's headers, and ours does not.
    assert not compilers.nvcc() or compilers.compile_source(source, "sm_80").image
    monkeypatch.setattr(compilers, "nvcc", lambda: None)
    assert compilers.compile_source(source[: source.index("#ifdef __CUDACC_RTC__")], "sm_90").image


@kernels.needs("qemu-hexagon", "ld.lld")
def test_kernels_for_hexagon():
    target, x = hexagon_target("v66", stock=True), np.arange(5600, dtype="f4").reshape(2, 40, 70)
    function = SimplifyLayouts(target)(turned(2))["relayout"].with_attr("global_symbol", "main")
    expected = x[:, ::-1].transpose(0, 2, 1).copy()
    output, packets = lir.testing.emulate(function, "hexagon", x, np.zeros_like(expected))
    assert output.tobytes() == expected.tobytes() and packets < 15 * x.nbytes / 128
