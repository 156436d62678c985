"""A page as SVG. Attributes alone give the light picture, and a style adds the dark one."""

from __future__ import annotations

import hashlib
import html
import re

from layoutir.diagrams.model import Kind
from layoutir.diagrams.scene import (
    CELL_FONT,
    CELL_HEIGHT,
    INKS,
    ON_TINT,
    Drawing,
    Line,
    Mark,
    Outline,
    Square,
    Text,
)

_FONTS = "ui-monospace,'DejaVu Sans Mono',Menlo,Consolas,monospace"
_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_DARK_PAGES = '[data-jp-theme-light="false"]', ".vscode-dark"
_LIGHT_PAGES = ':not([data-jp-theme-light="true"] *):not(.vscode-light *)'
# The readout stays by the pointer, away from the partners. Any event but a move hides it.
_ON_POINTER = """var svg=this,cell=event.type=='mousemove'&&event.target.closest('.cell');
var key=cell&&cell.dataset.key,box=svg.lastChild,text=box.lastChild;
svg.querySelectorAll('.cell').forEach(function(other){
other.classList.toggle('lit',other===cell||!!key&&other.dataset.key===key)});
text.textContent=cell?cell.firstChild.textContent:'';
box.setAttribute('visibility',text.textContent?'visible':'hidden');
if(!cell)return;
var at=new DOMPoint(event.clientX,event.clientY).matrixTransform(svg.getScreenCTM().inverse());
var page=svg.viewBox.baseVal,width=text.getComputedTextLength()+12,fit=Math.min(1,page.width/width);
var above=[...svg.querySelectorAll('.lit')].some(other=>other.getBBox().y<cell.getBBox().y);
var x=Math.max(0,Math.min(at.x+12,page.width-width)),y=at.y+(at.y<44||above?22:-38);
box.firstChild.setAttribute('width',width);
box.setAttribute('transform','translate('+x+' '+y+') scale('+fit+')');
svg.hide=svg.hide||function(){svg.dispatchEvent(new MouseEvent('mouseleave'))};
window.addEventListener('scroll',svg.hide,{capture:true,once:true})""".replace("\n", "")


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


def _tag(name: str, *content: str, **attributes: str | float) -> str:
    """`content` is markup. In an attribute's name, `_` stands for `-`."""
    text = "".join(
        f' {key.strip("_").replace("_", "-")}="{escaped(x) if isinstance(x, str) else round(x, 1)}"'
        for key, x in attributes.items()
        if x != ""
    )
    return f"<{name}{text}>{''.join(content)}</{name}>" if content else f"<{name}{text}/>"


def _paint(attribute: str, role: str) -> dict[str, str]:
    if role not in INKS:
        return {attribute: ON_TINT}
    return {attribute: INKS[role][0], "class": f"{attribute[0]}-{role}"}


def _square(x: float, y: float, square: Square, hatch: str) -> str:
    cell, width, x, y = square.cell, square.width, round(x), round(y)
    is_hatched = cell.kind in (Kind.PADDING, Kind.PROMISED)
    fill = square.tint or (f"url(#{hatch})" if is_hatched else "none")
    dashes = "3 2" * (cell.kind is Kind.UNDEFINED)
    ink = {} if square.tint else _paint("fill", "ink" if cell.kind is Kind.PADDING else "faint")
    return _tag(
        "g",
        _tag("title", escaped(cell.tip)),
        _tag("rect", x=x, y=y, width=width, height=CELL_HEIGHT, fill=fill, stroke_dasharray=dashes),
        _tag("text", escaped(square.label), x=x + width / 2, y=y + 15, stroke="none", **ink),
        class_=f"cell {cell.kind.value}",
        data_key=cell.key,
    )


def _other(x: float, y: float, shape: Mark) -> str:
    if isinstance(shape, Text):
        font = {"font_size": str(shape.size), "font_weight": "bold" * shape.is_bold}
        return _tag("text", escaped(shape.text), x=x, y=y, **font, **_paint("fill", shape.role))
    assert isinstance(shape, Outline | Line)
    stroke = {**_paint("stroke", shape.role), "stroke_width": str(shape.thickness)}
    if isinstance(shape, Line):
        points = " ".join(f"{x + dx:.1f},{y + dy:.1f}" for dx, dy in shape.points)
        return _tag("polyline", points=points, fill="none", **stroke)
    fill = shape.tint or "none"
    return _tag("rect", x=x, y=y, width=shape.width, height=shape.height, rx=2, fill=fill, **stroke)


def _hatching(name: str) -> str:
    stripes = (
        _tag("rect", width=width, height=6, **_paint("fill", role))
        for width, role in ((6, "blank"), (1.5, "frame"))
    )
    placing = {"patternUnits": "userSpaceOnUse", "patternTransform": "rotate(45)"}
    return _tag("pattern", *stripes, id=name, width=6, height=6, **placing)


def render(page: Drawing, title: str) -> str:
    shapes, width, height = list(page.shapes()), round(page.width), round(page.height)
    others = "".join(_other(*item) for item in shapes if not isinstance(item[2], Square))
    # Pictures in one document must not share an id.
    hatch = f"hatch-{hashlib.sha256(others.encode()).hexdigest()[:6]}"
    squares = "\n".join(_square(x, y, s, hatch) for x, y, s in shapes if isinstance(s, Square))
    cells = {"text_anchor": "middle", "fill": ON_TINT, "stroke": "#7b8490", "pointer_events": "all"}
    readout = (
        _tag("rect", height=22, rx=4, **_paint("fill", "ink")),
        _tag("text", "", x=6, y=15, font_size=11, **_paint("fill", "card")),
    )
    return _tag(
        "svg",
        _tag("style", _style()),
        _hatching(hatch),
        _tag("rect", width=width, height=height, rx=6, **_paint("fill", "card")),
        _tag("g", squares, font_size=CELL_FONT, stroke_width=0.7, **cells),
        _tag("g", others, pointer_events="none"),
        _tag("g", *readout, class_="readout", visibility="hidden", pointer_events="none"),
        xmlns="http://www.w3.org/2000/svg",
        class_="layoutir",
        width=width,
        height=height,
        viewBox=f"0 0 {width} {height}",
        font_family=_FONTS,
        role="img",
        aria_label=title[:500],
        style="max-width:100%;height:auto",
        onmousemove=_ON_POINTER,
        onmouseleave="this.onmousemove(event)",
    )


def over_still(svg: str, png: str, width: int, title: str) -> str:
    """HTML that shows a PNG, given in base 64, and puts the SVG in its place if scripts may run."""
    still = _tag("img", src=f"data:image/png;base64,{png}", width=width, alt=title[:200])
    held = svg.replace("&", "&amp;").replace("'", "&#39;")
    return f"<div>{still[:-2]} data-svg='{held}' onload=\"this.outerHTML=this.dataset.svg\"/></div>"


def as_page(svg: str, title: str) -> str:
    metas = _tag("meta", charset="utf-8"), _tag("meta", name_="color-scheme", content="light dark")
    head = _tag("head", *metas, _tag("title", escaped(title[:200])))
    return f"<!DOCTYPE html>\n{_tag('html', head, _tag('body', svg), lang='en')}\n"
