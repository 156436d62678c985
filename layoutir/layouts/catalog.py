"""The table of named layouts."""

from __future__ import annotations

from typing import NamedTuple

from layoutir.layouts.layout import OPEN, ZEROS, Codes

# For each vendor: where its layouts are defined, and what holds of their padding.
VENDORS = {
    "oneDNN": ("oneDNN, doc/advanced/understanding_memory_formats.md", ZEROS),
    "VNNI": ("weights packed for x86 VNNI; the order of the outer axes is not confirmed", OPEN),
    "TensorRT": ("TensorRT, TensorFormat", ZEROS),
    "Hexagon": ("TVM 0.19, topi/hexagon/utils.py, and QNN HTP, memory_layout.h", OPEN),
    "XLA": ("XLA, docs/tiled_layout.md", OPEN),
    "Ascend": ("Ascend's documentation of its data formats", ZEROS),
    "ExecuTorch": ("ExecuTorch, vulkan/runtime/api/containers/Tensor.cpp", OPEN),
    "CUTLASS/TMA": ("CUTLASS, cute/swizzle.hpp", OPEN),
    "": ("the Z-order curve, with x in the low bit", OPEN),
    "cuBLASLt": ("cuBLASLt, cublasLt.h", OPEN),
    "TVM": ("TVM's layout strings", OPEN),
}


class CatalogEntry(NamedTuple):
    """In `index_map`, `C` is the extent of axis 1, and `C0` the number of cells in 32 bytes."""

    vendor: str
    name: str
    index_map: str
    aliases: tuple[str, ...] = ()
    codes: Codes | None = None
    origin: tuple[str, str] | None = None
    """Its source and its padding, if they are not its vendor's."""


CATALOG = (
    CatalogEntry("oneDNN", "nChw8c", "lambda n, c, h, w: [n, c // 8, h, w, c % 8]"),
    CatalogEntry("oneDNN", "nChw16c", "lambda n, c, h, w: [n, c // 16, h, w, c % 16]"),
    CatalogEntry(
        "oneDNN", "OIhw16i16o", "lambda o, i, h, w: [o // 16, i // 16, h, w, i % 16, o % 16]"
    ),
    CatalogEntry(
        "oneDNN",
        "OIhw4i16o4i",
        "lambda o, i, h, w: [o // 16, i // 16, h, w, i % 16 // 4, o % 16, i % 4]",
    ),
    CatalogEntry(
        "oneDNN",
        "OIhw8i16o2i",
        "lambda o, i, h, w: [o // 16, i // 16, h, w, i % 16 // 2, o % 16, i % 2]",
    ),
    CatalogEntry(
        "oneDNN",
        "OIhw16i16o4i",
        "lambda o, i, h, w: [o // 16, i // 64, h, w, i % 64 // 4, o % 16, i % 4]",
    ),
    CatalogEntry(
        "VNNI",
        "NK16n4k",
        "lambda n, k: [n // 16, k // 4, n % 16, k % 4]",
        ("16n4k", "dense weights"),
    ),
    CatalogEntry("TensorRT", "CHW4", "lambda n, c, h, w: [n, c // 4, h, w, c % 4]"),
    CatalogEntry("TensorRT", "CHW32", "lambda n, c, h, w: [n, c // 32, h, w, c % 32]"),
    CatalogEntry("TensorRT", "HWC8", "lambda n, c, h, w: [n, h, w, c // 8, c % 8]"),
    CatalogEntry(
        "Hexagon",
        "crouton-8h8w32c",
        "lambda n, h, w, c: [n, h // 8, w // 8, c // 32, h % 8, w % 8, c % 32]",
        ("8h8w32c", "crouton"),
    ),
    CatalogEntry(
        "Hexagon",
        "crouton-8h2w32c2w",
        "lambda n, h, w, c: [n, h // 8, w // 4, c // 32, h % 8, w % 4 // 2, c % 32, w % 2]",
        ("8h2w32c2w",),
    ),
    CatalogEntry(
        "Hexagon",
        "crouton-4h2w32c2w",
        "lambda n, h, w, c: [n, h // 4, w // 4, c // 32, h % 4, w % 4 // 2, c % 32, w % 2]",
        ("4h2w32c2w",),
    ),
    CatalogEntry(
        "Hexagon",
        "Crouton4x1",
        "lambda n, h, w, c: [n, h // 8, w // 8, c // 32, h % 8, w % 8 // 4, c % 32, w % 4]",
        ("QNN Crouton4x1",),
    ),
    CatalogEntry(
        "Hexagon",
        "Crouton2x2",
        "lambda n, h, w, c: "
        "[n, h // 8, w // 8, c // 32, h % 8 // 2, w % 8 // 2, c % 32, h % 2, w % 2]",
        ("QNN Crouton2x2",),
    ),
    CatalogEntry(
        "Hexagon",
        "iohw-16i32o2i",
        "lambda h, w, i, o: [i // 32, o // 32, h, w, i % 32 // 2, o % 32, i % 2]",
        ("weights iohw-16i32o2i",),
    ),
    CatalogEntry("XLA", "T(8,128)", "lambda r, c: [r // 8, c // 128, r % 8, c % 128]"),
    CatalogEntry(
        "XLA", "T(8,128)(2,1)", "lambda r, c: [r // 8, c // 128, r % 8 // 2, c % 128, r % 2]"
    ),
    CatalogEntry("Ascend", "NC1HWC0", "lambda n, c, h, w: [n, c // C0, h, w, c % C0]"),
    CatalogEntry("Ascend", "FRACTAL_NZ", "lambda r, c: [c // C0, r // 16, r % 16, c % C0]"),
    CatalogEntry("ExecuTorch", "width-packed", "lambda n, c, h, w: [n * C + c, h, w // 4, w % 4]"),
    CatalogEntry("ExecuTorch", "height-packed", "lambda n, c, h, w: [n * C + c, h // 4, w, h % 4]"),
    CatalogEntry(
        "ExecuTorch",
        "channels-packed",
        "lambda n, c, h, w: [n * ceildiv(C, 4) + c // 4, h, w, c % 4]",
    ),
    CatalogEntry(
        "CUTLASS/TMA",
        "swizzle-32B",
        "lambda r, b: [r, (b // 16) ^ (r // 4 % 2), b % 16]",
        ("32B swizzle",),
    ),
    CatalogEntry(
        "CUTLASS/TMA",
        "swizzle-64B",
        "lambda r, b: [r, (b // 16) ^ (r // 2 % 4), b % 16]",
        ("64B swizzle",),
    ),
    CatalogEntry(
        "CUTLASS/TMA",
        "swizzle-128B",
        "lambda r, b: [r, (b // 16) ^ (r % 8), b % 16]",
        ("128B swizzle",),
    ),
    CatalogEntry(
        "",
        "Morton-8x8",
        "lambda y, x: [y // 4, x // 4, y // 2 % 2, x // 2 % 2, y % 2, x % 2]",
        ("Morton",),
    ),
    CatalogEntry("cuBLASLt", "COL32", "lambda r, c: [c // 32, r, c % 32]"),
    CatalogEntry(
        "cuBLASLt",
        "COL32_2R_4R4",
        "lambda r, c: [c // 32, r // 32, r % 8 // 2, r % 32 // 8, r % 2, c % 32]",
    ),
    CatalogEntry(
        "cuBLASLt",
        "block-scale-128x4",
        "lambda r, c: [r // 128, c // 4, r % 32, r % 128 // 32, c % 4]",
        ("block-scale",),
        origin=("cuBLASLt, and torchao, prototype/mx_formats/utils.py", "is written as zeros"),
    ),
)
