"""Other tools' notations, cell by cell against those tools or their manuals."""

import itertools
import math
import pickle
import random
import re
from functools import reduce
from operator import add, and_, lshift, rshift, xor

import numpy as np
import pytest
import tensor_layouts as cute
from tensor_layouts import atoms_nv
from tvm.sym import Analyzer
from tvm.tirx.layout import ComposeLayout, Iter, TileLayout

import layoutir as lir
from layoutir import layouts


def cells(shape):
    return itertools.product(*map(range, shape))


def nested(rng, depth=2):
    if depth == 0 or rng.random() < 0.5:
        return rng.choice([1, 2, 2, 3, 4])
    return tuple(nested(rng, depth - 1) for _ in range(2))


def leaves(shape):
    return [shape] if isinstance(shape, int) else [n for part in shape for n in leaves(part)]


def like(shape, values):
    return next(values) if isinstance(shape, int) else tuple(like(x, values) for x in shape)


def dense(rng, extents):
    """Strides that leave no gap, in a random order."""
    order = rng.sample(range(len(extents)), len(extents))
    return [math.prod(extents[j] for j in order[: order.index(k)]) for k in range(len(extents))]


def random_swizzle(rng):
    bits = rng.randint(1, 2)
    return bits, rng.randint(0, 2), rng.randint(bits, 3)


@pytest.mark.parametrize("seed", range(40))
def test_cute_agrees_with_an_independent_package(seed):
    rng = random.Random(seed)
    while math.prod(leaves(shape := tuple(nested(rng) for _ in range(rng.randint(1, 3))))) > 400:
        pass
    extents = leaves(shape)
    strides = dense(rng, extents) if seed % 2 else [rng.randint(0, 40) for _ in extents]
    peer = cute.Layout(shape, like(shape, iter(strides)))
    text = f"{shape}:{like(shape, iter(strides))}".replace(",)", ")").replace(" ", "")
    text = re.sub(r"\d+", r"_\g<0>", text) if seed % 3 else text
    if seed % 4 > 1:
        swizzle = random_swizzle(rng)
        peer = cute.compose(cute.Swizzle(*swizzle), peer)
        text = "Sw<{},{},{}> o _0 o ".format(*swizzle) + text
    ours = layouts.get(text)
    assert ours.shape == tuple(math.prod(leaves(mode)) for mode in shape)
    again = [layouts.get(x) for x in (layouts.to_cute(ours), str(peer))]
    for cell in cells(ours.shape):
        assert {m.map_indices(cell) for m in (ours, *again)} == {(peer(*cell),)}


def value_of(x):
    """TVM does not fold operations on bits."""
    x = Analyzer().simplify(x)
    on_bits = {
        "LShift": lshift,
        "RShift": rshift,
        "BitwiseXor": xor,
        "BitwiseAnd": and_,
        "Add": add,
    }
    operation = on_bits.get(type(x).__name__)
    return operation(value_of(x.a), value_of(x.b)) if operation else int(x)


def applied(layout, cell, shape):
    return {name: value_of(x) for name, x in layout.apply(*cell, shape=list(shape)).items()}


@pytest.mark.parametrize("seed", range(24))
def test_tvm_layouts_agree_with_apply(seed):
    rng = random.Random(seed)
    extents = [rng.choice([1, 2, 3, 4]) for _ in range(rng.randint(2, 4))]
    axes = ["m"] if seed % 2 else ["m", "laneid", "warpid"]
    on, strides = [rng.choice(axes) for _ in extents], {}
    for axis in axes:
        own = [k for k, x in enumerate(on) if x == axis]
        strides |= dict(zip(own, dense(rng, [extents[k] for k in own]), strict=True))
    iters = [Iter(n, strides[k], on[k]) for k, n in enumerate(extents)]
    peer = TileLayout.from_iters(iters, [], {"m": 64} if seed % 3 == 0 else {})
    if seed % 4 == 1:
        bits, base, shift = random_swizzle(rng)
        peer = ComposeLayout(base, bits, shift, peer, seed % 8 == 1)
    shape = (math.prod(extents[:2]), *extents[2:]) if seed % 5 < 2 else tuple(extents)
    ours = layouts.get(peer, shape=shape)
    names, back = ours.holders.names if ours.holders else ["m"], layouts.to_tvm(ours, shape)
    for cell in cells(shape):
        found = dict(zip(names, ours.map_indices(cell), strict=True))
        for theirs in (applied(peer, cell, shape), applied(back, cell, shape)):
            assert {k: x for k, x in found.items() if x} == {k: x for k, x in theirs.items() if x}


def holders_of(layout, cell):
    if layout.holders and layout.holders.of_copy:
        return {
            layout.holders.of_copy.map_indices((*cell, k)) for k in range(layout.holders.copies)
        }
    return {layout.map_indices(cell)}


@pytest.mark.parametrize("seed", range(20))
def test_linear_layouts_agree_with_their_bases(seed):
    rng = random.Random(seed)
    rows = [1 << k for k in range(5)] + [0] * (seed % 3)
    for _ in range(seed % 5):
        a, b = rng.sample(range(len(rows)), 2)
        rows[a] ^= rows[b]
    bases = [[row // 8, row % 8] for row in rng.sample(rows, len(rows))]
    held = {}
    for lane, register in cells((1 << len(bases) - 2, 4)):
        chosen = [x for k, x in enumerate(bases) if (4 * lane + register) >> k & 1]
        cell = tuple(reduce(xor, (x[axis] for x in chosen), 0) for axis in range(2))
        held.setdefault(cell, set()).add((lane, register))
    text = f"#ttg.linear<{{register = {bases[:2]}, lane = {bases[2:]}, warp = [], block = []}}>"
    for layout in (layouts.get(text), layouts.linear(register=bases[:2], lane=bases[2:])):
        assert {cell: holders_of(layout, cell) for cell in cells((4, 8))} == held


def test_replicas_in_tvm():
    layout = layouts.get("TileLayout(S[(4, 2):(1@laneid, 1)] + R[2:4@laneid])")
    assert holders_of(pickle.loads(pickle.dumps(layout)), (3, 1)) == {(3, 1), (7, 1)}
    assert holders_of(layouts.get(layouts.to_tvm(layout)), (3, 1)) == {(3, 1), (7, 1)}


@pytest.mark.parametrize(
    ("text", "same", "shape"),
    [
        (
            "affine_map<(d0, d1) -> (d0 floordiv 4, d1, d0 mod 4)>",
            lambda i, j: [i // 4, j, i % 4],
            (9, 3),
        ),
        ("#map = affine_map<(d0, d1) -> (d1 * 8 + 7 - d0)>", lambda i, j: [j, 7 - i], (8, 3)),
        ("affine_map<(d0)[s0] -> (d0 mod 2, (d0 - 1) ceildiv 2)>", lambda i: [i % 2, i // 2], (6,)),
        ("f32[3,5]{0,1}", lambda i, j: [j, i], None),
        ("bf16[16,256]{1,0:T(8,128)(2,1)}", "T(8,128)(2,1)", None),
        ("f32[3,5]{1,0:T(2,2)S(1)}", lambda i, j: [i // 2, j // 2, i % 2, j % 2], None),
        (
            "Sw<3,4,3> o smem_ptr[16b](unset) o (_8,_64):(_64,_1)",
            "Swizzle<3,3,3> o (8,64):(64,1)",
            None,
        ),
        (
            "ComposeLayout(3, 3, 3, TileLayout(S[(8, 64):(64, 1)]))",
            lambda r, c: [r, c ^ 8 * r],
            None,
        ),
        ("(1,(8,3),2,3):(0,(1,48),24,8)", "nChw8c", None),
        ("#ttg.linear<{offset = [[1, 0], [0, 1], [0, 2]]}>", "(2,4):(1,2)", None),
    ],
)
def test_layouts_in_two_notations_are_proved_the_same(text, same, shape):
    assert layouts.prove_same(text, same, shape).status == "proved"
    logical = shape or layouts.get(text).shape
    twin = lambda *i: [i[0] + 1, *i[1:]]
    assert layouts.prove_same(text, twin, logical).status == "refuted"
    x = np.arange(math.prod(logical), dtype="int32").reshape(logical)
    there = lir.Chain(logical, "int32").transform_layout(text, 0).reference(x)
    plain = lir.IndexMap(lambda *i: list(i), len(logical))
    assert (layouts.convert(text, plain, logical, "int32").reference(there) == x).all()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("(8,4):(1)", "strides to match"),
        ("(8,0):(1,8)", "positive"),
        ("(8,n):(1,8)", "CuTe"),
        ("Sw<3,3,2> o (8,64):(64,1)", "shift"),
        ("TileLayout(S[(n, 4):(4, 1)])", "constant"),
        ("TileLayout(__import__('os').getcwd())", "constant"),
        ("affine_map<(d0) -> (d1)>", "d1"),
        ("#ttg.linear<{lane = [[3]]}>", "every cell"),
        ("f32[3,5]{1,1}", "once"),
        ("mma.m16n8k7.f16.A", "did you mean"),
        ("(" * 3000 + "1:1", "CuTe|nest"),
        ("1:1" + " " * 5000 + "o", "4000"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_notations_are_refused(text, cause):
    with pytest.raises(lir.LayoutError, match=cause):
        layouts.get(text)


def test_a_map_that_is_no_strides_does_not_print_as_them():
    for mapping in (lambda r, c: [r, (c + r) % 8], lambda r, c: [r, c ^ (r % 1000 // 999)]):
        for printer in (layouts.to_cute, layouts.to_tvm):
            with pytest.raises(lir.LayoutError, match="cannot say"):
                printer(mapping, (4096, 8))


# From the PTX manual: the row and the column of value i, by groupID and threadID_in_group.
PTX = {
    "mma.m16n8k16.f16.A": lambda g, t, i: (
        g + 8 * (i in (2, 3, 6, 7)),
        2 * t + (i & 1) + 8 * (i >= 4),
    ),
    "mma.m16n8k16.f16.B": lambda g, t, i: (2 * t + (i & 1) + 8 * (i >= 2), g),
    "mma.m16n8k16.f16.C": lambda g, t, i: (g + 8 * (i >= 2), 2 * t + (i & 1)),
    "mma.m16n8k8.f16.A": lambda g, t, i: (g + 8 * (i >= 2), 2 * t + (i & 1)),
    "mma.m16n8k8.tf32.A": lambda g, t, i: (g + 8 * (i in (1, 3)), t + 4 * (i >= 2)),
    "mma.m16n8k8.tf32.B": lambda g, t, i: (t + 4 * i, g),
    "mma.m8n8k4.f64.A": lambda g, t, i: (g, t),
    "mma.m8n8k4.f64.C": lambda g, t, i: (g, 2 * t + (i & 1)),
    "mma.m16n8k16.f64.A": lambda g, t, i: (g + 8 * (i % 2), 2 * i + t - 2 * (i % 2)),
    "mma.m16n8k32.s8.A": lambda g, t, i: (
        g + 8 * (4 <= i < 8 or i >= 12),
        4 * t + (i & 3) + 16 * (i >= 8),
    ),
    "mma.m16n8k32.e4m3.B": lambda g, t, i: (4 * t + (i & 3) + 16 * (i >= 4), g),
    "mma.m16n8k64.s4.A": lambda g, t, i: (
        g + 8 * (8 <= i < 16 or i >= 24),
        8 * t + (i & 7) + 32 * (i >= 16),
    ),
    "mma.m16n8k256.b1.B": lambda g, t, i: (32 * t + (i & 31) + 128 * (i >= 32), g),
}


@pytest.mark.parametrize("name", PTX)
def test_fragments_agree_with_the_ptx_manual(name):
    layout = layouts.get(name)
    for lane, i in cells((32, math.prod(layout.shape) // 32)):
        cell = PTX[name](lane >> 2, lane % 4, i)
        assert layout.map_indices(cell) == (lane, i) and np.less(cell, layout.shape).all()


def test_every_fragment_fills_its_threads():
    for name in layouts.fragments():
        layout, threads = layouts.get(name), 128 if name.startswith("wg") else 32
        assert layout.map_shape(layout.shape) == (threads, math.prod(layout.shape) // threads)


@pytest.mark.parametrize(
    ("name", "atom"),
    [
        ("mma.m16n8k16.f16", "SM80_16x8x16_F32F16F16F32_TN"),
        ("mma.m16n8k8.tf32", "SM80_16x8x8_F32TF32TF32F32_TN"),
        ("mma.m16n8k32.s8", "SM80_16x8x32_S32S8S8S32_TN"),
        ("wgmma.m64n64k16.f16", "SM90_64x64x16_F16F16F16_SS"),
    ],
)
def test_fragments_agree_with_cutes_atoms(name, atom):
    for operand in "C" if name.startswith("wg") else "ABC":
        ours, peer = (
            layouts.get(f"{name}.{operand}"),
            getattr(getattr(atoms_nv, atom), f"{operand.lower()}_layout"),
        )
        # CuTe's B is n by k.
        step = -1 if operand == "B" else 1
        read = layouts.fragment(str(peer), ours.shape[::step])
        for cell in cells(ours.shape):
            (r, c), held = cell[::step], ours.map_indices(cell)
            assert peer(*held) == r + c * read.shape[0] and read.map_indices((r, c)) == held
