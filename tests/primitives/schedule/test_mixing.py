"""TVM's primitives work after ours wherever they do after TVM's own `transform_layout`.

Twin schedules get one layout, from us and from TVM. Ours then takes more of our steps, and both
take the same steps of TVM's. A step that only the twin accepts is counted, and so is a wrong value.
"""

import random
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest
import tvm
from tvm import te
from tvm.script import tirx as T

import layoutir as lir
from layoutir import primitives as p
from tests.support import programs, schedules
from tests.support.programs import Bench

DIGITS = [
    *[lambda i, t: [i // t, i % t]] * 4,
    lambda i, t: [i % t, i // t],
    lambda i, t: [(i + 2) // t, (i + 2) % t],
]
LANES = 4


@T.prim_func(s_tir=True)
def scale_described(a: T.handle, c: T.handle):
    A = T.match_buffer(a, (LANES,), "int32", offset_factor=1, align=4)
    C = T.match_buffer(c, (LANES,), "int32", offset_factor=1, align=4)
    with T.sblock("root"):
        T.reads(A[0:LANES])
        T.writes(C[0:LANES])
        for i in range(LANES):
            with T.sblock("scale"):
                v = T.axis.remap("S", [i])
                C[v] = A[v] * 3


@T.prim_func(s_tir=True)
def scale_vector(a: T.handle, c: T.handle):
    A = T.match_buffer(a, (LANES,), "int32", offset_factor=1, align=4)
    C = T.match_buffer(c, (LANES,), "int32", offset_factor=1, align=4)
    with T.sblock("root"):
        T.reads(A[0:LANES])
        T.writes(C[0:LANES])
        C[T.ramp(0, 1, LANES)] = A[T.ramp(0, 1, LANES)] * T.broadcast(3, LANES)


tvm.s_tir.TensorIntrin.register("scale_by_three", scale_described, scale_vector, override=True)


def pipeline(rng, n):
    """A -> T -> B -> C -> D. B reduces, and D can be tensorized."""
    rows, depth = rng.choice([(n, 6), (n, 8), (5, n)])
    a, k = te.placeholder((rows, depth), "int32", "A"), te.reduce_axis((0, depth), "k")
    t = te.compute((rows, depth), lambda i, j: a[i, j] + 1, name="T")
    b = te.compute((rows,), lambda i: te.sum(t[i, k], k), name="B")
    c = te.compute((rows, LANES), lambda i, j: b[i] - j, name="C")
    return te.create_prim_func([a, te.compute((rows, LANES), lambda i, j: c[i, j] * 3, name="D")])


def tvm_step(rng):
    """A name, and a function of a schedule. Loops go by role, since the twins' differ."""
    stages = "TBCD"
    k = rng.randrange(len(stages) - 1)
    producer, consumer, block = stages[k], stages[k + 1], rng.choice(stages)

    def outermost(sch, name):
        return sch.get_loops(name)[0]

    def innermost(sch, name):
        return sch.get_loops(name)[-1]

    def first_reducing(sch, name):
        loops = sch.get_loops(name)
        return next(x for x in loops if tvm.s_tir.schedule._ffi_api.GetLoopIterType(sch, x) == "R")

    def get(sch, name):
        return sch.get_sblock(name)

    steps = {
        "compute_at": lambda s: s.compute_at(get(s, producer), outermost(s, consumer)),
        "reverse_compute_at": lambda s: s.reverse_compute_at(
            get(s, consumer), outermost(s, producer)
        ),
        "cache_read": lambda s: s.cache_read(get(s, block), 0, "global"),
        "cache_write": lambda s: s.cache_write(get(s, block), 0, "global"),
        "rfactor": lambda s: s.rfactor(innermost(s, "B"), 0),
        "decompose_reduction": lambda s: s.decompose_reduction(get(s, "B"), first_reducing(s, "B")),
        "vectorize": lambda s: s.vectorize(innermost(s, rng_block)),
        "tensorize": lambda s: s.tensorize(innermost(s, "D"), "scale_by_three"),
    }
    rng_block, name = rng.choice("TCD"), rng.choice(list(steps))
    return name, steps[name]


def our_step(rng, sch, block, buffer):
    steps = {
        "sequential": lambda: p.sequential_buffer_access(sch, block, buffer),
        "overcompute": lambda: p.remove_branching_through_overcompute(sch, block, partial=True),
        "branch": lambda: p.remove_overcompute_through_branching(sch, block),
        "reduce": lambda: p.reduce_loop_extents(sch, block),
        "cancel": lambda: p.cancel_layout_stages(sch),
    }
    (name,) = rng.choices(list(steps), [3, 3, 1, 1, 1])
    with suppress(lir.LayoutError):
        steps[name]()
    return name


def is_right(bench, sch, sizes):
    own, bench.sch = bench.sch, sch
    try:
        bench.check_values(0, sizes)
    except (AssertionError, tvm.error.InternalError, ValueError, TypeError):
        return False
    finally:
        bench.sch = own
    return True


def check_twins(rng):
    """Gives what became of each of TVM's steps that the twin took."""
    n = rng.choice([1, 3, 7, 10, 14, 16, None, None])
    # TVM cannot size a tile of a temporary under an int32 size.
    bench = Bench(pipeline(rng, n or te.var("n", "int64")), debug_mask=0)
    sizes = (None,) if n else (1, 6)
    twin, outcomes, ours = tvm.s_tir.Schedule(bench.start), [], []
    block = rng.choice("TBBC")
    buffer = rng.choice([block, "ATBC"["TBC".index(block)]])
    rank = 1 if buffer == "B" else 2
    axis, digits, tile = (
        rng.randrange(1 if buffer == "C" else rank),
        rng.choice(DIGITS),
        rng.choice([2, 4]),
    )
    value = rng.choice([0, 0, 5, None, lir.undef])

    def index_map(*index):
        return [*index[:axis], *digits(index[axis], tile), *index[axis + 1 :]]

    try:
        twins_value = 0 if value is lir.undef else value
        twin.transform_layout(
            block, buffer, index_map, twins_value, assume_injective_transform=value is None
        )
    except (tvm.s_tir.ScheduleError, tvm.error.InternalError):
        return []
    bench.transform(block, buffer, lir.IndexMap(index_map, rank), value)
    for _ in range(3):
        ours += [our_step(rng, bench.sch, block, buffer) for _ in range(rng.choice([0, 0, 1, 2]))]
        name, step = tvm_step(rng)
        try:
            step(twin)
        except Exception:
            continue
        try:
            step(bench.sch)
        except Exception:
            # A step that gives a wrong program is no loss.
            outcomes += [f"{name} refused{' after more' * bool(ours)}"] * is_right(
                bench, twin, sizes
            )
            break
        outcomes.append("taken")
        # They rename blocks, and TVM's cache_write crashes before a tensorized block.
        if name in ("rfactor", "decompose_reduction", "tensorize"):
            break
    if not is_right(bench, bench.sch, sizes):
        assert not is_right(bench, twin, sizes), (ours, str(bench.sch.trace), bench.text)
        return ["wrong in TVM too"]
    return outcomes


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.thinned(2)
def test_twins(seed):
    rng = random.Random(seed)
    outcomes = Counter(x for _ in range(25) for x in check_twins(rng))
    refusals = [x for x in outcomes.elements() if "refused" in x]
    assert outcomes["taken"] > 30, outcomes
    # A block that we have reordered may lose its init, or all its variables at a size of 1.
    assert all(x.endswith("after more") for x in refusals) and len(refusals) <= 1, outcomes


@pytest.mark.parametrize("debug_mask", [0, "all"])
@pytest.mark.parametrize("pad_value", [None, lir.undef, 0])
@pytest.mark.parametrize("n", [30, None])
def test_compute_at_after_a_ragged_tile_of_a_temporary(n, pad_value, debug_mask):
    if n is None and debug_mask:
        # TVM's own checks fail on a split of a symbolic loop.
        n = 33
    a = te.placeholder((n or te.var("n", "int64"),), "int32", "A")
    t = te.compute(a.shape, lambda i: a[i] + 1, name="T")
    start = te.create_prim_func([a, te.compute(a.shape, lambda i: t[i] * 2, name="B")])
    bench = Bench(start, debug_mask)
    bench.transform("T", "T", "lambda i: [i // 8, i % 8]", pad_value)
    outer, _ = bench.sch.split(bench.sch.get_loops("B")[0], [None, 8])
    bench.sch.compute_at("T", outer)
    assert len(bench.sch.get_child_blocks(outer)) == 2
    bench.check(sizes=(n,) if n else (0, 1, 8, 13))


@pytest.mark.parametrize("is_split_first", [False, True])
@pytest.mark.parametrize(("dtype", "needs_copy"), [("int32", False), ("float32", True)])
def test_cache_write_on_a_padded_output_that_lost_its_branch(dtype, needs_copy, is_split_first):
    bench = Bench(programs.matmul(5, 6, 7, dtype), debug_mask=0)
    sch, tiles = bench.sch, "lambda i, j: [i // 4, j // 4, i % 4, j % 4]"
    for loop in sch.get_loops("C")[:2] * is_split_first:
        sch.split(loop, [None, 4])
    for name in "ABC":
        bench.transform("C", name, tiles, 0)
    if not is_split_first:
        p.sequential_buffer_access(sch, "C", "C")
    p.remove_branching_through_overcompute(sch, "C")
    assert ("C_unmasked" in bench.text) == (needs_copy or is_split_first)
    text = sch.get(sch.get_loops("C")[0]).script()
    assert "if" not in text and "where" not in text
    other = sch.copy()
    sch.reverse_compute_at(sch.cache_write("C", 0, "local"), sch.get_loops("C")[0])
    sch.decompose_reduction("C", sch.get_loops("C")[-1])
    bench.check()
    bench.sch = other
    bench.transform("C", "C", "lambda a, b, i, j: [b, a, j, i]")
    p.reduce_loop_extents(other, "C_padding")
    assert "C_unmasked" not in bench.text
    bench.check()


def test_the_padding_of_a_reduction_over_nothing_is_still_written():
    bench = Bench(programs.reduction("sum", 3, te.var("n", "int64")), debug_mask=0)
    bench.pad("B", "B", [(1, 2)], 9)
    bench.sch.decompose_reduction("B", bench.sch.get_loops("B")[-1])
    bench.check(sizes=(0, 1, 5))


def test_a_block_that_shrank_stays_in_bounds_when_tvm_moves_it():
    bench = Bench(pipeline(random.Random(1), 7), debug_mask=0)
    bench.pad("T", "T", [(2, 3), (0, 0)], lir.undef)
    p.sequential_buffer_access(bench.sch, "T", "T")
    p.reduce_loop_extents(bench.sch, "T")
    block = bench.sch.get(bench.sch.get_sblock("T"))
    assert int(block.iter_vars[0].dom.extent) == int(bench.start.params[0].shape[0])
    bench.sch.compute_at("T", bench.sch.get_loops("B")[0])
    bench.check()


def test_a_tensorized_block_stops_no_work_on_the_others():
    a = te.placeholder((4, 7), "int32", "A")
    turned = te.compute((7, 4), lambda i, j: a[j, i], name="turned")
    scaled = te.compute((7, 4), lambda i, j: turned[i, j] * 3, name="scaled")
    summed = te.compute((7,), lambda i: scaled[i, 0] + scaled[i, 3], name="summed")
    bench = Bench(te.create_prim_func([a, te.compute((7,), lambda i: summed[6 - i], name="B")]), 0)
    sch = bench.sch
    sch.tensorize(sch.get_loops("scaled")[-1], "scale_by_three")
    bench.transform("summed", "summed", "lambda i: [i + 2]", lir.undef)
    p.sequential_buffer_access(sch, "summed", "summed")
    bench.refuses("outside `scaled`", p.remove_branching_through_overcompute, "summed")
    p.reduce_loop_extents(sch)
    p.cancel_layout_stages(sch)
    assert not bench.has_branch
    bench.check()
    bench.refuses("match_buffer", p.transform_layout, "turned", "turned", "lambda i, j: [j, i]")
    bench.refuses("match_buffer", p.remove_overcompute_through_branching, "scaled_o")
    leading, compute, trailing = p.hoist_layout_stages(sch)
    x = np.arange(28, dtype="int32").reshape(4, 7)
    middle = schedules.run(compute, leading.reference(x), np.zeros(trailing.input_shape, "int32"))
    assert leading.ops and np.array_equal(trailing.reference(middle[1]), 3 * (x[0] + x[3])[::-1])


def test_what_an_opaque_block_may_write_is_not_trusted():
    @T.prim_func(s_tir=True)
    def spoilt(A: T.Buffer((16,), "int32"), B: T.Buffer((1,), "int32")):
        T.assume(A[14] == 0 and A[15] == 0)
        with T.sblock("outside"):
            T.reads()
            T.writes(A[0:16])
            T.evaluate(T.call_extern("int32", "fill", A.data))
        for i in range(16):
            with T.sblock("B"):
                v = T.axis.reduce(14, i)
                T.where(i < 14)
                B[0] = B[0] + A[v]

    Bench(spoilt, debug_mask=0).refuses("is needed", p.remove_branching_through_overcompute, "B")
