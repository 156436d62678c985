"""How the hardware sees an address: its lane in a vector, its cache line, or its bank."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from layoutir.errors import LayoutError

NAMES = ("lanes", "cache_lines", "banks")
_BYTES = {"lanes": 32, "cache_lines": 64, "banks": 4}
_BANKS = 32
COLUMN_CELLS = 32


@dataclass(frozen=True)
class Overlay:
    name: str
    itemsize: int
    width: int
    """The bytes of a vector, a line or a bank."""

    @classmethod
    def named(cls, name: str, itemsize: int, width: int | None) -> Overlay:
        known = str(name).replace("-", "_").replace(" ", "_")
        if known not in NAMES:
            raise LayoutError(f"there is no overlay {name!r}; they are {', '.join(NAMES)}")
        if width is not None and not (isinstance(width, int) and width >= 1):
            raise LayoutError(f"`overlay_bytes` is a number from 1 up, not {width!r}")
        return cls(known, itemsize, width or _BYTES[known])

    def of(self, offset: int) -> tuple[int, int, str]:
        """For the cell at an offset: the number to show, its colour, and both in words."""
        unit, rest = divmod(offset * self.itemsize, self.width)
        if self.name == "lanes":
            return (lane := rest // self.itemsize), unit, f"lane {lane} of vector {unit}"
        if self.name == "cache_lines":
            return unit, unit, f"cache line {unit}"
        words = max(self.itemsize // self.width, 1)
        return unit % _BANKS, unit % _BANKS // words, f"bank {unit % _BANKS}"

    def note(self, column: Sequence[int]) -> str:
        """`column` has the offsets of the first cells down a logical column."""
        if self.name == "banks":
            # Wide accesses are served in phases, each of as many bytes as there are in all banks.
            column = column[: max(_BANKS * self.width // max(self.itemsize, self.width), 1)]
        units = {offset * self.itemsize // self.width for offset in column}
        start = f"reading {len(column)} cells down a logical column"
        if self.name == "banks":
            ways = max(Counter(unit % _BANKS for unit in units).values(), default=1)
            verdict = "has no bank conflict" if ways == 1 else f"is a {ways}-way bank conflict"
            return f"Numbers are shared-memory banks: {start} {verdict}."
        what = ("vector" if self.name == "lanes" else "line") + "s" * (len(units) != 1)
        legend = "lanes, and colours vectors" if self.name == "lanes" else "cache lines"
        return f"Numbers are {legend}, of {self.width} bytes: {start} touches {len(units)} {what}."
