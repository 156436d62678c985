"""Which cells of a large tensor are drawn: its corners, and its ragged edges."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from layoutir.diagrams.model import Coordinates
from layoutir.errors import LayoutError

_MOST_COLUMNS, _MOST_ROWS = 32, 40
_MOST_OF_LARGE, MOST_WHOLE = 256, 4096


def check_whole(cells: int) -> None:
    if cells > MOST_WHOLE:
        raise LayoutError(f"`whole` shows up to {MOST_WHOLE} cells, not {cells}; leave it out")


def _counts(shape: Coordinates, most_cells: int, most_columns: int, most_rows: int) -> list[int]:
    """The axes before the last two, which become panels, give way first."""
    counts, axes = [min(n, most_cells) for n in shape], range(len(shape))
    limits = (
        (axes[-1:], most_columns),
        (axes[-2:-1], most_rows),
        (axes, most_cells),
    )

    def can_spare(k: int) -> tuple[bool, bool, int]:
        is_outer = k < len(shape) - 2
        return counts[k] > (2 if is_outer else 4), counts[k] > 1, counts[k] * (4 if is_outer else 1)

    for group, most in limits:
        while math.prod(counts[k] for k in group) > most:
            k = max(group, key=can_spare)
            counts[k] -= max(counts[k] // 8, 1)
    return counts


def shown_indices(
    shape: Coordinates,
    most_cells: int | None,
    landmarks: Sequence[Coordinates] = (),
    most_columns: int = _MOST_COLUMNS,
) -> tuple[Coordinates, ...]:
    """Cells next to the `landmarks` come before any other, and then those at either end."""
    if most_cells is None:
        check_whole(math.prod(shape))
        return tuple(tuple(range(min(n, MOST_WHOLE))) for n in shape)
    limits = [most_columns if shape[1:] else most_cells, _MOST_ROWS]
    if math.prod(shape) > most_cells:
        most_cells = min(most_cells, _MOST_OF_LARGE)
        limits = {1: [28, 1], 2: [min(most_columns * 2 // 3, 16), 10]}.get(len(shape), [4, 4])
        most_cells = (
            min(most_cells, 16 << sum(n > 1 for n in shape[:-2])) if shape[2:] else most_cells
        )
    shown = []
    for axis, (extent, count) in enumerate(
        zip(shape, _counts(shape, most_cells, *limits), strict=True)
    ):
        marks = [cell[axis] for cell in landmarks]
        near = [*marks[:1], 0, *marks[1:], extent - 1, *(i + 1 for i in marks)]
        ends = (i for k in range(count) for i in (k, extent - 1 - k))
        wanted = (i for i in dict.fromkeys(itertools.chain(near, ends)) if 0 <= i < extent)
        shown.append(tuple(sorted(itertools.islice(wanted, count))))
    return tuple(shown)
