"""A whole picture as one block: title, notes, strips of panels, listings and legend."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Sequence

from layoutir.diagrams import scene
from layoutir.diagrams.grids import grid_of
from layoutir.diagrams.model import DrawnCell, Kind, Listing, Panel, Picture
from layoutir.diagrams.scene import (
    ADVANCE,
    CELL_HEIGHT,
    TINTS,
    Drawing,
    Line,
    Outline,
    Square,
    Text,
    beside,
    stacked,
    words,
)

MARGIN, OVERVIEW_WIDTH = 14, 150
_WIDTH, _LEAST_WIDTH, _ARROW = 960, 560, 30
_ROW, _MOST_LETTERS = 26, 60
_INDEXED = (Kind.PROMISED, Kind.DROPPED, Kind.IDLE)
_LEGEND = {
    Kind.PADDING: "padding",
    Kind.UNDEFINED: "undefined",
    Kind.PROMISED: "promised to be padding",
    Kind.DROPPED: "dropped later",
    Kind.IDLE: "not accessed",
    Kind.TILE: "whole tile",
    Kind.RAGGED: "ragged tile",
}


def _paragraph(
    text: str, width: float, size: int, role: str = "ink", is_bold: bool = False, most: int = 4
) -> Drawing:
    lines = textwrap.wrap(
        text[:2000], int(width / size / ADVANCE), max_lines=most, placeholder=" ..."
    )
    return stacked(words(line, size, role, is_bold) for line in lines)


def _arrow(y: float) -> Drawing:
    head = Line(((15, -5), (21, 0), (15, 5)), thickness=1.5)
    return Drawing(_ARROW).put(0, y, Line(((3, 0), (21, 0)), thickness=1.5)).put(0, y, head)


def _strip(panels: Sequence[Panel], text_width: float = 230) -> Drawing:
    grids = [grid_of(panel, _WIDTH / 2) for panel in panels]
    if len(panels) <= 2 and sum(grid.width for grid in grids) > _WIDTH:
        grids = [grid_of(panel, _WIDTH) for panel in panels]
    heads = [
        stacked(
            [
                _paragraph(panel.title, max(grid.width, text_width), 12, is_bold=True),
                _paragraph(panel.subtitle, max(grid.width, text_width), 11, "faint"),
            ]
        )
        for panel, grid in zip(panels, grids, strict=True)
    ]
    tallest, blocks = max(head.height for head in heads), []
    for number, (panel, head, grid) in enumerate(zip(panels, heads, grids, strict=True)):
        block, left = Drawing(), _ARROW * bool(number)
        captions = [words(caption or "", 11, "good", True) for caption in panel.spans]
        width = left + max(x.width for x in (head, grid, *captions))
        for level, (span, caption) in enumerate(zip(panel.spans, captions, strict=True)):
            block.put(left, 22 * level, caption)
            if span is not None:
                block.put(
                    0, 22 * level + 17, Line(((left if span else -8, 0), (width, 0)), "good", 3)
                )
        top = 22 * len(captions)
        block.put(left, top, head).put(left, top + tallest + 3, grid)
        blocks.append(block.put(0, 0, _arrow(top + tallest + 26)) if number else block)
    return scene.wrapped(blocks, _WIDTH, 8, 16)


def _listing(listing: Listing) -> Drawing:
    """An op a row. An edge to the next row goes straight down, and others go round on the left."""
    steps, block = listing.steps, Drawing()
    jumps = [(k, row) for row, step in enumerate(steps) for k in step.inputs if k < row - 1]
    lanes = {k: number % 6 for number, k in enumerate(dict.fromkeys(k for k, _ in jumps))}
    left = 7 * (max(lanes.values(), default=-1) + 1) + 4
    names = [step.name[:_MOST_LETTERS] for step in steps]
    width = max(map(len, names), default=0) * 11 * ADVANCE + 14
    for row, (step, name) in enumerate(zip(steps, names, strict=True)):
        tint, y = {"copy": TINTS[1], "view": TINTS[0]}.get(step.role), row * _ROW
        block.put(left, y, Outline(width, 19, "faint", tint=tint))
        block.put(left + 7, y + 13, Text(name, 11, "on tint" if tint else "ink"))
        block.put(left + width + 8, y + 2, words(step.detail[:_MOST_LETTERS], 11, "faint"))
        if row - 1 in step.inputs:
            block.put(left + width / 2, y, Line(((0, 19 - _ROW), (0, 0)), thickness=1.5))
    for k, row in jumps:
        out, down = -7 * lanes[k] - 7, (row - k) * _ROW - 6
        block.put(left, k * _ROW + 13, Line(((0, 0), (out, 0), (out, down), (0, down))))
    return stacked([words(listing.title, is_bold=True), block if steps else words("nothing")], 4)


def _legend(picture: Picture) -> Drawing:
    panels = [*itertools.chain(*picture.strips), *filter(None, [picture.overview])]
    kinds = {cell.kind for panel in panels for cell in panel.cells.values()}
    keys = [
        (DrawnCell(kind, "i" * (kind in _INDEXED), int(kind is Kind.RAGGED)), text)
        for kind, text in _LEGEND.items()
        if kind in kinds
    ]
    if picture.listings:
        keys += [
            (DrawnCell(Kind.DATA, "", 1), "copies its data"),
            (DrawnCell(Kind.DATA, "", 0), "a free view"),
        ]
    return beside(
        (
            Drawing(22, CELL_HEIGHT)
            .put(0, 0, Square(cell, 22))
            .put(28, 3, words(text, 11, "faint"))
            for cell, text in keys
        ),
        18,
    )


def page_of(picture: Picture) -> Drawing:
    body = [_strip(strip) for strip in picture.strips]
    if picture.overview:
        body = [beside([_strip([picture.overview], OVERVIEW_WIDTH), stacked(body, 12)], 20)]
    body.append(beside(map(_listing, picture.listings), 30))
    longest = max(map(len, picture.notes), default=0) * 11 * ADVANCE
    width = min(
        max(_LEAST_WIDTH, min(longest + 8, _WIDTH * 0.85), *(block.width for block in body)), _WIDTH
    )
    if memory := picture.memory:
        head = beside([words(memory.title, is_bold=True), words(memory.subtitle, role="faint")], 10)
        body.append(stacked([head, grid_of(memory, width)], 3))
    notes = (_paragraph(note, width, 11, "faint") for note in picture.notes)
    head = stacked([_paragraph(picture.title, width, 14, is_bold=True), *notes], 1)
    page = stacked([head, *body, _legend(picture)], 14)
    return Drawing(page.width + 2 * MARGIN, page.height + 2 * MARGIN).put(MARGIN, MARGIN, page)
