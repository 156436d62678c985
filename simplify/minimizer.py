"""`minimize`: cancel windows, then replace runs by shorter guesses that are proved equal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from layoutir.arith import expr as ex
from layoutir.arith.convert import to_condition
from layoutir.arith.domain import Domain
from layoutir.arith.expr import Expr
from layoutir.arith.search import Budget, find, probes
from layoutir.errors import LayoutError, UndecidedError
from layoutir.ir import ops
from layoutir.ir.access import Case, cells_of
from layoutir.ir.chain import Chain
from layoutir.ir.ops import Op
from layoutir.ir.promises import Assumption, merged, promise_of, pull_back
from layoutir.ir.values import Constant, undef
from layoutir.simplify.candidates import GUESSES, Run
from layoutir.simplify.claim import index_of, with_promises
from layoutir.simplify.comparison import Comparison, trace
from layoutir.simplify.consistency import disagreements, refuse_impossible
from layoutir.simplify.prover import check_chain, to_budget
from layoutir.simplify.windows import Reduction, local_assumptions, shapes_agree

_MAX_RUN = 5
_PROBES = 6


def minimize(chain: Chain, when: Any = None, *, budget: int | Budget | None = None) -> Chain:
    """The shortest equivalent chain found: no ops for an identity, and never more than before.

    It may put anything in undefined cells. The result keeps the chain's assumptions and
    requirements, and also requires `when`.

    >>> from layoutir import Chain
    >>> print(minimize(Chain((4,)).pad([(1, 0)]).pad([(1, 2)])))
    def chain(x: Tensor[(4,), "float32"]):
        x = pad(x, [[2, 2]], pad_value=0)  # (8,)
        return x
    """
    check_chain(chain, "minimize")
    chain, limits = chain.restricted_to(to_condition(when)), to_budget(budget)
    try:
        refuse_impossible(chain.requirement, "the chain's requirements", limits)
        while len((shorter := _shortened(chain, limits)).ops) < len(chain.ops):
            chain = shorter
    except UndecidedError:
        pass
    return chain


def _shortened(chain: Chain, budget: Budget) -> Chain:
    given = chain.requirement
    reduction = Reduction.of(chain, given, budget)
    for conflict in (*reduction.conflicts, *disagreements(reduction.assumptions, given)):
        conflict.refuse(budget)
    search = _Search(Chain(chain.input_shape, chain.dtype), reduction.assumptions, given, budget)
    if search.proves(reduction.ops, [], at_input=True, budget=budget):
        return search.finished([]) or chain
    left = reduction.with_undef_filled().ops
    return search.finished(search.merged(left)) or search.finished(left) or chain


@dataclass(frozen=True)
class _Search:
    start: Chain
    assumptions: tuple[Assumption, ...]
    given: Expr
    budget: Budget

    @property
    def _glance(self) -> Budget:
        return replace(self.budget, solver_units=self.budget.solver_units // 16)

    def _never(self, condition: Expr, domain: Domain) -> bool:
        return find(condition, domain, self._glance).is_empty

    def merged(self, run: Sequence[Op]) -> list[Op]:
        stack: list[Op] = []
        pending = list(reversed(run))
        while pending:
            stack.append(pending.pop())
            for start in range(len(stack) - 2, max(len(stack) - _MAX_RUN, 0) - 1, -1):
                window = stack[start:]
                proved = (
                    g
                    for g in self._guesses(window)
                    if self.proves(window, g, start == 0, self._glance)
                )
                shorter = next(proved, None)
                if shorter is not None:
                    del stack[start:]
                    pending += reversed(shorter)
                    break
        return stack

    def _guesses(self, window: Sequence[Op]) -> Iterator[list[Op]]:
        yield []
        run = Run(tuple(window), self.given)
        for guess in GUESSES:
            try:
                yield from (found for found in guess(run) if len(found) < len(window))
            except LayoutError:
                continue

    def proves(self, old: Sequence[Op], new: Sequence[Op], at_input: bool, budget: Budget) -> bool:
        """Whether `new` is valid wherever the chain is, and may stand for `old`."""
        if not old:
            return not new
        source, target = old[0].input_shape, old[-1].output_shape
        invalid = ex.negate(ex.all_of(op.requirement for op in new))
        if not (
            shapes_agree(target, new[-1].output_shape if new else source, self.given, self._glance)
            and self._never(invalid, Domain(given=self.given))
        ):
            return False
        domain = cells_of(target, self.given)
        sizes = domain.sizes(*source, *(size for op in (*old, *new) for size in op.sizes()))
        try:
            known = merged(
                [*local_assumptions(old, self.given), *(self.assumptions if at_input else ())]
            )
            for point in probes(domain, sizes, _PROBES):
                a, b = (trace(side, index_of(point, len(target)), point) for side in (old, new))
                if a is not undef and with_promises(a, known, point) != with_promises(
                    b, known, point
                ):
                    return False
        except LayoutError:
            return False
        comparison = Comparison(source, tuple(old), tuple(new), known, self.given, fills_undef=True)
        return comparison.decide(budget).is_empty

    def finished(self, run: Sequence[Op]) -> Chain | None:
        """A chain of these ops that has exactly the original assumptions and requirements."""
        try:
            kept: list[Op] = []
            for op in self.start.extended(run).ops:
                kept.append(self._with_valid_promise(op, kept))
            implied = {
                a.value: a.region.condition for a in merged(local_assumptions(kept, self.given))
            }
            stated = [a for a in self.assumptions if not self._covers(implied, a)]
            result = self.start.extended([*stated, *kept])
        except LayoutError:
            return None
        if not self._never(ex.negate(result.requirement), Domain(given=self.given)):
            return None
        return result.restricted_to(self.given)

    def _covers(self, regions: dict[Constant, Expr], assumption: Assumption) -> bool:
        outside = ex.negate(regions.get(assumption.value, ex.FALSE))
        cells = cells_of(self.start.input_shape, self.given)
        return self._never(ex.all_of([assumption.region.condition, outside]), cells)

    def _with_valid_promise(self, op: Op, before: Sequence[Op]) -> Op:
        """`op` with a promise that the original assumptions imply, if there is one, else none."""
        if not isinstance(op, ops.Crop | ops.InverseTransform):
            return op
        regions = {a.value: a.region.condition for a in self.assumptions}
        for value in [op.promise] if op.promise else list(regions):
            promising = op.promising(value)
            promise, fills = promise_of(promising), list[tuple[Op, Case]]()
            assert promise is not None
            pulled = pull_back(
                promise, before, self.given, lambda *fill, into=fills: into.append(fill)
            )
            unbroken = (
                fill.result == value
                or self._never(fill.guard, cells_of(filler.output_shape, self.given))
                for filler, fill in fills
            )
            if (self._covers(regions, pulled) if pulled else op.promise) and all(unbroken):
                return promising
        return op.promising(None)
