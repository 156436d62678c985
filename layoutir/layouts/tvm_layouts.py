"""TVM's `TileLayout` and `ComposeLayout`, read from their text, so that no TVM is needed."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.expr.printing import axis_names
from layoutir.arith.expr.reader import parse_python
from layoutir.arith.sizes import Shape, dense_strides, dot
from layoutir.errors import ParseError
from layoutir.ir.maps.index_map import IndexMap
from layoutir.layouts.digits import Swizzle, low_digits_first
from layoutir.layouts.layout import Holders, Layout

MEMORY = "m"
# TVM's axes that count threads or groups of them, the coarsest first. Any other is of memory.
THREAD_AXES = (
    *("pid", "bz", "by", "bx", "cbz", "cby", "cbx"),
    *("wgid", "warpid", "wid_in_wg", "tx", "tid_in_wg", "laneid"),
)
_ORIGIN = "TVM's tirx.layout, in which the last index is the fastest"
_SWIZZLE = ("per_element", "swizzle_len", "atom_len", "tile_layout", "swizzle_inner")

# An extent, a stride, and the axis that it steps along.
_Iter = tuple[int, int, str]


@dataclass
class _Tile:
    shard: list[_Iter] = field(default_factory=list)
    replica: list[_Iter] = field(default_factory=list)
    offsets: list[tuple[int, str]] = field(default_factory=list)


def is_tvm_layout(text: str) -> bool:
    return bool(re.match(r"(\w+\.)*(TileLayout|ComposeLayout)\(", text))


def _name(node: ast.expr) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", None) or ast.literal_eval(node))


def _number(node: ast.expr) -> int:
    if isinstance(node, ast.Call) and _name(node.func).startswith("int") and len(node.args) == 1:
        return _number(node.args[0])
    if type(value := ast.literal_eval(node)) is not int:
        raise ValueError
    return value


def _on_axis(node: ast.expr) -> tuple[int, str]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
        return _number(node.left), _name(node.right)
    return _number(node), MEMORY


def _items(node: ast.expr | None) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple) else [node] if node else []


def _terms(node: ast.expr) -> Iterator[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        yield from (*_terms(node.left), *_terms(node.right))
    else:
        yield node


def _tile(node: ast.expr) -> _Tile:
    if not (isinstance(node, ast.Call) and _name(node.func) == "TileLayout") or node.keywords:
        raise ValueError
    (spec,), tile = node.args, _Tile()
    for term in _terms(spec):
        if not isinstance(term, ast.Subscript):
            tile.offsets.append(_on_axis(term))
            continue
        has_strides = isinstance(key := term.slice, ast.Slice)
        extents = list(map(_number, _items(key.lower if isinstance(key, ast.Slice) else key)))
        steps = [(math.prod(extents[k + 1 :]), MEMORY) for k in range(len(extents))]
        steps = list(map(_on_axis, _items(getattr(key, "upper", None)))) if has_strides else steps
        if min(extents, default=1) < 1:
            raise ValueError
        own = {"S": tile.shard, "R": tile.replica}[_name(term.value)]
        own += [(n, *step) for n, step in zip(extents, steps, strict=True)]
    return tile


def _parsed(text: str) -> tuple[_Tile, Swizzle]:
    try:
        node = parse_python(text, "eval").body  # type: ignore[attr-defined]
        if _name(node.func) == "TileLayout":
            return _tile(node), Swizzle(0, 0, 0)
        given = dict(zip(_SWIZZLE, node.args, strict=False)) | {
            x.arg: x.value for x in node.keywords
        }
        base, bits, shift = (_number(given[name]) for name in _SWIZZLE[:3])
        is_inner = ast.literal_eval(given.get("swizzle_inner", "True"))
        return _tile(given["tile_layout"]), Swizzle(bits, base, shift if is_inner else -shift)
    except (ValueError, SyntaxError, KeyError, AttributeError, TypeError):
        raise ParseError(
            f"{text[:200]!r} is no layout of TVM's with constant extents and strides; "
            "write it as TVM prints it, such as TileLayout(S[(8, 64):(64, 1)])"
        ) from None


def from_tvm_layout(text: str, given: Shape | None) -> Layout:
    """It takes an index for each extent that it lists, or else one of the `given` shape."""
    tile, swizzle = _parsed(text)
    own = tuple(n for n, _, _ in tile.shard)
    shape = own if given is None else given
    params, copy = axis_names(len(shape)), ex.index_var("copy")
    index: list[Expr] = list(params)
    if shape != own:
        index = low_digits_first(dot(dense_strides(shape), params), own[::-1])[::-1]
    used = [x[2] for x in tile.shard + tile.replica] + [x[1] for x in tile.offsets] or [MEMORY]
    threads = [name for name in THREAD_AXES if name in used]
    names = [*threads, *sorted(set(used) - set(threads))]
    copies = low_digits_first(copy, [n for n, _, _ in tile.replica[::-1]])[::-1]

    def outputs(digits: list[Expr], iters: list[_Iter]) -> list[Expr]:
        steps = [
            (digit * stride, axis) for digit, (_, stride, axis) in zip(digits, iters, strict=True)
        ]
        terms: list[tuple[IntLike, str]] = [*steps, *tile.offsets]
        sums = {name: ex.as_expr(sum(x for x, axis in terms if axis == name)) for name in names}
        return [swizzle.checked().of(x) if name == MEMORY else x for name, x in sums.items()]

    holders = None
    if threads or tile.replica:
        of_copy = IndexMap.from_exprs(
            [*params, copy], outputs(index + copies, tile.shard + tile.replica)
        )
        count = math.prod(n for n, _, _ in tile.replica)
        holders = Holders(tuple(names), len(threads), count, of_copy if count > 1 else None)
    mapping = IndexMap.from_exprs(params, outputs(index, tile.shard))
    return Layout(mapping, text, _ORIGIN, shape=own if given is None else None, holders=holders)
