"""Promises about what cells hold, and how they pull back to a chain's input."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from layoutir.arith import expr as ex
from layoutir.arith.conditions import normal_test
from layoutir.arith.domain import Domain
from layoutir.arith.expr import FALSE, TRUE, Expr
from layoutir.arith.projection import exists
from layoutir.errors import LayoutError
from layoutir.ir.access import Case, Read, at, axes, cells_of
from layoutir.ir.ops import Op
from layoutir.ir.region import Region
from layoutir.ir.values import Constant


@dataclass(frozen=True, repr=False)
class Assumption:
    """Every cell of `region` holds `value`."""

    region: Region
    value: Constant

    def __repr__(self) -> str:
        try:
            where = "everywhere" if self.region.condition == TRUE else f"where {self.region}"
        except LayoutError:
            where = "on cells whose formula is too long to print"
        return f"the input is {self.value} {where}"


Step = Op | Assumption


def promise_of(step: Step) -> Assumption | None:
    """What `step` promises about the tensor that it receives."""
    if isinstance(step, Assumption):
        return step
    kept = step.destinations() if step.promise is not None else None
    if step.promise is None or kept is None:
        return None
    return Assumption(Region(step.input_shape, ex.negate(kept.paired)), step.promise)


def pull_back(
    promise: Assumption,
    ops: Sequence[Op],
    given: Expr = TRUE,
    on_fill: Callable[[Op, Case], None] | None = None,
) -> Assumption | None:
    """A promise about the result of `ops` as one about their input, or None if it says nothing.

    `on_fill` is told of each op that fills promised cells itself: which cells, and with what.
    """
    shape, cells = promise.region.shape, promise.region.condition
    for op in (*reversed(ops), None):
        cells = normal_test(cells_of(shape, given).scope(), cells).to_expr()
        if cells == FALSE or 0 in shape:
            return None
        if op is not None:
            for fill in op.access.cases[:-1] if on_fill else ():
                assert on_fill is not None
                on_fill(op, Case(ex.all_of([cells, fill.guard]), fill.result))
            shape, cells = op.input_shape, _cells_read_by(op, cells, given)
    return Assumption(Region(shape, cells), promise.value)


def _cells_read_by(op: Op, cells: Expr, given: Expr) -> Expr:
    """The input cells of `op` that land on `cells`."""
    landing = op.destinations()
    if landing is not None:
        return ex.all_of([landing.paired, ex.substitute(cells, at(landing.partner))])
    read = op.access.cases[-1].result
    assert isinstance(read, Read)
    inputs, outputs = axes(len(op.input_shape)), axes(len(op.output_shape))
    # An axis that passes straight through needs no hidden variable.
    hidden = dict(zip(outputs, axes(len(outputs), "j"), strict=True))
    table = hidden | {x: i for i, x in zip(inputs, read.index, strict=True) if x in hidden}
    spans = {
        hidden[x]: n for x, n in zip(outputs, op.output_shape, strict=True) if table[x] == hidden[x]
    }
    moved, *index = ex.substitute_all([cells, *read.index], table)
    reaches = ex.all_of([moved, ex.all_equal(index, inputs)])
    return exists(
        reaches, cells_of(op.input_shape, given), Domain(tuple(spans), tuple(spans.values()))
    )


def merged(assumptions: Iterable[Assumption | None], given: Expr = TRUE) -> tuple[Assumption, ...]:
    """One assumption for each value, in order of appearance."""
    by_value: dict[Constant, list[Region]] = {}
    for assumption in assumptions:
        if assumption is not None:
            by_value.setdefault(assumption.value, []).append(assumption.region)
    result = []
    for value, regions in by_value.items():
        shape, cells = regions[0].shape, ex.any_of(region.condition for region in regions)
        if len(regions) > 1:
            cells = normal_test(cells_of(shape, given).scope(), cells).to_expr()
        result.append(Assumption(Region(shape, cells), value))
    return tuple(result)
