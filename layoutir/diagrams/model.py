"""What a picture holds, apart from how it is rendered."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

Coordinates = tuple[int, ...]


class Kind(enum.Enum):
    DATA = "data"
    DROPPED = "dropped"
    PROMISED = "promised"
    PADDING = "padding"
    UNDEFINED = "undefined"
    IDLE = "idle"
    TILE = "tile"
    RAGGED = "ragged"


@dataclass(frozen=True)
class DrawnCell:
    kind: Kind
    label: str
    """For padding, its value if it has one."""
    colour: int = 0
    key: str = ""
    """Cells with one key are partners."""
    tip: str = ""
    shade: int = 0


@dataclass(frozen=True)
class Panel:
    """A tensor. `shown` has the indices that are drawn on each axis; the others are elided."""

    title: str
    shape: Coordinates
    shown: tuple[Coordinates, ...]
    cells: Mapping[Coordinates, DrawnCell]
    subtitle: str = ""
    periods: Coordinates = ()
    """For each axis, the cells between two tile borders; 0 for none."""
    marked: Coordinates | None = None
    spans: tuple[str | None, ...] = ()
    """A bar for each level of cancelling spans: its caption, "" to go on, or None for no bar."""
    names: tuple[str, ...] = ()
    ticks: tuple[Mapping[int, str], ...] = ()
    """For an excerpt, what stands by each row and column. Some of its cells may be left out."""

    def tick(self, axis: int, index: int) -> str:
        return self.ticks[axis][index] if self.ticks else str(index)


@dataclass(frozen=True)
class GraphRow:
    """One op of a graph. `inputs` are the rows that it reads."""

    name: str
    detail: str
    role: str
    inputs: tuple[int, ...]


@dataclass(frozen=True)
class Listing:
    title: str
    steps: tuple[GraphRow, ...]


@dataclass
class Picture:
    title: str
    notes: list[str] = field(default_factory=list)
    strips: list[list[Panel]] = field(default_factory=list)
    """In a strip, each panel is made from the one before it."""
    memory: Panel | None = None
    listings: list[Listing] = field(default_factory=list)
    overview: Panel | None = None
    """It stands beside the strips."""


def index_text(index: Iterable[int]) -> str:
    return f"[{', '.join(map(str, index))}]"


def joined(parts: Iterable[object]) -> str:
    return ",".join(map(str, parts))


def with_gaps(shown: Coordinates, extent: int) -> list[int | None]:
    """The indices of an axis, with None where some are left out."""
    slots: list[int | None] = []
    for previous, index in zip((-1, *shown), (*shown, extent), strict=True):
        slots += [None] * (index > previous + 1) + [index] * (index < extent)
    return slots
