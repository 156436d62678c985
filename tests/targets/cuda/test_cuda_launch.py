"""Calls on CUDA tensors: on a GPU if there is one, and against a stand-in for the driver."""

import ctypes
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import layoutir as lir
from layoutir.runtime import arrays
from layoutir.targets.cuda import compilers, driver
from tests.support import kernels

CHAIN = lir.Chain(("n", "m"), "int16")[lir.Indices("k")].transpose()
STREAM = 0x7F00_0000_1234


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu():
    kernel, x = (
        lir.compile(CHAIN, "cuda"),
        torch.randint(999, (300, 517), dtype=torch.int16, device="cuda"),
    )
    rows = torch.randint(-300, 300, (1000,), device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for view in (x, x[:, 1::2]):
            assert torch.equal(kernel(view, rows), view[rows].T)


class Array:
    """As much of CuPy's array as a call uses, in host memory."""

    __module__ = "cupy"
    device = type("Device", (nullcontext,), {"id": 0})()

    def __init__(self, host):
        self.host, self.data = host, SimpleNamespace(ptr=host.ctypes.data, device_id=0)

    def __getattr__(self, name):
        return getattr(self.host, name)

    def get(self):
        return self.host


class Driver:
    """A module's image is its source here, which is built for the host and launched there."""

    is_capturing = False

    def __init__(self, folder):
        self.folder, self.depth, self.streams, self.kernels = folder, 0, [], []
        shutil.copy(Path(driver.__file__).with_name("shim.h"), folder / "cuda_runtime.h")

    def __getattr__(self, name):
        assert name in ("cuDeviceGet", "cuDevicePrimaryCtxRetain")
        return lambda *_: 0

    def cuDeviceGetAttribute(self, value, attribute, device):
        value._obj.value = {75: 9, 76: 0}[attribute]

    def cuDriverGetVersion(self, version):
        version._obj.value = 12080

    def cuStreamIsCapturing(self, stream, status):
        assert self.depth == 1 and stream.value == STREAM
        ctypes.c_int.from_address(status.value).value = self.is_capturing

    def cuCtxGetCurrent(self, context):
        context._obj.value = 1

    def cuCtxPushCurrent_v2(self, context):
        self.depth += 1

    def cuCtxPopCurrent_v2(self, context):
        self.depth -= 1

    def cuModuleLoadData(self, module, image):
        assert self.depth == 1
        self.source = image.decode()

    def cuModuleGetFunction(self, function, module, name):
        path = self.folder / f"{len(self.kernels)}.cpp"
        launch = f"cudaLaunchKernel({name.decode()}, dim3(blocks), dim3(threads), arguments, 0, 0)"
        path.write_text(
            f'{self.source}\nextern "C" int go(unsigned blocks, unsigned threads, void **arguments)'
            f"{{ return {launch}; }}"
        )
        options = ["-std=c++17", "-w", "-shared", "-fPIC", f"-I{self.folder}"]
        subprocess.run(["g++", *options, path, "-o", f"{path}.so"], check=True)
        self.kernels.append(ctypes.CDLL(f"{path}.so").go)
        function._obj.value = len(self.kernels)

    def cuLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra):
        assert self.depth == 1 and [n.value for n in (gy, gz, by, bz, shared)] == [1, 1, 1, 1, 0]
        self.streams.append(stream.value)
        return self.kernels[function.value - 1](gx, bx, arguments)


@pytest.fixture
def fake(monkeypatch, tmp_path):
    def compile_source(source, arch, version):
        assert (arch, version) == ("sm_90", 12)
        return compilers.Cubin(source.encode(), "")

    cupy = SimpleNamespace(
        ndarray=Array,
        empty=lambda *args: Array(np.empty(*args)),
        asarray=lambda x, dtype, order: Array(np.asarray(getattr(x, "host", x), dtype, order)),
        cuda=SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=STREAM)),
    )
    fake = Driver(tmp_path)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(driver, "library", lambda: fake)
    only = driver.Device(0)
    monkeypatch.setattr(driver, "device", lambda ordinal: only)
    monkeypatch.setattr(compilers, "compile_source", compile_source)
    return fake


def pretend_that_tensors_are_on_a_gpu(monkeypatch):
    monkeypatch.setattr(arrays, "gpu_of", lambda _: arrays.Gpu("torch", 0))
    monkeypatch.setattr(arrays, "stream_finder", lambda _: lambda: STREAM)


@kernels.needs("g++")
def test_against_a_stand_in_for_the_driver(fake, monkeypatch):
    kernel, rng = lir.compile(CHAIN, "cuda"), np.random.default_rng(0)
    x, rows = rng.integers(0, 999, (90, 200), "int16"), rng.integers(-40, 40, 70)
    for view in (x, x[:, :131].copy(), x.ravel()[1:8001].reshape(40, 200), x[::-2, 1::2]):
        for given in (rows, Array(rows.astype("int32"))):
            assert np.array_equal(kernel(Array(view), given).get(), view[rows].T)
    out = Array(np.zeros((200, 70), "int16"))
    assert kernel(Array(x), rows, out=out) is out and np.array_equal(out.get(), x[rows].T)
    assert set(fake.streams) == {STREAM} and len(fake.streams) == 9 and fake.depth == 0
    for call, text in [
        (lambda: kernel(Array(x), Array(np.array([0, 90]))), r"index 90 at \[1\]"),
        (lambda: kernel(x, rows), "emulate"),
        (lambda: kernel(Array(x), rows, out=out.get()), "on its GPU"),
        (lambda: kernel(Array(x), rows, out=Array(x.ravel()[:14000].reshape(200, 70))), "overlaps"),
    ]:
        with pytest.raises(lir.LayoutError, match=text):
            call()
    assert len(fake.streams) == 9
    joined = lir.compile(lir.concat([lir.Chain(("n",), "int16", name) for name in "ab"]), "cuda")
    for a, b in 2 * [(x[0], x[5]), (x[5], x[0]), (x[5, :96], x[0, 1:97]), (x[7, 1:97], x[0, :96])]:
        out = Array(np.zeros(2 * len(a), "int16"))
        for result in (joined(Array(a), Array(b)), joined(Array(a), Array(b), out=out)):
            assert np.array_equal(result.get(), np.concatenate([a, b]))
    assert len(joined._repeats) == 6
    with pytest.raises(lir.LayoutError, match="overlaps"):
        joined(Array(x[0]), Array(x[5]), out=Array(x[4:6].ravel()))
    rolled = lir.compile(lir.Chain(("n",), "int16").roll("p"), "cuda")
    for p in (1, 2):
        assert np.array_equal(rolled(Array(x[0]), sizes={"p": p}).get(), np.roll(x[0], p))
    with pytest.raises(lir.LayoutError, match="sizes"):
        rolled(Array(x[0]))
    fake.is_capturing = True
    unread = Array(np.array([3, 900]))
    unread.min = unread.max = unread.get = None
    assert np.array_equal(kernel(Array(x), unread).get(), x[[3, -1]].T)
    pretend_that_tensors_are_on_a_gpu(monkeypatch)
    pad, t = (
        lir.compile(lir.Chain(("n", "m"), "int16").pad([(0, 1), (1, 0)]), "cuda"),
        torch.tensor(x),
    )
    for view in 2 * [t[:8], t[8:16], t.ravel()[1:1601].view(8, 200), t[:9]]:
        out = torch.ones(len(view) + 1, 201, dtype=t.dtype)
        for result in (pad(view), pad(view, out=out)):
            assert np.array_equal(result, np.pad(view, [(0, 1), (1, 0)]))
    assert len(pad._repeats) == 6
    for given, target, text in [
        (t[:8], t.ravel()[800:2609].view(9, 201), "overlaps"),
        (t[:8], out, "shape"),
        (torch._neg_view(t[:8]), None, "lazy"),
        (t[:8].to_sparse(), None, "sparse"),
    ]:
        with pytest.raises(lir.LayoutError, match=text):
            pad(given, out=target)


def full_checks_of(kernel, monkeypatch):
    """A list that grows by one with each call that does not take the short way."""
    calls, checked = [], kernel._checked
    monkeypatch.setattr(kernel, "_checked", lambda *args: calls.append(1) or checked(*args))
    return calls


@kernels.needs("g++")
def test_a_repeated_call_with_index_arrays_is_still_checked(fake, monkeypatch):
    pretend_that_tensors_are_on_a_gpu(monkeypatch)
    both = lir.concat([lir.Chain(("n",), "int64", name) for name in "ab"])
    kernel = lir.compile(both[lir.Indices("k")], "cuda")
    checks, x, spare = full_checks_of(kernel, monkeypatch), torch.arange(40) * 3, torch.arange(12)
    for a, b, picks in [(x[:8], x[20:28], [0, 15, -16, 9]), (x[30:38], x[2:10], [8, 7, -1, 3])]:
        rows, out = torch.tensor(picks), torch.zeros(4, dtype=x.dtype)
        for result in (kernel(a, b, rows), kernel(a, b, rows, out=out)):
            assert torch.equal(result, torch.cat([a, b])[rows])
    assert len(checks) == 2
    for wrong in (16, -17):
        with pytest.raises(lir.LayoutError, match=f"index {wrong} at"):
            kernel(a, b, torch.tensor([0, 1, wrong, 2]), out=out)
    assert torch.equal(out, torch.cat([a, b])[rows])
    with pytest.raises(lir.LayoutError, match="overlaps an index array"):
        kernel(a, b, spare[:4], out=spare[2:6])
    assert torch.equal(kernel(a, b, spare[:8:2]), a[::2])
    assert torch.equal(kernel(a, b, spare[:4].int()), a[:4])
    fake.is_capturing = True
    checks.clear()
    assert torch.equal(kernel(a, b, torch.tensor([0, 1, 99, 2])), torch.cat([a, b])[[0, 1, -1, 2]])
    assert not checks


@kernels.needs("g++")
def test_a_repeated_call_keeps_its_sizes_and_whether_it_is_in_place(fake, monkeypatch):
    pretend_that_tensors_are_on_a_gpu(monkeypatch)
    write = lir.Chain(("n",), "int32").update_slice(lir.Chain((4,), "int32", "new"), ("p",))
    kernel = lir.compile(write, "cuda")
    checks = full_checks_of(kernel, monkeypatch)
    for turn, p in enumerate(2 * [1, 8]):
        x, new = torch.arange(16).int() + turn, torch.arange(4).int() - 9 * turn
        expected, out = torch.cat([x[:p], new, x[p + 4 :]]), torch.full_like(x, -1)
        for target in (None, out, x):
            assert torch.equal(kernel(x, new, out=target, sizes={"p": p}), expected)
    assert torch.equal(kernel._unseen(x, new, sizes={"p": 8}), expected) and len(checks) == 6
    with pytest.raises(lir.LayoutError, match="overlaps"):
        kernel(x, x[4:8], out=x, sizes={"p": 1})
    for sizes in ({"p": 1.0}, {"p": [1]}, {"q": 1}, [("p", 1)], None):
        with pytest.raises(lir.LayoutError, match="size"):
            kernel(x, new, sizes=sizes)


@kernels.needs("g++")
def test_an_empty_input_at_the_address_of_out_does_not_make_a_call_in_place(fake):
    a, b, c = (lir.Chain((n,), "int32", name) for n, name in (("n", "a"), (8, "b"), (4, "c")))
    kernel = lir.compile(lir.concat([a, b.update_slice(c, (0,))]), "cuda")
    x, new = np.arange(24, dtype="int32").reshape(3, 8), np.full(4, -1, "int32")
    for source, out in ((x[0], x[0]), (x[1], x[2])):
        expected = [*new, *source[4:]]
        kernel(Array(out[:0]), Array(source), Array(new), out=Array(out))
        assert out.tolist() == expected


def test_a_compiler_that_suits_the_driver_and_works_is_chosen(monkeypatch, tmp_path):
    pytest.importorskip("cuda.bindings")
    (broken := tmp_path / "nvcc").write_text('#!/bin/sh\necho release 11.8\ntest "$1" = --version')
    broken.chmod(0o755)
    monkeypatch.setattr(compilers, "nvcc", lambda: str(broken))
    source = 'extern "C" __global__ void f(int *x) { *x = 1; }'
    assert compilers.compile_source(source, "sm_80", 99).resources("f").registers > 0
    for version, advice in ((11, "compile the kernel"), (10, "update the driver")):
        with pytest.raises(lir.LayoutError, match=advice):
            compilers.compile_source(source, "sm_80", version)
