"""Hexagon kernels under qemu: their bytes, their bounds, their counts and their export."""

import pickle
import random
import subprocess
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import layoutir as lir
from benchmarks import hexagon as benchmark
from layoutir import toolchain
from layoutir.cli.main import main
from layoutir.errors import PlanError
from layoutir.plan.verify_tiles import verify_tile
from layoutir.runtime.kernel import NAME
from layoutir.targets.hexagon import permutes
from layoutir.targets.hexagon.emulator import HexagonEmulator
from layoutir.targets.hexagon.kernel import ARCHES
from layoutir.targets.offload import Buffer
from layoutir.tir.emit.hvx_builder import object_of_llvm
from tests.support import devices, kernels
from tests.support.devices import LAYOUTS, check, random_bytes

pytestmark = kernels.needs("qemu-hexagon", "ld.lld")

DTYPES = ["uint8", "float16", "float32"]
TRANSPOSE = lir.Chain((37, 70), "float32").transpose()


def hexagon(chain, **options):
    return lir.compile(chain, "hexagon", **options)


def raw(x, misalignment=0):
    return Buffer(np.ascontiguousarray(x).reshape(-1).view(np.uint8), 0, misalignment)


@pytest.mark.parametrize("seed", range(10))
def test_random_chains(seed):
    compile = partial(hexagon, verify=seed % 3 == 0, arch=ARCHES[seed % len(ARCHES)])
    dtypes = [*DTYPES, "uint8", "int64", "complex128"]
    devices.check_random_chain(compile, seed, dtypes, slices=seed % 4 or None)


def test_random_symbolic_chains():
    sizes = [0, 1, 2, 3, 8, 16, 33, 64, 131]
    assert sum(devices.check_symbolic_chain(hexagon, k, DTYPES, sizes, 7) for k in range(6)) > 15


@pytest.mark.parametrize(("number", "name"), list(enumerate(LAYOUTS)))
@pytest.mark.thinned(5)
def test_named_layouts(number, name):
    devices.check_layout("hexagon", name, DTYPES[number % 3], number % 4)


@pytest.mark.parametrize(
    ("chain", "shapes"),
    [
        (lir.Chain(("n", "m"), "float32").transpose(), [(1, 1), (3, 40), (33, 17), (64, 64)]),
        (lir.Chain(("n", "m"), "uint8").pad([(0, 1), (3, 2)], 7), [(2, 1), (3, 127), (2, 300)]),
        (lir.Chain((45, 3), "uint8").transpose(), [(45, 3)]),
        (lir.Chain((9, 100), "float16").flip(1).pad([(0, 0), (9, 70)], mode="edge"), [(9, 100)]),
        (lir.Chain((61, 64), "float16").transpose(), [(61, 64)]),
        # More masks than there are predicate registers.
        (lir.Chain((128, 32), "int64").pad([(0, 1), (0, 3)]), [(128, 32)]),
        # Offsets with negative terms.
        (lir.Chain((64, 2, 16), "uint8").pad([(2, 1), (2, 0), (1, 1)]), [(64, 2, 16)]),
        (lir.Chain(("n",), "int64").flip(0).roll(4, 0), [(3,), (262,)]),
    ],
)
@pytest.mark.thinned(2)
def test_nothing_outside_the_buffers_is_touched(chain, shapes):
    """The pages on either side fault, and the emulator checks the guard bytes."""
    kernel, rng = hexagon(chain), random.Random(0)
    itemsize = np.dtype(chain.dtype).itemsize
    for shape in shapes:
        x, sizes = random_bytes(shape, chain.dtype), shape if chain.sizes else ()
        expected = chain.reference(x)
        for turn in range(6):
            shifts = [rng.randrange(0, 128, itemsize) * (turn > 1) for _ in range(2)]
            buffers = [raw(x, shifts[0]), raw(np.zeros_like(expected), shifts[1])]
            outcome = kernel._usual.run(buffers, sizes, at_start=turn % 2)
            assert outcome.data.tobytes() == expected.tobytes()


def test_the_emulator_catches_overruns_and_library_calls():
    emulator = HexagonEmulator(
        [hexagon(lir.Chain((1000,), "uint8").flip(0))._usual.object_code], NAME, 2
    )
    for read, written, complaint in [(1000, 999, "outside its output"), (800, 1000, "stopped")]:
        with pytest.raises(lir.LayoutError, match=complaint):
            emulator.run([raw(np.zeros(n, np.uint8)) for n in (read, written)], list)
    divides = "define i32 @f(i32 %a, i32 %b) {\n  %c = sdiv i32 %a, %b\n  ret i32 %c\n}"
    with pytest.raises(lir.LayoutError, match="divsi3"):
        HexagonEmulator([object_of_llvm(divides)], "f", 2)


@pytest.mark.parametrize("unit", [1, 2, 4, 8])
def test_any_lanes_can_be_rearranged(unit):
    rng, lanes, ops = random.Random(unit), 128 // unit, set()
    for turn in range(40):
        draw = rng.sample if turn % 2 else lambda pool, k: rng.choices(pool, k=k)
        count = rng.choice([1, 2, 5, lanes])
        sources = dict(zip(rng.sample(range(lanes), count), draw(range(lanes), count), strict=True))
        held = list(range(lanes))
        for step in permutes.rearrangement(sources, unit):
            held = [held[pick] for pick in step.picks]
            ops.add(step.op)
        assert {lane: held[lane] for lane in sources} == sources
    assert ops == {"vror", "vdelta", "vrdelta", "vlut"}


def test_a_wrong_shuffle_is_not_verified():
    mover = hexagon(TRANSPOSE, verify=True)._usual.schedule[0][0]
    *values, last = mover.tile.network.values
    network = replace(mover.tile.network, values=[*values, replace(last, picks=last.picks[::-1])])
    with pytest.raises(PlanError, match="wrong lane"):
        verify_tile(replace(mover.tile, network=network), mover.box, 4)


def test_views_and_empty_arrays():
    rng = random.Random(0)
    for chain in (TRANSPOSE, lir.Chain(("n", "m"), "float32").pad([(1, 0), (0, 1)], 9)):
        kernel = hexagon(chain)
        x = kernels.random_view(rng, (37, 70), chain.dtype)[0][::-1]
        kernels.check_into_view(rng, kernel.emulate, x, chain.reference(x))
    check(kernel, np.zeros((0, 5), "float32"))
    check(hexagon(lir.Chain((0, 3)).transpose()), np.zeros((0, 3), "float32"))


@pytest.mark.parametrize(
    ("case", "most"), benchmark.landmarks().items(), ids=lambda x: getattr(x, "name", "")
)
@pytest.mark.thinned(4)
def test_landmarks_take_few_packets(case, most):
    kernel = hexagon(case.chain)
    cost = kernel.cost()
    assert 1 <= cost["packets_per_vector"] <= most and cost.vectorized and cost.scalar_share == 0
    check(kernel, random_bytes(case.shape, case.dtype))


@pytest.mark.parametrize(
    ("shape", "layout", "dtype"),
    [
        ((1, 7, 7, 1056), "crouton-8h8w32c", "uint8"),
        ((32, 16, 1, 5), "OIhw8i16o2i", "float16"),
        ((2, 7, 5, 144), "crouton-8h8w32c", "float16"),
        ((16, 32, 3, 3), "OIhw16i16o", "float32"),
    ],
)
@pytest.mark.thinned(2)
def test_cut_boxes_and_odd_strides_stay_inside_the_buffers(shape, layout, dtype):
    chain = lir.Chain(shape, dtype).transform_layout(layout, 3)
    code, x = hexagon(chain, verify=True)._usual, random_bytes(shape, dtype)
    expected = chain.reference(x)
    for shift, at_start in [(0, True), (0, False), (36, True), (100, False)]:
        buffers = [raw(x, shift), raw(np.zeros_like(expected))]
        assert code.run(buffers, (), at_start=at_start).data.tobytes() == expected.tobytes()


@pytest.mark.parametrize("seed", range(5))
def test_rows_that_straddle_vectors(seed):
    rng, dtype = random.Random(seed), DTYPES[seed % 3]
    block = rng.choice([8, 16, 32, 32, 64]) // np.dtype(dtype).itemsize
    shape = (rng.choice([8, 13, 32]), rng.choice([3, 5, 6, 7, 10, 12]), block)
    order = (1, 0, 2)
    if seed % 4 == 3:
        shape = tuple(shape[k] for k in order)
    x = random_bytes(shape, dtype)
    kernel = hexagon(lir.Chain(shape, dtype).transpose(order), verify=True)
    assert kernel.emulate(x).tobytes() == x.transpose(order).tobytes()


def test_a_byte_transpose_is_all_interleaves():
    kernel = hexagon(lir.Chain((128, 128), "uint8").transpose())
    assert 7 * 64 <= kernel.cost().packets <= 5 * 128
    assert "vshuff" in kernel.source and "vdelta" not in kernel.source


def test_gathers():
    rows, cells = (hexagon(lir.Chain(s, "uint8")[lir.Indices("k")]) for s in (("n", 300), ("n",)))
    check(rows, random_bytes((9, 300), "uint8"), [8, -9, 3])
    check(cells, random_bytes((9,), "uint8"), [8, -9, 3])
    sizes = {"n": 99, "k": 500}
    assert rows.cost(sizes).vectorized and "l2fetch" in rows.source
    assert not cells.cost(sizes).vectorized and cells.cost(sizes).scalar_share == 1
    with pytest.raises(lir.IndexRangeError, match="index 9"):
        rows.emulate(random_bytes((9, 300), "uint8"), [9])


def test_exported_entries(tmp_path):
    (tmp_path / "f.lir").write_text('def f(x: Tensor["größe", 8]):\n    return transpose(x)')
    arguments = ["build", str(tmp_path / "f.lir"), "--target", "hexagon", "--arch", "v73"]
    assert main([*arguments, "-o", str(tmp_path)]) == 0
    other = hexagon(TRANSPOSE).export(tmp_path, name="turn")
    headers = [tmp_path / "kernel.h", other.with_suffix(".h")]
    subprocess.run([toolchain.c_compiler(), "-fsyntax-only", "-Werror", *headers], check=True)
    objects = [(tmp_path / "kernel.o").read_bytes(), other.read_bytes()]
    whole, sliced = HexagonEmulator(objects, NAME, 3), HexagonEmulator(objects, f"{NAME}_slice", 5)
    x = random_bytes((9000, 8), "float32")
    blank = raw(np.zeros_like(x))

    def call(emulator, *words, shift=0):
        return emulator.run([raw(x, shift), blank], lambda addresses: [*addresses, *words])

    assert call(whole, 9000).data.tobytes() == x.T.tobytes()
    parts = [call(sliced, 9000, k, 3) for k in range(3)]
    assert np.bitwise_or.reduce([part.data for part in parts]).tobytes() == x.T.tobytes()
    assert max(part.packets for part in parts) < 0.5 * call(whole, 9000).packets
    refused = [call(whole, -1), call(whole, 1 << 30), call(whole, 9, shift=2)]
    for outcome in (*refused, call(sliced, 9, 3, 3), call(sliced, 9, 0, 0)):
        assert outcome.status == -1 and not outcome.data.any()


def test_bad_arguments(tmp_path, monkeypatch):
    kernel, x = pickle.loads(pickle.dumps(hexagon(TRANSPOSE))), np.zeros((37, 70), "float32")
    assert "vshuff" in kernel.tir.script()
    monkeypatch.setenv("PATH", str(tmp_path))
    for call, text in [
        (lambda: kernel(x), "emulate"),
        (lambda: kernel.emulate(x), "apt-get install qemu-user lld"),
        (lambda: kernel.emulate(x, slices=0), "from 1 up"),
        (lambda: kernel.export(tmp_path, name="a; b"), "cannot name"),
        (lambda: hexagon(TRANSPOSE, arch="v5"), "v66"),
        (lambda: hexagon(lir.Chain((1 << 29,)).flip(0)), "2 GiB"),
        (lambda: hexagon(lir.Chain(("n",))).cost({"n": 1 << 40}), "2 GiB"),
    ]:
        with pytest.raises(lir.LayoutError, match=text):
            call()
