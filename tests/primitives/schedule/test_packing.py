"""`pack_block` gives the bits that the function gave, and a block that TVM can schedule."""

import random

import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm import te, tirx, topi

import layoutir as lir
from layoutir import primitives as p
from layoutir.tir import statements
from tests.support import programs, schedules
from tests.support.programs import Bench

MATMUL = {
    "A": lambda i, k: [i // 6, k // 4, i % 6, k % 4],
    "B": lambda k, j: [j // 8, k, j % 8],
    "C": lambda i, j: [i // 6, j // 8, i % 6, j % 8],
}
ROWS = "lambda i, k: [i, k // 8, k % 8]"
DIGITS = ["{i}", "{i}", *["{i} // {t}, {i} % {t}"] * 4, "({i} + 2) // {t}, ({i} + 2) % {t}"]
ODD_DIGITS = ["{i} // 3, ({i} % 3) % 4", "2 * {i}", "{n} - {i}", "{i} // 4, {i} % 4 ^ {i} // 4 % 4"]


def over_rows(cell, n, dtype, reducer=te.sum):
    a, m = te.placeholder((3, n), dtype, "A"), te.placeholder((3,), dtype, "M")
    k = te.reduce_axis((0, n), "k")
    c = te.compute((3,), lambda i: reducer(cell(a[i, k], m[i]), k), name="C")
    return te.create_prim_func([a, m, c])


def elementwise(cell, n, dtype):
    a, m = te.placeholder((3, n), dtype, "A"), te.placeholder((n,), dtype, "M")
    return te.create_prim_func([a, m, te.compute((3, n), lambda i, j: cell(a, m, i, j), name="C")])


def window(n, dtype, reducer, border, stride):
    a, f = te.placeholder((2, n), dtype, "A"), te.placeholder((2, 3), dtype, "F")
    c, k = te.reduce_axis((0, 2), "c"), te.reduce_axis((0, 3), "k")

    def cell(i):
        j = stride * i + k - 1
        x = te.if_then_else(te.all(j >= 0, j < n), a[c, j], tirx.const(border, dtype))
        return reducer(x * f[c, k] if reducer is te.sum else x, [c, k])

    return te.create_prim_func([a, f, te.compute(((n + stride - 1) // stride,), cell, name="C")])


def random_operator(rng, n):
    dtype, reducer = rng.choice(["float32", "int32"]), rng.choice([*programs.REDUCERS.values()])
    cells = [
        lambda a, m, i, j: a[i, j] + m[j],
        lambda a, m, i, j: te.if_then_else(j >= 1, a[i, j - 1], m[j]),
        lambda a, m, i, j: te.if_then_else(a[i, j] > 0, a[2 - i, j], m[n - 1 - j]),
        lambda a, m, i, j: a[i, j] * j.astype(dtype),
    ]
    return rng.choice(
        [
            lambda: programs.matmul(*rng.sample([3, 5, n], 3), dtype),
            lambda: programs.matmul(*rng.sample([1, 9, n], 3), dtype),
            lambda: over_rows(lambda x, _: x, n, dtype, reducer),
            lambda: over_rows(lambda x, m: (x - m) * (x - m), n, dtype),
            lambda: over_rows(lambda x, m: x * m, n, dtype, reducer),
            lambda: elementwise(rng.choice(cells), n, dtype),
            lambda: elementwise(lambda a, m, i, j: a[i, j] // (m[j] * 2 + 1), n, "int32"),
            lambda: window(
                n, dtype, rng.choice([te.sum, te.max]), rng.choice([0, -3]), rng.choice([1, 2])
            ),
        ]
    )()


def random_map(rng, shape):
    names = [f"i{k}" for k in range(len(shape))]
    digits = [
        part
        for name, n in zip(names, shape, strict=True)
        for part in rng.choice(DIGITS * 2 + ODD_DIGITS)
        .format(i=name, t=rng.choice([2, 4]), n=f"({n})")
        .split(", ")
    ]
    return f"lambda {', '.join(names)}: [{', '.join(rng.sample(digits, len(digits)))}]"


def assert_is_clean(sch, name="C"):
    block, text = sch.get(sch.get_sblock(name)), sch.get(sch.get_loops(name)[0]).script()
    assert "if " not in text and "T.where" not in text, text
    writers = [
        x
        for x in sch.get_child_blocks(sch.get_sblock("root"))
        for region in sch.get(x).writes
        if region.source.same_as(block.writes[0].source)
    ]
    kinds = [axis.iter_type for axis in block.iter_vars]
    assert len(writers) == 1 and kinds == sorted(kinds) and len(kinds) == len(sch.get_loops(name))
    assert kinds.count(0) == len(block.writes[0].source.shape)
    return text


def check_random_packing(rng):
    n = rng.choice([0, 1, *range(3, 12), None, None, None, None])
    bench = Bench(random_operator(rng, te.var("n") if n is None else n), debug_mask=0)
    block = bench.sch.get(bench.sch.get_sblock("C"))
    buffers = [x.source for x in (*block.reads, *block.writes)]
    maps = {str(x.name): random_map(rng, x.shape) for x in buffers if rng.random() < 0.7}
    stated = [x for x in maps if rng.random() < (0.6 if x == "C" else 0.3)]
    values = {x: rng.choice([0, 7, lir.undef]) for x in stated}
    options = {"assume_finite": rng.random() < 0.3, "tile_reduction": rng.random() < 0.8}
    options["pad_values"] = values
    p.pack_block(bench.sch, "C", maps, **options)
    assert_is_clean(bench.sch)
    assert len(bench.sch.mod["main"].params) == len(bench.start.params)
    bench.check(rng.randrange(100), (0, 1, 6, 9) if n is None else (None,))
    if values.get("C", lir.undef) is not lir.undef and n:
        check_padding_of_output(bench.sch.mod["main"], maps["C"], options)


def check_padding_of_output(function, index_map, options):
    """The packed output is made a parameter, so that its padding shows."""
    root, params = function.body, list(function.params)
    *others, packed = root.block.alloc_buffers
    body = statements.block_with(root, alloc_buffers=others)
    exposed = tirx.PrimFunc([*params, packed], body, attrs=function.attrs)
    is_finite = options["assume_finite"] or "int" in str(packed.dtype)
    arrays = [
        np.full(schedules.shape_of(x), 3 if is_finite else np.inf, str(x.dtype))
        for x in exposed.params
    ]
    is_padding = lir.IndexMap(index_map).padding_mask(arrays[-2].shape)
    assert (schedules.run(exposed, *arrays)[-1][is_padding] == options["pad_values"]["C"]).all()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.thinned(2)
def test_random_operators_in_random_layouts(seed):
    rng = random.Random(seed)
    for _ in range(10):
        check_random_packing(rng)


def test_a_matmul_needs_no_mask_and_keeps_infinities_to_their_cells():
    sch = tvm.s_tir.Schedule(programs.matmul(te.var("n"), 11, 7))
    stages = p.pack_block(sch, "C", MATMUL)
    assert {name: sch.get(x).name_hint for name, x in stages.items()} == {
        "A": "A_pack",
        "B": "B_pack",
        "C": "C_unpack",
    }
    assert "Select" not in assert_is_clean(sch)
    _, tile, _, _, depth, _ = sch.get_loops("C")
    sch.reverse_compute_at(stages["C"], tile)
    sch.decompose_reduction("C", depth)
    run, rng = schedules.compiled(sch), np.random.default_rng(0)
    for n in (0, 1, 6, 13):
        a, b = rng.integers(1, 9, (n, 7)).astype("f4"), rng.integers(1, 9, (7, 11)).astype("f4")
        a[:1, 6] = b[6, 10] = np.inf
        assert np.array_equal(run(a, b, np.zeros((n, 11), "f4"))[2], (a[..., None] * b).sum(1))


@pytest.mark.parametrize(
    ("cell", "reducer", "options", "pad", "is_masked"),
    [
        (lambda x, _: x, te.max, {}, '"-inf"', False),
        (lambda x, _: x, programs.REDUCERS["product"], {}, "1.0", False),
        (lambda x, m: x * m, te.sum, {"assume_finite": True}, "0.0", False),
        (lambda x, m: x * m, te.sum, {}, "0.0", True),
        (lambda x, m: (x - m) * (x - m), te.sum, {}, "0.0", True),
        (lambda x, m: te.exp(x - m), te.sum, {}, "0.0", True),
    ],
)
def test_a_pad_value_or_else_a_mask_that_vectorises(cell, reducer, options, pad, is_masked):
    start = over_rows(cell, 14, "float32", reducer)
    sch = tvm.s_tir.Schedule(start, debug_mask="all")
    stages = p.pack_block(sch, "C", {"A": ROWS}, **options)
    assert f"T.float32({pad}))" in sch.get(stages["A"]).script()
    assert ("Select" in assert_is_clean(sch)) == is_masked
    lanes = sch.rfactor(sch.get_loops("C")[-1], 1)
    _, tile, lane = sch.get_loops(lanes)
    sch.vectorize(lane)
    sch.decompose_reduction(lanes, tile)
    code = tvm.compile(sch.mod, "llvm").mod.inspect_source("ll")
    assert "<8 x float>" in code
    a, m = (np.random.default_rng(0).uniform(-2, -1, s).astype("f4") for s in ((3, 14), 3))
    expected, actual = (schedules.run(x, a, m, np.zeros(3, "f4"))[2] for x in (start, sch))
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize(("dtype", "is_masked"), [("int32", False), ("float32", True)])
def test_an_output_whose_padding_holds_zeros(dtype, is_masked):
    sch = tvm.s_tir.Schedule(programs.matmul(5, 11, 7, dtype))
    p.pack_block(sch, "C", MATMUL, pad_values={"C": 0})
    assert ("Select" in assert_is_clean(sch)) == is_masked
    _, compute, trailing = p.hoist_layout_stages(sch)
    assert lir.prove_identity(trailing.transform_layout(MATMUL["C"], 0))
    assert not lir.prove_identity(trailing.transform_layout(MATMUL["C"], 1))
    a, b = np.full((5, 7), np.inf if is_masked else 3, dtype), np.ones((7, 11), dtype)
    packed = schedules.run(
        compute, lir.relayout(a, MATMUL["A"], 0), b, np.ones((1, 2, 6, 8), dtype)
    )
    assert np.array_equal(packed[2], lir.relayout((a[..., None] * b).sum(1, dtype), MATMUL["C"], 0))


@pytest.mark.parametrize(("dtype", "is_masked"), [("int32", False), ("float32", True)])
def test_junk_in_one_operand_meets_zeros_in_the_other(dtype, is_masked):
    sch = tvm.s_tir.Schedule(programs.matmul(5, 11, 7, dtype))
    p.pack_block(sch, "C", MATMUL, assume_finite=True, pad_values={"A": lir.undef})
    assert ("Select" in assert_is_clean(sch)) == is_masked
    leading, compute, trailing = p.hoist_layout_stages(sch, "A")
    assert lir.prove_equivalent(
        leading, lir.Chain((5, 7), dtype).transform_layout(MATMUL["A"], lir.undef)
    )
    a, b = np.full((5, 7), 3, dtype), np.ones((7, 11), dtype)
    packed = lir.relayout(a, MATMUL["A"], programs.POISON[dtype])
    result = schedules.run(compute, packed, b, np.zeros(trailing.input_shape, dtype))[2]
    assert np.array_equal(trailing.reference(result), a @ b)


def test_an_output_that_was_padded_before():
    bench = Bench(programs.matmul(5, 11, 7))
    bench.transform("C", "C", MATMUL["C"], 0)
    p.pack_block(bench.sch, "C", {name: MATMUL[name] for name in "AB"})
    assert_is_clean(bench.sch)
    bench.check()


def test_stages_between_two_packed_blocks_cancel():
    a, b = te.placeholder((5, 8), "int32", "A"), te.placeholder((8, 8), "int32", "B")
    first = topi.matmul(a, b)
    k = te.reduce_axis((0, 8), "k")
    c = te.compute((5, 8), lambda i, j: te.sum(first[i, k] * b[k, j], k), name="C")
    bench, tiles = (
        Bench(te.create_prim_func([a, b, c])),
        "lambda i, j: [i // 4, j // 3, i % 4, j % 3]",
    )
    p.pack_block(bench.sch, "T_matmul", {"A": tiles, "T_matmul": tiles}, pad_values={"T_matmul": 0})
    p.pack_block(bench.sch, "C", {"T_matmul": tiles, "C": tiles})
    p.cancel_layout_stages(bench.sch)
    assert "T_matmul_unpack" not in bench.text and '"T_matmul_pack"' not in bench.text
    bench.check()


def test_padding_that_is_never_to_be_touched_is_not_copied():
    bench = Bench(over_rows(lambda x, _: x, 14, "float32"))
    bench.pad("C", "A", [(0, 0), (0, 2)], None)
    p.pack_block(bench.sch, "C", {"A": ROWS})
    assert "Select" not in assert_is_clean(bench.sch)
    bench.check()


def test_refusals():
    bench = Bench(programs.matmul(5, 11, 7))
    bench.refuses("are a dict", p.pack_block, "C", [MATMUL["A"]])
    bench.refuses("reads A, B and writes C", p.pack_block, "C", {"D": ROWS})
    bench.refuses("two layouts", p.pack_block, "C", {"A": ROWS, ("read", 0): ROWS})
    bench.refuses("meet at", p.pack_block, "C", {"A": "lambda i, k: [i, k // 2]"})
    bench.refuses("no size `t`", p.pack_block, "C", {"A": "lambda i, k: [i, k // t, k % t]"})
    bench.refuses(
        "must be a constant",
        p.pack_block,
        "C",
        MATMUL,
        pad_values={"C": bench.start.params[2][0, 0]},
    )
    bench.refuses("but no layout", p.pack_block, "C", {"A": ROWS}, pad_values={"B": 0})
    outer, inner = bench.sch.split(bench.sch.get_loops("C")[2], [None, 2])
    bench.sch.reorder(inner, outer)
    bench.refuses("reorder them afterwards", p.pack_block, "C", MATMUL)
    bench.sch.decompose_reduction("C", bench.sch.get_loops("C")[0])
    bench.refuses("reorder them", p.pack_block, "C_update", MATMUL)
    w, i = te.placeholder((14,), name="W"), te.placeholder((5,), "int32", "I")
    bench = Bench(te.create_prim_func([w, i, te.compute((5,), lambda v: w[i[v]], name="C")]))
    by_four = "lambda i: [i // 4, i % 4]"
    bench.refuses("index that padding decides", p.pack_block, "C", {"C": by_four})
    p.pack_block(bench.sch, "C", {"W": by_four})
    x, picks = np.arange(14, dtype="f4"), np.array([13, 0, 5, 5, 8], "i4")
    assert np.array_equal(schedules.run(bench.sch, x, picks, np.zeros(5, "f4"))[2], x[picks])
    assert tvm_ffi.structural_equal(p.replay(bench.sch, bench.start).mod, bench.sch.mod)
