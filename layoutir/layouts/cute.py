"""CuTe's layouts as CuTe prints them, such as `Sw<3,3,3> o _0 o (_8,_64):(_64,_1)`."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Sequence
from typing import Any

from layoutir.aliases import ShapeLike
from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.expr.printing import axis_names
from layoutir.arith.expr.reader import parse_python
from layoutir.arith.sizes import constant_shape, dot, to_shape
from layoutir.errors import LayoutError, ParseError
from layoutir.ir.dtypes import DType
from layoutir.ir.maps.index_map import IndexMap
from layoutir.layouts.digits import Swizzle, flat_index, low_digits_first
from layoutir.layouts.layout import Holders, Layout

ORIGIN = "CuTe's notation, in which the first index of a mode is the fastest"
_SWIZZLE = r"\(?S(?:w|wizzle)?[<(](\d+),(\d+),(-?\d+)[>)]\)?"
_POINTER = r"\w*ptr\[(\d+)b\]\((?:unset|0x0+|0)\)"
_USAGE = "write it as CuTe prints it, such as (8,(4,2)):(8,(1,4)) or Sw<3,3,3> o (8,64):(64,1)"

# The extent and the stride of each digit of an index, the fastest first.
Mode = list[tuple[int, int]]


def is_cute(text: str) -> bool:
    return bool(
        re.match(
            rf"{_SWIZZLE}|[(\s]*_?\d[\d_,()\s]*:|\([\w,()\s]*\)\s*:\s*\(|[(\s]*(Sw|Swizzle|S)\s*<|\(?Swizzle\(",
            text,
        )
    )


def _leaves(shape: Any, stride: Any) -> Mode:
    if type(shape) is int and type(stride) is int and shape > 0:
        return [(shape, stride)]
    if type(shape) is type(stride) is tuple and 0 < len(shape) == len(stride):
        return [leaf for pair in zip(shape, stride, strict=True) for leaf in _leaves(*pair)]
    raise ValueError


def _modes(text: str) -> list[Mode]:
    """In CuTe `(8)` is a tuple, and parentheses may stand round a whole layout."""
    while text.partition(":")[0].count("(") > text.partition(":")[0].count(")") and text[-1] == ")":
        text = text[1:-1]
    try:
        sides = [re.sub(r"(?<=[\d)])\)", ",)", side) for side in text.split(":")]
        shape, stride = (ast.literal_eval(parse_python(x, "eval")) for x in sides)
        _leaves(shape, stride)
    except (ValueError, SyntaxError, TypeError):
        raise ParseError(
            f"{text[:200]!r} is no CuTe layout of constant, positive extents with strides to "
            f"match; {_USAGE}"
        ) from None
    return [
        _leaves(*x)
        for x in (zip(shape, stride, strict=True) if type(shape) is tuple else [(shape, stride)])
    ]


def _offset(index: IntLike, mode: Mode) -> Expr:
    return dot([stride for _, stride in mode], low_digits_first(index, [n for n, _ in mode]))


def _parts(text: str) -> list[str]:
    """Those of a composition, the outermost first, less the marks of static numbers."""
    parts = re.split(r"∘|(?<![a-z])o(?![a-z])", text)
    return [re.sub(r"\s+|(?<![a-z])_", "", part) for part in parts]


def from_cute(text: str) -> Layout:
    *outer, inner = _parts(text)
    if alone := re.fullmatch(_SWIZZLE, inner):
        outer, modes = [*outer, inner], None
    else:
        modes = _modes(inner)
    params, dtype, scale = axis_names(len(modes or [1])), None, 0
    offset = ex.as_expr(sum(map(_offset, params, modes))) if modes else params[0]
    for part in reversed(outer):
        if found := re.fullmatch(r"\{?(-?\d+)\}?", part):
            offset = offset + int(found[1])
        elif found := re.fullmatch(_POINTER, part):
            # The swizzle then works on addresses in bytes.
            dtype = DType(f"uint{found[1]}")
            scale = dtype.bits.bit_length() - 4
        elif found := re.fullmatch(_SWIZZLE, part):
            bits, base, shift = map(int, found.groups())
            offset = Swizzle(bits, base - scale, shift).checked().of(offset)
        else:
            offset = _offset(offset, [leaf for mode in _modes(part) for leaf in mode])
    shape = tuple(math.prod(n for n, _ in mode) for mode in modes or ())
    # A swizzle on its own is taken on the offsets after which it repeats.
    shape = (1 << sum(abs(int(n)) for n in alone.groups()),) if alone else shape
    return Layout(IndexMap.from_exprs(params, [offset]), text, ORIGIN, shape=shape, dtype=dtype)


def fragment(layout: str, shape: ShapeLike) -> Layout:
    """Who holds each cell of a tile of `shape`, from CuTe's `layout` of threads and values.

    >>> fragment("((4,8),(2,2)):((32,1),(16,8))", (16, 8)).map_indices((9, 3))
    (5, 3)
    """
    extents = constant_shape(to_shape(shape), "a fragment")
    modes, params = _modes(_parts(str(layout))[-1]), axis_names(len(extents))
    if len(modes) != 2 or _parts(str(layout))[1:]:
        raise LayoutError(
            f"{layout} must have two modes, the threads and the values, and no swizzle"
        )
    leaves = [
        (stride, n, side, math.prod(m for m, _ in mode[:k]))
        for side, mode in enumerate(modes)
        for k, (n, stride) in enumerate(mode)
        if n > 1
    ]
    placed, spare = sorted(x for x in leaves if x[0]), [x for x in leaves if not x[0]]
    counts = [n for _, n, _, _ in placed]
    if [*(x[0] for x in placed), math.prod(extents)] != [
        math.prod(counts[:k]) for k in range(len(counts) + 1)
    ]:
        raise LayoutError(f"{layout} does not hold each cell of a tile of shape {extents}")

    def holder(index: IntLike, own: Sequence[tuple[int, int, int, int]]) -> list[IntLike]:
        pairs = list(zip(low_digits_first(index, [x[1] for x in own]), own, strict=True))
        return [sum(digit * x[3] for digit, x in pairs if x[2] == side) for side in (0, 1)]

    first, copy = holder(flat_index(params[::-1], extents[::-1]), placed), ex.index_var("copy")
    every = [ex.as_expr(a + b) for a, b in zip(first, holder(copy, spare), strict=True)]
    of_copy = IndexMap.from_exprs([*params, copy], every) if spare else None
    holders = Holders(("thread", "value"), 1, math.prod(x[1] for x in spare), of_copy)
    mapping = IndexMap.from_exprs(params, list(map(ex.as_expr, first)))
    return Layout(mapping, str(layout), ORIGIN, shape=extents, holders=holders)
