"""A picture of a Plan: which box writes each cell of the output, and from where."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr
from layoutir.arith.sizes import constant_shape, with_values
from layoutir.diagrams.elision import shown_indices
from layoutir.diagrams.examples import example_sizes, sizes_text
from layoutir.diagrams.following import values_at
from layoutir.diagrams.model import Coordinates, DrawnCell, Kind, Panel, Picture, index_text
from layoutir.ir.access import axes
from layoutir.plan import Box, Plan

_MOST_CELLS, _MOST_LISTED = 512, 8


def _cells_of(
    box: Box, number: int, plan: Plan, sizes: Mapping[Expr, int], indices: Sequence[Coordinates]
) -> dict[Coordinates, DrawnCell]:
    index = axes(len(plan.output_shape))
    holds = values_at([ex.substitute(box.holds(index), sizes)], indices)
    inside = list(itertools.compress(indices, map(all, holds)))
    table = dict(zip((axis.var for axis in box.axes), box.position(index), strict=True))
    cells = {
        x: DrawnCell(Kind.PADDING, "", number, str(number), f"box {number + 1}") for x in inside
    }
    # A byte of several fields shows the first that is read.
    for part in reversed([field.box for field in box.fields] or [box]):
        formulas = ex.substitute_all([part.source, *(guard for guard, _ in part.fills)], table)
        if ex.lookups(*formulas, unknown=True):
            return {x: replace(cell, kind=Kind.DATA, label="?") for x, cell in cells.items()}
        rows = values_at(ex.substitute_all(formulas, sizes), inside)
        for x, (source, *guards) in zip(inside, rows, strict=True):
            tip = f"output {index_text(x)}, box {number + 1}"
            data = next(itertools.compress((data for _, data in part.fills), guards), None)
            if data is None:
                label = f"{source // plan.itemsize:02}"
                cells[x] = replace(
                    cells[x], kind=Kind.DATA, label=label, tip=f"{tip}: from byte {source}"
                )
            elif not box.fields:
                bits = f"{int.from_bytes(data, 'little'):#x}".replace("0x0", "0")
                cells[x] = replace(cells[x], label=bits, tip=f"{tip}: padding, {bits}")
    return cells


def of_plan(plan: Plan, given: Mapping[Expr, int]) -> Picture:
    formulas = [x for box in plan.boxes for x in box.formulas]
    named = ex.variables(*plan.output_shape, *formulas, kind="size")
    sizes = example_sizes(named, [*plan.output_shape, *formulas], ex.TRUE, given)
    shape = constant_shape(tuple(with_values(n, sizes) for n in plan.output_shape), "a picture")
    shown = shown_indices(shape, _MOST_CELLS)
    indices = list(itertools.product(*shown))
    cells = {x: DrawnCell(Kind.UNDEFINED, "") for x in indices}
    for number, box in enumerate(plan.boxes):
        cells |= _cells_of(box, number, plan, sizes, indices)
    notes = [f"box {k + 1}: {box}" for k, box in enumerate(plan.boxes[:_MOST_LISTED])]
    notes += [f"... and {len(plan.boxes) - len(notes)} more"] * (len(plan.boxes) > len(notes))
    notes.append("Colours are boxes, and numbers are the source's cells in memory order.")
    notes += [f"Drawn at {sizes_text(sizes)}"] * bool(sizes)
    title = f"A Plan of {len(plan.boxes)} box{'es' * (len(plan.boxes) != 1)}"
    return Picture(title, notes, [[Panel("output", shape, shown, cells, str(shape))]])
