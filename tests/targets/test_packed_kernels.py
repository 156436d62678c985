"""Kernels of chains that work on bits, on every target, against brute force."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
import tvm

import layoutir as lir
from layoutir import Chain
from layoutir.plan import make_plan, verify_plan
from layoutir.plan.shuffles import Splice
from layoutir.plan.tiles import Vectors, choose_tile
from layoutir.plan.verify_tiles import verify_tile
from layoutir.targets.cpu.kernel import CpuKernel
from tests.support import bit_chains, kernels
from tests.support.bit_chains import BitTokens, extended, random_cells

TARGETS = [
    "cpu",
    pytest.param("cuda", marks=kernels.needs("g++")),
    pytest.param("hexagon", marks=kernels.needs("qemu-hexagon", "ld.lld")),
    pytest.param("webgpu", marks=kernels.needs_webgpu()),
]
# From words that hold rows to words that hold columns, both ragged.
REPACK = [
    ("bitcast", "uint4"),
    ("inv_transform_layout", "lambda k, n: [k, n // 2, n % 2]", ("k", "n")),
    ("xor", 8),
    ("transform_layout", "lambda k, n: [k // 8, n, k % 8]", 5),
    ("bitcast", "uint32"),
]


def same(found, wanted):
    return (found.shape, found.dtype, found.tobytes()) == (
        wanted.shape,
        wanted.dtype,
        wanted.tobytes(),
    )


def repacked(k, n):
    x = random_cells((k, -(-n // 2)), "uint8")
    calls = [(*call[:2], (k, n)) if call[0].startswith("inv") else call for call in REPACK]
    return x, BitTokens(x.shape, "uint8").run(calls).on(x)


@pytest.mark.parametrize("seed", range(12))
def test_random_chains_on_the_cpu(seed):
    chain, x, wanted = bit_chains.random_kernel_case(rng := random.Random(seed))
    machine = kernels.machine(rng.choice([16, 32, 64]), streams=seed % 3 == 0)
    fenced = kernels.fenced(x.shape, x.dtype, at_end=seed % 2)[0]
    fenced[...] = x
    kernels.check(
        CpuKernel(chain, 2, machine, verify=seed % 2), fenced, wanted, (0, wanted.itemsize)
    )


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("seed", range(4))
def test_random_chains_on_devices(target, seed):
    chain, x, wanted = bit_chains.random_kernel_case(random.Random(seed))
    assert same(lir.compile(chain, target, verify=True).emulate(x), wanted), chain


@pytest.mark.parametrize("target", TARGETS)
def test_symbolic_ragged_sizes(target):
    kernel = lir.compile(extended(Chain(("k", "ceildiv(n, 2)"), "uint8"), REPACK), target)
    for k, n in [(0, 3), (1, 1), (9, 7), (16, 256), (19, 301)]:
        x, wanted = repacked(k, n)
        assert same(kernel.emulate(x, sizes={"n": n}), wanted), (k, n)
    wide = np.repeat(x, 2, 1)[::-1].copy()
    assert same(kernel.emulate(wide[::-1, ::2], sizes={"n": n}), wanted)


def test_threads_share_a_tensor_whose_rows_end_within_bytes():
    codes = random_cells((1001, 333), "uint4")
    chain = Chain(codes.shape, "uint4").T.transform_layout("onnx-int4", 9).bitcast("uint8")
    flat = np.append(codes.view(np.uint8).T, np.uint8(9))
    assert same(lir.compile(chain, threads=4)(codes), flat[::2] | flat[1::2] << 4)


def test_the_unused_bits_of_a_narrow_cell_are_ignored():
    x = np.array([[0xF1, 0x32]], np.uint8).view(bit_chains.numpy_dtype("uint4"))
    chain = Chain((1, 2), "uint4").bitcast("uint8")
    assert lir.compile(chain)(x).tolist() == chain.reference(x).tolist() == [0x21]


@pytest.mark.parametrize("target", TARGETS)
def test_inputs_of_several_dtypes_and_an_index_array(target):
    scales, words = random_cells((9,), "float16"), random_cells((9, 4), "uint32", 1)
    codes = Chain((9, 4), "uint32", "q").bitcast("uint4").flip(2).reshape(9, 16, 2).bitcast("uint8")
    chain = lir.concat([Chain((9,), "float16", "s").bitcast("uint8"), codes], 1)[lir.Indices((5,))]
    data, rows = words.byteswap().view(np.uint8), np.array([8, 0, 3, 3, -2])
    wanted = np.hstack([scales[:, None].view(np.uint8), data >> 4 | data << 4])[rows]
    assert same(lir.compile(chain, target).emulate(scales, words, rows), wanted)


def test_tvm_takes_the_lowered_chain_the_kernel_and_its_export(tmp_path):
    chain = extended(Chain(("k", "ceildiv(n, 2)"), "uint8"), REPACK).specialize({"k": 9, "n": 7})
    (x, wanted), kernel = repacked(9, 7), lir.compile(chain)
    exported = tvm.runtime.load_module(kernel.export(tmp_path))["main"]
    for run in (
        tvm.compile(lir.lower(chain), "llvm"),
        tvm.compile(kernel.prim_func, "llvm"),
        exported,
    ):
        run(tvm.runtime.tensor(x), y := tvm.runtime.tensor(np.zeros_like(wanted)))
        assert same(y.numpy(), wanted)


def test_pytorch_gets_the_new_dtype_and_no_gradient():
    x = torch.arange(6.0).reshape(2, 3).requires_grad_()
    kernel = lir.compile(Chain((2, 3)).T.bitcast("float16"))
    y = kernel(x)
    assert torch.equal(
        y.view(torch.int16), x.detach().T.contiguous().view(torch.int16).view(3, 2, 2)
    )
    with pytest.raises(lir.LayoutError, match="no gradient"):
        y.sum().backward()


def test_what_would_misread_narrow_cells_refuses_them():
    x, words = random_cells((4,), "uint4"), np.zeros(4, np.uint8)
    with pytest.raises(lir.LayoutError, match="uint4"):
        lir.elementwise(lambda a: a + a)(x)
    source = tvm.te.placeholder((4,), "int4")
    with pytest.raises(lir.LayoutError, match="int4"):
        lir.lift(tvm.te.create_prim_func([source, tvm.te.compute((4,), lambda i: source[3 - i])]))
    update = Chain((4,), "uint8", "a").xor(1).update_slice(Chain((1,), "uint8", "b"), [0])
    with pytest.raises(lir.LayoutError, match="need another array"):
        lir.compile(update)(words, words[:1].copy(), out=words)


def test_a_wrong_field_or_splice_fails_verification():
    chain = lir.layouts.convert("awq-gemm-int4", "gptq-int4", (8, 128)).xor(1)
    (box,) = (plan := make_plan(chain)).boxes
    low, high = box.fields
    for wrong in (
        replace(high, place=high.place * 0),
        replace(high, flip=low.flip),
        replace(high, box=low.box),
    ):
        with pytest.raises(lir.PlanError):
            verify_plan(replace(plan, boxes=(replace(box, fields=(low, wrong)),)), chain)
    verify_tile(tile := choose_tile(box, 1, Vectors(16, 16)), box, 1)
    values = [
        replace(x, masks=x.masks[::-1]) if isinstance(x, Splice) else x for x in tile.network.values
    ]
    with pytest.raises(lir.PlanError, match="wrong lane"):
        verify_tile(replace(tile, network=replace(tile.network, values=values)), box, 1)
