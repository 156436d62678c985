"""The symbolic sizes of a Relax function. Two variables may share a name, so each gets its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvm import relax, tirx
from tvm_ffi import structural_walk

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.sizes import Shape, divisors_are_valid, same_shape, tidy_size, to_shape
from layoutir.arith.solvers.domain import Domain
from layoutir.arith.solvers.search import find
from layoutir.errors import LayoutError
from layoutir.ir.dtypes import tvm_dtype
from layoutir.ir.spans import HUGE
from layoutir.tir.expressions import all_to_tvm, from_tvm


class Sizes:
    def __init__(self) -> None:
        self.variables: dict[Expr, Any] = {}

    def _pairs(self) -> list[tuple[Any, Expr]]:
        return [(variable, size) for size, variable in self.variables.items()]

    def _note(self, variable: Any) -> None:
        if not any(variable.same_as(known) for known in self.variables.values()):
            name = str(variable.name)
            if not (name.isascii() and ex.is_name(name)):
                name = "size"
            while ex.size_var(name) in self.variables:
                name += "_"
            self.variables[ex.size_var(name)] = variable

    def read(self, node: Any, indices: Sequence[tuple[Any, Expr]] = ()) -> IntLike:
        if isinstance(node, int | tirx.IntImm):
            return int(node)

        def note(variable: Any) -> None:
            if not any(variable.same_as(index) for index, _ in indices):
                self._note(variable)

        structural_walk(node, (tirx.Var, note))
        return _without_huge_bounds(from_tvm(node, [*indices, *self._pairs()]))

    def tensor(self, ty: Any) -> tuple[Shape | None, str]:
        """The shape and dtype of a type, or no shape if it is not a tensor that chains can take."""
        if isinstance(ty, relax.TensorType) and isinstance(ty.shape, relax.ShapeExpr) and ty.dtype:
            try:
                shape = to_shape([tidy_size(self.read(n)) for n in ty.shape.values])
                return shape, tvm_dtype(str(ty.dtype.dtype))
            except LayoutError:
                pass
        return None, ""

    def write(self, shape: Sequence[IntLike]) -> list[Any]:
        return all_to_tvm(shape, self.variables)


def _without_huge_bounds(root: Expr) -> Expr:
    def visit(node: Expr, args: list[Expr]) -> Expr:
        kept = [x for x in args if not (x.op == "const" and x.leaf >= HUGE - 1)]
        return kept[0] if node.op == "min" and len(kept) == 1 else ex.rebuild(node, args)

    return ex.fold([root], visit)[0]


def are_equal(a: Shape, b: Shape) -> bool:
    """Whether `a` is `b` wherever a tensor of shape `b` exists."""
    if len(a) != len(b):
        return False
    exists = ex.all_of([divisors_are_valid(*b), *(ex.ge(n, 0) for n in b)])
    return same_shape(a, b) or find(ex.negate(ex.all_equal(a, b)), Domain(given=exists)).is_empty
