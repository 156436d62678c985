"""Which lane holds each cell of an operand of NVIDIA's MMA instructions, and in what place."""

from __future__ import annotations

import re

from layoutir.ir.dtypes import DType
from layoutir.layouts.layout import Holders, Layout

_ORIGIN = "NVIDIA's PTX ISA, on the matrix fragments of mma and wgmma"
# For each type of A and B: its dtype, the cells that lie side by side in a lane, and each m and k.
_TYPES = {
    **{x: (y, 2, [(16, 8), (16, 16)]) for x, y in (("f16", "float16"), ("bf16", "bfloat16"))},
    "tf32": ("float32", 1, [(16, 4), (16, 8)]),
    "f64": ("float64", 1, [(8, 4), (16, 4), (16, 8), (16, 16)]),
    **{x: (y, 4, [(8, 16), (16, 16), (16, 32)]) for x, y in (("s8", "int8"), ("u8", "uint8"))},
    **{
        x: (y, 4, [(16, 16), (16, 32)])
        for x, y in (("e4m3", "float8_e4m3fn"), ("e5m2", "float8_e5m2"))
    },
    **{x: (y, 8, [(8, 32), (16, 32), (16, 64)]) for x, y in (("s4", "int4"), ("u4", "uint4"))},
    "b1": ("uint1", 32, [(8, 128), (16, 128), (16, 256)]),
}
_NAME = r"(wg)?mma[._-]m(\d+)n(\d+)k(\d+)(?:[._-](\w+?))?[._-]([abcd])"
_GROUP_ROWS, _MOST_GROUP_COLUMNS = 64, 256


def fragments() -> list[str]:
    """The names of the MMA fragments. That of a `wgmma` may have any n that its instruction has.

    >>> "mma.m16n8k16.f16.A" in fragments()
    True
    """
    shapes = ((f"m{m}n8k{k}", kind) for kind, (_, _, own) in _TYPES.items() for m, k in own)
    names = [f"mma.{shape}.{kind}.{operand}" for shape, kind in shapes for operand in "ABC"]
    return [*names, "wgmma.m64n8k16.f16.A", "wgmma.m64n8k16.f16.D"]


def fragment_named(name: str) -> Layout | None:
    """With no type, that is f16. An accumulator is C or D."""
    if not (found := re.fullmatch(_NAME, name.lower())) or (found[5] or "f16") not in _TYPES:
        return None
    (m, n, k), operand = map(int, found.group(2, 3, 4)), found[6]
    dtype, run, shapes = _TYPES[found[5] or "f16"]
    is_group = (m, k) == (_GROUP_ROWS, 8 * run) and n % 8 == 0 < n <= _MOST_GROUP_COLUMNS
    if not (
        is_group and operand != "b" and dtype != "float64"
        if found[1]
        else n == 8 and (m, k) in shapes
    ):
        return None
    if operand == "b":
        formula, shape = (
            f"k, n: [4 * n + k // {run} % 4, k // {4 * run} * {run} + k % {run}]",
            (k, n),
        )
    else:
        c, run, shape = ("k", run, (m, k)) if operand == "a" else ("n", 2, (m, n))
        halves, warp = min(m, 16) // 8, "m // 16 * 32 + " * (m > 16)
        value = f"{c} // {4 * run} * {halves * run} + m // 8 % {halves} * {run} + {c} % {run}"
        formula = f"m, {c}: [{warp}m % 8 * 4 + {c} // {run} % 4, {value}]"
    holders = Holders(("thread" if found[1] else "lane", "value"), 1)
    own = DType(dtype) if operand in "ab" else None
    return Layout(f"lambda {formula}", name, _ORIGIN, shape=shape, dtype=own, holders=holders)
