"""`lift`: from what TIR does, however it is spelled, and refusals that name block and reason."""

import random
import re

import numpy as np
import pytest
import tvm
from tvm import relax, te
from tvm.script import tirx as T

import layoutir as lir
from layoutir import Chain
from layoutir.tir.analyze.lifting import to_function
from layoutir.tir.edit.index_shielding import shielded
from tests.support import generate, oracle, schedules
from tests.support.kernels import random_symbolic_chain
from tests.support.programs import every_eighth


def check_against_tvm(function):
    chain = lir.lift(function)
    x = np.arange(1, 1 + np.prod(chain.input_shape)).reshape(chain.input_shape).astype(chain.dtype)
    expected = schedules.run(function, x, np.zeros(chain.output_shape, chain.dtype))[1]
    assert chain.reference(x).tobytes() == lir.compile(chain)(x).tobytes() == expected.tobytes()
    assert lir.parse(repr(chain)).chain(None) == chain
    return [op.name for op in chain.ops]


def test_the_central_case():
    proved, refuted = (lir.prove_identity(every_eighth(assumes)) for assumes in (True, False))
    assert proved and lir.minimize(every_eighth(True)).ops == ()
    assert lir.lift(every_eighth(True)).ops[0].pad_value.bits == 0
    assert refuted.status == "refuted" and "j == 7 or 7*i + j >= 25" in str(refuted)


def lifts_back(rng, chain):
    """False for a chain that `lower` does not take, or whose promises are broken."""
    if "complex" in chain.dtype:
        return False
    try:
        lir.minimize(chain)
    except lir.LayoutError:
        return False
    schedule = tvm.s_tir.Schedule(lir.lower(chain))
    schedules.shuffle_loops(rng, schedule, schedule.get_sblock("relayout"), rng.choice([0, 2, 5]))
    lifted = lir.lift(schedule.mod["main"])
    assert lir.prove_equivalent(lifted, chain, when=chain.requirement), (chain, lifted)
    if not chain.sizes:
        x = np.random.default_rng(0).integers(1, 99, chain.input_shape).astype(chain.dtype)
        assert lifted.reference(x).tobytes() == chain.reference(x).tobytes()
    return True


@pytest.mark.parametrize("dtype", ["float32", "int8", "symbolic"])
def test_lift_undoes_lower_after_any_splits_fuses_and_reorders(dtype):
    rng, count = random.Random(dtype), 0
    for _ in range(30):
        shape = generate.random_shape(rng, 12)
        calls = generate.random_calls(rng, shape, rng.randint(1, 4), 1500)[0]
        count += lifts_back(
            rng,
            random_symbolic_chain(rng)
            if dtype == "symbolic"
            else oracle.build(shape, calls, dtype),
        )
    assert count > 15


OPERATORS = [
    ("reshape", lambda x: relax.op.reshape(x, (6, 20))),
    ("transpose", lambda x: relax.op.permute_dims(x, (2, 0, 1))),
    ("getitem", lambda x: relax.op.strided_slice(x, [1, 2], [4, 1], [0, 6], [-1, 2])),
    ("crop", lambda x: relax.op.strided_slice(x, [2], [1], [4])),
    ("pad", lambda x: relax.op.nn.pad(x, [0, 0, 1, 2, 2, 0], pad_value=3.0)),
    ("pad", lambda x: relax.op.nn.pad(x, [0, 0, 1, 2, 2, 0], "reflect")),
    ("pad", lambda x: relax.op.nn.pad(x, [0, 0, 1, 2, 2, 0], "replicate")),
    ("pad", lambda x: relax.op.nn.pad(x, [0, 0, 1, 2, 2, 0], "circular")),
    ("flip", lambda x: relax.op.flip(x, 1)),
    ("broadcast_to", lambda x: relax.op.broadcast_to(x, (2, 4, 5, 6))),
    ("reshape", lambda x: relax.op.expand_dims(x, 1)),
    ("reindex", lambda x: relax.op.repeat(x, 2, 1)),
    ("pad", lambda x: relax.op.tile(x, (1, 2, 1))),
    ("fill", lambda x: relax.op.tril(x)),
    (
        "transform_layout",
        lambda x: relax.op.layout_transform(x, lambda a, b, c: [a, c // 4, b, c % 4], 0.0),
    ),
]


@pytest.mark.parametrize(("name", "operator"), OPERATORS)
def test_what_tvms_operators_legalise_to(name, operator):
    x, builder = relax.Var("x", relax.TensorType([4, 5, 6], "float32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(operator(x)))
    names = check_against_tvm(to_function(relax.transform.LegalizeOps()(builder.get())))
    assert names == [name]


@T.prim_func(s_tir=True)
def fill_then_scatter(A: T.Buffer((3, 5), "int32"), B: T.Buffer((6, 7), "int32")):
    for i, j in T.grid(6, 7):
        B[i, j] = 9
    for j in range(2, 7):
        for i in range(3):
            row = 2 * i + 1
            B[row, j] = A[i, j - 2]


@T.prim_func(s_tir=True)
def rolled_in_halves(A: T.Buffer((10,), "int32"), B: T.Buffer((10,), "int32")):
    head = T.alloc_buffer((3,), "int32")
    for i in range(3):
        head[i] = A[i + 7]
    for i in range(10):
        if i < 3:
            B[i] = head[i]
        else:
            B[i] = A[i - 3]


@T.prim_func(s_tir=True)
def border_from_itself(A: T.Buffer((6,), "int32"), B: T.Buffer((8,), "int32")):
    for i, j in T.grid(2, 4):
        with T.sblock("copy"):
            v = T.axis.spatial(6, i * 4 + j)
            T.where(i * 4 + j < 6)
            B[v + 1] = A[v]
    B[0] = B[1]
    B[7] = B[6]


@T.prim_func(s_tir=True)
def triangle(A: T.Buffer((4, 4), "int32"), B: T.Buffer((4, 4), "int32")):
    for i in range(4):
        for j in range(4):
            B[i, j] = 0
        for j in range(i + 1):
            B[i, j] = A[i, T.Select(i < 2, j, 3 - j)]


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (fill_then_scatter, ["pad"]),
        (rolled_in_halves, ["roll"]),
        (border_from_itself, ["pad"]),
        (triangle, ["reindex", "fill"]),
    ],
)
def test_other_spellings(function, names):
    assert check_against_tvm(function) == names


def test_stages_that_share_loops_and_known_values_that_flow():
    x = te.placeholder((6, 9), name="x")
    padded = te.compute((8, 9), lambda i, j: te.if_then_else(i < 6, x[i, j], 5.0), name="padded")
    turned = te.compute((9, 8), lambda i, j: padded[j, i], name="turned")
    y = te.compute((9, 6), lambda i, j: turned[i, j], name="y")
    function = te.create_prim_func([x, y])
    assert repr(lir.lift(function).ops[-1].cropped_value) == "5"
    schedule = tvm.s_tir.Schedule(function)
    rows = schedule.split(schedule.get_loops(schedule.get_sblock("y"))[0], [None, 4])[0]
    for name in ("turned", "padded"):
        schedule.compute_at(schedule.get_sblock(name), rows)
    check_against_tvm(schedule.mod["main"])
    assert lir.prove_equivalent(schedule.mod, Chain((6, 9)).transpose())


def test_two_sizes_of_one_name_are_not_taken_for_one():
    rows, columns = te.var("n"), te.var("n")
    x = te.placeholder((rows, columns))
    y = te.compute((columns, rows), lambda i, j: x[j, i])
    assert len(lir.lift(te.create_prim_func([x, y])).sizes) == 2


def script(body, a="(8,)", b="(8,)"):
    head = f'def f(A: T.Buffer({a}, "int32"), B: T.Buffer({b}, "int32")):'
    loop = (
        '  for i in range(8):\n    with T.sblock("stage"):\n      v = T.axis.spatial(8, i)\n      '
    )
    return tvm.script.from_source(f"@T.prim_func(s_tir=True)\n{head}\n{loop}{body}\n", {"T": T})


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (script("B[v] = A[v] + 1"), "computes a value, with `add`"),
        (script("B[v] = v"), "computes a value"),
        (script("B[v] = A[A[v]]"), "depends on data"),
        (script("if A[v] > 0: B[v] = A[v]"), "depends on data"),
        (script("B[v] = A[v + 1]"), "reads outside `A`, at i = 7"),
        (script("B[v] = A[v]", b="(9,)"), "`B[8]` may never be written"),
        (script("B[v // 2] = A[v]", b="(4,)"), "different values in one cell"),
        (script("B[v] = T.if_then_else(v == 0, A[0], B[v - 1])"), "order of its loops"),
        (script("B[v] = B[v]"), "that nothing wrote"),
        (script('B[v] = T.call_extern("int32", "f", A[v])'), "cannot be followed"),
    ],
)
def test_refusals(function, reason):
    with pytest.raises(lir.LiftError, match=f"block `stage`.*{re.escape(reason)}"):
        lir.prove_identity(function)


@pytest.mark.parametrize(
    "digits", ["(i + 5) % 8 // 4, (i + 5) % 8 % 4", "((i + 1) // 2 + 2) % 4, i % 2"]
)
def test_indices_that_tvm_would_flatten_wrongly(digits):
    pack = Chain((8,)).transform_layout(f"lambda i: [{digits}]")
    for chain in (pack, pack.inverse()):
        assert lir.prove_equivalent(lir.lower(chain), chain)
        check_against_tvm(lir.lower(chain))


@pytest.mark.parametrize(
    ("index", "shape"),
    [
        (lambda i, j, p: [0, (i - j) % 8], (1, 32)),
        (lambda i, j, p: [0, (j - i + 33) // 4], (32, 1)),
        (lambda i, j, p: [(j - i + 3) % 8, (3 * j + 1) % 2], (16, 1)),
        (lambda i, j, p: [0, ((j + p) // 2 + i) % 2], (16, 32)),
        (lambda i, j, p: [0, (j + 3) // 4], (2, 8)),
        (lambda i, j, p: [i, (j + p) // 4], (2, 8)),
        (lambda i, j, p: [(j + 3) // 4, (j + 3) % 4], (2, 6)),
    ],
)
@pytest.mark.parametrize("is_fused", [False, True])
def test_an_offset_digit_stays_right_when_specialised_or_fused(index, shape, is_fused):
    (p,) = Chain(("p",)).input_shape
    function = lir.lower(Chain((64, 64), "int32").reindex(lambda i, j: index(i, j, p), ("n", "m")))
    extents = [tvm.tirx.IntImm("int64", n) for n in shape]
    fixed = {function.params[1]: tvm.tirx.decl_buffer(extents, "int32", data_alignment=4)}
    fixed |= {size: tvm.tirx.IntImm("int64", 7) for size in function.params[2:]}
    schedule = tvm.s_tir.Schedule(function.specialize(fixed))
    if is_fused:
        schedule.fuse(*schedule.get_loops(schedule.get_sblock("relayout")))
    x, out = np.arange(64 * 64, dtype="int32").reshape(64, 64), np.zeros(shape, "int32")
    found = schedules.run(schedule.mod["main"], x, out)[1]
    assert (found == x[tuple(index(*np.indices(shape), 7))]).all()


def test_only_a_digit_with_an_offset_is_hidden():
    tiled = Chain((4, "n", 2, 4), "int32").transpose((0, 2, 1, 3)).reshape(("n * 32",))
    assert "//" in lir.lower(tiled).script() and "~" not in lir.lower(tiled).script()
    once = lir.lower(tiled[1:])
    assert "~" in once.script() and shielded(once).script() == once.script()
    unpacked = lir.lower(
        Chain((4, 4), "int32").reindex("lambda i: [(i + 3) // 4, (i + 3) % 4]", (9,))
    )
    assert unpacked.script().count("~~") == 1


@pytest.mark.parametrize(
    ("start", "binding"), [(1, lambda i: i), (0, lambda i: i + 1), (0, lambda i: i * -1)]
)
def test_an_offset_from_a_loop_or_a_binding_is_hidden_too(start, binding):
    @T.prim_func(s_tir=True)
    def picks(A: T.Buffer((4,), "int32"), B: T.Buffer((16,), "int32")):
        for i in T.serial(start, start + 16):
            with T.sblock("pick"):
                u = T.axis.opaque(16, i - start)
                v = T.axis.opaque((-16, 17), binding(i))
                B[u] = A[v // 2 % 4]

    hidden, x = shielded(picks), np.arange(4, dtype="int32")
    found = schedules.run(hidden, x, np.zeros(16, "int32"))[1]
    assert "~" in hidden.script()
    assert np.array_equal(found, binding(np.arange(16) + start) // 2 % 4)


@pytest.mark.parametrize(
    "index",
    [
        'T.Cast("int32", T.Cast("int64", v) * T.int64(2**31)) // 2**30 // 2',
        "v * 2**30 % 7",
        "(v << 29) % 7",
    ],
)
def test_an_index_that_wraps_is_refused(index):
    with pytest.raises(lir.LiftError, match="may not fit in int32"):
        lir.lift(script(f"B[v] = A[{index}]"))


def test_a_narrowing_cast_needs_a_bound_on_the_sizes():
    def flipped(n):
        x = te.placeholder((n,))
        return te.create_prim_func([x, te.compute((n,), lambda i: x[(n - 1 - i).astype("int32")])])

    assert lir.prove_equivalent(flipped(tvm.tirx.const(2**31, "int64")), Chain((2**31,)).flip())
    for n in (tvm.tirx.const(2**31 + 1, "int64"), te.var("n", "int64")):
        with pytest.raises(lir.LiftError, match="may not fit in int32"):
            lir.lift(flipped(n))
    bounded = flipped(te.var("n", "int64")).with_attr("layoutir.requires", "n <= 1000")
    assert [op.name for op in lir.lift(bounded).ops] == ["flip"]


def test_a_divisor_that_is_zero_only_when_the_output_is_empty():
    chain = Chain(("n",))[:"n - 1"].transform_layout("lambda a: [a % 2, a // 2]", 1).reshape(-1)
    assert lir.prove_equivalent(lir.lower(chain), chain)


def test_reindex_and_fill():
    x = np.arange(12, dtype="float32").reshape(3, 4)
    chain = (
        Chain((3, "n")).reindex(lambda i, j: [j, i // 2 - 1], (7, 3)).fill("lambda i, j: i == j", 9)
    )
    expected = np.where(np.eye(7, 3), 9, x.T[[0, 0, 0, 0, 1, 1, 2]])
    assert np.array_equal(chain.reference(x), expected) and np.array_equal(
        lir.compile(chain)(x), expected
    )
    doubled = Chain((5,)).reindex(lambda i: [i // 2], (10,))
    assert lir.prove_identity(doubled[::2]) and not lir.prove_identity(doubled[:5])
    (promise,) = doubled.crop([0], [7], cropped_value=0).assumptions
    assert promise.region.mask().tolist() == [False, False, False, True, True]
