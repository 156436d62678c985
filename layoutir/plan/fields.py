"""Boxes of bytes that are put together from bit fields.

Each field is planned as a source of its own, beside the others. A byte always has one writer, so
no two threads meet in it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr
from layoutir.arith.normal.scope import Scope
from layoutir.arith.sizes import Shape, dot
from layoutir.ir.access import Access, Read
from layoutir.plan.boxes import Box, Field
from layoutir.plan.inputs import input_of, one_box, sources_of, strides_of_input
from layoutir.plan.refinement import Source
from layoutir.plan.units import InUnits

_NOTHING = ex.as_expr(0)


def field_boxes(
    units: InUnits,
    access: Access,
    strides: Shape,
    align: Callable[[Sequence[Source], int], list[list[Box]]],
) -> list[Box]:
    """`access` is that of the pieces. `align` is `aligned_boxes`, given a count of inputs."""
    chain, grain = units.chain, units.grain
    assert grain
    pieces = dict(grain.by_piece(access, chain.dtype))

    def address(read: Read) -> Expr:
        own = strides_of_input(chain, strides, input_of(chain, read))
        return dot(own, grain.parted(read.index, chain.dtype)[0])

    def first_bit(read: Read) -> Expr:
        return ex.as_expr(grain.parted(read.index, chain.dtype)[1])

    def variant_of(read: Read) -> Expr:
        return ex.as_expr(grain.parted(read.index, chain.dtype)[2])

    asked = address, first_bit, variant_of
    groups = [sources_of(chain, own, offset) for own in pieces.values() for offset in asked]
    inputs, boxes = max(len(set(starts)) for _, starts in groups), list[Box]()
    for parts in align([source for sources, _ in groups for source in sources], inputs):
        supply, joined = iter(parts), list[Box | None]()
        for k, (sources, starts) in enumerate(groups):
            own = [next(supply) for _ in sources]
            joined.append(one_box(own, [0] * len(starts) if k % len(asked) else starts))
        if len(found := list(filter(None, joined))) == len(joined):
            fields = [
                Field(at, grain.bits, box, place.source, grain.mask(variant.source))
                for at, box, place, variant in zip(pieces, *[iter(found)] * 3, strict=True)
            ]
            boxes.append(_box_of(fields))
    return boxes


def _tidy(formula: Expr, box: Box) -> Expr:
    scope = Scope({axis.var: axis.extent for axis in box.axes})
    return scope.form(formula).to_expr() if box.reads else _NOTHING


def _joined(low: Field, high: Field) -> Field | None:
    """One field for two neighbours, if they lie side by side where they are read too."""
    a, b = low.box, high.box
    if (a.source, [guard for guard, _ in a.fills]) != (b.source, [guard for guard, _ in b.fills]):
        return None
    if _tidy(high.place - low.place - low.width, a) != _NOTHING:
        return None
    pairs = zip(a.fills, b.fills, strict=True)
    fills = tuple((guard, bytes([x[0] | y[0] << low.width])) for (guard, x), (_, y) in pairs)
    flip = low.flip + high.flip * (1 << low.width)
    return Field(low.at, low.width + high.width, replace(a, fills=fills), low.place, flip)


def _box_of(pieces: Sequence[Field]) -> Box:
    fields = [pieces[0]]
    for piece in pieces[1:]:
        both = _joined(fields[-1], piece)
        fields[-1:] = [both] if both else [fields[-1], piece]
    fields = [replace(x, place=_tidy(x.place, x.box), flip=_tidy(x.flip, x.box)) for x in fields]
    lead = next((field for field in fields if field.box.reads), fields[0])
    if len(fields) == 1 and lead.flip == _NOTHING:
        return lead.box
    return replace(lead.box, fills=(), fields=tuple(fields))
