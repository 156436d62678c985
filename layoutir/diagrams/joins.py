"""The panels of a chain that joins tensors: each input, and the output."""

from __future__ import annotations

import itertools

from layoutir.arith.sizes import constant_shape
from layoutir.diagrams.elision import shown_indices
from layoutir.diagrams.model import Coordinates, DrawnCell, Kind, Panel, index_text
from layoutir.ir import access
from layoutir.ir.chain import Chain
from layoutir.ir.values import Constant


def panels_of(
    chain: Chain, most_cells: int | None, marked: Coordinates | None = None
) -> list[Panel]:
    """The chain has constant sizes and indices. A cell has the colour of the input it is from."""
    share = most_cells and max(most_cells // (2 * len(chain.inputs)), 1)

    def data(name: str, index: Coordinates, then: str = "") -> DrawnCell:
        label, place = f"{name}:{','.join(map(str, index))}", f"{name}{index_text(index)}"
        return DrawnCell(Kind.DATA, label, chain.inputs.index(name), place, place + then)

    def result(index: Coordinates) -> DrawnCell:
        held, here = chain.access.value_at(index), f"output {index_text(index)}"
        if isinstance(held, access.Cell):
            return data(held.source or chain.name, held.index, f" → {here}")
        kind = Kind.PADDING if isinstance(held, Constant) else Kind.UNDEFINED
        value = str(held) if isinstance(held, Constant) else ""
        return DrawnCell(kind, value, tip=f"{here}: {kind.value}{value and f', {value}'}")

    panels = []
    for name, declared in chain.input_shapes.items():
        shape = constant_shape(declared, "a picture")
        shown = shown_indices(shape, share)
        cells = {index: data(name, index) for index in itertools.product(*shown)}
        panels.append(Panel(f"input {name}", shape, shown, cells, str(shape)))
    shape = constant_shape(chain.output_shape, "a picture")
    shown = shown_indices(shape, most_cells and most_cells // 2, [] if marked is None else [marked])
    cells = {index: result(index) for index in itertools.product(*shown)}
    return [*panels, Panel("output", shape, shown, cells, str(shape), marked=marked)]
