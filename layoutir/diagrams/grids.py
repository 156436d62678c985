"""A tensor as a block of cells. Axes before the last two become nested panels."""

from __future__ import annotations

from collections.abc import Sequence

from layoutir.diagrams.model import Coordinates, Panel, joined, with_gaps
from layoutir.diagrams.scene import (
    ADVANCE,
    CELL_FONT,
    CELL_HEIGHT,
    Drawing,
    Line,
    Outline,
    Square,
    Text,
    stacked,
    words,
    wrapped,
)

_GAP, _TICK_FONT, _INSET = 12, 9, 5
Slots = Sequence[int | None]


def _edges(slots: Slots, size: float) -> list[float]:
    edges = [0.0]
    for slot in slots:
        edges.append(edges[-1] + (_GAP if slot is None else size))
    return edges


def cell_width(label_letters: int, tick_letters: int) -> int:
    return round(max(max(label_letters, 2) * CELL_FONT, tick_letters * _TICK_FONT) * ADVANCE + 9)


def length_of(shown: Sequence[int], extent: int, size: float) -> float:
    """Of an axis that shows these indices, each in a cell of this size."""
    return _edges(with_gaps(tuple(shown), extent), size)[-1]


def _dots(block: Drawing, x: float, y: float, is_across: bool) -> Drawing:
    for step in (-4, 0, 4):
        dot = Line(((0, 0), (1.5, 0)), thickness=1.5)
        block.put(x + step * is_across - 0.75, y + step * (not is_across), dot)
    return block


class _Grid:
    def __init__(self, panel: Panel) -> None:
        self._panel = panel
        self._slots = [with_gaps(*axis) for axis in zip(panel.shown, panel.shape, strict=True)]
        self._periods = panel.periods or (0,) * len(panel.shape)
        longest, ticks = max(len(cell.label) for cell in panel.cells.values()), 0
        if panel.shape:
            ticks = max(len(panel.tick(-1, j)) for j in panel.shown[-1])
        self.cell_width = cell_width(longest, ticks)

    def table(
        self, start: Coordinates, rows: Slots | None, columns: Slots, is_first: bool
    ) -> Drawing:
        """With the indices of its rows and columns at its edges. The first also names them."""
        panel, width, lines = self._panel, self.cell_width, rows or [0]
        xs, ys = _edges(columns, width), _edges(lines, CELL_HEIGHT)
        down, across = ("", "", *panel.names)[-2:] if is_first else ("", "")
        ticks = [panel.tick(-2, i) for i in rows or () if i is not None]
        left = max(map(len, [*ticks, down])) * _TICK_FONT * ADVANCE + 6 if rows else 0
        table, above = Drawing(xs[-1], ys[-1]), Drawing()
        table.put(-left, -3, Text(down, _TICK_FONT, is_bold=True))
        table.put(xs[-1] + 4, -_TICK_FONT - 3, words(across, _TICK_FONT, is_bold=True))
        for x, j in zip(xs, columns, strict=False):
            if j is None:
                _dots(table, x + _GAP / 2, CELL_HEIGHT / 2, is_across=True)
                continue
            tick = Text(panel.tick(-1, j), _TICK_FONT, "faint")
            table.put(x + (width - len(tick.text) * _TICK_FONT * ADVANCE) / 2, -3, tick)
            if j and self._periods[-1] and j % self._periods[-1] == 0:
                above.put(x, 0, Line(((0, 0), (0, ys[-1])), "on tint", 2))
            for y, i in zip(ys, lines, strict=False):
                if i is not None and (index := (*start, i, j) if rows else (j,)) in panel.cells:
                    table.put(x, y, Square(panel.cells[index], width))
                    if index == panel.marked:
                        above.put(x, y, Outline(width, CELL_HEIGHT, "mark", 3.5))
        for y, i in zip(ys, rows or (), strict=False):
            if i is None:
                _dots(table, width / 2, y + _GAP / 2, is_across=False)
                continue
            table.put(-left, y + 14, Text(panel.tick(-2, i), _TICK_FONT, "faint"))
            if i and self._periods[-2] and i % self._periods[-2] == 0:
                above.put(0, y, Line(((0, 0), (xs[-1], 0)), "on tint", 2))
        return Drawing().put(left, _TICK_FONT + 3, table.put(0, 0, above))

    def nested(self, start: Coordinates, width: float) -> Drawing:
        axis, rank = len(start), len(self._slots)
        if axis == rank - 2:
            named = joined(f"{name}={i}" for name, i in zip(self._panel.names, start, strict=False))
            heading = named or f"[{', '.join(map(str, start))}, :, :]"
            table = self.table(start, self._slots[-2], self._slots[-1], not any(start))
            return stacked([words(heading, _TICK_FONT + 1, "faint"), table]) if start else table
        inner = [len(shown) > 1 for shown in self._panel.shown[axis:-2]]
        has_frames, parts = inner[0] and any(inner[1:]), []
        for i in self._slots[axis]:
            if i is None:
                parts.append(_dots(Drawing(_GAP, _GAP), _GAP / 2, _GAP / 2, is_across=True))
            else:
                part = self.nested((*start, i), width - 2 * _INSET * has_frames)
                parts.append(_framed(part) if has_frames else part)
        return wrapped(parts, width, 8, 6)

    def line(self, width: float) -> Drawing:
        """One axis, in as many rows as it takes. A new row starts after cells that are left out."""
        (slots,), (period,) = self._slots, self._periods
        count, rows = max(int(width // self.cell_width), 1), list[list[int | None]]([[]])
        count = count // period * period if 0 < period <= count else count
        for slot in slots:
            is_full = len(rows[-1]) >= count or (rows[-1][-1:] == [None] and len(slots) > count)
            rows += [[]] * (is_full and slot is not None)
            rows[-1].append(slot)
        return stacked((self.table((), None, row, row is rows[0]) for row in rows), 4)


def _framed(block: Drawing) -> Drawing:
    width, height = block.width + 2 * _INSET, block.height + 2 * _INSET
    return Drawing(width, height).put(0, 0, Outline(width, height)).put(_INSET, _INSET, block)


def grid_of(panel: Panel, width: float) -> Drawing:
    if not panel.cells:
        return words("no cells", role="faint")
    grid = _Grid(panel)
    if not panel.shape:
        return Drawing(grid.cell_width, CELL_HEIGHT).put(
            0, 0, Square(panel.cells[()], grid.cell_width)
        )
    return grid.nested((), width) if panel.shape[1:] else grid.line(width)
