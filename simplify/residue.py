"""Decide what no window cancelled: samples and local faults first, the whole formula last."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from layoutir.arith.expr import TRUE, Expr
from layoutir.arith.search import Budget, Point, find, probes
from layoutir.errors import LayoutError, UndecidedError
from layoutir.ir.chain import Chain
from layoutir.ir.ops import Op
from layoutir.ir.promises import Assumption
from layoutir.simplify.claim import Claim, carried_forward, index_of
from layoutir.simplify.comparison import Comparison, trace
from layoutir.simplify.verdict import Counterexample, Step
from layoutir.simplify.windows import Reduction, describe, has_undef

_PROBES = 6
_NEAR_MISSES = 32

# The last steps of a proof, or a counterexample.
Finding = list[Step] | Counterexample


@dataclass(frozen=True)
class Residue:
    claim: Claim
    left: Reduction
    right: Reduction
    assumptions: tuple[Assumption, ...]
    given: Expr
    budget: Budget

    def decide(self) -> Finding:
        runs = tuple(self.left.ops), tuple(self.right.ops)
        if runs[0] == runs[1]:
            return [] if self.claim.is_identity else [Step("the same ops are left on both sides")]
        whole = Comparison(self.left.shape, *runs, self.assumptions, self.given, self.claim.is_identity)
        for point, index in self._suspects(whole):
            if failure := self._replay(point, index):
                return failure
        middle, suffix = _without_common_ends(whole)
        for comparison, after in dict.fromkeys([(middle, suffix), (whole, ())]):
            finding = (
                self._compare(comparison, after, replace(self.budget, solver_units=0))
                or self._by_undoing(comparison, after)
                or self._compare(comparison, after, self.budget)
            )
            if finding:
                return finding
        count = len(whole.left) + len(whole.right)
        raise UndecidedError(f"{count} ops did not cancel, and the solver's budget ran out on them")

    def _replay(self, point: Point, index: tuple[int, ...] | None) -> Counterexample | None:
        return None if index is None else self.claim.replay(point, index, self.assumptions)

    def _suspects(self, whole: Comparison) -> Iterator[tuple[Point, tuple[int, ...] | None]]:
        """Output cells worth a replay: samples that differ, and where local faults end up."""
        for point in probes(whole.domain, self.claim.sizes, _PROBES):
            index = index_of(point, len(whole.domain.axes))
            if trace(whole.left, index, point) != trace(whole.right, index, point):
                yield point, index
        yield from _faults(self.left, self.claim.left.ops)
        yield from _faults(self.right, self.claim.right.ops)

    def _compare(self, comparison: Comparison, after: Sequence[Op], budget: Budget) -> Finding | None:
        outcome = comparison.decide(budget)
        if outcome.point is not None:
            rank = len(comparison.domain.axes)
            return self._replay(outcome.point, carried_forward(outcome.point, rank, after))
        if not outcome.decided:
            return None
        text = "the chains agree on every cell"
        if self.claim.is_identity:
            text = f"every cell stays in place through {describe(self.left.numbers, self.left.ops)}"
        return [Step.resting_on(comparison, f"{text} [{outcome.method}]")]

    def _by_undoing(self, comparison: Comparison, after: Sequence[Op]) -> Finding | None:
        """Two runs agree if the first, then the way back of the second, cancels window by window.

        The way back must drop only cells that the first run fills as the second one does.
        """
        if not comparison.right or not all(map(_keeps_and_defines_every_cell, comparison.right)):
            return None
        with suppress(LayoutError):
            start = Chain(comparison.shape, self.claim.left.dtype)
            second = start.extended(comparison.right)
            round_trip = start.extended(comparison.left).then(second.inverse())
            reduction = Reduction.of(round_trip, self.given, self.budget)
            if not (reduction.ops or reduction.assumptions) and all(
                find(c.condition, c.domain, self.budget).is_empty for c in reduction.conflicts
            ):
                prefix = "in the first chain followed by the inverse of the second"
                padding = Step.resting_on(comparison, "so they agree on the data, and they pad alike")
                return [*(step.reworded(f"{prefix}, {step}") for step in reduction.steps), padding]
            for point, index in _faults(reduction, (*round_trip.ops, *second.ops, *after)):
                if failure := self._replay(point, index):
                    return failure
        return None


def _faults(reduction: Reduction, run: Sequence[Op]) -> Iterator[tuple[Point, tuple[int, ...] | None]]:
    """Follow the cell at which each window only just failed to the end of `run`."""
    for number, point in reduction.near_misses[-_NEAR_MISSES:]:
        yield point, carried_forward(point, len(run[number].output_shape), run[number + 1 :])


def _keeps_and_defines_every_cell(op: Op) -> bool:
    landing = op.destinations()
    return landing is not None and landing.paired == TRUE and not has_undef([op])


def _without_common_ends(whole: Comparison) -> tuple[Comparison, tuple[Op, ...]]:
    """The runs without the ops that both start and end with, and the latter."""
    left, right, suffix = list(whole.left), list(whole.right), list[Op]()
    while left and right and left[-1] == right[-1]:
        suffix.insert(0, left.pop())
        right.pop()
    while left and right and left[0] == right[0]:
        whole = replace(whole, shape=left.pop(0).output_shape, assumptions=())
        right.pop(0)
    return replace(whole, left=tuple(left), right=tuple(right)), tuple(suffix)
