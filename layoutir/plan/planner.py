"""From a chain, and the strides of its input and output, to a Plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.expr.intervals import fits_int64
from layoutir.arith.normal.scope import Scope
from layoutir.arith.normal.sums import ZERO, of_atom
from layoutir.arith.sizes import Shape, dense_strides, dot
from layoutir.arith.solvers.domain import Domain, from_one
from layoutir.arith.solvers.search import find
from layoutir.errors import LayoutError
from layoutir.ir.access import Read, at, axes, cells_of
from layoutir.ir.chain import Chain
from layoutir.plan.boxes import Axis, Box, Plan, output_axes
from layoutir.plan.estimates import typical
from layoutir.plan.fields import field_boxes
from layoutir.plan.inputs import input_strides, one_box, origins, sources_of
from layoutir.plan.refinement import Piece, Source, as_size, replaced_in
from layoutir.plan.units import in_units
from layoutir.simplify.prove.simplest_access import simplest_access

MAX_BOXES = 40
# A symbolic box needs code for several ranges of sizes, and is often empty.
MAX_SYMBOLIC_BOXES = 16
MAX_READS = 128
_MOVES_PER_BOX = 5


def make_plan(
    chain: Chain,
    strides: Sequence[IntLike] | None = None,
    out_strides: Sequence[IntLike] | None = None,
    most_boxes: int | None = None,
    cuts: bool = True,
    cuts_narrow: bool = False,
    from_zero: bool = False,
) -> Plan:
    """Strides are in bytes, those of several inputs end to end. Undefined cells get zeros.

    If the chain works on bits, the Plan's arrays are those of `in_units`.

    Without `cuts` there is one box, whose axes are only split: that suits a target with predicates.
    With `cuts_narrow`, no guard that depends on sizes is left inside a vector, if a cut removes it.
    Unless `from_zero`, the Plan holds only for sizes from 1, which gives simpler formulas.
    """
    strides = input_strides(chain) if strides is None else tuple(strides)
    if out_strides is None:
        out_strides = dense_strides(chain.output_shape, chain.dtype.itemsize)
    units = in_units(chain)
    strides, out_strides = units.strides(chain, strides, tuple(out_strides))
    chain, pieces = units.chain, units.pieces
    itemsize, shape = chain.dtype.itemsize, chain.output_shape
    if 0 in shape:
        return Plan(itemsize, (), strides, out_strides, shape)
    if chain.operands and sum(isinstance(x.result, Read) for x in pieces.access.cases) > MAX_READS:
        raise LayoutError(f"a kernel joins at most {MAX_READS} parts; minimize or split the chain")
    nonzero = ex.TRUE if from_zero else from_one(*chain.sizes, *strides, *out_strides)
    access, given = simplest_access(pieces, nonzero), ex.all_of([nonzero, chain.requirement])
    options = out_strides, given, most_boxes, cuts, cuts_narrow

    def align(sources: Sequence[Source], inputs: int) -> list[list[Box]]:
        return aligned_boxes(chain, sources, *options, inputs)

    if units.grain:
        boxes = tuple(field_boxes(units, access, strides, align))
    else:
        sources, starts = sources_of(chain, access, strides)
        boxes = tuple(filter(None, (one_box(x, starts) for x in align(sources, len(set(starts))))))
    for box in boxes if chain.operands else ():
        _check_arithmetic(box, origins(chain))
    return Plan(itemsize, boxes, strides, out_strides, shape, given=given)


def has_cells_at_zero(chain: Chain, sizes: Sequence[Expr]) -> bool:
    """Whether there may be output to write although one of these sizes is 0, as after a pad."""
    cells = cells_of(chain.output_shape, chain.requirement)
    return not find(ex.negate(from_one(*sizes)), cells).is_empty


def plan_from_zero(chain: Chain, strides: Shape, out_strides: Shape) -> Plan:
    """One box that is right at every size. Kernels take it where their usual Plan does not hold."""
    return make_plan(chain, strides, out_strides, most_boxes=1, from_zero=True)


def aligned_boxes(
    chain: Chain,
    sources: Sequence[Source],
    out_strides: Shape,
    given: Expr,
    most: int | None = None,
    cuts: bool = True,
    cuts_narrow: bool = False,
    inputs: int = 1,
) -> list[list[Box]]:
    """Parts that tile the chain's output, each as a box for each source, all with the same axes."""
    if most is None:
        most = (MAX_SYMBOLIC_BOXES if chain.sizes else MAX_BOXES) + inputs - 1
    whole = _whole(chain, sources, out_strides, given)
    whole = replace(whole, cuts_narrow=cuts_narrow, cuts_always=inputs > 1)
    pieces = _refine(whole, most, cuts)
    return sorted((_as_boxes(p, out_strides) for p in pieces), key=lambda b: typical(b[0].dst))


def _whole(chain: Chain, sources: Sequence[Source], out_strides: Shape, given: Expr) -> Piece:
    """All of the output, with its axes ordered and turned so that its addresses rise."""
    sizes, rank = Domain(given=given).scope(), len(out_strides)
    sizes.stays_narrow = True
    spans, index = [], []
    for var, position, size, stride in zip(
        axes(rank), output_axes(rank), chain.output_shape, out_strides, strict=True
    ):
        extent, turned = as_size(sizes.form(size)), typical(stride) < 0
        step = as_size(sizes.form(-stride if turned else stride))
        spans.append(Axis(var, extent, 0, step, extent - 1 - position if turned else position))
        index.append(extent - 1 - var if turned else var)
    if out_strides != dense_strides(chain.output_shape, chain.dtype.itemsize):
        spans.sort(key=lambda axis: -typical(axis.dst))
    return Piece.of(sizes, spans, index, [replaced_in(source, at(index)) for source in sources])


def _refine(whole: Piece, most_boxes: int, cuts: bool) -> list[Piece]:
    """The largest piece first, so that the limits leave only small pieces irregular."""
    pending, done = [whole], list[Piece]()
    for _ in range(_MOVES_PER_BOX * most_boxes):
        if not pending or len(pending) + len(done) >= most_boxes:
            break
        pending.sort(key=lambda piece: piece.cells)
        piece = pending.pop()
        parts = piece.refined(cuts)
        done += [piece] if parts is None else []
        pending += parts or []
    return done + pending


def _as_boxes(piece: Piece, out_strides: Shape) -> list[Box]:
    sizes, boxes = piece.sizes, []
    corner = ex.substitute_all(piece.index, {axis.var: 0 for axis in piece.axes})
    dst = as_size(sizes.form(dot(out_strides, corner)))
    for reading in piece.readings:
        weights, src = reading.offset.by_varying_part()
        strides = {atom.expr: weight for atom, weight in weights.items() if atom.op == "index"}
        detours = tuple((w * of_atom(a)).to_expr() for a, w in weights.items() if a.op != "index")
        spans = tuple(replace(a, src=as_size(strides.get(a.var, ZERO))) for a in piece.axes)
        fills = tuple(reading.as_source().fills)
        boxes.append(Box(spans, as_size(src), dst, detours, fills, piece.index, piece.when))
    boxes = _merged(boxes, sizes)
    for box in boxes:
        _check_arithmetic(box)
    return boxes


def _check_arithmetic(box: Box, starts: Sequence[IntLike] = ()) -> None:
    """With symbolic sizes, the kernel makes this check at each call."""
    ranges = {axis.var: (0, typical(axis.extent) - 1) for axis in box.axes}
    ranges |= dict.fromkeys(ex.variables(*starts), (0, 0))
    if set(ex.variables(*box.formulas, kind="size")) <= set(ranges) and not fits_int64(
        box.formulas, ranges
    ):
        raise LayoutError(
            "the chain's index arithmetic may overflow 64 bits; use smaller constants"
        )


def _merged(boxes: Sequence[Box], sizes: Scope) -> list[Box]:
    """Join each axis with the one before it, if the two lie end to end in all of the boxes."""
    irregular = ex.variables(*(x for b in boxes for x in (*b.detours, *(g for g, _ in b.fills))))
    merged, index = list[list[Axis]](), boxes[0].index
    for spans in zip(*(box.axes for box in boxes), strict=True):
        axis, extent = spans[0], sizes.form(spans[0].extent)
        count = as_size(sizes.apply("max", extent, ZERO))
        axis = replace(axis, extent=count)
        if (
            merged
            and not (merged[-1][0].var in irregular or axis.var in irregular)
            and all(
                sizes.forms([a.src, a.dst]) == [x * extent for x in sizes.forms([b.src, b.dst])]
                for a, b in zip(merged[-1], spans, strict=True)
            )
        ):
            outer = merged.pop()[0]
            digits = {outer.var: axis.var // count, axis.var: axis.var % count}
            index = ex.substitute_all(index, digits)
            axis = replace(
                axis,
                extent=as_size(sizes.form(outer.extent * count)),
                position=outer.position * count + axis.position,
            )
        merged.append([replace(axis, src=span.src) for span in spans])
    return [
        replace(box, axes=tuple(spans[k] for spans in merged), index=index)
        for k, box in enumerate(boxes)
    ]
