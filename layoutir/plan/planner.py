"""From a chain with constant sizes, and its input's strides, to a Plan."""

from __future__ import annotations

from collections.abc import Sequence

from layoutir.arith import expr as ex
from layoutir.arith.intervals import fits_int64
from layoutir.arith.sizes import constant_shape, row_major_strides
from layoutir.errors import LayoutError
from layoutir.ir.access import Read, axes
from layoutir.ir.chain import Chain
from layoutir.ir.values import Constant, numpy_dtype
from layoutir.plan.boxes import Axis, Box, Plan
from layoutir.plan.refinement import Piece
from layoutir.simplify.exact import simplest_access

MAX_BOXES = 40
_MAX_MOVES = 200


def make_plan(chain: Chain, strides: Sequence[int] | None = None) -> Plan:
    """`strides` are the input's, in bytes; row-major by default. Undefined cells get zeros."""
    itemsize = numpy_dtype(chain.dtype).itemsize
    source, target = (constant_shape(s, "a plan") for s in (chain.input_shape, chain.output_shape))
    if 0 in target:
        return Plan(itemsize, ())
    strides = row_major_strides(source, itemsize) if strides is None else strides
    fills, offset = [], ex.as_expr(0)
    for case in simplest_access(chain).cases:
        if isinstance(case.result, Read):
            offset = sum((s * i for s, i in zip(strides, case.result.index, strict=True)), offset)
        else:
            data = case.result.data if isinstance(case.result, Constant) else bytes(itemsize)
            fills.append((case.guard, data))
    spans = zip(axes(len(target)), target, row_major_strides(target, itemsize), strict=True)
    whole = Piece.of(tuple(Axis(var, n, 0, stride) for var, n, stride in spans), 0, fills, offset)
    boxes = sorted(map(_as_box, _refine(whole)), key=lambda box: box.dst)
    return Plan(itemsize, tuple(boxes))


def _refine(whole: Piece) -> list[Piece]:
    """The largest piece first, so that the limits leave only small pieces irregular."""
    pending, done = [whole], list[Piece]()
    for _ in range(_MAX_MOVES):
        if not pending or len(pending) + len(done) >= MAX_BOXES:
            break
        pending.sort(key=lambda piece: piece.cells)
        piece = pending.pop()
        parts = piece.refined()
        done += [] if parts else [piece]
        pending += parts or []
    return done + pending


def _as_box(piece: Piece) -> Box:
    terms = piece.offset.sorted_terms()
    strides = {atom.expr: c for atom, c in terms if atom.op == "index"}
    detours = tuple(c * atom.expr for atom, c in terms if atom.op != "index")
    fills = tuple((test.to_expr(), data) for test, data in piece.fills)
    formulas = [*detours, *(guard for guard, _ in fills)]
    irregular = ex.variables(*formulas)
    merged: list[Axis] = []
    for axis in piece.axes:
        axis = Axis(axis.var, axis.extent, strides.get(axis.var, 0), axis.dst)
        outer = merged[-1] if merged else None
        if (
            outer is not None
            and (outer.src, outer.dst) == (axis.src * axis.extent, axis.dst * axis.extent)
            and not (outer.var in irregular or axis.var in irregular)
        ):
            axis = Axis(axis.var, merged.pop().extent * axis.extent, axis.src, axis.dst)
        merged.append(axis)
    offsets = [sum((a.src * a.var for a in merged), sum(detours, ex.as_expr(piece.offset.const)))]
    offsets.append(sum((a.dst * a.var for a in merged), ex.as_expr(piece.dst)))
    if not fits_int64([*formulas, *offsets], {a.var: (0, a.extent - 1) for a in merged}):
        raise LayoutError(
            "the chain's index arithmetic may overflow 64 bits; use smaller constants"
        )
    return Box(tuple(merged), piece.offset.const, piece.dst, detours, fills)
