"""The table of formats for quantised weights, and their zero points and scales."""

from __future__ import annotations

from layoutir.layouts.catalog import CatalogEntry
from layoutir.layouts.layout import LESS_ONE, ZEROS, Codes

_NONE = "is not defined: the packer takes only whole tiles"
# For each project: where its formats are defined, and what holds of their padding.
PROJECTS = {
    "AutoGPTQ": ("AutoGPTQ, auto_gptq/nn_modules/qlinear/qlinear_cuda_old.py", _NONE),
    "AutoAWQ": ("AutoAWQ, awq/modules/linear/gemm.py and gemv_fast.py", _NONE),
    "vLLM": ("vLLM, layers/quantization/utils/marlin_utils.py and marlin_utils_test.py", _NONE),
    "compressed-tensors": ("compressed-tensors, compressors/pack_quantized/helpers.py", ZEROS),
    "llama.cpp": ("llama.cpp, gguf-py/gguf/quants.py; the codes without their scales", _NONE),
    "ggml": ("ggml, src/ggml-cpu/repack.cpp; the codes without their scales", _NONE),
    "torchao": ("torchao, prototype/mx_formats/kernels.py", _NONE),
    "ONNX": ("ONNX, onnx/numpy_helper.py", ZEROS),
    "PyTorch": ("PyTorch, aten/src/ATen/native/cpu/int4mm_kernel.cpp, with AVX-512", _NONE),
}

_IN_INT32, _IN_BYTES = Codes(4, "int32"), Codes(4, "uint8")
_FLOATS, _SIGNED = Codes(4, "uint8", meaning="E2M1 floats"), Codes(4, "uint8", xor=8)

FORMATS = (
    CatalogEntry("AutoGPTQ", "gptq-int4", "lambda k, n: [k // 8, n, k % 8]", codes=_IN_INT32),
    CatalogEntry(
        "AutoGPTQ", "gptq-int2", "lambda k, n: [k // 16, n, k % 16]", codes=Codes(2, "int32")
    ),
    CatalogEntry(
        "AutoGPTQ",
        "gptq-int3",
        "lambda k, n, b: [(3 * k + b) // 32, n, (3 * k + b) % 32]",
        codes=Codes(3, "int32"),
    ),
    CatalogEntry(
        "AutoGPTQ",
        "gptq-int4-qzeros",
        "lambda g, n: [g, n // 8, n % 8]",
        codes=Codes(4, "int32", meaning=LESS_ONE),
    ),
    CatalogEntry(
        "AutoAWQ",
        "awq-gemm-int4",
        "lambda k, n: [k, n // 8, n % 2 * 4 + n % 8 // 2]",
        codes=_IN_INT32,
    ),
    CatalogEntry(
        "AutoAWQ",
        "awq-gemv-fast-int4",
        "lambda n, k: [n // 4, k // 64, n % 4, k % 64 // 32, k % 8 // 2, k % 2, k % 32 // 8]",
        codes=Codes(4, "int16"),
    ),
    CatalogEntry(
        "vLLM",
        "marlin-int4",
        "lambda k, n: "
        "[k // 16, n // 64, n % 8, k % 8 // 2, n % 64 // 16, "
        "k % 2 * 4 + n % 16 // 8 * 2 + k % 16 // 8]",
        codes=_IN_INT32,
    ),
    CatalogEntry(
        "vLLM",
        "marlin-int8",
        "lambda k, n: "
        "[k // 16, n // 64, n % 8, k % 8 // 2, n % 64 // 16, n % 16 // 8, "
        "k % 2 * 2 + k % 16 // 8]",
        codes=Codes(8, "int32"),
    ),
    CatalogEntry(
        "vLLM",
        "marlin-zero-points-int4",
        "lambda g, n: [g, n // 64, n % 8, n % 16 // 8 * 4 + n % 64 // 16]",
        codes=_IN_INT32,
    ),
    CatalogEntry("vLLM", "marlin-scales-grouped", "lambda g, n: [g, n // 64, n % 8, n % 64 // 8]"),
    CatalogEntry(
        "vLLM",
        "marlin-scales-channelwise",
        "lambda g, n: [g, n // 32, n % 8 // 2, n % 32 // 8, n % 2]",
    ),
    CatalogEntry(
        "compressed-tensors",
        "compressed-tensors-int4",
        "lambda n, k: [n, k // 8, k % 8]",
        codes=_IN_INT32,
    ),
    CatalogEntry(
        "llama.cpp", "ggml-q4_0", "lambda n, k: [n, k // 32, k % 16, k % 32 // 16]", codes=_IN_BYTES
    ),
    CatalogEntry(
        "llama.cpp",
        "ggml-q4_K",
        "lambda n, k: [n, k // 256, k % 256 // 64, k % 32, k % 64 // 32]",
        codes=_IN_BYTES,
    ),
    CatalogEntry(
        "llama.cpp", "ggml-mxfp4", "lambda n, k: [n, k // 32, k % 16, k % 32 // 16]", codes=_FLOATS
    ),
    CatalogEntry(
        "llama.cpp",
        "ggml-nvfp4",
        "lambda n, k: [n, k // 64, k % 64 // 16, k % 8, k % 16 // 8]",
        codes=_FLOATS,
    ),
    CatalogEntry(
        "ggml",
        "ggml-q4_0-4x4",
        "lambda n, k: [n // 4, k // 32, k % 16 // 4, n % 4, k % 4, k % 32 // 16]",
        codes=_SIGNED,
    ),
    CatalogEntry(
        "ggml",
        "ggml-q4_0-4x8",
        "lambda n, k: [n // 4, k // 32, k % 16 // 8, n % 4, k % 8, k % 32 // 16]",
        codes=_SIGNED,
    ),
    CatalogEntry(
        "ggml",
        "ggml-q4_0-8x8",
        "lambda n, k: [n // 8, k // 32, k % 16 // 8, n % 8, k % 8, k % 32 // 16]",
        codes=_SIGNED,
    ),
    CatalogEntry("torchao", "torchao-fp4x2", "lambda r, c: [r, c // 2, c % 2]", codes=_FLOATS),
    CatalogEntry(
        "ONNX", "onnx-int4", "lambda i, j: [(i * C + j) // 2, (i * C + j) % 2]", codes=_IN_BYTES
    ),
    CatalogEntry(
        "ONNX",
        "onnx-int2",
        "lambda i, j: [(i * C + j) // 4, (i * C + j) % 4]",
        codes=Codes(2, "uint8"),
    ),
    CatalogEntry(
        "PyTorch",
        "torch-int4pack-cpu-avx512",
        "lambda n, k: [n // 64, k, n % 32, n % 64 // 32]",
        codes=_IN_BYTES,
    ),
)
