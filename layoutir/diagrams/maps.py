"""The picture of a map: all of a small tensor, the tiles of a large one, or who holds its cells."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr
from layoutir.arith.sizes import constant_shape
from layoutir.diagrams.examples import at_example, sizes_text
from layoutir.diagrams.model import Picture
from layoutir.diagrams.options import DrawOptions
from layoutir.diagrams.page import page_of
from layoutir.diagrams.scene import SCREEN_HEIGHT, SCREEN_WIDTH
from layoutir.diagrams.stages import ChainStages
from layoutir.diagrams.tables import with_table
from layoutir.diagrams.tiles import with_tiles
from layoutir.diagrams.tiling import Tiling
from layoutir.errors import LayoutError
from layoutir.ir import ops
from layoutir.ir.chain import Chain
from layoutir.ir.dtypes import DType
from layoutir.ir.maps.index_map import IndexMap, by_name
from layoutir.ir.values import ZERO
from layoutir.layouts import Layout
from layoutir.layouts.lookup import on_cells, placed

_MOST_CELLS, _LONGEST_TITLE = 512, 90
_SIDES = ("logical", "physical")


def _titled(mapping: IndexMap) -> Picture:
    formula = str(IndexMap(mapping))
    if not isinstance(mapping, Layout):
        return Picture(formula)
    facts = " ".join(
        f"{fact.rstrip('.')}." for fact in mapping.facts if not fact.endswith(f": {mapping.name}")
    )
    if len(title := f"{mapping.name}: {formula}") > _LONGEST_TITLE or mapping.name == formula:
        return Picture(mapping.name, [*[formula] * (mapping.name != formula), facts])
    return Picture(title, [facts])


def of_layout(
    chain: Chain, mapping: IndexMap, options: DrawOptions, shows_values: bool = True
) -> Picture:
    """`chain` has one op, which applies the map."""
    example, notes = at_example(chain, options.sizes)
    (op,), picture = example.ops, _titled(mapping)
    assert isinstance(op, ops.Transform)
    if chain.sizes and isinstance(own := chain.ops[0], ops.Transform):
        padding = own.index_map.padding_predicate(chain.input_shape)
        notes += [f"Padding: {padding.as_lambda()}"] * (padding.condition != ex.FALSE)
    stages = ChainStages(example, options.label, options.overlay, _SIDES, shows_values)
    shape, physical = stages.shapes
    tiling = (
        Tiling(op.index_map, shape, physical) if shape and physical and 0 not in shape else None
    )
    padded = tiling.padding_note() if tiling else []
    picture.notes[:0] = [*notes, *padded, *stages.overlay_note()]
    if tiling and math.prod(physical) > _MOST_CELLS:
        return with_tiles(picture, tiling, stages, options)
    names = op.index_map.params, op.index_map.outputs
    panels = [
        replace(
            stages.panel(k, side, _MOST_CELLS),
            names=tuple(str(x).replace(" ", "") for x in names[k]),
        )
        for k, side in enumerate(_SIDES)
    ]
    plain = replace(picture, strips=[panels], memory=stages.memory())
    page, is_whole = page_of(plain), all(len(x.cells) == math.prod(x.shape) for x in panels)
    if not tiling or (is_whole and page.width <= SCREEN_WIDTH and page.height <= SCREEN_HEIGHT):
        return plain
    return with_tiles(picture, tiling, stages, options)


def laid_out(given: Any, shape: Any, dtype: Any) -> tuple[IndexMap, Chain]:
    """A map, and the tensor that it is drawn on. A layout may state its shape and dtype."""
    given = by_name(given, dtype, shape)
    if isinstance(given, Layout):
        shape, dtype = given.shape if shape is None else shape, dtype or given.dtype
    rank = len(shape) if isinstance(shape, tuple | list) else None
    mapping = given if isinstance(given, IndexMap) else IndexMap(given, rank)
    start = Chain(mapping.symbolic_shape() if shape is None else shape, dtype or "float32")
    return on_cells(mapping, start.dtype), start


def of_map(mapping: IndexMap, start: Chain, pad_value: Any, options: DrawOptions) -> Picture:
    stated = mapping if isinstance(mapping, Layout) else None

    def as_table() -> Picture:
        assert stated is not None
        shape = constant_shape(placed(mapping, start.input_shape)[1], "a picture")
        dtype = DType(stated.dtype) if stated.dtype else None
        return with_table(_titled(mapping), mapping, shape, stated.holders, dtype, options)

    if stated and stated.holders:
        return as_table()
    applied, notes = mapping, []
    # An XOR is proved one to one only once its sizes are known.
    if options.sizes and any(x.op == "^" for x in ex.walk(*mapping.outputs)):
        applied, start = (
            mapping.with_sizes(options.sizes),
            start.with_sizes(_own(start, options.sizes)),
        )
        notes = [f"Drawn at {sizes_text(options.sizes)}."]
    try:
        chain = start.transform_layout(applied, ZERO if pad_value is None else pad_value)
    except LayoutError:
        # Strides may be 0 or overlap.
        if stated and stated.shape and mapping.output_ndim == 1:
            return as_table()
        raise
    picture = of_layout(
        chain, mapping, replace(options, sizes=_own(chain, options.sizes)), pad_value is not None
    )
    picture.notes[:0] = notes
    return picture


def _own(chain: Chain, values: Mapping[Expr, int]) -> dict[Expr, int]:
    return {size: n for size, n in values.items() if size in chain.sizes}
