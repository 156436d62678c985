"""A domain: the index variables of a question with their extents, and what holds of the sizes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from layoutir.arith import expr as ex
from layoutir.arith.conditions import assume, normal_test
from layoutir.arith.expr import TRUE, Expr, IntLike
from layoutir.arith.intervals import Interval, interval_of
from layoutir.arith.normal import Scope


@dataclass(frozen=True)
class Domain:
    """Every point with `0 <= axis < extent`, at all sizes of at least 1 that meet `given`."""

    axes: tuple[Expr, ...] = ()
    extents: tuple[IntLike, ...] = ()
    given: Expr = TRUE

    def joined(self, axes: Sequence[Expr], extents: Sequence[IntLike]) -> Domain:
        return Domain((*self.axes, *axes), (*self.extents, *extents), self.given)

    def items(self) -> list[tuple[Expr, IntLike]]:
        return list(zip(self.axes, self.extents, strict=True))

    def sizes(self, *also: IntLike) -> tuple[Expr, ...]:
        found = ex.variables(self.given, *self.extents, *also, kind="size")
        return tuple(sorted(found, key=lambda size: size.leaf))

    def membership(self) -> Expr:
        """The condition for a point to belong, but for sizes being at least 1."""
        return ex.all_of([self.given, *(ex.within(axis, 0, n) for axis, n in self.items())])

    def ranges(self) -> dict[Expr, Interval]:
        return {
            axis: (0, max(interval_of(ex.as_expr(extent), {})[1] - 1, 0))
            for axis, extent in self.items()
        }

    def scope(self) -> Scope:
        scope = _scope_of_sizes(self.given).fork()
        scope.learn_axes(dict(self.items()))
        return scope


@lru_cache(maxsize=256)
def _scope_of_sizes(given: Expr) -> Scope:
    """Equations go first, so that the other conditions are learnt in the sizes that remain."""
    scope = Scope()
    for condition in ex.conjuncts(given):
        test = normal_test(scope, condition)
        if test.op == "==":
            scope.learn_equation(test.poly)
    assume(scope, normal_test(scope, given))
    return scope
