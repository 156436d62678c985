"""From a chain, and the strides of its input and output, to a Plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from layoutir.arith import expr as ex
from layoutir.arith.domain import Domain
from layoutir.arith.expr import IntLike
from layoutir.arith.intervals import fits_int64
from layoutir.arith.poly import ZERO, of_atom
from layoutir.arith.sizes import Shape, dense_strides, dot
from layoutir.errors import LayoutError
from layoutir.ir.access import Read, at, axes
from layoutir.ir.chain import Chain
from layoutir.ir.values import Constant, numpy_dtype
from layoutir.plan.boxes import Axis, Box, Plan, output_axes
from layoutir.plan.estimates import typical
from layoutir.plan.refinement import Piece, as_size
from layoutir.simplify.exact import simplest_access

MAX_BOXES = 40
# A symbolic box needs code for several ranges of sizes, and is often empty.
MAX_SYMBOLIC_BOXES = 16
_MOVES_PER_BOX = 5


def make_plan(
    chain: Chain,
    strides: Sequence[IntLike] | None = None,
    out_strides: Sequence[IntLike] | None = None,
    most_boxes: int | None = None,
) -> Plan:
    """Strides are in bytes, and row-major by default. Undefined cells get zeros."""
    itemsize, shape = numpy_dtype(chain.dtype).itemsize, chain.output_shape
    strides = dense_strides(chain.input_shape, itemsize) if strides is None else tuple(strides)
    out_strides = dense_strides(shape, itemsize) if out_strides is None else tuple(out_strides)
    if 0 in shape:
        return Plan(itemsize, (), strides, out_strides, shape)
    if most_boxes is None:
        most_boxes = MAX_SYMBOLIC_BOXES if chain.sizes else MAX_BOXES
    pieces = _refine(_whole(chain, itemsize, strides, out_strides), most_boxes)
    boxes = sorted((_as_box(p, out_strides) for p in pieces), key=lambda box: typical(box.dst))
    return Plan(itemsize, tuple(boxes), strides, out_strides, shape)


def _whole(chain: Chain, itemsize: int, strides: Shape, out_strides: Shape) -> Piece:
    """All of the output, with its axes ordered and turned so that its addresses rise."""
    sizes, rank = Domain(given=chain.requirement).scope(), len(out_strides)
    spans, index = [], []
    for var, position, size, stride in zip(
        axes(rank), output_axes(rank), chain.output_shape, out_strides, strict=True
    ):
        extent, turned = as_size(sizes.form(size)), typical(stride) < 0
        step = as_size(sizes.form(-stride if turned else stride))
        spans.append(Axis(var, extent, 0, step, extent - 1 - position if turned else position))
        index.append(extent - 1 - var if turned else var)
    if out_strides != dense_strides(chain.output_shape, itemsize):
        spans.sort(key=lambda axis: -typical(axis.dst))
    fills, offset = [], ex.as_expr(0)
    for case in (case.substituted(at(index)) for case in simplest_access(chain).cases):
        if isinstance(case.result, Read):
            offset = dot(strides, case.result.index)
        else:
            data = case.result.data if isinstance(case.result, Constant) else bytes(itemsize)
            fills.append((case.guard, data))
    return Piece.of(sizes, spans, index, fills, offset)


def _refine(whole: Piece, most_boxes: int) -> list[Piece]:
    """The largest piece first, so that the limits leave only small pieces irregular."""
    pending, done = [whole], list[Piece]()
    for _ in range(_MOVES_PER_BOX * most_boxes):
        if not pending or len(pending) + len(done) >= most_boxes:
            break
        pending.sort(key=lambda piece: piece.cells)
        piece = pending.pop()
        parts = piece.refined()
        done += [piece] if parts is None else []
        pending += parts or []
    return done + pending


def _as_box(piece: Piece, out_strides: Shape) -> Box:
    sizes, (weights, src) = piece.sizes, piece.offset.by_varying_part()
    strides = {atom.expr: weight for atom, weight in weights.items() if atom.op == "index"}
    detours = tuple((w * of_atom(a)).to_expr() for a, w in weights.items() if a.op != "index")
    fills = tuple((test.to_expr(), data) for test, data in piece.fills)
    irregular = ex.variables(*detours, *(guard for guard, _ in fills))
    corner = ex.substitute_all(piece.index, {axis.var: 0 for axis in piece.axes})
    merged, index = list[Axis](), piece.index
    for axis in piece.axes:
        extent, step = sizes.form(axis.extent), strides.get(axis.var, ZERO)
        count = as_size(sizes.apply("max", extent, ZERO))
        axis = replace(axis, extent=count, src=as_size(step))
        outer = merged[-1] if merged else None
        if (
            outer is not None
            and sizes.forms([outer.src, outer.dst])
            == [step * extent, sizes.form(axis.dst) * extent]
            and not (outer.var in irregular or axis.var in irregular)
        ):
            digits = {outer.var: axis.var // count, axis.var: axis.var % count}
            index = ex.substitute_all(index, digits)
            axis = replace(
                axis,
                extent=as_size(sizes.form(merged.pop().extent * count)),
                position=outer.position * count + axis.position,
            )
        merged.append(axis)
    dst = as_size(sizes.form(dot(out_strides, corner)))
    box = Box(tuple(merged), as_size(src), dst, detours, fills, index, piece.when)
    ranges = {axis.var: (0, typical(axis.extent) - 1) for axis in merged}
    # With symbolic sizes, the kernel makes this check at each call.
    if not (ex.variables(*box.formulas, kind="size") or fits_int64(box.formulas, ranges)):
        raise LayoutError(
            "the chain's index arithmetic may overflow 64 bits; use smaller constants"
        )
    return box
