"""A picture with a slider for each size, in Jupyter."""

from __future__ import annotations

from typing import Any

from layoutir.aliases import DTypeLike, MapLike, ShapeLike
from layoutir.diagrams.diagram import draw
from layoutir.diagrams.examples import example_of
from layoutir.diagrams.maps import laid_out
from layoutir.diagrams.overlays import NAMES
from layoutir.diagrams.stages import LABELS
from layoutir.diagrams.svg import escaped
from layoutir.errors import LayoutError
from layoutir.ir.chain import Chain
from layoutir.ir.signature import known_sizes
from layoutir.ir.values import ZERO


def explore(
    subject: Chain | MapLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    **sizes: int,
) -> Any:
    """A Jupyter widget for a `subject`: a chain, or a map on a `shape` and `dtype`.

    Each symbolic size gets a slider, which starts at its value in `sizes`.

    >>> widget = explore("lambda i: [i // t, i % t]", ["n"], n=14, t=4)
    """
    try:
        import ipywidgets as widgets
    except ImportError:
        raise LayoutError(
            "the explorer takes ipywidgets; run: pip install 'tvm-layoutir[notebook]'"
        ) from None
    is_chain = isinstance(subject, Chain)
    mapping, chain = (
        (None, subject) if isinstance(subject, Chain) else laid_out(subject, shape, dtype)
    )
    named = dict.fromkeys((*chain.sizes, *(mapping.sizes() if mapping else ())))
    starts = known_sizes(tuple(named), sizes)
    for size in (size for size, value in starts.items() if value == 0):
        raise LayoutError(f"a slider starts at 1 or more, not at {size} = 0")
    if len(starts) < len(named):
        chain = chain.transform_layout(mapping, ZERO) if mapping else chain
        starts = example_of(chain, starts)
    sliders = {
        size.leaf: widgets.IntSlider(value, 1, max(4 * value, 32), description=size.leaf)
        for size, value in starts.items()
    }
    label = widgets.Dropdown(options=LABELS, description="label")
    overlay = widgets.Dropdown(
        options=[("none", None), *((x, x) for x in NAMES)], description="overlay"
    )
    picture, controls = widgets.HTML(), [*sliders.values(), label, overlay]

    def update(_: Any = None) -> None:
        values = {name: slider.value for name, slider in sliders.items()}
        try:
            given = {
                "dtype": dtype,
                "label": label.value,
                "overlay": overlay.value,
                "sizes": values,
            }
            picture.value = draw(subject, None if is_chain else shape, **given).svg()
        except LayoutError as error:
            picture.value = f"<pre>{escaped(str(error))}</pre>"

    for control in controls:
        control.observe(update, "value")
    update()
    return widgets.VBox([widgets.HBox(controls, layout={"flex_flow": "row wrap"}), picture])
