"""A page as SVG. Attributes alone give the light picture; a style adds the dark one, and hovering."""

from __future__ import annotations

import hashlib
import html
import re

from layoutir.diagrams.model import Kind
from layoutir.diagrams.page import MARGIN
from layoutir.diagrams.scene import (
    CELL_FONT,
    CELL_HEIGHT,
    INKS,
    ON_TINT,
    Block,
    Frame,
    Line,
    Shape,
    Square,
    Text,
)

_FONTS = "ui-monospace,'DejaVu Sans Mono',Menlo,Consolas,monospace"
_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_DARK_PAGES = '[data-jp-theme-light="false"]', ".vscode-dark"
_LIGHT_PAGES = ':not([data-jp-theme-light="true"] *):not(.vscode-light *)'
_ON_HOVER = (
    "var cell=event.target.closest('.cell'),key=cell&&cell.dataset.key;"
    "this.querySelectorAll('.cell').forEach(function(other){"
    "other.classList.toggle('lit',other===cell||!!key&&other.dataset.key===key)});"
    "this.querySelector('.readout').textContent=cell?cell.firstChild.textContent:''"
)


def xml_safe(text: str) -> str:
    """Without the characters that XML cannot hold, even escaped."""
    return _NOT_IN_XML.sub("\ufffd", text)


def escaped(text: str) -> str:
    return html.escape(xml_safe(text))


def _style() -> str:
    def dark(root: str) -> str:
        return "".join(
            f"{root} .f-{role}{{fill:{ink}}}{root} .s-{role}{{stroke:{ink}}}"
            for role, (_, ink) in INKS.items()
        )

    return (
        f".layoutir .lit rect{{fill:{INKS['mark'][0]};stroke:{INKS['mark'][0]}}}"
        ".layoutir .lit text{fill:#fff!important;font-weight:bold}"
        f"{dark(f':is({chr(44).join(_DARK_PAGES)}) .layoutir')}"
        f"@media(prefers-color-scheme:dark){{{dark(f'.layoutir{_LIGHT_PAGES}')}}}"
    )


def _paint(attribute: str, role: str) -> str:
    if role not in INKS:
        return f'{attribute}="{ON_TINT}"'
    return f'{attribute}="{INKS[role][0]}" class="{attribute[0]}-{role}"'


def _square(x: float, y: float, square: Square, hatch: str) -> str:
    cell, width = square.cell, square.width
    is_hatched = cell.kind in (Kind.PADDING, Kind.PROMISED)
    fill = square.tint or (f"url(#{hatch})" if is_hatched else "none")
    dashes = ' stroke-dasharray="3 2"' * (cell.kind is Kind.UNDEFINED)
    ink = (
        "" if square.tint else " " + _paint("fill", "ink" if cell.kind is Kind.PADDING else "faint")
    )
    key = f' data-key="{cell.key}"' * bool(cell.key)
    return (
        f'<g class="cell {cell.kind.value}"{key}><title>{escaped(cell.tip)}</title>'
        f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:g}" height="{CELL_HEIGHT}" fill="{fill}"{dashes}/>'
        f'<text x="{x + width / 2:.0f}" y="{y + 15:.0f}" stroke="none"{ink}>{escaped(square.label)}</text></g>'
    )


def _other(x: float, y: float, shape: Shape) -> str:
    if isinstance(shape, Text):
        weight = ' font-weight="bold"' * shape.is_bold
        place = f'x="{x:.0f}" y="{y:.0f}" font-size="{shape.size}"'
        return f"<text {place} {_paint('fill', shape.role)}{weight}>{escaped(shape.text)}</text>"
    assert isinstance(shape, Frame | Line)
    stroke = f'{_paint("stroke", shape.role)} stroke-width="{shape.thickness:g}"'
    if isinstance(shape, Line):
        points = " ".join(f"{x + dx:.1f},{y + dy:.1f}" for dx, dy in shape.points)
        return f'<polyline points="{points}" fill="none" {stroke}/>'
    box = f'x="{x:.0f}" y="{y:.0f}" width="{shape.width:.0f}" height="{shape.height:.0f}"'
    return f'<rect {box} rx="2" fill="{shape.tint or "none"}" {stroke}/>'


def render(page: Block, title: str) -> str:
    shapes, width, height = list(page.shapes()), round(page.width), round(page.height)
    others = "".join(_other(*item) for item in shapes if not isinstance(item[2], Square))
    # Pictures in one document must not share an id.
    hatch = f"hatch-{hashlib.sha256(others.encode()).hexdigest()[:6]}"
    squares = "\n".join(_square(x, y, s, hatch) for x, y, s in shapes if isinstance(s, Square))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="layoutir" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="{_FONTS}" role="img" aria-label="{escaped(title[:500])}" '
        f'style="max-width:100%;height:auto" onmouseover="{escaped(_ON_HOVER)}">\n<style>{_style()}</style>\n'
        f'<pattern id="{hatch}" width="6" height="6" patternUnits="userSpaceOnUse" patternTransform="rotate(45)">'
        f'<rect width="6" height="6" {_paint("fill", "blank")}/><rect width="1.5" height="6" {_paint("fill", "frame")}/></pattern>\n'
        f'<rect width="{width}" height="{height}" rx="6" {_paint("fill", "card")}/>\n'
        f'<g font-size="{CELL_FONT}" text-anchor="middle" fill="{ON_TINT}" stroke="#7b8490" stroke-width="0.7" pointer-events="all">\n{squares}</g>\n'
        f'<g pointer-events="none">{others}</g>\n'
        f'<text x="{MARGIN}" y="{height - 9}" font-size="11" fill="{INKS["mark"][0]}" class="readout f-mark"></text></svg>\n'
    )


def as_page(svg: str, title: str) -> str:
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta name="color-scheme" content="light dark"><title>{escaped(title[:200])}</title></head>\n'
        f"<body>\n{svg}</body></html>\n"
    )
