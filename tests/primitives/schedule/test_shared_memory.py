"""Layouts of a GPU's shared tiles, at each point of a schedule. Kernels run in emulation."""

import re

import numpy as np
import pytest
import tvm
from tvm import te

import layoutir as lir
from layoutir import primitives as p
from tests.support import programs
from tests.support.kernels import needs

pytestmark = needs("g++")
CUDA = tvm.target.Target({"kind": "cuda", "arch": "sm_80"})
POINTS = ["first", "after compute_at", "last"]


def kernel_of(sch):
    source = str(tvm.compile(sch.mod, CUDA).mod.imports[0].inspect_source())
    return source[source.rindex('extern "C"') :]


def shared_cells(sch):
    return [int(n) for n in re.findall(r"__shared__ .*\[(\d+)\];", kernel_of(sch))]


def tiled_transpose(shape, edit, point):
    """Each block of 8 x 32 threads turns a tile of 32 x 32."""
    a = te.placeholder(shape, "int32", "A")
    b = te.compute(shape[::-1], lambda i, j: a[j, i] + 1, name="B")
    sch = tvm.s_tir.Schedule(te.create_prim_func([a, b]))
    load = sch.cache_read("B", 0, "shared")
    if point == "first":
        edit(sch)
    (i0, i1), (j0, j1) = (sch.split(x, [None, 32]) for x in sch.get_loops("B"))
    sch.reorder(i0, j0, i1, j1)
    sch.bind(i0, "blockIdx.y")
    sch.bind(j0, "blockIdx.x")
    sch.compute_at(load, j0)
    if point == "after compute_at":
        edit(sch)
    for block in (load, "B"):
        _, y, x = sch.split(sch.fuse(*sch.get_loops(block)[2:]), [None, 8, 32])
        sch.bind(y, "threadIdx.y")
        sch.bind(x, "threadIdx.x")
    if point == "last":
        edit(sch)
    return sch


def assert_transposes(sch, shape, sanitize=None):
    x = np.random.default_rng(0).integers(0, 1000, shape, "int32")
    result = lir.testing.emulate(sch, "cuda", x, np.zeros_like(x.T), sanitize=sanitize)
    assert np.array_equal(result.output, x.T + 1)


@pytest.mark.parametrize("point", POINTS)
@pytest.mark.parametrize("shape", [(64, 1024), (45, 70)])
@pytest.mark.parametrize(
    "index_map", ["lambda i, j: [i, j ^ (i % 32)]", "lambda i, j: [i, j ^ (i % 8 * 4)]"]
)
@pytest.mark.thinned(3)
def test_a_swizzle_costs_one_tile(index_map, shape, point):
    sch = tiled_transpose(shape, lambda s: p.transform_layout(s, "B", "A_shared", index_map), point)
    assert shared_cells(sch) == [32 * 32] and "^" in kernel_of(sch)
    assert_transposes(sch, shape)


def row_sums(rows, n, edit, point):
    """Each thread of a block sums a row, 32 cells at a time."""
    sch = tvm.s_tir.Schedule(programs.reduction("sum", rows, n, "int32"))
    load, store = sch.cache_read("B", 0, "shared"), sch.cache_write("B", 0, "local")
    if point == "first":
        edit(sch)
    row, k = sch.get_loops("B")
    outer, _ = sch.split(k, [None, 32])
    sch.reverse_compute_at(store, row)
    sch.bind(row, "blockIdx.x")
    sch.compute_at(load, outer)
    if point == "after compute_at":
        edit(sch)
    sch.bind(sch.get_loops(load)[-1], "threadIdx.x")
    if point == "last":
        edit(sch)
    return sch


@pytest.mark.parametrize("point", POINTS)
@pytest.mark.parametrize(
    ("index_map", "n"),
    [
        *((x, n) for x in ("lambda i, k: [i, k // 32, k % 32]", None) for n in (45, None)),
        ("lambda i, k: [i, k // 8, k % 8]", 45),
    ],
)
@pytest.mark.thinned(2)
def test_padding_is_written_in_the_kernel_and_lets_the_branch_go(index_map, n, point):
    size = n or te.var("n", "int64")

    def pad(sch):
        if index_map is None:
            p.pad_buffer(sch, "B", "A_shared", [(0, 0), (0, -size % 32)], 0)
        else:
            p.transform_layout(sch, "B", "A_shared", index_map, 0)

    sch = row_sums(3, size, pad, point)
    if "// 8" not in str(index_map):
        p.remove_branching_through_overcompute(sch, "B")
        assert "where" not in sch.get(sch.get_loops("B")[-1]).script()
    assert shared_cells(sch) == [32]
    for length in (n,) if n else (1, 70):
        x = np.random.default_rng(0).integers(1, 99, (3, length), "int32")
        assert np.array_equal(lir.testing.emulate(sch, "cuda", x, x[:, 0]).output, x.sum(1))


@pytest.mark.parametrize("point", POINTS)
def test_a_padded_tile_that_all_threads_fill_has_no_race(point):
    def pad(sch):
        p.pad_buffer(sch, "B", "A_shared", [(0, 19), (0, 26)], 7)

    sch = tiled_transpose((45, 70), pad, point)
    assert shared_cells(sch) == [32 * 32] and "7" in kernel_of(sch)
    assert_transposes(sch, (45, 70), "thread")


@pytest.mark.parametrize("target", ["cuda", "hexagon"])
@needs("qemu-hexagon", "ld.lld")
def test_kernels_as_stages_on_a_device(target):
    sch = tvm.s_tir.Schedule(programs.matmul(9, 9, 9, "int32"))
    tiles = "lambda i, j: [i // 4, j // 4, i % 4, j % 4]"
    for stage in p.pack_block(sch, "C", dict.fromkeys("ABC", tiles)).values():
        p.use_kernel(sch, stage, target)
    if target == "cuda":
        sch.bind(sch.get_loops("C")[0], "threadIdx.x")
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 9, 9), "int32")
    assert np.array_equal(lir.testing.emulate(sch, target, a, b, a).output, a @ b)
