"""`draw`, and the `Diagram` that it gives."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from layoutir.aliases import DTypeLike, MapLike, ShapeLike, ValueLike
from layoutir.arith.expr import Expr
from layoutir.arith.expr.convert import comes_from
from layoutir.arith.sizes import constant_shape, size_values, to_shape
from layoutir.caching import cached_property
from layoutir.diagrams import chains, plans, svg, text
from layoutir.diagrams.model import Picture
from layoutir.diagrams.overlays import Overlay
from layoutir.diagrams.page import page_of
from layoutir.diagrams.scene import Drawing
from layoutir.diagrams.stages import LABELS
from layoutir.errors import LayoutError
from layoutir.files import replacing
from layoutir.hooks import Drawn
from layoutir.ir.chain import Chain
from layoutir.ir.grain import Grain
from layoutir.ir.maps.index_map import IndexMap, by_name
from layoutir.ir.signature import known_sizes
from layoutir.ir.values import ZERO
from layoutir.layouts.layout import Layout
from layoutir.layouts.notations import tensor_of
from layoutir.plan import Plan
from layoutir.simplify.prove.verdict import Verdict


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


def layout_chain(given: Any, shape: Any, dtype: Any, pad_value: Any) -> tuple[Chain, IndexMap]:
    given = by_name(given, dtype, shape)
    if isinstance(given, Layout) and (stated := tensor_of(given.name)):
        shape, dtype = stated[0] if shape is None else shape, dtype or stated[1]
    rank = len(shape) if isinstance(shape, tuple | list) else None
    mapping = given if isinstance(given, IndexMap) else IndexMap(given, rank)
    start = Chain(mapping.symbolic_shape() if shape is None else shape, dtype or "float32")
    return start.transform_layout(mapping, ZERO if pad_value is None else pad_value), mapping


def draw(
    subject: MapLike | Chain | Verdict | Plan | Drawn,
    shape: ShapeLike | None = None,
    *,
    pad_value: ValueLike | None = None,
    dtype: DTypeLike | None = None,
    label: str = "logical",
    overlay: str | None = None,
    overlay_bytes: int | None = None,
    sizes: Mapping[str, int] | None = None,
) -> Diagram:
    """A picture of a `subject`: a chain, verdict, Plan or graph, or a map on a `shape`.

    A map's tensor may be given a `dtype` and a `pad_value`. `label` is "logical" for indices, or
    "physical" for offsets in memory. `overlay` is "lanes", "cache_lines" or "banks", each
    `overlay_bytes` wide. What is symbolic is drawn at `sizes`, or else at an example.

    >>> print(draw(lambda i: [i // 3, i % 3], (5,)).text(ascii=True))
    lambda i: [i // 3, i % 3]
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

    def options(chain: Chain, values: Mapping[Expr, int]) -> chains.DrawOptions:
        cell = Grain.of([chain]).dtype if chain.works_on_bits else chain.dtype
        if overlay is not None and cell.bits < 8:
            raise LayoutError(
                f"an overlay counts bytes, and {cell} cells are less; draw their words"
            )
        itemsize = cell.itemsize
        over = None if overlay is None else Overlay.named(overlay, itemsize, overlay_bytes)
        return chains.DrawOptions(label, over, values)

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
        chain, mapping = layout_chain(subject, shape, dtype, pad_value)
        given = options(chain, known_sizes(chain.sizes, sizes))
        return Diagram(chains.of_layout(chain, mapping, given, pad_value is not None))
    from layoutir.diagrams import graphs

    return Diagram(graphs.of_any(subject))


def as_html(subject: Any) -> str | None:
    """For Jupyter, which shows the plain text of whatever cannot be drawn."""
    try:
        return draw(subject)._repr_html_()
    except LayoutError:
        return None
