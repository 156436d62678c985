"""A page as a PNG, on the light card."""

from __future__ import annotations

import io
from contextlib import suppress
from functools import cache
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from layoutir.diagrams.model import Kind
from layoutir.diagrams.scene import (
    CELL_FONT,
    CELL_HEIGHT,
    INKS,
    ON_TINT,
    Drawing,
    Line,
    Outline,
    Square,
)

_SCALE = 2


@cache
def _font(size: int, is_bold: bool) -> Any:
    for name in (f"DejaVuSansMono{'-Bold' * is_bold}.ttf", "Menlo.ttc", "consola.ttf"):
        with suppress(OSError):
            return ImageFont.truetype(name, size * _SCALE)
    return ImageFont.load_default(size * _SCALE)


def _ink(role: str) -> str:
    return INKS[role][0] if role in INKS else ON_TINT


def _square(image: Any, x: int, y: int, square: Square) -> None:
    kind, (width, height) = (
        square.cell.kind,
        (round(n * _SCALE) for n in (square.width, CELL_HEIGHT)),
    )
    is_hatched = kind in (Kind.PADDING, Kind.PROMISED)
    tile = Image.new(
        "RGB", (width + 1, height + 1), square.tint or _ink("blank" if is_hatched else "card")
    )
    pen = ImageDraw.Draw(tile)
    for start in range(0, width + height, 8 * _SCALE) if is_hatched else ():
        pen.line([(start, 0), (start - height, height)], _ink("frame"), 3)
    pen.rectangle((0, 0, width, height), outline=_ink("faint"))
    for start in (
        range(3 * _SCALE, max(width, height), 5 * _SCALE) if kind is Kind.UNDEFINED else ()
    ):
        end = start + 2 * _SCALE - 1
        for y_edge, x_edge in ((0, 0), (height, width)):
            pen.line((start, y_edge, end, y_edge), _ink("card"))
            pen.line((x_edge, start, x_edge, end), _ink("card"))
    ink = ON_TINT if square.tint or kind is Kind.PADDING else _ink("faint")
    pen.text((width / 2, height / 2), square.label, ink, _font(CELL_FONT, False), "mm")
    image.paste(tile, (x, y))


def render(page: Drawing, is_compact: bool = False) -> bytes:
    image = Image.new(
        "RGB", (round(page.width * _SCALE), round(page.height * _SCALE)), _ink("card")
    )
    pen = ImageDraw.Draw(image)
    for left, top, shape in sorted(page.shapes(), key=lambda item: not isinstance(item[2], Square)):
        x, y = round(left * _SCALE), round(top * _SCALE)
        if isinstance(shape, Square):
            _square(image, x, y, shape)
        elif isinstance(shape, Line):
            points = [(x + dx * _SCALE, y + dy * _SCALE) for dx, dy in shape.points]
            pen.line(points, _ink(shape.role), round(shape.thickness * _SCALE))
        elif isinstance(shape, Outline):
            box = x, y, x + shape.width * _SCALE, y + shape.height * _SCALE
            pen.rectangle(box, shape.tint, _ink(shape.role), round(shape.thickness * _SCALE))
        else:
            font = _font(shape.size, shape.is_bold)
            # Pillow's own font has no arrow.
            text = shape.text if isinstance(font.path, str) else shape.text.replace("→", "->")
            pen.text((x, y), text, _ink(shape.role), font, "ls")
    image = (
        image.quantize(dither=Image.Dither.NONE, method=Image.Quantize.FASTOCTREE)
        if is_compact
        else image
    )
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()
