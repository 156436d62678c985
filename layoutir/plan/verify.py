"""Prove that a Plan reads in bounds, writes each output cell exactly once and equals its chain.

Nothing is taken from the planner on trust. A box's `index` and its axes' `position` are only hints,
which are first shown to be inverses that agree with the box's addresses.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr
from layoutir.arith.sizes import dot, same_shape
from layoutir.arith.solvers.domain import Domain, from_one
from layoutir.arith.solvers.search import find
from layoutir.errors import PlanError, UndecidedError
from layoutir.ir.access import Access, Read, at
from layoutir.ir.chain import Chain
from layoutir.ir.values import Constant
from layoutir.plan.boxes import Box, Field, Plan, output_axes
from layoutir.plan.inputs import input_of, input_strides, offset_in_input, origins
from layoutir.plan.units import InUnits, in_units
from layoutir.simplify.prove.simplest_access import simplest_access


def verify_plan(plan: Plan, chain: Chain, updated: int = 0) -> None:
    """Raises `PlanError` with a witness if it is wrong, and `UndecidedError` if that stays open.

    If it leaves cells unchanged, its output is the input of the number `updated`.
    """
    units = in_units(chain)
    chain = units.chain
    for box in plan.unchanged:
        moves = ex.compare("!=", box.source, box.target + origins(chain)[updated])
        is_changed = ex.any_of([moves, *(guard for guard, _ in box.fills)])
        _never(is_changed, _cells(box, plan.given), f"the box `{box}` is left out, but changes")
    plan = replace(plan, boxes=(*plan.boxes, *plan.unchanged), unchanged=())
    ranks = len(plan.strides), len(plan.out_strides)
    if (
        plan.itemsize != chain.dtype.itemsize
        or not same_shape(plan.output_shape, chain.output_shape)
        or ranks != (len(input_strides(chain)), len(chain.output_shape))
    ):
        raise PlanError("the Plan is for another shape or dtype than the chain")
    usual = Domain(given=chain.requirement).where(from_one(plan.given, *chain.sizes))
    _never(ex.negate(plan.given), usual, "the Plan leaves out sizes of the chain")
    plan = replace(plan, given=ex.all_of([plan.given, chain.requirement]))
    if plan.boxes:
        access = simplest_access(units.pieces, plan.given)
        for box in plan.boxes:
            _verify_box(box, plan, units, access)
    _verify_tiling(plan, chain)


def _never(condition: Expr, domain: Domain, fault: str) -> None:
    outcome = find(condition, domain)
    if outcome.point is not None:
        where = ", ".join(f"{name} = {value}" for name, value in outcome.point.items())
        raise PlanError(f"{fault}, at {where or 'its one cell'}")
    if not outcome.decided:
        raise UndecidedError(
            f"cannot rule out that {fault}; use constant sizes, or compile without verify"
        )


def _cells(box: Box, given: Expr) -> Domain:
    variables, extents = (tuple(getattr(a, name) for a in box.axes) for name in ("var", "extent"))
    return Domain(variables, extents, ex.all_of([given, box.when]))


def _verify_box(box: Box, plan: Plan, units: InUnits, access: Access) -> None:
    cells, chain, grain = _cells(box, plan.given), units.chain, units.grain

    def always(claim: Expr, fault: str, where: Expr = ex.TRUE) -> None:
        for part in ex.conjuncts(claim):
            _never(ex.all_of([where, ex.negate(part)]), cells, f"the box `{box}` {fault}")

    if len(box.index) != len(plan.output_shape) or len(set(cells.axes)) != len(box.axes):
        raise PlanError(f"the box `{box}` does not name each output cell that it writes")
    always(ex.inside(box.index, plan.output_shape), "writes out of bounds")
    always(ex.eq(box.target, dot(plan.out_strides, box.index)), "writes at a wrong address")
    always(ex.all_equal(box.position(box.index), cells.axes), "may write a cell twice")
    zero, width = ex.as_expr(0), grain.bits if grain else 8 * plan.itemsize
    fields = box.fields or (Field(0, 8 * plan.itemsize, box, zero, zero),)
    if [x.at for x in fields] + [8 * plan.itemsize] != [0] + [x.at + x.width for x in fields]:
        raise PlanError(f"the fields of the box `{box}` do not fill its cells")
    for start, own in grain.by_piece(access, chain.dtype) if grain else [(0, access)]:
        field = next(x for x in fields if x.at <= start <= x.at + x.width - width)
        skip, reads, filled = start - field.at, ex.TRUE, list[tuple[Expr, int]]()
        for guard, data in field.box.fills:
            value = int.from_bytes(data, "little") >> skip & (1 << width) - 1
            filled.append((ex.all_of([reads, guard]), value))
            reads = ex.all_of([reads, ex.negate(guard)])
        for region in own.regions():
            case = region.substituted(at(box.index))
            if not isinstance(result := case.result, Read):
                wanted = result.bits if isinstance(result, Constant) else 0
                right = ex.any_of(guard for guard, value in filled if value == wanted)
                always(right, "does not write the chain's fill value", case.guard)
                continue
            always(reads, "fills a cell that the chain reads", case.guard)
            if grain:
                index, place, variant = grain.parted(result.index, chain.dtype)
                result, flip = Read(index, result.source), field.flip // (1 << skip) % (1 << width)
                always(ex.eq(field.place + skip, place), "reads wrong bits", case.guard)
                always(ex.eq(flip, grain.mask(variant)), "flips wrong bits", case.guard)
            number = input_of(chain, result)
            shape = chain.input_shapes[chain.inputs[number]]
            address = offset_in_input(chain, plan.strides, result) + origins(chain)[number]
            always(ex.inside(result.index, shape), "reads out of bounds", case.guard)
            always(ex.eq(field.box.source, address), "reads a wrong cell", case.guard)


def _verify_tiling(plan: Plan, chain: Chain) -> None:
    for first, second in itertools.combinations(plan.boxes, 2):
        fault = f"the boxes `{first}` and `{second}` write the same cell"
        _never(second.holds(first.index), _cells(first, plan.given), fault)
    shapes = [[axis.extent for axis in box.axes] for box in plan.boxes if box.when == ex.TRUE]
    counts = [
        math.prod(shape) for shape in shapes if all(isinstance(n, int) and n > 0 for n in shape)
    ]
    # Boxes that lie in the output and never meet must fill it, if they have as many cells.
    if not chain.sizes and sum(counts) == math.prod(plan.output_shape):
        return
    index = output_axes(len(plan.output_shape))
    missed = ex.all_of(ex.negate(box.holds(index)) for box in plan.boxes)
    output = Domain(index, plan.output_shape, plan.given)
    _never(missed, output, "the Plan leaves an output cell unwritten")
