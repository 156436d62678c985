"""MLIR's `affine_map` and `strided`, alone or as the layout of a `memref`."""

from __future__ import annotations

import ast
import re
from contextlib import suppress

from layoutir.arith.expr.printing import axis_names
from layoutir.arith.expr.reader import parse_python
from layoutir.arith.sizes import dot
from layoutir.errors import LayoutError, ParseError
from layoutir.ir.dtypes import DType
from layoutir.ir.maps.index_map import IndexMap
from layoutir.layouts.layout import Layout

_MAP = r"\(([\w\s,]*)\)\s*(?:\[([\w\s,]*)\])?\s*->\s*\(([\w\s,()+*-]*)\)"
_STRIDED = r"strided<\s*\[\s*((?:-?\d+\s*,\s*)*-?\d+)?\s*\]\s*(?:,\s*offset:\s*(\d+)\s*)?>"
# Python's `@` binds as tightly as MLIR's `ceildiv`.
_OPERATORS = {"floordiv": "//", "mod": "%", "ceildiv": "@"}
_DTYPES = {"f": "float", "bf": "bfloat", "i": "int", "si": "int", "ui": "uint"}


def is_mlir(text: str) -> bool:
    return "affine_map<" in text or "strided<" in text or bool(re.fullmatch(_MAP, text))


class _Ceilings(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        is_ceiling = isinstance(node.op, ast.MatMult)
        return ast.Call(ast.Name("ceildiv"), [node.left, node.right], []) if is_ceiling else node


def _mapping(text: str) -> IndexMap:
    with suppress(SyntaxError, RecursionError):
        if found := re.search(_STRIDED, text):
            strides = list(map(int, re.findall(r"-?\d+", found[1] or "")))
            params = axis_names(len(strides))
            return IndexMap.from_exprs(params, [dot(strides, params, int(found[2] or 0))])
        if found := re.search(rf"affine_map<\s*{_MAP}\s*>", text) or re.fullmatch(_MAP, text):
            body = re.sub(r"\w+", lambda word: _OPERATORS.get(word[0], word[0]), found[3])
            known = {*re.findall(r"\w+", f"{found[1]} {found[2] or ''}"), *_OPERATORS}
            for name in sorted(set(re.findall(r"\b[^\W\d]\w*", found[3])) - known):
                raise ParseError(f"`{name}` is no dimension or symbol of {text[:200]!r}; list it")
            outputs = ast.unparse(_Ceilings().visit(parse_python(f"[{body}]", "eval")))
            return IndexMap(f"lambda {' '.join(found[1].split())}: {outputs}")
    raise ParseError(
        f"{text[:200]!r} is no map of MLIR's; write it as affine_map<(d0)[s0] -> (d0 floordiv s0, "
        "d0 mod s0)>, or as strided<[64, 1]> with constant strides"
    )


def from_mlir(text: str) -> Layout:
    """A map's symbols become sizes."""
    shape, dtype = None, None
    if found := re.search(r"memref<((?:\d+x)*)([a-z]+)(\d+)\s*,", text):
        shape = tuple(map(int, re.findall(r"\d+", found[1])))
        with suppress(LayoutError):
            dtype = DType(_DTYPES.get(found[2], found[2]) + found[3])
    return Layout(_mapping(text), text, "MLIR's builtin attributes", shape=shape, dtype=dtype)
