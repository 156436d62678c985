"""The values in a `.lir` file that are not tensors: sizes, lists, fill values, maps and types."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from layoutir import hooks
from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr
from layoutir.arith.expr.convert import to_condition
from layoutir.arith.expr.reader import MAX_NESTING, ExprReader, NodeError
from layoutir.arith.sizes import Shape, to_shape, to_size
from layoutir.errors import LayoutError
from layoutir.ir.dtypes import DType
from layoutir.ir.indices import Indices, as_array
from layoutir.ir.maps.index_map import IndexMap
from layoutir.ir.values import bits, undef

_NAMED_VALUES = {"undef": undef, "inf": math.inf, "nan": math.nan, "newaxis": None}
_MODULES = ("lir", "layoutir", "np", "numpy", "math")
_MAX_ITEMS = 4096


class ListLiteral(tuple[Any, ...]):
    """A list. It differs from a tuple only as a key, or where index arrays stand."""


@contextmanager
def located(node: ast.AST) -> Iterator[None]:
    """Attach `node` to any error that has no place yet."""
    try:
        yield
    except LayoutError as error:
        if getattr(error, "node", None) is not None:
            raise
        raise NodeError(str(error), node) from None


def plain_name(node: ast.expr) -> str | None:
    """The name in `pad` or `lir.pad`."""
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        return node.attr if node.value.id in _MODULES else None
    return node.id if isinstance(node, ast.Name) else None


def _item_count(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.size
    return 1 + sum(map(_item_count, value)) if isinstance(value, tuple) else 1


def _written_items(node: ast.expr) -> int:
    """Names can make a short text expand without bound, but what is written out is as it is."""
    return sum(isinstance(part, ast.expr) for part in ast.walk(node))


class ArgumentReader:
    """Reads values, with the names that the file has defined so far."""

    def __init__(self, names: dict[str, Any] | None = None) -> None:
        self.names: dict[str, Any] = dict(names or {})

    def _expressions(self) -> ExprReader:
        sizes = {n: v for n, v in self.names.items() if type(v) is int or isinstance(v, Expr)}
        return ExprReader({name: ex.as_expr(value) for name, value in sizes.items()})

    def define(self, name: str, node: ast.expr) -> None:
        value = self.value(node)
        if isinstance(value, Expr) and len(str(value)) > _MAX_ITEMS:
            raise NodeError(f"`{name}` expands to more than {_MAX_ITEMS} characters", node)
        self.names[name] = value

    def value(self, node: ast.expr, depth: int = 0) -> Any:
        if depth > MAX_NESTING:
            raise NodeError(f"nested more than {MAX_NESTING} deep", node)
        with located(node):
            return self._value(node, depth + 1)

    def _value(self, node: ast.expr, depth: int) -> Any:
        name = plain_name(node)
        match node:
            case ast.Name() if node.id in self.names:
                return self.names[node.id]
            case ast.Name() | ast.Attribute() if name in _NAMED_VALUES:
                return _NAMED_VALUES[name]
            case ast.Constant(value=str(text)) if text in self.names:
                return self.names[text]
            case ast.Constant() if type(node.value) is not int:
                return node.value
            case ast.List() | ast.Tuple():
                items = tuple(self.value(item, depth) for item in node.elts)
                if _item_count(items) > _MAX_ITEMS and _item_count(items) > _written_items(node):
                    raise LayoutError(f"this list expands to more than {_MAX_ITEMS} items")
                return ListLiteral(items) if isinstance(node, ast.List) else items
            case ast.Subscript() if plain_name(node.value) == "s_":
                return self.key(node.slice)
            case ast.Slice():
                parts = (node.lower, node.upper, node.step)
                return slice(*(part and self.value(part, depth) for part in parts))
            case ast.Lambda():
                return IndexMap.from_exprs(*self._expressions().index_map(node))
            case ast.UnaryOp(op=ast.USub()):
                operand = self.value(node.operand, depth)
                if isinstance(operand, int | float | complex | Expr):
                    return -operand
            case ast.Call() if plain_name(node.func) not in ("ceildiv", "min", "max"):
                return self._call(node, depth)
        return to_size(self._expressions().integer(node), "a size")

    def _call(self, node: ast.Call, depth: int) -> Any:
        function: Callable[..., Any] | None = _FUNCTIONS.get(plain_name(node.func) or "")
        if function is None and isinstance(node.func, ast.Attribute):
            owner, method = node.func.value, node.func.attr
            if plain_name(owner) == "layouts" or getattr(owner, "attr", None) == "layouts":
                function = _FUNCTIONS["layout"] if method == "get" else None
            elif method in ("then", "inverse"):
                function = getattr(IndexMap(self.value(owner, depth)), method)
        if function is None:
            known = ", ".join(_FUNCTIONS)
            raise LayoutError(f"this function gives no value here; those that do are: {known}")
        positional = [self.value(arg, depth) for arg in node.args]
        keywords = {str(k.arg): self.value(k.value, depth) for k in node.keywords}
        try:
            return function(*positional, **keywords)
        except LayoutError:
            raise
        except (TypeError, ValueError, OverflowError) as error:
            raise LayoutError(f"bad arguments: {error}") from None

    def key(self, node: ast.expr) -> Any:
        key = self.value(node)
        return list(key) if isinstance(key, ListLiteral) else key

    def placeholder(self, param: ast.arg) -> Indices:
        """A parameter such as `rows: Indices["k"]`."""
        node = param.annotation
        if not (isinstance(node, ast.Subscript) and plain_name(node.value) == "Indices"):
            raise NodeError(
                "a chain takes tensors, then only arrays such as `g: Indices[4]`", param
            )
        with located(node):
            self.names[param.arg] = array = Indices(self.value(node.slice), param.arg)
        return array

    def condition(self, node: ast.expr) -> Expr:
        """A condition on sizes, quoted or not."""
        with located(node):
            if isinstance(node, ast.Constant | ast.Name):
                condition = to_condition(self.value(node))
                named = {
                    ex.size_var(n): v for n, v in self.names.items() if isinstance(v, int | Expr)
                }
                return ex.substitute(condition, named)
            return self._expressions().condition(node)

    def zeros(self, node: ast.expr) -> bool | tuple[str, ...]:
        """What `allow_zero` is given: True, False, or sizes, quoted or not."""
        value = self.value(node)
        names = value if isinstance(value, tuple) else (value,)
        if not (isinstance(value, bool) or all(isinstance(x, str | Expr) for x in names)):
            raise NodeError('allow_zero is True, False or a list of sizes such as ["p"]', node)
        return value if isinstance(value, bool) else tuple(map(str, names))

    def predicate(self, node: ast.expr) -> Any:
        if not isinstance(node, ast.Lambda):
            return self.value(node)
        params, reader = self._expressions().inside(node)
        return params, reader.condition(node.body)

    def tensor_type(self, node: ast.expr) -> tuple[Shape, str | None]:
        """The shape of `Tensor[...]`, and its dtype if it states one."""
        if not (isinstance(node, ast.Subscript) and plain_name(node.value) == "Tensor"):
            raise NodeError('write the type as `Tensor[(4, 8), "float32"]` or `Tensor[4, 8]`', node)
        items = list(node.slice.elts) if isinstance(node.slice, ast.Tuple) else [node.slice]
        with located(node):
            first = self.value(items[0]) if items else ()
            dtype = None
            if len(items) > 1 and (isinstance(first, tuple) or self._names_dtype(items[-1])):
                dtype = DType(self.dtype_text(items.pop()))
            extents = [self.value(item) for item in items]
            return to_shape(first if len(items) == 1 else extents), dtype

    def dtype_text(self, node: ast.expr) -> Any:
        name = plain_name(node)
        return name if name is not None and name not in self.names else self.value(node)

    def _names_dtype(self, node: ast.expr) -> bool:
        """Tells `Tensor[4, "uint8"]` from `Tensor[4, "n"]`; a misspelt dtype is not a size."""
        text = self.dtype_text(node)
        stems = (
            "float",
            "int",
            "uint",
            "bool",
            "complex",
            "bfloat",
            "fp",
            "bf16",
            "half",
            "double",
        )
        return isinstance(text, str) and text.isidentifier() and text.lower().startswith(stems)


def _array(values: Any, *, shape: Any = None) -> np.ndarray:
    array = as_array(values, "an array")
    return array if shape is None else array.reshape(shape)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "array": _array,
    "IndexMap": IndexMap,
    "layout": lambda *args, **kwargs: hooks.call("named_layout", *args, **kwargs),
    "float": float,
    "complex": complex,
    "bits": bits,
}
