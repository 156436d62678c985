"""The exact condition on sizes under which a claim holds, whatever its `when` says.

With constant tiles, isl projects the failing cells onto the sizes, which is exact but often ugly.
With products of sizes there is no such method. Either way a short formula is fitted to examples,
and given out only once it is proved both sufficient and necessary.
"""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Iterator
from dataclasses import replace

from layoutir.arith import expr as ex
from layoutir.arith import isl_bridge
from layoutir.arith.conditions import simplify_condition
from layoutir.arith.domain import Domain
from layoutir.arith.evaluate import evaluate
from layoutir.arith.expr import FALSE, TRUE, Expr, IntLike
from layoutir.arith.listing import small_sizes
from layoutir.arith.projection import exists
from layoutir.arith.search import Budget, Point, find
from layoutir.arith.sizes import divisors_are_valid
from layoutir.errors import LayoutError, UndecidedError
from layoutir.ir.access import at
from layoutir.ir.promises import merged
from layoutir.simplify.claim import Claim
from layoutir.simplify.comparison import Comparison
from layoutir.simplify.consistency import disagreements
from layoutir.simplify.decision import Decision
from layoutir.simplify.formulas import Example, fit, plain_conditions
from layoutir.simplify.windows import Reduction

_ROUNDS = 24
_SHORT_NODES = 5
_CHEAP_EXAMPLES = 128
_DECIDED_EXAMPLES = 27


def exact_condition(claim: Claim, budget: Budget) -> Expr | None:
    try:
        found = _Search(replace(claim, when=TRUE), budget).condition()
        if found is None:
            return None
        # Python evaluates the text from the left, and must not meet a division by 0.
        safe = simplify_condition(Domain().scope(), divisors_are_valid(found))
        is_implied = find(ex.all_of([found, ex.negate(safe)]), Domain(), budget).is_empty
        return ex.all_of([safe, found]) if is_implied else None
    except LayoutError:
        return None


class _Search:
    def __init__(self, claim: Claim, budget: Budget) -> None:
        self._claim, self._budget = claim, budget.glance()
        self._valid = ex.all_of([claim.requirement, claim.shapes_agree])
        self._failures: list[tuple[Expr, Domain]] = []
        """At valid sizes, the claim fails exactly if some cell meets one of these."""
        self._witnesses: list[tuple[IntLike, ...]] = []

    def condition(self) -> Expr | None:
        if find(self._valid, Domain(), self._budget).is_empty:
            projected: Expr | None = FALSE
        else:
            self._collect_failures()
            projected = self._projected()
        examples = [
            (point, self._holds_at(point)) for point in self._first_sizes(_DECIDED_EXAMPLES)
        ]
        if projected is None:
            return self._fitted(examples, [], self._disproof)
        # A map's requirement may be stricter than need be, and then no formula here is exact.
        if any(bool(evaluate(projected, point)) != holds for point, holds in examples):
            return None
        examples += [(p, bool(evaluate(projected, p))) for p in self._spread_sizes()]

        def disproof(guess: Expr) -> Example | None:
            for a, b, holds in ((guess, projected, False), (projected, guess, True)):
                point = self._size_meeting(ex.all_of([a, ex.negate(b)]))
                if point is not None:
                    return point, holds
            return None

        try:
            fitted = self._fitted(examples, [projected], disproof)
        except UndecidedError:
            fitted = None
        return projected if fitted is None or len(str(fitted)) > len(str(projected)) + 8 else fitted

    def _collect_failures(self) -> None:
        claim, given = self._claim, self._valid
        left, right = (Reduction.of(c, given, self._budget) for c in (claim.left, claim.right))
        assumed = merged([*left.assumptions, *right.assumptions], given)
        runs = tuple(left.ops), tuple(right.ops)
        comparison = Comparison(left.shape, *runs, assumed, given, claim.is_identity)
        conflicts = [
            *left.ledger.conflicts,
            *right.ledger.conflicts,
            *disagreements(assumed, given),
        ]
        self._failures = [(comparison.in_normal_form(), comparison.domain)]
        for conflict in conflicts:
            if not find(conflict.condition, conflict.domain, self._budget).is_empty:
                self._failures.append((conflict.condition, conflict.domain))

    def _projected(self) -> Expr | None:
        sizes = Domain(given=self._valid)
        try:
            fails = [
                FALSE if find(bad, cells, self._budget).is_empty else exists(bad, sizes, cells)
                for bad, cells in self._failures
            ]
        except UndecidedError:
            return None
        holds = ex.all_of([self._valid, ex.negate(ex.any_of(fails))])
        tidier = isl_bridge.project(holds, Domain(), Domain())
        forms = [simplify_condition(Domain().scope(), x) for x in (holds, tidier) if x is not None]
        return min(forms, key=lambda form: len(str(form)))

    def _first_sizes(self, count: int) -> Iterator[Point]:
        return itertools.islice(
            small_sizes(self._claim.sizes), count if self._claim.sizes[1:] else 12
        )

    def _spread_sizes(self) -> Iterator[Point]:
        rng = random.Random(0)
        for _ in range(_CHEAP_EXAMPLES):
            yield {size: rng.randint(1, rng.choice([2, 8, 48])) for size in self._claim.sizes}

    def _size_meeting(self, condition: Expr) -> Point | None:
        outcome = find(condition, Domain(), self._budget)
        if not outcome.decided:
            raise UndecidedError("the solver's budget ran out")
        return (
            None
            if outcome.point is None
            else {s: outcome.point.get(s, 1) for s in self._claim.sizes}
        )

    def _holds_at(self, point: Point) -> bool:
        """Decide the claim at constant sizes."""
        claim = self._claim
        try:
            fixed = replace(
                claim, left=claim.left.with_sizes(point), right=claim.right.with_sizes(point)
            )
            decision = Decision.of(fixed, self._budget)
        except UndecidedError:
            raise
        except LayoutError:
            return False
        if decision.doubt is not None:
            raise UndecidedError(decision.doubt)
        return decision.is_proved

    def _fitted(
        self,
        examples: list[Example],
        sources: list[Expr],
        disproof: Callable[[Expr], Example | None],
    ) -> Expr | None:
        sources = [self._valid, *sources, *(bad for bad, _ in self._failures)]
        for op in (*self._claim.left.ops, *self._claim.right.ops):
            sources += map(ex.as_expr, op.output_shape)
        for attempt in range(_ROUNDS):
            conditions = plain_conditions(self._claim.sizes, sources, examples)
            short = [c for c in conditions if len(list(ex.walk(c))) <= _SHORT_NODES]
            guess = fit(short, examples) if attempt < _ROUNDS // 4 else None
            guess = fit(conditions, examples) if guess is None else guess
            example = None if guess is None else disproof(guess)
            if example is None:
                return guess
            examples.append(example)
        return None

    def _disproof(self, guess: Expr) -> Example | None:
        """Sizes at which `guess` is wrong, or None once it is proved exact."""
        if guess != FALSE:
            decision = Decision.of(replace(self._claim, when=guess), self._budget)
            if decision.doubt is not None:
                raise UndecidedError(decision.doubt)
            if decision.counterexample is not None:
                return {s: decision.counterexample.sizes[s.leaf] for s in self._claim.sizes}, False
        bad, cells = self._failures[0]
        for _ in range(_ROUNDS):
            # Outside the guess, one of the witnesses must always be a cell that differs.
            shown = ex.all_of([cells.membership(), bad])
            unshown = (ex.negate(ex.substitute(shown, at(cell))) for cell in self._witnesses)
            point = self._size_meeting(ex.all_of([self._valid, ex.negate(guess), *unshown]))
            if point is None:
                return None
            if self._holds_at(point):
                return point, True
            found = find(ex.substitute(bad, point), _at_sizes(cells, point), self._budget).point
            if found is None:
                break
            self._witnesses += _generalised([found[axis] for axis in cells.axes], cells, point)
        raise UndecidedError("found no cells that show every failure")


def _at_sizes(cells: Domain, point: Point) -> Domain:
    return Domain(
        cells.axes, tuple(evaluate(ex.as_expr(extent), point) for extent in cells.extents)
    )


def _generalised(cell: list[int], cells: Domain, point: Point) -> list[tuple[IntLike, ...]]:
    """The cell as it is; with each index that is a size as that size; and the last cell."""
    named = {value: size for size, value in point.items() if value > 1}
    extents = [evaluate(ex.as_expr(extent), point) for extent in cells.extents]
    pairs = list(zip(cell, cells.extents, extents, strict=True))
    return [
        tuple(cell),
        tuple(named.get(i, i) for i in cell),
        tuple(extent - (n - i) if i else 0 for i, extent, n in pairs),
        tuple(extent - 1 for extent in cells.extents),
    ]
