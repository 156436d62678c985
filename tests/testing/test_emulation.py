"""Functions that TVM scheduled run on the emulated devices, and their faults show."""

import numpy as np
import pytest
import tvm
from tvm import te
from tvm.script import tirx as T

import layoutir as lir
from layoutir.testing import emulate
from tests.support import programs
from tests.support.kernels import needs

pytestmark = needs("g++", "qemu-hexagon", "ld.lld")


@pytest.mark.parametrize("target", ["cuda", "hexagon"])
@pytest.mark.parametrize("n", [1, 9])
def test_two_stages_with_a_temporary_of_a_symbolic_size(target, n):
    sch = tvm.s_tir.Schedule(programs.two_stages(te.var("n"), "int32"))
    for block, axis in [("T", "threadIdx.z"), ("B", "blockIdx.y")]:
        loop = sch.get_loops(block)[0]
        sch.bind(loop, axis) if target == "cuda" else sch.parallel(loop)
    x, out = np.arange(3 * n, dtype="int32").reshape(3, n).T, np.full(3, -1, "int32")
    output, packets = emulate(sch, target, x, out)
    assert np.array_equal(output, (x + 1).sum(0)) and (out == -1).all()
    assert packets is None if target == "cuda" else packets > n


@T.prim_func(s_tir=True)
def shifted(A: T.Buffer((2, 4), "int32"), B: T.Buffer((2, 4), "int32"), step: T.int32):
    for i in T.thread_binding(2, "threadIdx.x"):
        for j in T.vectorized(4):
            B[i, j] = A[i, j] + step


def test_a_scalar_after_the_output_and_vectors():
    x = np.arange(8, dtype="int32").reshape(2, 4)
    assert np.array_equal(emulate(shifted, "cuda", x, x, -3).output, x - 3)


def test_a_host_that_touches_the_devices_memory_fails():
    @T.prim_func(s_tir=True)
    def fills_on_the_host(B: T.Buffer((512,), "int32")):
        tmp = T.sblock_alloc_buffer((512,), "int32")
        for i in range(512):
            tmp[i] = i
        for i in T.thread_binding(512, "threadIdx.x"):
            B[i] = tmp[i]

    with pytest.raises(lir.LayoutError, match="cannot run in emulation"):
        emulate(fills_on_the_host, "cuda", np.zeros(512, "int32"))


def test_a_race_and_a_launch_that_cuda_refuses():
    sch, x = tvm.s_tir.Schedule(programs.matmul(2, 2, 2)), np.ones((2, 2), "float32")
    sch.bind(sch.add_unit_loop(sch.get_loops("C")[0]), "blockIdx.x")
    load = sch.cache_read("C", 0, "shared")
    sch.compute_at(load, sch.get_loops("C")[0])
    sch.bind(sch.get_loops(load)[-1], "threadIdx.x")
    with pytest.raises(lir.LayoutError, match="data race"):
        emulate(sch, "cuda", x, x, x, sanitize="thread")
    sch, x = tvm.s_tir.Schedule(programs.doubling(2000)), np.ones(2000, "float32")
    sch.bind(sch.get_loops("B")[0], "threadIdx.y")
    with pytest.raises(lir.LayoutError, match="1 x 2000 x 1 threads"):
        emulate(sch, "cuda", x, x)


def test_an_index_past_a_shared_array_is_named():
    @T.prim_func(s_tir=True)
    def overruns(B: T.Buffer((32,), "int32")):
        tile = T.sblock_alloc_buffer((32,), "int32", scope="shared")
        for _ in T.thread_binding(1, "blockIdx.x"):
            for i in T.thread_binding(32, "threadIdx.x"):
                tile[i] = 31 - i
            for i in T.thread_binding(32, "threadIdx.x"):
                B[i] = tile[B[i]]

    x = np.arange(32, dtype="int32")
    assert np.array_equal(emulate(overruns, "cuda", x, sanitize="address").output, 31 - x)
    x[5] = 100
    with pytest.raises(lir.LayoutError, match=r"byte 400 of tile\w*, which has 128 bytes"):
        emulate(overruns, "cuda", x, sanitize="address")


def test_bad_arguments():
    x, sized = np.zeros((2, 4), "int32"), programs.doubling(te.var("n"), "int32")
    for words, arguments in [
        (r"each of \(A, B, step\)", (shifted, "cuda", x, x)),
        (r"`B` takes int32\[2, 4\], not int32\[4, 2\]", (shifted, "cuda", x, x.T, 1)),
        ("not >i4", (shifted, "cuda", x.astype(">i4"), x, 1)),
        ("takes an integer", (shifted, "cuda", x, x, 1.5)),
        ("no target 'tpu'", (shifted, "tpu", x, x, 1)),
        ("call tvm.compile", (shifted, "cpu", x, x, 1)),
        ("not str", ("shifted", "cuda")),
        ("shapes must fit", (sized, "hexagon", x[0], x[:, 0])),
    ]:
        with pytest.raises(lir.LayoutError, match=words):
            emulate(*arguments)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_divisions_on_hexagon(dtype):
    a, b = (te.placeholder((40,), dtype, name) for name in "AB")
    c = te.compute((40,), lambda i: a[i] // b[i] * 1000 + a[i] % (b[i] * 2))
    x, y = np.random.default_rng(0).integers(-(2**20), 2**20, (2, 40)).astype(dtype)
    y = y % 900 - 450 | 1
    result = emulate(te.create_prim_func([a, b, c]), "hexagon", x, y, x)
    assert np.array_equal(result.output, x // y * 1000 + x % (y * 2))
