"""Cancel windows: push ops on a stack, and delete any trailing run that is the identity.

This is the step that scales. A whole chain fused into one formula defeats every solver, while the
innermost pair of a chain and its way back is easy, and its removal exposes the next.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from layoutir.arith import expr as ex
from layoutir.arith.expr import TRUE, Expr
from layoutir.arith.sizes import Shape, same_shape
from layoutir.arith.solvers.domain import Domain
from layoutir.arith.solvers.search import DEFAULT_BUDGET, Budget, Point, find, probes
from layoutir.caching import cached_property
from layoutir.errors import UndecidedError
from layoutir.ir import ops
from layoutir.ir.access import Cell, cells_of, renamed
from layoutir.ir.chain import Chain
from layoutir.ir.grain import Grain
from layoutir.ir.ops import Op
from layoutir.ir.promises import Assumption, merged, promise_of, pull_back
from layoutir.ir.values import Value, undef
from layoutir.simplify.prove.cancelling_pairs import PLAIN_PAIRS
from layoutir.simplify.prove.cell_tracking import (
    CellPosition,
    carried_forward,
    index_of,
    point_at,
    trace,
)
from layoutir.simplify.prove.comparison import Comparison
from layoutir.simplify.prove.input_promises import Ledger
from layoutir.simplify.prove.verdict import Step

MAX_WINDOW = 16
_PROBES = 5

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
    """What is left of a chain, equal to it on every input that keeps the `ledger`'s promises."""

    ledger: Ledger
    ops: list[Op] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    """The place of each remaining op in the original chain."""
    steps: list[Step] = field(default_factory=list)
    spans: list[tuple[int, int]] = field(default_factory=list)
    """The places of the first and last op of each window that cancels."""
    near_misses: list[tuple[int, Point]] = field(default_factory=list)
    """Cells of the result of an op at which a window ending there only just fails to cancel."""
    _faulty: list[CellPosition] = field(default_factory=list)
    """Where the latest of those cells are now, so that wider windows fail without a solver."""

    @classmethod
    def of(cls, chain: Chain, given: Expr, budget: Budget, settled: bool = True) -> Reduction:
        ledger = Ledger(chain.input_shape, given, budget)
        ledger.name, ledger.input_shapes = chain.name, chain.input_shapes
        reduction, number = cls(ledger), 0
        for step in chain.steps:
            promise = promise_of(step)
            if promise is not None:
                name = f"op {number + 1} ({step.name})" if isinstance(step, Op) else "an assumption"
                reduction.ledger.enter(promise, reduction.ops, name)
            if isinstance(step, ops.Beside):
                # It is no op of the user's, and the other chains have proofs of their own.
                for other in filter(has_promises, step.others):
                    reduction._adopt(Reduction.of(other, given, budget))
            elif isinstance(step, Op):
                op = step.with_operands(partial(reduction._reduced_operand, number))
                reduction._push(op, number, fills_undef=False)
                number += 1
        if settled:
            reduction.ledger.settle()
        return reduction

    def _reduced_operand(self, number: int, chain: Chain) -> Chain:
        """What is left of it. Its promises and the steps of its proof become this chain's."""
        inner = Reduction.of(chain, self.ledger.given, self.ledger.budget)
        self._adopt(inner)
        self.steps += [x.reworded(f"in an operand of op {number + 1}, {x}") for x in inner.steps]
        return chain.with_steps(op.promising(None) for op in inner.ops)

    def _adopt(self, other: Reduction) -> None:
        self.ledger.conflicts += other.ledger.conflicts
        for assumption in other.named_assumptions:
            self.ledger.add(assumption)

    @property
    def named_assumptions(self) -> tuple[Assumption, ...]:
        return tuple(replace(a, source=a.source or self.ledger.name) for a in self.assumptions)

    @property
    def shape(self) -> Shape:
        return self.ledger.shape

    @property
    def assumptions(self) -> tuple[Assumption, ...]:
        return self.ledger.assumptions

    def with_undef_filled(self) -> Reduction:
        """Also cancel windows that differ from the identity only where they are undefined."""
        if not has_undef(self.ops):
            return self
        filled = Reduction(self.ledger, steps=list(self.steps), spans=list(self.spans))
        for op, number in zip(self.ops, self.numbers, strict=True):
            filled._push(op, number, fills_undef=True)
        return filled if len(filled.ops) < len(self.ops) else self

    def _push(self, op: Op, number: int, fills_undef: bool) -> None:
        self.ops.append(op)
        self.numbers.append(number)
        moved = (carried_forward(point_at(cell, {}), len(cell), [op]) for cell in self._faulty)
        self._faulty = [cell for cell in moved if cell is not None]
        plain = len(self.ops) > 1 and any(undoes(*self.ops[-2:]) for undoes in PLAIN_PAIRS)
        for start in [len(self.ops) - 2] if plain else self._plausible_starts(fills_undef):
            window = _Window(tuple(self.ops[start:]), self.ledger, start == 0, fills_undef)
            method = "the second undoes the first" if plain else self._method_for(window)
            if method is not None:
                text = f"{window.describe(self.numbers[start:])} [{method}]"
                self.steps.append(Step.resting_on(window, text))
                self.spans.append((self.numbers[start], number))
                del self.ops[start:], self.numbers[start:]
                return

    def _plausible_starts(self, fills_undef: bool) -> Iterator[int]:
        """Windows, shortest first, that keep the shape and bring a few sample cells back."""
        shape, given = self.ops[-1].output_shape, self.ledger.given
        starts = [
            start
            for start in range(max(len(self.ops) - MAX_WINDOW, 0), len(self.ops))
            if _may_agree(self.ops[start].input_shape, shape)
        ]
        if not starts:
            return
        domain, run = cells_of(shape, given), self.ops[starts[0] :]
        sizes = domain.sizes(*(x for op in run for x in (*op.sizes, *op.input_shape)))
        # At small sizes many windows are the identity by chance, so the largest are kept.
        drawn = list(probes(domain, sizes, _PROBES * (2 if sizes else 1)))[::-1]
        samples = sorted(drawn, key=lambda x: -min(map(x.__getitem__, sizes), default=0))[:_PROBES]
        excused: set[object] = {undef} if fills_undef else set()
        points = [*(point_at(cell, {}) for cell in self._faulty if not sizes), *samples]
        cells = [Cell(index_of(point, len(shape))) for point in points]
        # What each cell holds, as far back as it has been followed.
        followed: list[tuple[int, Cell | Value]] = [(len(self.ops), cell) for cell in cells]
        for start in range(len(self.ops) - 1, starts[0] - 1, -1):
            excused |= {self.ops[start].promise, *(a.value for a in self.assumptions if start == 0)}
            if start not in starts:
                continue
            window = self.ops[start:]
            for number, (stop, held) in enumerate(followed):
                if isinstance(held, Cell) and held.source is None:
                    held = trace(self.ops[start:stop], held.index, points[number])
                followed[number] = start, held
                held = renamed(held, self.ledger.name, None) if start == 0 else held
                if held != cells[number] and held not in excused:
                    break
            else:
                if shapes_agree(window[0].input_shape, shape, given, self.ledger.budget.glance()):
                    yield start

    def _method_for(self, window: _Window) -> str | None:
        """How the window was shown to be the identity, if it was."""
        try:
            outcome = window.comparison.decide(self.ledger.budget.glance())
        except UndecidedError:
            return None
        if outcome.point is not None:
            self.near_misses.append((self.numbers[-1], outcome.point))
            if not window.domain.sizes(*outcome.point):
                cell = index_of(outcome.point, len(window.domain.axes))
                self._faulty = [cell, *self._faulty][:_PROBES]
        return outcome.method if outcome.is_empty else None


def assumptions_of(chain: Chain) -> tuple[Assumption, ...]:
    """Promises pull back far more easily once what cancels before them is gone."""
    if not has_promises(chain):
        return ()
    if chain.works_on_bits:
        grain, dtypes = Grain.of([chain]), {x.name: x.dtype for x in chain.tensors}
        found = assumptions_of(grain.split(chain))
        return tuple(
            filter(None, (grain.as_written(x, dtypes[x.source or chain.name]) for x in found))
        )
    reduction = Reduction.of(chain, chain.requirement, DEFAULT_BUDGET)
    return reduction.named_assumptions if chain.inputs[1:] else reduction.assumptions


def has_promises(chain: Chain) -> bool:
    return any(map(promise_of, chain.steps)) or any(map(has_promises, chain.operands))


def _may_agree(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(
        x == y or not (isinstance(x, int) and isinstance(y, int)) for x, y in zip(a, b, strict=True)
    )


class _Window:
    """A run that may be the identity, given its own promises."""

    def __init__(
        self, run: tuple[Op, ...], ledger: Ledger, at_input: bool, fills_undef: bool
    ) -> None:
        self._run, self._given, self._fills_undef = run, ledger.given, fills_undef
        self._stated, self._name = (ledger.assumptions, ledger.name) if at_input else ((), None)

    @cached_property
    def comparison(self) -> Comparison:
        run, given = self._run, self._given
        assumed = merged([*local_assumptions(run, given), *self._stated], given)
        return Comparison(
            run[0].input_shape, run, (), assumed, given, self._fills_undef, self._name
        )

    @property
    def domain(self) -> Domain:
        return self.comparison.domain

    def as_written(self) -> Expr:
        return self.comparison.as_written()

    def describe(self, numbers: Sequence[int]) -> str:
        run = self._run
        alone = "moves nothing" if run[0].name == ops.Bitcast.name else "changes nothing"
        text = f"{describe(numbers, run)} {'cancel' if len(run) > 1 else alone}"
        case = _CASE_NAMES.get((type(run[0]), type(run[-1]))) if len(run) == 2 else None
        text += f": {case}" if case else ""
        return text + (", but for undefined cells" if self._fills_undef and has_undef(run) else "")
