"""PyTorch tensors, other DLPack producers, and `relayout`."""

import ml_dtypes
import numpy as np
import pytest
import torch

import layoutir as lir
from layoutir import Chain
from layoutir.targets.cpu import calls

TORCH_DTYPES = ["bool", "int16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "complex128"]


class Foreign:
    """A producer from a library that offers nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Legacy(Foreign):
    def __dlpack__(self):
        return self.array.__dlpack__()


def raw(tensor):
    return tensor.contiguous().view(torch.uint8).numpy().tobytes()


@pytest.mark.parametrize("name", TORCH_DTYPES)
def test_torch_in_and_out(name):
    dtype = getattr(torch, name)
    x = (torch.arange(37 * 80) % 23).reshape(37, 80).to(dtype)[1:, ::2]
    kernel = lir.compile(Chain(("n", 40), dtype).transpose())
    y = kernel(x)
    assert type(y) is torch.Tensor and y.dtype == dtype and raw(y) == raw(x.T) == raw(kernel(x))
    for wrap in (lambda tensor: tensor, Foreign, Legacy):
        big = torch.zeros(50, 50, dtype=dtype)
        out = wrap(big[3:43, :36])
        assert kernel(wrap(x), out=out) is out
        assert raw(big[3:43, :36]) == raw(x.T) and not any(raw(big[43:]))


def test_torch_tensors_that_do_not_hold_their_values_are_refused():
    kernel, x = lir.compile(Chain((2, 2), "complex64").transpose()), torch.eye(2) * 1j
    assert torch.equal(kernel(x), x.T)
    learnt = x.clone().requires_grad_()
    for complaint, tensor in {
        "resolve_conj": x.conj(),
        "detach": learnt,
        "on meta": x.to("meta"),
        "sparse": x.to_sparse(),
        "dtype float32": x.real,
    }.items():
        with pytest.raises(lir.LayoutError, match=complaint):
            kernel(tensor)
    with pytest.raises(lir.LayoutError, match="overlaps the input"):
        kernel(x, out=x.numpy())
    with pytest.raises(lir.LayoutError, match="with each other"):
        kernel(x, out=x[0].clone().expand(2, 2))
    with torch.no_grad():
        assert torch.equal(kernel(learnt), x.T)


def test_autograd_notices_that_out_was_overwritten():
    weight, saved = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * saved).sum()
    lir.compile(Chain((3,)))(torch.zeros(3), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_result_is_of_the_callers_type(dtype):
    import tvm

    x = np.arange(12).reshape(3, 4).astype(getattr(ml_dtypes, dtype, dtype))
    kernel, tensor = lir.compile(Chain((3, 4), dtype).transpose()), tvm.runtime.tensor(x)
    y = kernel(tensor)
    assert type(y) is type(tensor) and y.dtype == tensor.dtype
    assert y.numpy().tobytes() == x.T.tobytes() == kernel(Foreign(tensor)).tobytes()


def test_a_read_only_producer_is_only_read():
    kernel, x = lir.compile(Chain((4,)).flip(0)), np.arange(4, dtype="float32")
    x.flags.writeable = False
    assert kernel(Foreign(x)).tolist() == [3, 2, 1, 0]
    with pytest.raises(lir.LayoutError, match="read-only"):
        kernel(x.copy(), out=Foreign(x))


def test_a_call_that_was_fine_before_is_checked_again():
    kernel, both = lir.compile(Chain((4,)).flip(0)), np.arange(8, dtype="float32")
    kernel(both[:4], out=both[4:])
    for start in (0, 3):
        for x, out in ((both[:4], both[start:][:4]), (both[start:][:4], both[:4])):
            with pytest.raises(lir.LayoutError, match="overlaps the input"):
                kernel(x, out=out)
    assert both.tolist() == [0, 1, 2, 3, 3, 2, 1, 0]


def test_relayout_stops_compiling_for_new_sizes(monkeypatch):
    builds, real = [], calls.entry_for
    monkeypatch.setattr(calls, "entry_for", lambda *job: builds.append(job) or real(*job))
    for n in [5, 5, 6, 7, 30, 8, 100, 6]:
        x = np.arange(3 * n, dtype="int16").reshape(3, n)
        y = lir.relayout(x, lambda i, j: [j // 4, i, j % 4], -1)
        padded = np.pad(x, [(0, 0), (0, -n % 4)], constant_values=-1)
        assert np.array_equal(y, padded.reshape(3, -1, 4).transpose(1, 0, 2))
    assert len(builds) == 3


def test_relayout_asks_for_a_pad_value_only_where_there_is_padding():
    for n in (4, 8, 12, 16):
        assert lir.relayout(torch.arange(n), "lambda i: [i // 4, i % 4]").shape == (n // 4, 4)
    with pytest.raises(lir.LayoutError, match="pad_value"):
        lir.relayout(torch.arange(17), "lambda i: [i // 4, i % 4]")


def test_relayout_tells_apart_what_looks_alike():
    x = np.ones(5, "float32")
    for tile in (2, 3):
        assert lir.relayout(x, lambda i: [i // tile, i % tile], 0).shape[1] == tile  # noqa: B023
    signs = [np.signbit(lir.relayout(x, "lambda i: [i + 1]", v)[0]) for v in (0, -0.0, 0.0)]
    assert signs == [False, True, False]
