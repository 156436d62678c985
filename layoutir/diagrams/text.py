"""A picture as text, for terminals and code review."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence

from layoutir.diagrams.model import Coordinates, DrawnCell, Kind, Listing, Panel, Picture, with_gaps

_WIDTH = 100
_ASCII = str.maketrans({**dict.fromkeys("┌┐└┘", "+"), "─": "-", "│": "|", "→": "->"})
_PADDING_MARKS = "xyzwvu"


def _boxed(title: str, lines: Sequence[str]) -> list[str]:
    width = max(len(title) + 2, *map(len, lines), 0)
    top = f"┌{f'─ {title} ' if title else ''}".ljust(width + 3, "─")
    return [f"{top}┐", *(f"│ {line.ljust(width)} │" for line in lines), f"└{'─' * (width + 2)}┘"]


def _excerpt(panel: Panel, labels: Mapping[Coordinates, str]) -> Iterator[str]:
    """With the names and indices of its axes."""
    rows, columns = (with_gaps(*axis) for axis in zip(panel.shown, panel.shape, strict=True))
    table = [
        [
            panel.names[0],
            *(".." if j is None else panel.tick(1, j) for j in columns),
            panel.names[1],
        ]
    ]
    for i in rows:
        cells = ("" if i is None or j is None else labels.get((i, j), "") for j in columns)
        table.append([":" if i is None else panel.tick(0, i), *cells, ""])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return (" ".join(map(str.rjust, line, widths)) for line in table)


def _grids(panel: Panel, text_of: Callable[[DrawnCell], str]) -> Iterator[str]:
    """The last two axes as rows, under a heading for each index of the others."""
    labels = {index: text_of(cell) for index, cell in panel.cells.items()}
    if panel.marked in labels:
        labels[panel.marked] = f"<{labels[panel.marked]}>"
    width = max(map(len, labels.values()), default=2)
    slots = [with_gaps(*axis) for axis in zip(panel.shown, panel.shape, strict=True)]

    def row(start: Coordinates) -> list[str]:
        return [("." * 2 if i is None else labels[(*start, i)]).rjust(width) for i in slots[-1]]

    if not labels or not panel.shape:
        yield labels.get((), "no cells")
    elif panel.ticks:
        yield from _excerpt(panel, labels)
    elif len(panel.shape) == 1:
        cells, count = row(()), (_WIDTH - 3) // (width + 1)
        period = panel.periods[0] if panel.periods and 0 < panel.periods[0] <= count else 1
        count = max(count // period * period, 1)
        yield from (" ".join(cells[k : k + count]) for k in range(0, len(cells), count))
    else:
        for outer in itertools.product(*panel.shown[:-2]):
            if outer:
                yield f"[{', '.join(map(str, outer))}, :, :]"
            yield from (
                ":".rjust(width) if i is None else " ".join(row((*outer, i))) for i in slots[-2]
            )


def _listed(listing: Listing) -> list[str]:
    marks = {"copy": "*", "view": "~", "other": " "}
    lines = [f"{marks[step.role]} {step.name}: {step.detail}" for step in listing.steps]
    return _boxed(listing.title, lines or ["nothing"])


def render(picture: Picture, is_ascii: bool) -> str:
    panels = list(
        filter(None, [picture.overview, *itertools.chain(*picture.strips), picture.memory])
    )
    cells = [cell for panel in panels for cell in panel.cells.values()]
    values = dict.fromkeys(cell.label for cell in cells if cell.kind is Kind.PADDING)
    marks = {
        value: 2 * _PADDING_MARKS[min(k, len(_PADDING_MARKS) - 1)] for k, value in enumerate(values)
    }

    def text_of(cell: DrawnCell) -> str:
        if cell.kind in (Kind.TILE, Kind.RAGGED):
            return cell.label or "#+"[cell.kind is Kind.RAGGED]
        return {Kind.IDLE: "-", Kind.PADDING: marks.get(cell.label, ""), Kind.UNDEFINED: "??"}.get(
            cell.kind, cell.label
        )

    lines = [picture.title]
    for note in picture.notes:
        lines += textwrap.wrap(note, _WIDTH, subsequent_indent="  ")
    for panel in panels:
        spans = [f"({caption})" for caption in panel.spans if caption]
        title = textwrap.shorten(panel.title, _WIDTH - 30, placeholder=" ...")
        lines += _boxed(" ".join([title, panel.subtitle, *spans]), list(_grids(panel, text_of)))
    for listing in picture.listings:
        lines += _listed(listing)
    legend = [
        f"{mark} is padding{value and f' that holds {value}'}" for value, mark in marks.items()
    ]
    legend += ["?? is undefined"] * any(cell.kind is Kind.UNDEFINED for cell in cells)
    legend += ["- is not accessed"] * any(cell.kind is Kind.IDLE for cell in cells)
    legend += ["# is a whole tile, and + a ragged one"] * bool(picture.overview)
    legend += ["* copies, and ~ is a view"] * bool(picture.listings)
    text = "\n".join([*lines, *filter(None, ["; ".join(legend)])])
    return _as_ascii(text) if is_ascii else text


def _as_ascii(text: str) -> str:
    return text.translate(_ASCII).encode("ascii", "replace").decode()
