"""Hand-written packers, with their shifts and masks, are proved to be the named formats."""

import numpy as np
import pytest
import torch

import layoutir as lir
from layoutir import Chain
from tests.support.bit_chains import random_cells

AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def pack_awq(codes, order=AWQ_ORDER):
    wide = codes.astype(np.uint32)
    words = np.zeros((codes.shape[0], codes.shape[1] // 8), np.uint32)
    for place, column in enumerate(order):
        words |= wide[:, column::8] << 4 * place
    return words.view(np.int32)


def unpack_gptq(words):
    shifts = torch.arange(0, 32, 4, dtype=torch.int32)
    codes = torch.bitwise_right_shift(words[:, None, :], shifts[None, :, None]).to(torch.uint8)
    return (codes & 0xF).reshape(-1, words.shape[1])


def in_low_bits(codes):
    return codes[..., None].pad([(0, 0)] * codes.ndim + [(0, 1)]).bitcast("uint8")


def test_a_numpy_packer_is_the_named_format_and_its_twin_is_not():
    codes = Chain(("k", 64), "uint4")
    named = codes.transform_layout("awq-gemm-int4").bitcast("int32")
    assert lir.prove_equivalent(lir.trace(pack_awq, codes), named)
    twin = lir.trace(lambda x: pack_awq(x, [0, 4, 1, 5, 2, 6, 3, 7]), codes)
    assert lir.prove_equivalent(twin, named).status == "refuted"
    assert [op.name for op in lir.minimize(twin.specialize({"k": 4})).ops][-1] == "bitcast"


def test_a_pytorch_unpacker_is_the_named_format():
    words = Chain(("r", "n"), "int32")
    named = words.bitcast("uint4").inv_transform_layout("gptq-int4", ("8 * r", "n"))
    assert lir.prove_equivalent(lir.trace(unpack_gptq, words, library="torch"), in_low_bits(named))


@pytest.mark.parametrize(
    ("library", "dtype", "function"),
    [
        ("numpy", "uint8", lambda x: (x[:, ::2] & 15) | (x[:, 1::2] << 4)),
        ("numpy", "uint8", lambda x: np.stack([x % 16, x // 16], -1) ^ 8),
        ("numpy", "int16", lambda x: ~(x >> 3).astype(np.int64) | 5),
        ("numpy", "uint8", lambda x: (x[:, :4] & 3) * 4 + (x[:, 4:] >> 6)),
        ("numpy", "float16", lambda x: x.T.copy().view(np.uint8)[:, ::-1]),
        ("numpy", "uint8", lambda x: x.view(np.float32)[::-1]),
        ("torch", "uint8", lambda x: x[:, 1::2] << 4 | x[:, ::2] & 15),
        ("torch", "int32", lambda x: (x << 4 >> 28).to(torch.int8).view(torch.int16)),
        ("torch", "int16", lambda x: x.clone().bitwise_and_(0x0FF0)),
    ],
)
def test_bit_operations_give_what_the_library_gives(library, dtype, function):
    chain, x = (
        lir.trace(function, Chain(("n", 8), dtype), library=library),
        random_cells((5, 8), dtype),
    )
    wanted = np.asarray(function(torch.from_numpy(x) if library == "torch" else x))
    found = chain.reference(x)
    assert (found.dtype, found.shape, found.tobytes()) == (
        wanted.dtype,
        wanted.shape,
        wanted.tobytes(),
    )


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x[::2] | x[1::2] << 4, "may share bits"),
        (lambda x: x + 1, "may share bits"),
        (lambda x: x * 3, "computes on cells"),
        (lambda x: x >> x, "computes on cells"),
        (lambda x: x << 8, "by all its bits"),
        (lambda x: x.astype(np.float16), "casts uint8 to float16"),
    ],
)
def test_arithmetic_is_refused(function, cause):
    with pytest.raises(lir.LayoutError, match=cause):
        lir.trace(function, Chain((8,), "uint8"))


def test_a_view_does_not_hide_a_write():
    def function(x):
        y = x.copy()
        words = y.view(np.uint16)
        y[0] = 0
        return words

    with pytest.raises(lir.LayoutError, match="may have changed"):
        lir.trace(function, Chain((8,), "uint8"))
