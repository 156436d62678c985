"""Cancel windows: push ops on a stack, and delete any trailing run that is the identity.

This is the step that scales. A whole chain fused into one formula defeats every solver, while the
innermost pair of a chain and its way back is easy, and its removal exposes the next.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from layoutir.arith import expr as ex
from layoutir.arith.domain import Domain
from layoutir.arith.expr import TRUE, Expr
from layoutir.arith.search import Budget, Point, find, probes
from layoutir.arith.sizes import Shape, same_shape
from layoutir.errors import LayoutError, UndecidedError
from layoutir.ir import ops
from layoutir.ir.access import Case, Cell, axes, cells_of
from layoutir.ir.chain import Chain
from layoutir.ir.ops import Op
from layoutir.ir.promises import Assumption, merged, promise_of, pull_back
from layoutir.ir.values import undef
from layoutir.simplify.comparison import Comparison
from layoutir.simplify.consistency import Conflict, disagreements
from layoutir.simplify.verdict import Step

MAX_WINDOW = 16
_PROBES = 8

_CASE_NAMES = {
    (ops.Transform, ops.Transform): "two transforms that compose to the identity",
    (ops.InverseTransform, ops.InverseTransform): "two inverses that compose to the identity",
    (ops.InverseTransform, ops.Transform): "an inverse, then a transform that agrees with it",
    (ops.Transform, ops.InverseTransform): "a transform, then an inverse that agrees with it",
}


def shapes_agree(a: Shape, b: Shape, given: Expr, budget: Budget) -> bool:
    if len(a) != len(b) or a == b:
        return a == b
    differ = ex.negate(ex.all_equal(a, b))
    return differ != TRUE and (
        same_shape(a, b) or find(differ, Domain(given=given), budget).is_empty
    )


def has_undef(run: Sequence[Op]) -> bool:
    return any(case.result is undef for op in run for case in op.access.cases)


def local_assumptions(run: Sequence[Op], given: Expr) -> list[Assumption | None]:
    """The promises of `run`, as assumptions about the tensor that it receives."""
    promises = ((promise_of(op), run[:position]) for position, op in enumerate(run))
    return [pull_back(promise, before, given) for promise, before in promises if promise]


def describe(numbers: Sequence[int], run: Sequence[Op]) -> str:
    """`ops 2 and 3 (pad, crop)`, counting from 1."""
    *first, last = (number + 1 for number in numbers)
    which = f"ops {', '.join(map(str, first))} and {last}" if first else f"op {last}"
    if len(run) > 6:
        return f"the {len(run)} ops left between {first[0]} and {last}"
    return f"{which} ({', '.join(op.name for op in run)})"


@dataclass
class Reduction:
    """What is left of a chain, equal to it on every input that meets `assumptions`."""

    shape: Shape
    given: Expr
    budget: Budget
    ops: list[Op] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    """The place of each remaining op in the original chain."""
    assumptions: tuple[Assumption, ...] = ()
    conflicts: list[Conflict] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    near_misses: list[tuple[int, Point]] = field(default_factory=list)
    """Cells of the result of an op at which a window ending there only just fails to cancel."""

    @classmethod
    def of(cls, chain: Chain, given: Expr, budget: Budget) -> Reduction:
        reduction, number = cls(chain.input_shape, given, budget), 0
        for step in chain.steps:
            promise = promise_of(step)
            if promise is not None:
                name = f"op {number + 1} ({step.name})" if isinstance(step, Op) else "an assumption"
                reduction._take_promise(promise, name)
            if isinstance(step, Op):
                reduction._push(step, number, fills_undef=False)
                number += 1
        return reduction

    def with_undef_filled(self) -> Reduction:
        """Also cancel windows that differ from the identity only where they are undefined."""
        if not has_undef(self.ops):
            return self
        filled = replace(self, ops=[], numbers=[], steps=list(self.steps), near_misses=[])
        for op, number in zip(self.ops, self.numbers, strict=True):
            filled._push(op, number, fills_undef=True)
        return filled if len(filled.ops) < len(self.ops) else self

    def refuse_broken_promises(self) -> None:
        for conflict in (*self.conflicts, *disagreements(self.assumptions, self.given)):
            conflict.refuse(self.budget)

    def _take_promise(self, promise: Assumption, name: str) -> None:
        fills: list[tuple[Op, Case]] = []
        pulled = pull_back(promise, self.ops, self.given, fills)
        for op, fill in fills:
            if fill.result != promise.value:
                complaint = (
                    f"{name} promises {promise.value}, but an earlier {op.name} "
                    f"puts {fill.result} there, in its cell {{cell}}"
                )
                domain = cells_of(op.output_shape, self.given)
                self.conflicts.append(Conflict(fill.guard, domain, complaint))
        cells, budget = cells_of(self.shape, self.given), self.budget.glance()
        if pulled is not None and not find(pulled.region.condition, cells, budget).is_empty:
            self.assumptions = merged([*self.assumptions, pulled], self.given)

    def _push(self, op: Op, number: int, fills_undef: bool) -> None:
        self.ops.append(op)
        self.numbers.append(number)
        for start in self._plausible_starts(fills_undef):
            step = self._cancellation(start, fills_undef)
            if step is not None:
                self.steps.append(step)
                del self.ops[start:], self.numbers[start:]
                return

    def _plausible_starts(self, fills_undef: bool) -> Iterator[int]:
        """Windows, shortest first, that keep the shape and bring a few sample cells back."""
        shape = self.ops[-1].output_shape
        starts = [
            start
            for start in range(max(len(self.ops) - MAX_WINDOW, 0), len(self.ops))
            if len(self.ops[start].input_shape) == len(shape)
            and ex.all_equal(self.ops[start].input_shape, shape) != ex.FALSE
        ]
        if not starts:
            return
        domain = cells_of(shape, self.given)
        sizes = domain.sizes(
            *(x for op in self.ops[starts[0] :] for x in (*op.sizes(), *op.input_shape))
        )
        points = list(probes(domain, sizes, _PROBES))[-_PROBES:]
        homes = [Cell(tuple(point[axis] for axis in axes(len(shape)))) for point in points]
        held: list[Cell | object] = list(homes)
        excused: set[object] = {undef} if fills_undef else set()
        for start in range(len(self.ops) - 1, starts[0] - 1, -1):
            op = self.ops[start]
            try:
                held = [
                    op.access.value_at(x.index, point) if isinstance(x, Cell) else x
                    for x, point in zip(held, points, strict=True)
                ]
            except LayoutError:
                return
            excused |= {op.promise, *(a.value for a in self.assumptions if start == 0)}
            if (
                start in starts
                and all(x == home or x in excused for x, home in zip(held, homes, strict=True))
                and shapes_agree(op.input_shape, shape, self.given, self.budget.glance())
            ):
                yield start

    def _cancellation(self, start: int, fills_undef: bool) -> Step | None:
        run = tuple(self.ops[start:])
        try:
            known = [*local_assumptions(run, self.given), *(self.assumptions if start == 0 else ())]
        except UndecidedError:
            return None
        assumed = merged(known, self.given)
        comparison = Comparison(run[0].input_shape, run, (), assumed, self.given, fills_undef)
        method = "the same map both ways"
        if not _undo_each_other(run):
            outcome = comparison.decide(self.budget.glance())
            if outcome.point is not None:
                self.near_misses.append((self.numbers[-1], outcome.point))
            if not outcome.is_empty:
                return None
            method = outcome.method
        verb = "cancel" if len(run) > 1 else "changes nothing"
        case = _CASE_NAMES.get((type(run[0]), type(run[-1]))) if len(run) == 2 else None
        text = f"{describe(self.numbers[start:], run)} {verb}{f': {case}' if case else ''}"
        if fills_undef and has_undef(run):
            text += ", but for undefined cells"
        return Step.resting_on(comparison, f"{text} [{method}]")


def _undo_each_other(run: Sequence[Op]) -> bool:
    """A placement pairs cells one to one, so going both ways through one needs no search."""
    match run:
        case (ops.Transform() as out, ops.InverseTransform() as back):
            return out.placement == back.placement
        case (ops.InverseTransform() as back, ops.Transform() as out):
            refills = back.promise is not None and back.promise == out.pad_value
            return out.placement == back.placement and (
                refills or out.placement.physical.paired == TRUE
            )
    return False
