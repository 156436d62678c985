"""One table of a tensor's cells, which say who holds them, or at what offset they lie.

It suits what has no physical tensor: a fragment in threads' registers, or cells that share a place.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from layoutir.diagrams.elision import check_whole
from layoutir.diagrams.grids import cell_width
from layoutir.diagrams.model import Coordinates, DrawnCell, Kind, Panel, Picture, index_text, joined
from layoutir.diagrams.options import DrawOptions
from layoutir.diagrams.overlays import Addressing
from layoutir.diagrams.scene import SCREEN_WIDTH
from layoutir.diagrams.stages import unflattened
from layoutir.diagrams.tiling import Tiling
from layoutir.errors import LayoutError
from layoutir.ir.dtypes import DType
from layoutir.ir.maps.index_map import IndexMap
from layoutir.layouts.layout import Holders

_MOST_ROWS, _FOLD, _MOST_COPIES, _MOST_LISTED, _REGISTER_BITS = 20, 16, 1024, 8, 32
_LETTERS = {
    "lane": "T",
    "laneid": "T",
    "thread": "T",
    "tx": "T",
    "tid_in_wg": "T",
    "value": "v",
    "m": "r",
}


def _letter(name: str, is_thread: bool) -> str:
    return _LETTERS.get(name, name[0].upper() if is_thread else name[0].lower())


def _either(values: Sequence[object], most: int, between: str) -> str:
    return between.join(map(str, values[:most])) + ".." * (len(values) > most)


class _Table:
    def __init__(
        self, mapping: IndexMap, shape: Coordinates, holders: Holders | None, dtype: DType | None
    ) -> None:
        self.shape, self.names = shape, list(map(str, mapping.params))
        self.holders = holders or Holders(("offset",), 0)
        self._tiling = Tiling(self.holders.of_copy or mapping, shape, ())
        self.per_register = (
            _REGISTER_BITS / dtype.bits if dtype and "value" in self.holders.names else 1
        )
        if self.holders.copies > _MOST_COPIES:
            raise LayoutError(f"a picture shows up to {_MOST_COPIES} copies of a cell; draw a part")

    def places(self, index: Coordinates) -> list[Coordinates]:
        copies = [np.arange(self.holders.copies)] * bool(self.holders.of_copy)
        found = self._tiling.places([*index, *copies]).reshape(len(self.holders.names), -1)
        return sorted(set(map(tuple, found.T.tolist())))

    def _place_text(self, place: Coordinates) -> str:
        text = " ".join(f"{name} {x}" for name, x in zip(self.holders.names, place, strict=True))
        return text + f" (register {int(place[-1] // self.per_register)})" * (
            self.per_register != 1
        )

    def cell(self, index: Coordinates) -> DrawnCell:
        """A thread's cells are partners."""
        (names, threads, _, _), places = self.holders, self.places(index)
        labels = [
            _letter(name, k < threads) * bool(threads) + _either(sorted(set(values)), 2, "|")
            for k, (name, values) in enumerate(zip(names, zip(*places, strict=True), strict=True))
        ]
        held = _either(list(map(self._place_text, places)), _MOST_LISTED, ", ")
        tip = f"logical {index_text(index)} → {held}"
        owner = places[0][: threads or None]
        return DrawnCell(Kind.DATA, " ".join(labels), owner[-1], joined(owner), tip)

    def notes(self) -> list[str]:
        names, threads, _, _ = self.holders
        letters = (f"{_letter(name, k < threads)} is the {name}" for k, name in enumerate(names))
        notes = [
            f"{', '.join(letters)}." if threads else "Numbers are offsets, which cells may share."
        ]
        if self.per_register > 1:
            notes[0] += f" {self.per_register:g} values in a row fill one 32-bit register."
        copies = len(self.places((0,) * len(self.shape)))
        return notes + [f"Each cell is held {copies} times."] * (copies > 1)


def _leading(count: int, most: int) -> Coordinates:
    return tuple(range(count)) if count <= most else (*range(most - 2), count - 1)


def with_table(
    picture: Picture,
    mapping: IndexMap,
    shape: Coordinates,
    holders: Holders | None,
    dtype: DType | None,
    options: DrawOptions,
) -> Picture:
    table, total, addressing = _Table(mapping, shape, holders, dtype), math.prod(shape), None
    if options.overlay and table.holders.threads:
        raise LayoutError("an overlay shows memory, and this layout is of threads; leave it out")
    if options.overlay:
        addressing = Addressing(
            options.overlay, shape, lambda cells: [table.places(x)[0][0] for x in cells]
        )
    if options.is_whole:
        check_whole(total)
    if not (shape and total):
        raise LayoutError(f"there is nothing to draw of shape {shape}")

    def cell(index: Coordinates) -> DrawnCell:
        drawn = table.cell(index)
        return addressing.over(drawn, table.places(index)[0][0]) if addressing else drawn

    # One axis is folded into rows.
    width = shape[-1] if shape[1:] else min(total, _FOLD)
    extents, letters = (-(-total // width), width), len(cell(tuple(n - 1 for n in shape)).label)
    most = (_MOST_ROWS, max((SCREEN_WIDTH - 100) // cell_width(letters, len(str(width))), 4))
    rows, columns = map(_leading, extents, extents if options.is_whole else most)
    grid = {(i, j): i * width + j for i, j in itertools.product(rows, columns)}
    cells: dict[Coordinates, DrawnCell] = {
        at: cell(unflattened(x, shape)) for at, x in grid.items() if x < total
    }
    ticks = (
        {i: joined(unflattened(i * width, shape)[: max(len(shape) - 1, 1)]) for i in rows},
        {j: "+" * (len(shape) == 1) + str(j) for j in columns},
    )
    names = (joined(table.names[:-1]), table.names[-1]) if shape[1:] else (table.names[0], "")
    panel = Panel("logical", extents, (rows, columns), cells, str(shape), names=names, ticks=ticks)
    notes = addressing.notes("a logical column") if addressing else table.notes()
    return replace(picture, notes=[*notes, *picture.notes], strips=[[panel]])
