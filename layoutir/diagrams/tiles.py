"""A large tensor as its grid of tiles, with the first and the last tile enlarged."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from layoutir.diagrams.elision import MOST_WHOLE, check_whole
from layoutir.diagrams.excerpts import Excerpt, Room, excerpt_of
from layoutir.diagrams.model import Coordinates, DrawnCell, Kind, Panel, Picture, joined
from layoutir.diagrams.options import DrawOptions
from layoutir.diagrams.page import page_of
from layoutir.diagrams.scene import SCREEN_HEIGHT, SCREEN_WIDTH
from layoutir.diagrams.stages import ChainStages, unflattened
from layoutir.diagrams.tiling import Tiling
from layoutir.layouts.digits import flat_index

_MOST_TILE_ROWS, _MOST_TILE_COLUMNS, _FITTINGS = 12, 4, 4
# What the title, the headings and the ticks usually leave of the screen.
_ROOM, _OVERVIEW, _HEADING = (SCREEN_WIDTH - 170, SCREEN_HEIGHT - 130), 180, 62


def _window(tiling: Tiling, number: Coordinates) -> list[range]:
    sides = zip(number, tiling.tile, tiling.padded, strict=True)
    return [range(k * size, min((k + 1) * size, n)) for k, size, n in sides]


def _filled(tiling: Tiling, window: Sequence[range]) -> int:
    return math.prod(
        min(span.stop, n) - span.start for span, n in zip(window, tiling.shape, strict=True)
    )


def _spans_text(tiling: Tiling, window: Sequence[range]) -> str:
    spans = (f"{span[0]}..{span[-1]}" if span[1:] else span[0] for span in window)
    return " ".join(f"{name}={span}" for name, span in zip(tiling.names, spans, strict=True))


def _ends(count: int, most: int) -> Coordinates:
    return tuple(range(count)) if count <= most else (*range(most - 1), count - 1)


def _overview(tiling: Tiling, counts: Coordinates, letters: dict[Coordinates, str]) -> Panel:
    """The ticks are the indices at which tiles start."""
    *down, across = axes = [k for k, count in enumerate(counts) if count > 1]
    down, across = (down, across) if down else ([across], -1)
    each = {1: 5, 2: 3}.get(len(down), 2)
    starts = list(
        itertools.islice(
            itertools.product(*(_ends(counts[k], each) for k in down)), _MOST_TILE_ROWS - 1
        )
    )
    extents = [counts[k] for k in down]
    rows = {flat_index(x, extents): x for x in (*starts, tuple(n - 1 for n in extents))}
    width = counts[across] if across >= 0 else 1
    columns, size, cells = (
        _ends(width, _MOST_TILE_COLUMNS),
        math.prod(tiling.tile),
        dict[Coordinates, DrawnCell](),
    )
    for (i, start), j in itertools.product(rows.items(), columns):
        given = dict(zip(axes, (*start, j), strict=False))
        window = _window(tiling, number := tuple(given.get(k, 0) for k in range(len(counts))))
        filled = _filled(tiling, window)
        tip = f"tile {_spans_text(tiling, window)}: {filled} of {size} cells hold data"
        kind = Kind.TILE if filled == size else Kind.RAGGED
        cells[i, j] = DrawnCell(kind, letters.get(number, ""), int(filled < size), tip=tip)
    ticks = (
        {
            i: joined(n * tiling.tile[k] for k, n in zip(down, x, strict=True))
            for i, x in rows.items()
        },
        {j: str(j * tiling.tile[across]) * (across >= 0) for j in columns},
    )
    names = joined(tiling.names[k] for k in down), tiling.names[across] * (across >= 0)
    sides = " x ".join(
        f"{n}{name}" for n, name in zip(tiling.tile, tiling.names, strict=True) if n > 1
    )
    title, shape = f"{math.prod(counts):,} tiles", (math.prod(extents), width)
    return Panel(
        title,
        shape,
        (tuple(rows), columns),
        cells,
        f"of {sides or 'a cell'}",
        names=names,
        ticks=ticks,
    )


def _colours(excerpt: Excerpt) -> np.ndarray:
    """By the row of memory. If rows stay whole but are shuffled within, by the logical column."""
    rows, columns = np.divmod(excerpt.offsets, excerpt.length)
    if (rows == rows[:, :1]).all() and (columns != columns[:1]).any():
        runs = np.diff(excerpt.offsets) != np.diff(excerpt.indices[excerpt.axes[-1]])
        return np.broadcast_to(np.append(0, runs.any(0).cumsum()), rows.shape)
    return np.unique(rows, return_inverse=True)[1].reshape(rows.shape)


def _enlarged(
    title: str, excerpt: Excerpt, stages: ChainStages, options: DrawOptions
) -> list[Panel]:
    """The logical panel shows each cell's offset, and the memory panel its index."""
    tiling, axes, start, length = excerpt.tiling, excerpt.axes, excerpt.start, excerpt.length
    (shape, shown), (extents, (rows, columns)) = excerpt.logical, excerpt.memory
    # Padding that no axis explains, as between rows, is at the ends of memory's rows.
    ends = {columns[-1] + 1, length - 1} - {length} if tiling.padded == tiling.shape else set()
    stored = math.prod(tiling.physical)
    grid = {(i, j): start + i * length + j for i in rows for j in {*columns, *ends}}
    places = {x: unflattened(x, tiling.physical) for x in grid.values() if x < stored}
    found = stages.cells(1, list(places.values()))
    memory: dict[Coordinates, DrawnCell] = {
        at: found[places[x]] for at, x in grid.items() if x in places
    }
    memory = {
        at: cell for at, cell in memory.items() if not cell.key and tiling.padded == tiling.shape
    }
    logical, cells = (
        dict[Coordinates, DrawnCell](),
        list(itertools.product(*(excerpt.indices[k] for k in axes))),
    )
    drawn = zip(
        itertools.product(*shown), cells, excerpt.offsets.flat, _colours(excerpt).flat, strict=True
    )
    for at, index, offset, colour in drawn:
        cell, there = found[places[offset]], divmod(int(offset) - start, length)
        logical[at] = memory[there] = cell if cell.key else replace(cell, key=f"padding {offset}")
        if cell.key and not options.overlay:
            logical[at] = memory[there] = replace(
                cell, label=str(offset - start), colour=int(colour)
            )
            if options.label == "logical":
                memory[there] = replace(logical[at], label=joined(index))
    ticks = (
        dict(zip(shown[0], (joined(x[:-1]) for x in cells[:: len(shown[1])]), strict=True)),
        dict(zip(shown[1], (str(x[-1]) for x in cells), strict=False)),
    )
    names, columns = [tiling.names[k] for k in axes], tuple(sorted({j for _, j in memory}))
    offsets = {i: str(i * length) for i in rows}, {j: f"+{j}" for j in columns}
    shows = ("; shows offsets", f"; shows {joined(names)}" * (options.label == "logical"))
    said = ("", "") if options.overlay else shows
    return [
        Panel(
            title + said[0],
            shape,
            tuple(shown),
            logical,
            _spans_text(tiling, excerpt.window),
            names=(joined(names[:-1]), names[-1]),
            ticks=ticks,
        ),
        Panel(
            "memory" + said[1],
            extents,
            (rows, columns),
            memory,
            f"from offset {start:,}",
            names=("", ""),
            ticks=offsets,
        ),
    ]


def with_tiles(
    picture: Picture, tiling: Tiling, stages: ChainStages, options: DrawOptions
) -> Picture:
    """The `picture` has its title and notes."""
    counts = tuple(-(-n // size) for n, size in zip(tiling.shape, tiling.tile, strict=True))
    first, last, size = (0,) * len(counts), tuple(n - 1 for n in counts), math.prod(tiling.tile)
    is_ragged = _filled(tiling, _window(tiling, last)) < size
    # Where the map has no tiles of its own, the first one alone would not show where the others go.
    chosen = dict.fromkeys([first, last] if is_ragged or max(tiling.periods) == 1 else [first])
    letters, windows = dict(zip(chosen, "AB", strict=False)), {}
    for number, letter in letters.items():
        kind = "whole" if _filled(tiling, window := _window(tiling, number)) == size else "ragged"
        windows[f"{letter}: a {kind} tile"] = window
    if math.prod(counts) == 1 or (options.is_whole and math.prod(tiling.padded) <= MOST_WHOLE):
        windows = {"logical": list(map(range, tiling.padded))}
    else:
        picture = replace(picture, overview=_overview(tiling, counts, letters))

    def within(room: Room | None) -> Picture:
        excerpts = {title: excerpt_of(tiling, window, room) for title, window in windows.items()}
        return replace(picture, strips=[_enlarged(*x, stages, options) for x in excerpts.items()])

    if options.is_whole:
        check_whole(max(math.prod(map(len, window)) for window in windows.values()))
        return within(None)
    width, height = (
        float(_ROOM[0] - _OVERVIEW * bool(picture.overview)),
        _ROOM[1] / len(windows) - _HEADING,
    )
    corner = tuple(n - 1 for n in tiling.shape)
    overlay_letters = len(stages.cells(0, [corner])[corner].label) if options.overlay else 0
    for _ in range(_FITTINGS):
        page = page_of(fitted := within(Room(width, height, overlay_letters)))
        # A strip that is too wide goes on in a second row.
        is_wide = page.width > SCREEN_WIDTH or page.height > SCREEN_HEIGHT + _HEADING
        if not is_wide and page.height <= SCREEN_HEIGHT:
            break
        width, height = (width * 0.88, height) if is_wide else (width, height - _HEADING / 2)
    return fitted
