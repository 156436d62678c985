"""Most blocks lie well inside the tensor, and get a body without the tests for its edges."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from layoutir.arith import expr as ex
from layoutir.arith.expr import FALSE, TRUE, Expr
from layoutir.arith.expr.evaluate import evaluate
from layoutir.arith.expr.intervals import is_finite
from layoutir.arith.normal.conditions import normal_test
from layoutir.arith.normal.scope import Scope
from layoutir.arith.normal.sums import of_atom
from layoutir.targets.gpu.program import (
    THREAD,
    THREADS,
    Branch,
    Part,
    Statement,
    Transfer,
    UnrolledLoop,
    block_digits,
)

_ORDERS = ("<", "<=", ">", ">=")


class _Settler:
    """Settles each test that all threads of the `usual` block answer alike, where `needs` hold."""

    def __init__(self, blocks: Sequence[Expr], usual: Mapping[Expr, int]) -> None:
        self._blocks, self._usual = set(blocks), usual
        self.needs: dict[Expr, None] = {}

    def _extremes(self, test: Expr, scope: Scope) -> list[Expr]:
        """The test at the least and at the greatest that its sides differ by, within a block."""
        weights, rest = scope.form(test.args[0] - test.args[1]).by_varying_part()
        ends = [rest, rest]
        for atom, weight in weights.items():
            indices, bounds = set(ex.variables(atom.expr, kind="index")), scope.atom_bounds(atom)
            low, high = scope.bounds(weight)
            if indices <= self._blocks:
                ends = [end + weight * of_atom(atom) for end in ends]
            elif is_finite(bounds) and (low >= 0 or high <= 0):
                ends = [
                    end + weight * n
                    for end, n in zip(ends, bounds[:: 1 if low >= 0 else -1], strict=True)
                ]
            else:
                return []
        return [ex.compare(test.op, end.to_expr(), 0) for end in ends]

    def _settled(self, test: Expr, scope: Scope) -> Expr:
        if test.op in ("and", "or"):
            return (ex.all_of if test.op == "and" else ex.any_of)(
                [self._settled(x, scope) for x in test.args]
            )
        if (
            test.op not in _ORDERS
            or ex.lookups(test)
            or self._blocks.isdisjoint(ex.variables(test))
        ):
            return test
        ends = self._extremes(test, scope)
        if len(answers := {bool(evaluate(end, self._usual)) for end in ends}) != 1:
            return test
        # The end at which it would first change decides.
        need = ends[(holds := answers.pop()) == (test.op[0] == "<")]
        self.needs[need if holds else ex.negate(need)] = None
        return TRUE if holds else FALSE

    def body(self, steps: Sequence[Statement], counts: Mapping[Expr, int]) -> list[Statement]:
        scope, found = Scope(counts, least_size=1), list[Statement]()
        for step in steps:
            if isinstance(step, UnrolledLoop):
                found.append(
                    replace(step, body=self.body(step.body, {**counts, step.var: step.count}))
                )
            elif isinstance(step, Transfer):
                found.append(replace(step, when=self._settled(step.when, scope)))
            elif not isinstance(step, Branch):
                found.append(step)
            elif (test := self._settled(step.condition, scope)) in (TRUE, FALSE):
                found += self.body(step.body if test == TRUE else step.otherwise, counts)
            else:
                found.append(
                    Branch(test, self.body(step.body, counts), self.body(step.otherwise, counts))
                )
        return found


def with_interior(part: Part, sizes: Mapping[Expr, int]) -> Part:
    """For sizes from 1. The block in the middle at the given `sizes` stands for the usual one."""
    blocks = block_digits(len(part.grid))
    middle = {
        b: (evaluate(ex.as_expr(n), sizes) - 1) // 2 for b, n in zip(blocks, part.grid, strict=True)
    }
    settler = _Settler(blocks, {**sizes, **middle})
    inner = settler.body(part.body, {THREAD: THREADS})
    scope = Scope(dict(zip(blocks, part.grid, strict=True)), least_size=1)
    is_inner = normal_test(scope, ex.all_of(settler.needs)).to_expr()
    return replace(part, body=inner if is_inner == TRUE else [Branch(is_inner, inner, part.body)])
