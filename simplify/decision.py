"""Decide a claim: requirements, shapes, promises, windows, and then whatever is left."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from layoutir.arith import expr as ex
from layoutir.arith.domain import Domain
from layoutir.arith.expr import FALSE, TRUE, Expr
from layoutir.arith.search import Budget, Point, find, probes
from layoutir.errors import LayoutError, UndecidedError
from layoutir.ir.chain import Chain
from layoutir.ir.ops import Op
from layoutir.ir.promises import Assumption, merged
from layoutir.simplify.claim import Claim, carried_forward, index_of
from layoutir.simplify.comparison import Comparison, trace
from layoutir.simplify.consistency import disagreements, refuse_impossible
from layoutir.simplify.verdict import Counterexample, Step
from layoutir.simplify.windows import Reduction, describe, has_undef, obligation_of

_PROBES = 6
_NEAR_MISSES = 32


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
        left, right = (Reduction.of(chain, given, budget) for chain in (claim.left, claim.right))
        for conflict in (*left.conflicts, *right.conflicts):
            conflict.refuse(budget)
        for reduction in (left, right):
            for conflict in disagreements(reduction.assumptions, given):
                conflict.refuse(budget)
        self.assumptions = left.assumptions
        failure = self._on_sizes(claim.requirement, claim.when, "every op is valid")
        failure = failure or self._on_sizes(claim.shapes_agree, given, "the shapes agree")
        if failure is not None:
            return failure
        self.assumptions = merged([*left.assumptions, *right.assumptions], given)
        for conflict in disagreements(self.assumptions if right.assumptions else (), given):
            conflict.refuse(budget)
        return self._on_cells(left, right, given)

    def _on_sizes(self, wanted: Expr, given: Expr, statement: str) -> Counterexample | None:
        if wanted == TRUE:
            return None
        domain = Domain(given=given)
        outcome = find(ex.negate(wanted), domain, self.budget)
        if outcome.is_empty:
            step = Step(f"{statement} at every size allowed [{outcome.method}]")
            self.steps.append(step.resting_on(partial(_as_is, ex.negate(wanted), domain)))
            return None
        failure = None if outcome.point is None else self.claim.replay(outcome.point, None)
        if failure is None:
            raise UndecidedError(f"cannot tell whether {statement} at every size allowed")
        return failure

    def _on_cells(self, left: Reduction, right: Reduction, given: Expr) -> Counterexample | None:
        before = list(self.steps)
        # Filling undefined cells can finish a proof, but a cell that then differs may be one.
        filled = left.with_undef_filled() if self.claim.is_identity else left
        for attempt in [filled] if filled is left else [filled, left]:
            self.steps = [
                *before,
                *self._labelled(attempt.steps, "first"),
                *self._labelled(right.steps, "second"),
            ]
            try:
                return self._on_residue(attempt, right, given)
            except UndecidedError:
                if attempt is left:
                    raise
        raise AssertionError("the last attempt returns or raises")

    def _labelled(self, steps: Sequence[Step], side: str) -> list[Step]:
        if self.claim.is_identity:
            return list(steps)
        return [step.reworded(f"in the {side} chain, {step}") for step in steps]

    def _on_residue(self, left: Reduction, right: Reduction, given: Expr) -> Counterexample | None:
        claim = self.claim
        whole = Comparison(
            left.shape,
            tuple(left.ops),
            tuple(right.ops),
            self.assumptions,
            given,
            claim.is_identity,
        )
        if whole.left == whole.right:
            if not (claim.is_identity and left.steps):
                text = (
                    "the chain has no ops"
                    if claim.is_identity
                    else "the same ops are left on both sides"
                )
                self.steps.append(Step(text).resting_on(partial(_as_is, FALSE, Domain())))
            return None
        for point, index in self._suspects(whole, left, right):
            if index is not None and (failure := claim.replay(point, index, self.assumptions)):
                return failure
        subject = (
            f"{describe(left.numbers, left.ops)} together leave"
            if claim.is_identity
            else "the chains agree on"
        )
        subject += " every cell in place" if claim.is_identity else " every cell"
        middle, suffix = _without_common_ends(whole)
        for comparison, after in (
            [(whole, ())] if middle is None else [(middle, suffix), (whole, ())]
        ):
            outcome = comparison.decide(replace(self.budget, solver_units=0))
            if not outcome.decided and comparison.right:
                if (failure := self._by_undoing(comparison, after)) is not None or self._undone:
                    return failure
            outcome = outcome if outcome.decided else comparison.decide(self.budget)
            if outcome.is_empty:
                self.steps.append(
                    Step(f"{subject} [{outcome.method}]").resting_on(
                        partial(obligation_of, comparison)
                    )
                )
                return None
            if outcome.point is not None:
                index = carried_forward(outcome.point, len(comparison.domain.axes), after)
                if failure := claim.replay(outcome.point, index, self.assumptions):
                    return failure
        raise UndecidedError(
            f"{len(whole.left) + len(whole.right)} ops did not cancel, and the solver's budget ran out on them"
        )

    _undone = False

    def _by_undoing(self, comparison: Comparison, after: Sequence[Op]) -> Counterexample | None:
        """Two runs agree if the first, then the way back of the second, cancels window by window.

        The way back must drop only cells that the first run fills as the second one does.
        """
        try:
            start = Chain(comparison.shape, self.claim.left.dtype)
            second = start.extended(comparison.right)
            if not all(_keeps_and_defines_every_cell(op) for op in second.ops):
                return None
            round_trip = start.extended(comparison.left).then(second.inverse())
            reduction = Reduction.of(round_trip, comparison.given, self.budget)
        except LayoutError:
            return None
        conflicts = [(c, find(c.condition, c.domain, self.budget)) for c in reduction.conflicts]
        if (
            not reduction.ops
            and not reduction.assumptions
            and all(o.is_empty for _, o in conflicts)
        ):
            prefix = "in the first chain followed by the inverse of the second"
            self.steps += [step.reworded(f"{prefix}, {step}") for step in reduction.steps]
            self._undone = True
            return None
        for number, point in reduction.near_misses[-_NEAR_MISSES:]:
            rest = (*round_trip.ops[number + 1 :], *second.ops, *after)
            index = carried_forward(point, len(round_trip.ops[number].output_shape), rest)
            if failure := self.claim.replay(point, index, self.assumptions):
                return failure
        return None

    def _suspects(
        self, whole: Comparison, left: Reduction, right: Reduction
    ) -> Iterator[tuple[Point, tuple[int, ...] | None]]:
        """Output cells worth a replay: samples that differ, and where local faults end up."""
        domain = whole.domain
        for point in probes(domain, self.claim.sizes, _PROBES):
            index = index_of(point, len(domain.axes))
            if trace(whole.left, index, point) != trace(whole.right, index, point):
                yield point, index
        for reduction, chain in ((left, self.claim.left), (right, self.claim.right)):
            for number, point in reduction.near_misses[-_NEAR_MISSES:]:
                rank = len(chain.ops[number].output_shape)
                yield point, carried_forward(point, rank, chain.ops[number + 1 :])


def _as_is(condition: Expr, domain: Domain) -> tuple[Expr, Domain]:
    return condition, domain


def _keeps_and_defines_every_cell(op: Op) -> bool:
    landing = op.destinations()
    return landing is not None and landing.paired == TRUE and not has_undef([op])


def _without_common_ends(whole: Comparison) -> tuple[Comparison | None, tuple[Op, ...]]:
    """The runs without the ops that both start and end with, and the latter."""
    left, right, shape = list(whole.left), list(whole.right), whole.shape
    suffix: list[Op] = []
    while left and right and left[-1] == right[-1]:
        suffix.insert(0, left.pop())
        right.pop()
    assumptions = whole.assumptions
    while left and right and left[0] == right[0]:
        shape, assumptions = left.pop(0).output_shape, ()
        right.pop(0)
    if len(left) == len(whole.left):
        return None, ()
    return replace(
        whole, shape=shape, left=tuple(left), right=tuple(right), assumptions=assumptions
    ), tuple(suffix)
