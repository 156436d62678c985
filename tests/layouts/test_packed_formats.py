"""Formats for quantised weights, against hashes of what each project's own packer writes."""

import hashlib
import itertools
import math
import pickle

import numpy as np
import pytest

import layoutir as lir
from layoutir import Chain, layouts
from tests.support import oracle
from tests.support.bit_chains import numpy_dtype, random_cells

# The logical shape, the bits of a code, what it is XORed with, and how the SHA-256 starts.
FORMATS = {
    "gptq-int4": ((64, 128), 4, 0, "66e3f03d2f4a78c730fff20d"),
    "gptq-int2": ((64, 128), 2, 0, "3b6d3dc7dc7025cc7aace3ea"),
    "gptq-int3": ((64, 128), 3, 0, "0aa2727ad089a50639996c35"),
    "gptq-int4-qzeros": ((4, 64), 4, 0, "6ce512695cb0cd161cc2f7db"),
    "awq-gemm-int4": ((64, 128), 4, 0, "19054e4c806a6ad66c4cd797"),
    "awq-gemv-fast-int4": ((16, 128), 4, 0, "8045a3e0f79b7361774c8ad5"),
    "marlin-int4": ((128, 256), 4, 0, "d5053db3900fbe46fe6ac4dc"),
    "marlin-int8": ((64, 128), 8, 0, "0ac9e467a166ff431c688c51"),
    "marlin-zero-points-int4": ((4, 128), 4, 0, "8961802243db19a4781a5a3f"),
    "marlin-scales-grouped": ((4, 128), 8, 0, "3fe2ee49c5f0c9907b38c71b"),
    "marlin-scales-channelwise": ((1, 256), 8, 0, "492ef5fa8bdb95cce51c9738"),
    "compressed-tensors-int4": ((16, 100), 4, 0, "7d52d477d5d811c4656d2042"),
    "ggml-q4_0": ((16, 128), 4, 0, "e0026dd74564b5a0ae4e8d03"),
    "ggml-q4_K": ((4, 512), 4, 0, "88c3f5568b36c8b5245444ff"),
    "ggml-mxfp4": ((16, 128), 4, 0, "e0026dd74564b5a0ae4e8d03"),
    "ggml-nvfp4": ((16, 128), 4, 0, "4865e1bbd5359f3a2f357ca2"),
    "ggml-q4_0-4x4": ((16, 128), 4, 8, "c2fd533a0b46e91f55db6beb"),
    "ggml-q4_0-4x8": ((16, 128), 4, 8, "9387edd93d2f1efaf1c1214f"),
    "ggml-q4_0-8x8": ((16, 128), 4, 8, "a305e721e0512f9e0b33f02c"),
    "torchao-fp4x2": ((16, 128), 4, 0, "2e9c2d3405916911b96ea7dc"),
    "block-scale-128x4": ((130, 6), 8, 0, "b704cbb9048be410e8fd2793"),
    "onnx-int4": ((15, 33), 4, 0, "5a9b28e3e89ac2751d82b770"),
    "onnx-int2": ((15, 33), 2, 0, "4a65b3f4a98f3e1d4927cb35"),
    "torch-int4pack-cpu-avx512": ((128, 32), 4, 0, "57751b3d147a831acbf64d1f"),
}
FOUR_BITS = [name for name, row in FORMATS.items() if row[1] == 4]


def plain(rank):
    return lambda *index: list(index[:rank])


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_has_its_hash_and_comes_back(name):
    shape, bits, _, digest = FORMATS[name]
    data = hashlib.shake_256(b"layoutir").digest(math.prod(shape))
    codes = np.frombuffer(data, np.uint8).reshape(shape) & (1 << bits) - 1
    if bits == 3:
        codes, bits = codes[..., None] >> np.arange(3, dtype=np.uint8) & 1, 1
    chain = layouts.convert(plain(codes.ndim), name, shape, f"uint{bits}")
    words = lir.compile(chain)(codes.view(numpy_dtype(f"uint{bits}")))
    assert hashlib.sha256(words.tobytes()).hexdigest().startswith(digest)
    back = layouts.convert(name, plain(codes.ndim), shape, f"uint{bits}")
    assert lir.prove_identity(chain.then(back))
    layout = pickle.loads(pickle.dumps(layouts.get(name)))
    assert name in layouts.names() and layout.origin and layout.codes == layouts.get(name).codes


def packed(name, codes):
    """A NumPy packer of 4-bit codes, from the format's formula."""
    shape, table = oracle.enumerate_map(str(layouts.get(name, shape=codes.shape)), codes.shape)
    cells = np.zeros(shape, np.uint8)
    cells[tuple(np.array(list(table.values())).T)] = codes.ravel() ^ FORMATS[name][2]
    return (cells.ravel()[::2] | cells.ravel()[1::2] << 4).tobytes()


def check_conversion(src, dst, shape):
    codes = random_cells(shape, "uint4").view(np.uint8)
    axes = [[str(x) for x in layouts.get(name).params] for name in (src, dst)]
    chain = layouts.convert(src, dst, shape)
    x = np.frombuffer(packed(src, codes), chain.input_dtype).reshape(chain.input_shape)
    wanted = packed(dst, codes.T if axes[0] == axes[1][::-1] else codes)
    assert chain.reference(x).tobytes() == wanted, (src, dst, shape)
    return chain, x, wanted


@pytest.mark.filterwarnings("ignore:.*moved as they are")
def test_words_go_from_one_format_to_another():
    names = [name for name in FOUR_BITS if "qzeros" not in name]
    for k, pair in enumerate(itertools.pairwise(names)):
        check_conversion(*pair, [(32, 64), (9, 35), (1, 1)][k % 3])


def test_a_difference_in_the_stored_values_is_never_silent():
    with pytest.raises(lir.LayoutError, match="zero points less 1"):
        layouts.convert("gptq-int4-qzeros", "marlin-zero-points-int4", (4, 64))
    with pytest.raises(lir.LayoutError, match="changes a code's width"):
        layouts.convert("gptq-int4", "gptq-int2", (64, 64))
    with pytest.warns(UserWarning, match="E2M1 floats"):
        layouts.convert("gptq-int4", "ggml-mxfp4", (64, 64))
    names = [op.name for op in layouts.convert("ggml-q4_0-4x4", "ggml-q4_0-8x8", (8, 32)).ops]
    assert "xor" not in names


def test_the_dtype_names_the_words_or_the_codes():
    assert layouts.convert("awq-gemm-int4", "ggml-q4_0", (32, 8), "uint32").types_text("to") == (
        "uint32 (32, 1) to uint8 (8, 1, 16)"
    )
    assert layouts.convert("gptq-int4", plain(2), (8, 2), "int4").dtype == "int4"
    assert not layouts.convert("marlin-int4", "marlin-int4", (16, 64)).ops
    with pytest.raises(lir.LayoutError, match="suits neither"):
        layouts.convert("gptq-int4", "marlin-int4", (16, 64), "float16")


def test_two_conversions_minimize_to_one():
    shape = ("16 * k", "64 * n")
    there = layouts.convert("awq-gemm-int4", "gptq-int4", shape)
    both = there.then(layouts.convert("gptq-int4", "marlin-int4", shape))
    assert lir.prove_equivalent(both, layouts.convert("awq-gemm-int4", "marlin-int4", shape))
    assert [op.name for op in lir.minimize(both).ops] == ["bitcast", "transform_layout", "bitcast"]
    assert Chain((8, 2), "uint4").transform_layout("gptq-int4").bitcast("int32").shape == (1, 2)
