"""`draw`, and the `Diagram` that it gives."""

from __future__ import annotations

import base64
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from layoutir.aliases import DTypeLike, MapLike, ShapeLike, ValueLike
from layoutir.arith.expr import Expr
from layoutir.arith.expr.convert import comes_from
from layoutir.arith.sizes import constant_shape, size_values, to_shape
from layoutir.caching import cached_property
from layoutir.diagrams import chains, plans, svg, text
from layoutir.diagrams.maps import laid_out, of_map
from layoutir.diagrams.model import Picture
from layoutir.diagrams.options import DrawOptions
from layoutir.diagrams.overlays import Overlay
from layoutir.diagrams.page import page_of
from layoutir.diagrams.scene import Drawing
from layoutir.diagrams.stages import LABELS
from layoutir.errors import LayoutError
from layoutir.files import replacing
from layoutir.hooks import Drawn
from layoutir.ir.chain import Chain
from layoutir.ir.grain import Grain
from layoutir.ir.maps.index_map import IndexMap
from layoutir.ir.signature import known_sizes
from layoutir.layouts.banks import WarpAccess
from layoutir.plan import Plan
from layoutir.simplify.prove.verdict import Verdict


class _Planned(Protocol):
    @property
    def plan(self) -> Plan: ...


class Diagram:
    """It shows itself in Jupyter, and prints as text."""

    def __init__(self, picture: Picture) -> None:
        self.picture = picture

    @cached_property
    def _page(self) -> Drawing:
        return page_of(self.picture)

    def text(self, ascii: bool = False) -> str:
        return text.render(self.picture, ascii)

    def svg(self) -> str:
        return svg.render(self._page, self.picture.title)

    def html(self) -> str:
        """A whole page."""
        return svg.as_page(self.svg(), self.picture.title)

    def png(self) -> bytes:
        from layoutir.diagrams import raster

        return raster.render(self._page)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """As SVG, PNG, HTML or text, by the file's suffix."""
        forms: dict[str, Callable[[], str | bytes]]
        forms = {".svg": self.svg, ".png": self.png, ".html": self.html, ".txt": self.text}
        if (path := Path(path)).suffix.lower() not in forms:
            raise LayoutError(f"cannot tell what to write to {path}; end it in {', '.join(forms)}")
        data = forms[path.suffix.lower()]()
        with replacing(path) as draft:
            draft.write_bytes(data.encode(errors="replace") if isinstance(data, str) else data)
        return path

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return f"<div>{self.svg()}</div>"

    def _repr_svg_(self) -> str:
        return self.svg()

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> Any:
        """Where a notebook is not trusted, SVG and scripts are stripped, and the PNG is left."""
        from layoutir.diagrams import raster

        png, width = (
            base64.b64encode(raster.render(self._page, True)).decode(),
            round(self._page.width),
        )
        html = svg.over_still(self.svg(), png, width, self.picture.title)
        return {"text/html": html, "image/png": png}, {"image/png": {"width": width}}


def draw(
    subject: MapLike | Chain | Verdict | Plan | _Planned | Drawn,
    shape: ShapeLike | None = None,
    *,
    pad_value: ValueLike | None = None,
    dtype: DTypeLike | None = None,
    label: str = "logical",
    overlay: str | None = None,
    overlay_bytes: int | None = None,
    sizes: Mapping[str, int] | None = None,
    access: WarpAccess | str | None = None,
    whole: bool = False,
) -> Diagram:
    """A picture of a `subject`: a chain, verdict, Plan, kernel or graph, or a map on a `shape`.

    A map's tensor may be given a `dtype` and a `pad_value`. `label` is "logical" for indices, or
    "physical" for offsets in memory. `overlay` is "lanes", "cache_lines" or "banks", each
    `overlay_bytes` wide. What is symbolic is drawn at `sizes`, or else at an example.
    Banks may be shown under an `access`. With `whole`, no cell of a tile is left out.

    >>> print(draw(lambda i: [i // 3, i % 3], (5,)).text(ascii=True))
    lambda i: [i // 3, i % 3]
    5 along i pad to 6: 1 of 6 cells are padding.
    +- logical (5,) -+
    | 00 01 02 03 04 |
    +----------------+
    +- physical (2, 3) -+
    | 00 01 02          |
    | 03 04 xx          |
    +-------------------+
    +- memory order 6 cells -+
    | 00 01 02 03 04 xx      |
    +------------------------+
    xx is padding
    """
    if label not in LABELS:
        raise LayoutError(f"`label` is {' or '.join(map(repr, LABELS))}, not {label!r}")

    overlay = "banks" if overlay is None and access is not None else overlay

    def options(chain: Chain, values: Mapping[Expr, int]) -> DrawOptions:
        cell = Grain.of([chain]).dtype if chain.works_on_bits else chain.dtype
        over = None if overlay is None else Overlay.named(overlay, cell, overlay_bytes, access)
        return DrawOptions(label, over, values, whole)

    if isinstance(getattr(subject, "plan", None), tuple):
        raise LayoutError("this kernel has several results; draw one of its `parts`")
    subject = getattr(subject, "plan", subject)
    if isinstance(subject, Chain | Verdict | Plan) and not (pad_value is None and dtype is None):
        raise LayoutError(
            "`pad_value` and `dtype` go with a map; a chain has its own, so leave them out"
        )
    if isinstance(subject, Chain):
        chain = (
            subject
            if shape is None
            else subject.for_input(constant_shape(to_shape(shape), "draw"), sizes)
        )
        values = known_sizes(chain.sizes, sizes if shape is None else None)
        return Diagram(chains.of_chain(chain, options(chain, values)))
    if isinstance(subject, Verdict):
        example = subject.claim.left if subject.claim else Chain(())
        return Diagram(chains.of_verdict(subject, options(example, size_values(sizes))))
    if isinstance(subject, Plan):
        return Diagram(plans.of_plan(subject, size_values(sizes)))
    if isinstance(subject, IndexMap | str) or callable(subject) or comes_from(subject, "tvm"):
        mapping, start = laid_out(subject, shape, dtype)
        values = known_sizes((*start.sizes, *mapping.sizes()), sizes)
        return Diagram(of_map(mapping, start, pad_value, options(start, values)))
    from layoutir.diagrams import graphs

    return Diagram(graphs.of_any(subject))


def for_jupyter(subject: Any, method: str) -> Any:
    """Jupyter shows the plain text of whatever cannot be drawn."""
    try:
        return getattr(draw(subject), method)()
    except LayoutError:
        return None
