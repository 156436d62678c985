"""Shapes at places, and ways to set blocks of them side by side. SVG and PNG both draw these."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from layoutir.diagrams.model import DrawnCell, Kind

# Tints of the Okabe-Ito colours, which readers with any kind of colour blindness can tell apart.
TINTS = ("#9fd3f3", "#f5c873", "#7fd0b9", "#f7f0a0", "#e6b5d0", "#86aed6", "#eeab80", "#c9c9c9")
# Each role's colour on a light card, and on a dark one.
INKS = {
    "card": ("#ffffff", "#1e2127"),
    "ink": ("#1b1f24", "#e6e9ee"),
    "faint": ("#5c6570", "#a3acb8"),
    "frame": ("#c3c9d1", "#4a525e"),
    "blank": ("#f1f3f5", "#2d323b"),
    "good": ("#0072b2", "#56b4e9"),
    "mark": ("#c2410c", "#ff8a4c"),
}
ON_TINT = "#111111"
# How far each shade of a tint goes toward white, or if it is negative, toward black.
_SHADES = (0, -0.14, 0.6, -0.27)
CELL_HEIGHT, CELL_FONT = 22, 11
# What a notebook shows at once, in a window of 1440 by 900.
SCREEN_WIDTH, SCREEN_HEIGHT = 1000, 680
# The width of a monospaced letter, as a share of its size.
ADVANCE = 0.61


@dataclass(frozen=True)
class Text:
    """Its place is the left end of the baseline."""

    text: str
    size: int = 12
    role: str = "ink"
    is_bold: bool = False


@dataclass(frozen=True)
class Outline:
    width: float
    height: float
    role: str = "frame"
    thickness: float = 1
    tint: str | None = None


@dataclass(frozen=True)
class Line:
    points: tuple[tuple[float, float], ...]
    role: str = "faint"
    thickness: float = 1


@dataclass(frozen=True)
class Square:
    cell: DrawnCell
    width: float

    @property
    def tint(self) -> str | None:
        if self.cell.kind not in (Kind.DATA, Kind.TILE, Kind.RAGGED):
            return None
        tint, shade = TINTS[self.cell.colour % len(TINTS)], _SHADES[self.cell.shade]
        mixed = (round(x + shade * (255 - x if shade > 0 else x)) for x in bytes.fromhex(tint[1:]))
        return f"#{bytes(mixed).hex()}"

    @property
    def label(self) -> str:
        return "?" if self.cell.kind is Kind.UNDEFINED else self.cell.label


Mark = Text | Outline | Line | Square


@dataclass
class Drawing:
    width: float = 0
    height: float = 0
    parts: list[tuple[float, float, Mark | Drawing]] = field(default_factory=list)

    def put(self, x: float, y: float, part: Mark | Drawing) -> Drawing:
        self.parts.append((x, y, part))
        if isinstance(part, Drawing):
            self.width, self.height = (
                max(self.width, x + part.width),
                max(self.height, y + part.height),
            )
        return self

    def shapes(self, left: float = 0, top: float = 0) -> Iterator[tuple[float, float, Mark]]:
        for x, y, part in self.parts:
            if isinstance(part, Drawing):
                yield from part.shapes(left + x, top + y)
            else:
                yield left + x, top + y, part


def words(text: str, size: int = 12, role: str = "ink", is_bold: bool = False) -> Drawing:
    return Drawing(len(text) * size * ADVANCE, size + 5).put(
        0, size, Text(text, size, role, is_bold)
    )


def stacked(blocks: Iterable[Drawing], gap: float = 0) -> Drawing:
    whole = Drawing()
    for block in (block for block in blocks if block.height):
        whole.put(0, whole.height + gap * bool(whole.parts), block)
    return whole


def beside(blocks: Iterable[Drawing], gap: float = 0) -> Drawing:
    whole = Drawing()
    for block in blocks:
        whole.put(whole.width + gap * bool(whole.parts), 0, block)
    return whole


def wrapped(blocks: Sequence[Drawing], width: float, gap: float, row_gap: float) -> Drawing:
    rows: list[list[Drawing]] = []
    for block in blocks:
        if not rows or sum(x.width + gap for x in rows[-1]) + block.width > width:
            rows.append([])
        rows[-1].append(block)
    return stacked((beside(row, gap) for row in rows), row_gap)
