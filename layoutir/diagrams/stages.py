"""The panels of a chain on constant shapes: its input, and what each op makes of it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from layoutir.arith.sizes import constant_shape, row_major_strides
from layoutir.caching import cached_property
from layoutir.diagrams.elision import shown_indices
from layoutir.diagrams.following import landings, origins, values_at
from layoutir.diagrams.model import Coordinates, DrawnCell, Kind, Panel, index_text, joined
from layoutir.diagrams.overlays import Addressing, Overlay
from layoutir.errors import LayoutError
from layoutir.ir.chain import Chain
from layoutir.ir.values import Constant, Value
from layoutir.layouts.digits import flat_index

LABELS = ("logical", "physical")
_LONGEST_TILE = 130
_MEMORY_CELLS = 96
_CELL_BYTES = 200
_LETTERS_ACROSS, _MOST_COLUMNS = 170, 32


def unflattened(offset: int, shape: Coordinates) -> Coordinates:
    return tuple(
        offset // stride % n for stride, n in zip(row_major_strides(shape), shape, strict=True)
    )


class ChainStages:
    """Stage 0 is the input. `names` are what the first and the last are called."""

    def __init__(
        self,
        chain: Chain,
        label: str = "logical",
        overlay: Overlay | None = None,
        names: tuple[str, str] = ("input", "output"),
        shows_values: bool = True,
    ) -> None:
        self._chain, self._label, self._overlay = chain, label, overlay
        self._names, self._shows_values = names, shows_values
        shapes = (chain.input_shape, *(op.output_shape for op in chain.ops))
        self.shapes = [constant_shape(shape, "a picture") for shape in shapes]

    def _line(self, axis: int, count: int) -> list[Coordinates]:
        shape = self.shapes[0]
        cells = range(0 if 0 in shape else min(shape[axis], count))
        return [tuple(i * (k == axis) for k in range(len(shape))) for i in cells]

    @cached_property
    def _periods(self) -> Coordinates:
        """Along each axis of the input, how many cells go to the output in step."""
        periods = []
        for axis in range(len(self.shapes[0])):
            places = landings(self._chain.ops, self._line(axis, _LONGEST_TILE)) or [None]
            steps = (
                np.diff(np.array(places, object), axis=0).tolist()
                if None not in places and places[1:]
                else []
            )
            periods.append(next((k + 1 for k, step in enumerate(steps) if step != steps[0]), 0))
        return tuple(periods)

    def _colour(self, origin: Coordinates) -> int:
        """By tile, if rows are cut; or else by the axis that is; or else by row."""
        shape, periods = self.shapes[0], self._periods
        if periods and periods[-1]:
            rows = origin[-2] // periods[-2] if periods[1:] and periods[-2] else 0
            return origin[-1] // periods[-1] + 3 * rows
        long = [k for k, n in enumerate(shape) if n > 1]
        cut = [k for k in long if periods[k]] or long[:-1][-2:][:1] or long
        return origin[cut[-1]] if cut else 0

    def _number(self, number: int, count: int) -> str:
        return str(number).zfill(2 if count <= 100 else 3 if count <= 1000 else 0)

    def _cell(
        self,
        stage: int,
        index: Coordinates,
        held: Coordinates | Value,
        place: Coordinates | None,
        kind: Kind,
    ) -> DrawnCell:
        first, last = self.shapes[0], self.shapes[-1]
        is_last = stage == len(self.shapes) - 1 and stage > 0
        here = f"{self._names[1] if is_last else f'stage {stage}'} {index_text(index)}"
        offset = None if place is None else flat_index(place, last)
        if not isinstance(held, tuple):
            value = str(held) if self._shows_values and isinstance(held, Constant) else ""
            kind = Kind.PADDING if isinstance(held, Constant) else Kind.UNDEFINED
            return DrawnCell(kind, value, tip=f"{here}: {kind.value}{value and f', {value}'}")
        tip = f"{self._names[0]} {index_text(held)}" + f" → {here}" * (stage > 0 and not is_last)
        if place is not None and self._chain.ops:
            tip += f" → {self._names[1]} {index_text(place)}, offset {offset}"
        label = self._number(held[0], first[0]) if len(held) == 1 else joined(held)
        if self._overlay or self._label == "physical":
            label = "--" if offset is None else self._number(offset, math.prod(last))
        tip += "" if kind is Kind.DATA else f", {kind.value}"
        cell = DrawnCell(kind, label or "()", self._colour(held), str(flat_index(held, first)), tip)
        offset = flat_index(held, first) if self._overlay and self._is_selection else offset
        return (
            self._addressing.over(cell, offset) if self._addressing and offset is not None else cell
        )

    @cached_property
    def _is_selection(self) -> bool:
        """If cells are dropped or copied, only the input gives each one address."""
        shape = self.shapes[0]
        probes = [x for axis in range(len(shape)) for x in self._line(axis, _LONGEST_TILE)]
        places = landings(self._chain.ops, [*probes, tuple(n - 1 for n in shape)] if probes else [])
        return places is None or None in places

    @cached_property
    def _addressing(self) -> Addressing | None:
        if self._overlay is None:
            return None
        indexed, stored = (self.shapes[k] for k in ((-1, 0) if self._is_selection else (0, -1)))

        def offsets_of(cells: Sequence[Coordinates]) -> list[int]:
            found: Sequence[object] = (origins if self._is_selection else landings)(
                self._chain.ops, cells
            ) or []
            return [flat_index(x, stored) if isinstance(x, tuple) else -1 for x in found]

        return Addressing(self._overlay, indexed, offsets_of)

    def _promised(self, cells: Sequence[Coordinates]) -> list[bool]:
        with suppress(LayoutError):
            conditions = [fact.region.condition for fact in self._chain.assumptions]
            return list(map(any, values_at(conditions, cells)))
        return [False] * len(cells)

    def cells(self, stage: int, indices: Sequence[Coordinates]) -> dict[Coordinates, DrawnCell]:
        run = self._chain.ops
        held, places = origins(run[:stage], indices), landings(run[stage:], indices)
        sources = [x for x in held if isinstance(x, tuple)]
        promised = dict(zip(sources, self._promised(sources), strict=True))
        found = {}
        for k, (index, x) in enumerate(zip(indices, held, strict=True)):
            kind = Kind.DROPPED if places and places[k] is None else Kind.DATA
            kind = Kind.PROMISED if isinstance(x, tuple) and promised[x] else kind
            found[index] = self._cell(stage, index, x, places[k] if places else None, kind)
        return found

    def _landmarks(self, stage: int) -> list[Coordinates]:
        """Where the data ends and begins, as seen from the input and from the output."""
        run, marks = self._chain.ops, list[Coordinates]()
        for shape, follow in (
            (self.shapes[0], lambda cells: landings(run[:stage], cells) or []),
            (self.shapes[-1], lambda cells: origins(run[stage:], cells)),
        ):
            corners = [] if 0 in shape else [tuple(n - 1 for n in shape), (0,) * len(shape)]
            marks += [x for x in follow(corners) if isinstance(x, tuple)]
        return marks

    def _affordable(self, cells: int) -> int:
        """Fewer where indices are long, so that the size of a file stays bounded."""
        letters = sum(
            len(str(shape))
            for shape in (*self.shapes[:1] * 2, self.shapes[-1], max(self.shapes, key=len))
        )
        return max(cells * _CELL_BYTES // (_CELL_BYTES + 2 * letters), 1)

    def panel(
        self, stage: int, title: str, most_cells: int | None, marked: Coordinates | None = None
    ) -> Panel:
        """Without `most_cells`, it is whole."""
        shape = self.shapes[stage]
        marks = [*([] if marked is None else [marked]), *self._landmarks(stage)]
        first, last = (tuple(max(n - 1, 0) for n in self.shapes[k]) for k in (0, -1))
        label = self._cell(0, first, first, last, Kind.DATA).label
        columns = min(max(_LETTERS_ACROSS // (len(label) + 1), 6), _MOST_COLUMNS)
        shown = shown_indices(shape, most_cells and self._affordable(most_cells), marks, columns)
        cells = self.cells(stage, list(itertools.product(*shown)))
        return Panel(title, shape, shown, cells, str(shape), () if stage else self._periods, marked)

    def memory(self) -> Panel:
        """The output, in the order of its addresses."""
        shape, stage = self.shapes[-1], len(self.shapes) - 1
        total = math.prod(shape)
        marks = [(flat_index(cell, shape),) for cell in self._landmarks(stage)]
        (offsets,) = shown_indices((total,), self._affordable(_MEMORY_CELLS), marks)
        cells = self.cells(stage, [unflattened(offset, shape) for offset in offsets]).values()
        by_offset: dict[Coordinates, DrawnCell] = {
            (k,): cell for k, cell in zip(offsets, cells, strict=True)
        }
        panel = Panel("memory order", (total,), (offsets,), by_offset, f"{total} cells")
        return replace(panel, periods=shape[-1:] if shape[1:] else ())

    def overlay_note(self) -> list[str]:
        column = (
            "a column of the output, from the input," if self._is_selection else "a logical column"
        )
        return self._addressing.notes(column) if self._addressing else []
