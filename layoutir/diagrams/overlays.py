"""How the hardware sees an address: its lane in a vector, its cache line, or its bank."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from layoutir.diagrams.model import Coordinates, DrawnCell, Kind
from layoutir.diagrams.scene import TINTS
from layoutir.errors import LayoutError
from layoutir.ir.dtypes import DType
from layoutir.layouts.banks import WARP, WORD, Lanes, WarpAccess, ways

NAMES = ("lanes", "cache_lines", "banks")
_BYTES = {"lanes": 32, "cache_lines": 64, "banks": WORD}


@dataclass(frozen=True)
class Overlay:
    name: str
    dtype: DType
    width: int
    """The bytes of a vector, a line or a bank."""
    access: WarpAccess | str | None = None

    @classmethod
    def named(
        cls, name: str, dtype: DType, width: int | None, access: WarpAccess | str | None
    ) -> Overlay:
        known = str(name).replace("-", "_").replace(" ", "_")
        if known not in NAMES:
            raise LayoutError(f"there is no overlay {name!r}; they are {', '.join(NAMES)}")
        if width is not None and not (isinstance(width, int) and width >= 1):
            raise LayoutError(f"`overlay_bytes` is a number from 1 up, not {width!r}")
        if dtype.bits < 8:
            raise LayoutError(
                f"an overlay counts bytes, and {dtype} cells are less; draw their words"
            )
        if known == "banks" and width and width & (width - 1):
            raise LayoutError(f"a bank's bytes are a power of two, not {width}")
        if access is not None and (known, width or WORD) != ("banks", WORD):
            raise LayoutError(
                f'an `access` goes with overlay="banks", whose banks have {WORD} bytes'
            )
        return cls(known, dtype, width or _BYTES[known], access)


class Addressing:
    """An overlay on a tensor. For its cells, `offsets_of` gives an address, or else -1."""

    def __init__(
        self,
        overlay: Overlay,
        shape: Coordinates,
        offsets_of: Callable[[Sequence[Coordinates]], list[int]],
    ) -> None:
        self._overlay, self._shape, self._offsets_of = overlay, shape, offsets_of
        self._size = self._itemsize = overlay.dtype.itemsize
        self._lanes = (
            None if overlay.access is None else Lanes(overlay.access, shape, overlay.dtype)
        )
        self._lane_at: dict[int, int] = {}
        if lanes := self._lanes:
            self._size, vectors = lanes.size, self._offsets(lanes.vectors(self._offsets)).tolist()
            self._lane_at = {
                x: k for k in np.flatnonzero(lanes.active)[::-1].tolist() for x in vectors[k]
            }

    def _offsets(self, index: Any) -> np.ndarray:
        cells = list(map(tuple, np.reshape(index, (len(index), -1)).T.tolist()))
        return np.reshape(self._offsets_of(cells), np.shape(index)[1:])

    def over(self, cell: DrawnCell, offset: int) -> DrawnCell:
        name, width = self._overlay.name, self._overlay.width
        unit, rest = divmod(offset * self._itemsize, width)
        if name == "lanes":
            lane = rest // self._itemsize
            return replace(
                cell,
                label=f"{lane:02}",
                colour=unit,
                tip=f"{cell.tip}, lane {lane} of vector {unit}",
            )
        if name == "cache_lines":
            return replace(
                cell, label=f"{unit:02}", colour=unit, tip=f"{cell.tip}, cache line {unit}"
            )
        shade, colour = divmod(unit % WARP // max(self._size // width, 1), len(TINTS))
        tip, kind = f"{cell.tip}, bank {unit % WARP}", cell.kind
        if offset in self._lane_at:
            tip += f", lane {self._lane_at[offset]}"
        elif self._lanes:
            kind = Kind.IDLE
        return replace(
            cell, kind=kind, label=f"{unit % WARP:02}", colour=colour, tip=tip, shade=shade
        )

    def _column(self) -> np.ndarray:
        """The addresses down the first column, or down a later one if that is all padding."""
        shape, axis = self._shape, max(len(self._shape) - 2, 0)
        starts = [[0] * len(shape), [n // 2 for n in shape], [n - 1 for n in shape]]
        for start in starts if shape and 0 not in shape else ():
            cells = [
                (*start[:axis], i, *start[axis + 1 :]) for i in range(min(shape[axis], 4 * WARP))
            ]
            if found := [x * self._itemsize for x in self._offsets_of(cells) if x >= 0]:
                return np.array(found[:WARP])
        return np.array([], int)

    def notes(self, column_name: str) -> list[str]:
        name, width, access = self._overlay.name, self._overlay.width, self._overlay.access
        if lanes := self._lanes:
            kind = f'the access "{access}"' if isinstance(access, str) else "the access"
            action = f"{kind}, {lanes.size} bytes by each of {lanes.active.sum()} lanes,"
            return [_banks_note(action, lanes.conflicts(self._offsets))]
        if not (column := self._column()).size:
            return []
        action = f"reading {column.size} cells down {column_name}"
        if name == "banks":
            active = np.arange(WARP) < column.size
            return [_banks_note(action, ways(np.resize(column, WARP), active, self._size, width))]
        ends = zip(column.tolist(), (column + self._size - 1).tolist(), strict=True)
        count = len({unit for a, b in ends for unit in range(a // width, b // width + 1)})
        what = ("vector" if name == "lanes" else "line") + "s" * (count != 1)
        legend = "lanes, and colours vectors" if name == "lanes" else "cache lines"
        return [f"Numbers are {legend}, of {width} bytes: {action} touches {count} {what}."]


def _banks_note(action: str, conflicts: int) -> str:
    verdict = "has no bank conflict" if conflicts == 1 else f"is a {conflicts}-way bank conflict"
    return f"Numbers are shared-memory banks: {action} {verdict}."
