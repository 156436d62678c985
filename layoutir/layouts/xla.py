"""XLA's shapes, such as `bf16[8,300]{1,0:T(8,128)(2,1)}`, or their tiles alone."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.expr.printing import axis_names
from layoutir.arith.sizes import Shape
from layoutir.errors import LayoutError
from layoutir.ir.dtypes import DType
from layoutir.ir.maps.index_map import IndexMap
from layoutir.layouts.catalog import VENDORS
from layoutir.layouts.layout import Layout

_SIZE = r"(?:[1-9][0-9]{0,8}|\*)"
_TILES = rf"T((?:\({_SIZE}(?:,{_SIZE})*\))+)"
# A dynamic extent has room for its bound.
_TENSOR = r"([a-z]\w*)\[((?:(?:<=)?\d+(?:,(?:<=)?\d+)*)?)\]"
_LONGEST = 200
# What else XLA may write after the tiles. Each changes where the bytes lie.
_UNREAD = {
    "E": "packs each cell into that many bits",
    "L": "pads the end of the buffer",
    "SC": "splits the buffer between memories",
    "D": "makes axes sparse",
    "P": "gives a sparse tensor's physical shape",
    "M": "puts a dynamic shape before the data",
}
_XLA_DTYPES = {
    "pred": "bool",
    "bf": "bfloat",
    "f": "float",
    "s": "int",
    "u": "uint",
    "c": "complex",
}


def _dtype(name: str) -> DType | None:
    name = re.sub(r"^[a-z]+", lambda kind: _XLA_DTYPES.get(kind[0], kind[0]), name)
    with suppress(LayoutError):
        return DType(re.sub(r"(?<=float[48])(?=e)", "_", name))
    return None


def _tiled(outputs: Sequence[Expr], tile: Sequence[int], is_inner: bool) -> list[Expr]:
    """The last axes become the tile's number, and then the place within it."""
    kept, cut = outputs[: -len(tile)], list(zip(outputs[-len(tile) :], tile, strict=True))
    within = [x % n for x, n in cut if n > 1 or not is_inner]
    return [*kept, *(x // n for x, n in cut), *within]


def _combined(
    outputs: Sequence[Expr], extents: Sequence[IntLike], tile: Sequence[str]
) -> list[Expr]:
    """An axis whose tile is `*` joins the next one."""
    start, joined, carry = len(outputs) - len(tile), list[Expr](), ex.as_expr(0)
    for x, n, size in zip(outputs[start:], extents[start:], tile, strict=True):
        carry = carry * n + x
        if size != "*":
            joined, carry = [*joined, carry], ex.as_expr(0)
    return [*outputs[:start], *joined]


def from_xla(text: str, given: Shape | None) -> Layout | None:
    """`given` is the logical shape, for a text that has none. None if it is no such text."""
    if len(text) > _LONGEST:
        return None
    tensor = re.match(_TENSOR, text)
    shape, dtype = (
        (tuple(map(int, re.findall(r"\d+", tensor[2]))), _dtype(tensor[1]))
        if tensor
        else (None, None)
    )
    # S(1) names a memory, and E(4) says no more than a dtype of 4 bits does.
    idle = rf"S\(\d+\)|E\({dtype.bits if dtype else 'none'}\)"
    rest = re.sub(rf"(?<=[:)])(?:{idle})", "", text[tensor.end() if tensor else 0 :]).replace(
        ":}", "}"
    )
    for unread in re.finditer(rf"(?<=[:)])({'|'.join(_UNREAD)})\([^)]*\)", rest):
        raise LayoutError(
            f"in {text}, XLA's {unread[0]} {_UNREAD[unread[1]]}, which an index map cannot say; "
            "leave it out to get the order of the cells"
        )
    found = re.fullmatch(rf"\{{((?:\d+(?:,\d+)*)?)(?::{_TILES})?\}}|{_TILES}|", rest)
    if not found or not (tensor or found[1] or found[3]):
        return None
    tiles = [group.split(",") for group in re.findall(r"\((.*?)\)", found[2] or found[3] or "")]
    known = given if shape is None else shape
    rank = len(known) if known is not None else len(tiles[0]) if tiles else 0
    order = [int(n) for n in found[1].split(",")][::-1] if found[1] else list(range(rank))
    if sorted(order) != list(range(len(order if shape is None else shape))):
        raise LayoutError(f"in {text}, name each axis once")
    params = axis_names(len(order))
    outputs = [params[axis] for axis in order] or [ex.as_expr(0)] * len(tiles[0] if tiles else ())
    for number, tile in enumerate(tiles):
        if len(tile) > len(outputs):
            raise LayoutError(f"in {text}, a tile has more axes than the tensor")
        if "*" in tile:
            if number or tile[-1] == "*" or known is None or len(known) != len(order):
                raise LayoutError(
                    f"in {text}, `*` needs a shape, and stands in the first tile, not last"
                )
            outputs = _combined(outputs, [known[axis] for axis in order], tile)
        sizes = [int(size) for size in tile if size != "*"]
        outputs = _tiled(outputs, sizes, is_inner=0 < number == len(tiles) - 1)
    return Layout(
        IndexMap.from_exprs(params, outputs), text, *VENDORS["XLA"], shape=shape, dtype=dtype
    )
