"""Decide a claim: promises, requirements, shapes, windows, and then whatever is left."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field

from layoutir.arith import expr as ex
from layoutir.arith.domain import Domain
from layoutir.arith.expr import TRUE, Expr
from layoutir.arith.search import Budget, find
from layoutir.errors import UndecidedError
from layoutir.ir.promises import Assumption, merged
from layoutir.simplify.claim import Claim
from layoutir.simplify.consistency import disagreements, refuse_impossible
from layoutir.simplify.residue import Residue
from layoutir.simplify.verdict import Counterexample, Impossibility, Step
from layoutir.simplify.windows import Reduction

_SIZES_TO_REPLAY = 12


@dataclass
class Decision:
    """Proved unless there is a `counterexample` or a `doubt`."""

    claim: Claim
    budget: Budget
    steps: list[Step] = field(default_factory=list)
    assumptions: tuple[Assumption, ...] = ()
    counterexample: Counterexample | None = None
    doubt: str | None = None

    @property
    def is_proved(self) -> bool:
        return self.counterexample is None and self.doubt is None

    @classmethod
    def of(cls, claim: Claim, budget: Budget) -> Decision:
        decision = cls(claim, budget)
        try:
            decision.counterexample = decision._search()
        except UndecidedError as error:
            decision.doubt = str(error)
        return decision

    def _search(self) -> Counterexample | None:
        claim, budget = self.claim, self.budget
        refuse_impossible(claim.when, "the condition", budget)
        for chain in (claim.left, claim.right):
            refuse_impossible(chain.requirement, "the chain's requirements", budget)
        given = ex.all_of([claim.when, claim.requirement])
        left, right = (
            Reduction.of(chain, given, budget, False) for chain in (claim.left, claim.right)
        )
        left.ledger.refuse_broken_promises()
        right.ledger.refuse_broken_promises()
        self.assumptions = left.assumptions
        failure = self._on_sizes(claim.requirement, claim.when, "every op is valid")
        failure = failure or self._on_sizes(claim.shapes_agree, given, "the shapes agree")
        if failure is not None:
            return failure
        if left.ledger.put_off or right.ledger.put_off:
            with suppress(UndecidedError):
                failure = Residue(claim, left, right, (), given, budget).quick_counterexample()
            if failure is not None:
                return failure
            for ledger in (left.ledger, right.ledger):
                ledger.settle()
                ledger.refuse_broken_promises()
        self.assumptions = merged([*left.assumptions, *right.assumptions], given)
        for conflict in disagreements(self.assumptions if right.assumptions else (), given):
            conflict.refuse(budget)
        filled = left.with_undef_filled() if claim.is_identity else left
        if filled is not left:
            # Filling undefined cells can finish a proof, but a cell that then differs may be one.
            with suppress(UndecidedError):
                return self._on_cells(filled, right, given)
        return self._on_cells(left, right, given)

    def _on_sizes(self, wanted: Expr, given: Expr, statement: str) -> Counterexample | None:
        if wanted == TRUE:
            return None
        fails, domain = ex.negate(wanted), Domain(given=given)
        outcome = find(fails, domain, self.budget)
        if outcome.is_empty:
            text = f"{statement} at every size allowed [{outcome.method}]"
            self.steps.append(Step.resting_on(Impossibility(fails, domain), text))
            return None
        for _ in range(_SIZES_TO_REPLAY):
            if outcome.point is None:
                break
            if failure := self.claim.replay(outcome.point, None):
                return failure
            # A map's requirement may be stricter than need be at the smallest sizes.
            further = ex.any_of(ex.compare(">", size, n) for size, n in outcome.point.items())
            fails = ex.all_of([fails, further, *(ex.ge(size, 2) for size in outcome.point)])
            outcome = find(fails, domain, self.budget)
        raise UndecidedError(f"cannot tell whether {statement} at every size allowed")

    def _on_cells(self, left: Reduction, right: Reduction, given: Expr) -> Counterexample | None:
        finding = Residue(self.claim, left, right, self.assumptions, given, self.budget).decide()
        for reduction, side in ((left, "first"), (right, "second")):
            prefix = "" if self.claim.is_identity else f"in the {side} chain, "
            self.steps += [step.reworded(prefix + step) for step in reduction.steps]
        if isinstance(finding, Counterexample):
            return finding
        self.steps += finding
        return None
