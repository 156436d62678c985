"""CUDA kernels: their source under emulation and sanitizers, their counts, and their export."""

import itertools
import pickle
import random
import re
import subprocess
from functools import partial

import numpy as np
import pytest

import layoutir as lir
from benchmarks import workloads
from layoutir.arith import expr as ex
from layoutir.arith.expr.evaluate import evaluate
from layoutir.cli.main import main
from layoutir.layouts.swizzle_search import Search, WordOrder
from layoutir.plan import make_plan
from layoutir.runtime.kernel import NAME
from layoutir.targets.cuda import compilers
from layoutir.targets.cuda.emulator import CudaEmulator
from layoutir.targets.cuda.kernel import CudaKernel
from layoutir.targets.gpu import counting, direct
from layoutir.targets.gpu.divisions import reciprocals
from layoutir.targets.gpu.instructions import MOST_PER_BYTE
from layoutir.targets.gpu.program import Permute, every_statement, kernel_name
from layoutir.targets.offload import Buffer
from tests.support import devices, kernels
from tests.support.devices import LAYOUTS, check, random_bytes

pytestmark = kernels.needs("g++")

DTYPES = ["uint8", "float16", "float32", "int64"]
TRANSPOSE = lir.Chain((70, 131), "float32").transpose()


def cuda(chain, **options):
    return lir.compile(chain, "cuda", **options)


@pytest.mark.parametrize("seed", range(10))
def test_random_chains(seed):
    devices.check_random_chain(partial(cuda, verify=seed % 5 == 0), seed, [*DTYPES, "complex128"])


def test_random_symbolic_chains():
    sizes = [0, 1, 2, 3, 8, 16, 33, 64, 131]
    assert sum(devices.check_symbolic_chain(cuda, k, DTYPES, sizes, 7) for k in range(8)) > 20


@pytest.mark.parametrize(("number", "name"), list(enumerate(LAYOUTS)))
@pytest.mark.thinned(5)
def test_named_layouts(number, name):
    devices.check_layout("cuda", name, DTYPES[number % 4], (number + number // 4) % 4)


def test_views_and_empty_arrays():
    rng = random.Random(0)
    for chain in (TRANSPOSE, lir.Chain(("n", "m"), "uint8").transpose().pad([(1, 0), (0, 1)], 9)):
        kernel = cuda(chain)
        x = kernels.random_view(rng, (70, 131), chain.dtype)[0][::-1]
        kernels.check_into_view(rng, kernel.emulate, x, chain.reference(x))
    check(kernel, random_bytes((1 + 64 * 64,), "uint8")[1:].reshape(64, 64))
    check(kernel, np.zeros((0, 5), "uint8"))
    check(cuda(lir.Chain((0, 3)).transpose()), np.zeros((0, 3), "float32"))


@pytest.mark.parametrize("sanitize", ["address,undefined", "thread"])
@pytest.mark.parametrize(
    "chain",
    [
        lir.Chain((131, 259), "uint8").transpose(),
        lir.Chain((2, 37, 9, 9), "float16").transform_layout(lir.layouts.get("nChw16c"), 1),
        lir.Chain((50, 24))[[3, 1, 49, 7]].pad([(1, 1), (4, 0)]),
    ],
    ids=["shifted", "padded", "gathered"],
)
def test_sanitizers_find_nothing(chain, sanitize):
    check(cuda(chain), random_bytes(chain.input_shape, chain.dtype), sanitize=sanitize)


@pytest.mark.parametrize(
    ("old", "new", "sanitize", "complaint"),
    [
        (r"__syncthreads\(\);", "", "thread", "data race"),
        (r"<= 69\)", "<= 70)", "address", "out of bounds: .* array [12], which has 36680 bytes"),
        (r"tile_ptr\[(\d+)\];", r"tile_ptr[\1 - 8];", "address", "out of bounds: .* of tile_ptr"),
        (r"\(\(uint\*\)dst\)", "((uint*)(dst + 1))", "undefined", "misaligned"),
    ],
)
def test_sanitizers_catch_planted_faults(old, new, sanitize, complaint):
    source, changes = re.subn(old, new, cuda(TRANSPOSE).source)
    buffers = [Buffer(np.zeros(70 * 131 * 4, np.uint8))] * 2
    assert changes
    with pytest.raises(lir.LayoutError, match=complaint):
        CudaEmulator(source, NAME, 0, 0, sanitize).run(buffers, [])


@pytest.mark.parametrize(
    ("array", "name", "length"),
    [("tile", "tile", 100), ("src", "array 1", 37), ("dst", "array 2", 64)],
)
def test_one_stray_access_is_found_however_it_jumps(array, name, length):
    source = f"""#include <cuda_runtime.h>
        __global__ void stray(char *src, char *dst, int64_t at) {{
          __shared__ alignas(64) char tile[100];
          __shared__ char other[100];
          other[threadIdx.x] = 1;
          if (threadIdx.x == 1) ((volatile char *){array})[at] = 7;
        }}
        cudaError_t entry(char *src, char *dst, int64_t at, cudaStream_t stream) {{
          void *arguments[] = {{&src, &dst, &at}};
          return cudaLaunchKernel(stray, dim3(1), dim3(2), arguments, 0, stream);
        }}
    """
    emulator = CudaEmulator(source, "entry", 0, 1, "address,undefined")
    buffers = [Buffer(np.zeros(37, np.uint8), 0, 8), Buffer(np.zeros(64, np.uint8))]
    for at in (0, length - 1):
        assert emulator.run(buffers, [at]).sum() == 7 * (array == "dst")
    for at in (-500_000, -160, -1, length, length + 40, 4096, 500_000):
        with pytest.raises(lir.LayoutError, match=f"byte {at} of {name}, which has {length} bytes"):
            emulator.run(buffers, [at])


def test_counts_agree_with_those_of_known_kernels(monkeypatch):
    sample = counting.Sample({}, 16)
    for dtype, share in (("float32", 1 / 8), ("uint8", 1 / 32)):
        plan = make_plan(lir.Chain((1024, 1024), dtype).transpose())
        traffic = counting.count([direct.by_cells(plan.boxes[0], plan.itemsize)], sample)
        assert (traffic.load_efficiency, traffic.store_efficiency) == (share, 1)
    monkeypatch.setattr(compilers, "is_available", lambda: False)
    assert cuda(lir.Chain((4096,))[::2]).cost().load_efficiency == 0.5
    monkeypatch.setattr(Search, "best", lambda _: (WordOrder(32), 0))
    assert cuda(lir.Chain((1024, 1024)).transpose()).cost().bank_conflicts == 32


CASES = [*workloads.packs(), *workloads.transposes()[::3]]


@pytest.mark.parametrize("workload", CASES, ids=lambda workload: workload.name)
@pytest.mark.thinned(3)
def test_accesses_are_coalesced_and_free_of_conflicts(workload, monkeypatch):
    monkeypatch.setattr(compilers, "is_available", lambda: False)
    cost, (loads, stores) = cuda(workload.chain).cost(), workload.sector_targets
    assert cost.load_efficiency >= loads and cost.store_efficiency >= stores
    assert cost.bank_conflicts == 1 and min(cost.load_bytes, cost.store_bytes) >= 4


def test_rows_move_in_16_byte_vectors_at_round_sizes():
    kernel = cuda(lir.Chain(("n", "m"), "float16")[lir.Indices("k")])
    cost = kernel.cost({"n": 99, "m": 64, "k": 500})
    assert (cost.load_bytes, cost.store_bytes, cost["load_efficiency"], cost.spills) == (
        16,
        16,
        1,
        0,
    )
    for m in (64, 7):
        check(kernel, random_bytes((9, m), "float16"), [8, -9, 3])
    with pytest.raises(lir.IndexRangeError, match="index 9"):
        kernel.emulate(random_bytes((9, 7), "float16"), [9])
    with pytest.raises(lir.LayoutError, match="pass sizes"):
        kernel.cost()


def test_indices_are_narrow_only_where_they_fit():
    def wide_lines(shape):
        source = cuda(lir.Chain(shape, "uint8").transpose()).source
        return len(re.findall(r"int64_t t\d+ =", source))

    assert wide_lines((1 << 12, 1 << 12)) == 0 < wide_lines((1 << 16, (1 << 15) + 256))
    with pytest.raises(lir.LayoutError, match="blocks"):
        cuda(lir.Chain(("n",)).flip(0)).cost({"n": 1 << 45})


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_nvrtc_compiles_the_source(arch, monkeypatch):
    pytest.importorskip("cuda.bindings")
    monkeypatch.setattr(compilers, "nvcc", lambda: None)
    cost = cuda(lir.Chain((300, 500), "uint8")[[5, 1, 2, 200] * 40].transpose(), arch=arch).cost()
    assert 0 < cost.registers <= 128 and cost.spills == 0 and cost.shared_bytes > 0


@pytest.mark.skipif(
    not compilers.nvcc(), reason="needs the CUDA toolkit; NVRTC is tested without it"
)
def test_exports_link_side_by_side(tmp_path):
    (tmp_path / "f.lir").write_text('def f(x: Tensor["größe", 8]):\n    return transpose(x)')
    assert main(["build", str(tmp_path / "f.lir"), "--target", "cuda", "-o", str(tmp_path)]) == 0
    other = cuda(TRANSPOSE).export(tmp_path, name="turn")
    targets = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in (80, 90)]
    command = [
        compilers.nvcc(),
        *targets,
        "-shared",
        "-Xcompiler=-fPIC",
        "-o",
        tmp_path / "both.so",
    ]
    subprocess.run([*command, tmp_path / "kernel.cu", other], check=True)
    assert (
        b"layoutir_kernel\0" in (library := (tmp_path / "both.so").read_bytes())
        and b"turn\0" in library
    )


def test_bad_arguments(tmp_path):
    kernel = pickle.loads(pickle.dumps(cuda(TRANSPOSE)))
    assert isinstance(kernel, CudaKernel) and "blockIdx" in kernel.tir.script()
    for call, text in [
        (lambda: kernel(np.zeros((70, 131), "float32")), "emulate"),
        (lambda: kernel.emulate(np.zeros((70, 131))), "dtype"),
        (lambda: kernel.emulate(np.zeros((7, 131), "float32")), "shape"),
        (lambda: kernel.export(tmp_path, name="a; b"), "cannot name"),
        (lambda: cuda(TRANSPOSE, arch="ampere"), "sm_80"),
        (lambda: cuda(TRANSPOSE, threads=2), "is for cpu"),
    ]:
        with pytest.raises(lir.LayoutError, match=text):
            call()


LARGE = [
    (lir.Chain(("n", "m"), "float16").transpose(), [(400, 384), (401, 531)]),
    (
        lir.Chain(("n", "h", "w"), "uint8").pad([(0, 0), (1, 2), (3, 1)], 7)[:, 1:],
        [(30, 50, 41), (1, 1, 1), (2, 2, 9001)],
    ),
    (lir.Chain(("n", "w"), "float16")[:, :5].pad([(0, 0), (1, 0)]), [(3000, 7), (3000, 90)]),
    (lir.Chain((1001, 603), "uint8").transpose(), [(1001, 603)]),
    (
        lir.Chain((2, 60, 224, 3), "uint8").pad([(0, 0), (3, 3), (3, 3), (0, 0)], 7),
        [(2, 60, 224, 3)],
    ),
    (lir.Chain((70, 83, 3, 3), "int8").transform_layout("OIhw4i16o4i", 1), [(70, 83, 3, 3)]),
]


@pytest.mark.parametrize(("chain", "shapes"), LARGE)
def test_inner_blocks_and_edges(chain, shapes):
    kernel = cuda(chain)
    for shape in shapes:
        check(kernel, random_bytes(shape, chain.dtype), sanitize="address,undefined")


@pytest.mark.parametrize(
    ("chain", "shape"),
    [
        (lir.Chain((2, 352, 416), "uint8").transpose([0, 2, 1]), (2, 352, 416)),
        (lir.Chain(("n", "m"), "float16").transpose(), (130, 70)),
        (lir.Chain((5, 1000, 3), "uint8").transpose([0, 2, 1]), (5, 1000, 3)),
        (lir.Chain((40, 44, 3, 3), "int8").transform_layout("OIhw4i16o4i", 9), (40, 44, 3, 3)),
        (
            lir.Chain((3, 21, 200), "int16").pad([(0, 0), (1, 10), (0, 4)], 5).transpose([0, 2, 1]),
            (3, 21, 200),
        ),
    ],
)
def test_narrow_cells_leave_shared_memory_as_whole_words(chain, shape):
    kernel = cuda(chain)
    steps = list(every_statement(kernel._usual.routes[0].parts[0].body))
    reads = [x for x in steps if getattr(getattr(x, "source", None), "space", "") == "shared"]
    assert {x.size for x in reads} == {4} and any(isinstance(x, Permute) for x in steps)
    check(kernel, random_bytes(shape, chain.dtype), sanitize="address,undefined")


@pytest.mark.parametrize(
    "chain",
    [
        lir.Chain(("n", "m"), "float32").roll("p", 1),
        lir.Chain(("n", "m"), "float16")[:, 1:],
        lir.Chain(("n", "m"), "int32").pad([(0, 0), (3, 1)], mode="wrap"),
    ],
)
def test_negative_dividends_and_divisors_that_may_be_0_take_no_division(chain):
    kernel = cuda(chain)
    device_code = kernel.tir[kernel_name(NAME, 0)].script()
    assert "__umulhi" in device_code and not re.search(r"T\.(Div|Mod|trunc)", device_code)
    shifts = [{"p": p} for p in (1, 77, 2**30 - 1, 2**30, 2**40)] if chain.sizes[2:] else [None]
    for shape, sizes in itertools.product([(3, 1), (2, 2), (37, 301)], shifts):
        check(kernel, random_bytes(shape, chain.dtype), sizes=sizes, sanitize="address,undefined")


def test_reciprocals_divide_exactly():
    route = cuda(lir.Chain(("n", "m"), "int32").flip(1))._usual.routes[0]
    (divisor, reciprocal), rng = next(iter(reciprocals([route]).items())), random.Random(0)
    for m in [
        1,
        2,
        3,
        4,
        5,
        2**16,
        2**16 + 1,
        2**30 + 1,
        2**31 - 1,
        2**31,
        2**40,
        *(rng.getrandbits(k) + 1 for k in range(1, 32)),
    ]:
        d, r = (evaluate(x, dict.fromkeys(ex.variables(divisor), m)) for x in (divisor, reciprocal))
        top = 2**31 - 1
        for x in (0, top, top // d * d, max(top // d * d - 1, 0)):
            assert x * (r % 2**32) >> 31 + (r >> 32) == x // d


def test_costs_see_alignment_instructions_and_waiting(monkeypatch):
    monkeypatch.setattr(compilers, "is_available", lambda: False)
    widths = [(0, 0), (0, 0), (1, 1), (1, 1)]
    assert (
        0.8
        < cuda(lir.Chain((32, 256, 56, 56), "float16").pad(widths)).cost().store_efficiency
        < 0.92
    )
    padded = cuda(lir.Chain(tuple("nchw"), "float16").pad(widths)).cost(
        {"n": 32, "c": 256, "h": 56, "w": 56}
    )
    copied = cuda(lir.Chain((4096, 4096)).flip(0)).cost()
    assert (
        padded.load_efficiency >= 0.75
        and copied.instructions_per_byte < 1 < padded.instructions_per_byte
    )
    assert copied.bytes_in_flight == 8 * 256 * 4 * 16
    image = lir.Chain((256, 224, 224, 3), "uint8").pad([(0, 0), (3, 3), (3, 3), (0, 0)])
    assert cuda(image).cost().instructions_per_byte < MOST_PER_BYTE
