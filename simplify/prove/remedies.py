"""What would make a refuted claim true: a condition on its sizes, or a promise about its input."""

from __future__ import annotations

from dataclasses import dataclass, replace

from layoutir.arith import expr as ex
from layoutir.arith.solvers.search import Budget, find
from layoutir.errors import LayoutError
from layoutir.ir.access import cells_of
from layoutir.ir.promises import Assumption, merged, pull_back
from layoutir.ir.region import Region
from layoutir.ir.values import Constant
from layoutir.simplify.prove.claim import Equation
from layoutir.simplify.prove.comparison import by_result, composed
from layoutir.simplify.prove.decision import Decision, failure_at_zero
from layoutir.simplify.prove.size_conditions import exact_condition
from layoutir.simplify.prove.verdict import Counterexample, Remedies
from layoutir.simplify.prove.windows import Reduction

# A promise pulled back through more ops than this is no formula that anyone could act on.
_MOST_OPS = 16


@dataclass(frozen=True)
class ClaimRemedies(Remedies):
    claim: Equation
    budget: Budget
    failure: Counterexample | None
    invalid: Counterexample | None

    def fails_at_zero(self) -> Counterexample | None:
        return failure_at_zero(self.claim, self.budget.glance())

    def unmet_requirement(self) -> str | None:
        if self.invalid is None:
            return None
        chains = self.claim.left, self.claim.right
        needed = ex.all_of(part for chain in chains for part in chain.requirements)
        where = "" if self.invalid is self.failure else f": {self.invalid}"
        return f"it needs {needed}{where}"

    def holds_if(self) -> str | None:
        if not (self.claim.left.sizes or self.claim.right.sizes):
            return "False"
        if any(op.picks for op in (*self.claim.left.ops, *self.claim.right.ops)):
            return None
        condition = exact_condition(self.claim, self.budget)
        return None if condition is None else str(condition)

    def missing_assumptions(self) -> tuple[Assumption, ...]:
        """Promise each cell that one side reads where the other fills, and see if that helps."""
        if self.failure is None or self.failure.index is None:
            return ()
        if self.claim.left.operands or self.claim.right.operands:
            return ()
        if not any(op.access.cases[1:] for op in (*self.claim.left.ops, *self.claim.right.ops)):
            return ()
        claim = replace(self.claim, when=ex.all_of([self.claim.when, self.claim.requirement]))
        given = claim.given
        try:
            sides = [Reduction.of(c, given, self.budget, False) for c in (claim.left, claim.right)]
            if any(side.ledger.put_off or len(side.ops) > _MOST_OPS for side in sides):
                return ()
            wanted = [
                pull_back(
                    Assumption(Region(claim.left.output_shape, cells), value), reader.ops, given
                )
                for filler, reader in (sides, sides[::-1])
                for value, cells in by_result(composed(filler.shape, filler.ops)).items()
                if isinstance(value, Constant)
            ]
            known = {
                a.value: a.region.condition for a in merged(a for s in sides for a in s.assumptions)
            }
            missing = tuple(
                a
                for a in merged(wanted, given)
                if not find(
                    ex.all_of([a.region.condition, ex.negate(known.get(a.value, ex.FALSE))]),
                    cells_of(a.region.shape, given),
                ).is_empty
            )
            if not missing:
                return ()
            mended = claim.left.start.extended(missing).then(claim.left)
            return (
                claim.in_own_words(missing)
                if Decision.of(replace(claim, left=mended), self.budget.glance()).is_proved
                else ()
            )
        except LayoutError:
            return ()
