"""Pairs of ops that cancel on sight, with no search. This table is trusted code."""

from __future__ import annotations

from layoutir.arith.expr import TRUE
from layoutir.ir import ops
from layoutir.ir.grain import OnPieces
from layoutir.ir.ops import Op


def into_a_layout_and_out(a: Op, b: Op) -> bool:
    """A placement pairs cells one to one, so every cell comes back."""
    if not (isinstance(a, ops.Transform) and isinstance(b, ops.InverseTransform)):
        return False
    return a.placement == b.placement


def out_of_a_layout_and_in(a: Op, b: Op) -> bool:
    """The data comes back, and so does the padding if it is refilled as promised."""
    if not (isinstance(a, ops.InverseTransform) and isinstance(b, ops.Transform)):
        return False
    refills = a.promise is not None and a.promise == b.pad_value
    return a.placement == b.placement and (refills or b.placement.physical.paired == TRUE)


def pad_then_its_crop(a: Op, b: Op) -> bool:
    if not (isinstance(a, ops.Pad) and isinstance(b, ops.Crop) and b.slice_sizes == a.input_shape):
        return False
    return all(
        (low, gap) == (start, 0)
        for (low, _, gap), start in zip(a.paddings, b.start_indices, strict=True)
    )


def reshape_and_back(a: Op, b: Op) -> bool:
    is_pair = isinstance(a, ops.Reshape) and isinstance(b, ops.Reshape)
    return is_pair and a.input_shape == b.output_shape


def transpose_and_back(a: Op, b: Op) -> bool:
    if not (isinstance(a, ops.Transpose) and isinstance(b, ops.Transpose)):
        return False
    return all(a.axes[axis] == position for position, axis in enumerate(b.axes))


def on_the_same_pieces(a: Op, b: Op) -> bool:
    """Ops that cancel on whole cells do so on their pieces, where any promise is stated apart."""
    if not (isinstance(a, OnPieces) and isinstance(b, OnPieces) and a.dtype == b.dtype):
        return False
    return any(undoes(a.op.promising(None), b.op.promising(None)) for undoes in PLAIN_PAIRS)


PLAIN_PAIRS = (
    on_the_same_pieces,
    into_a_layout_and_out,
    out_of_a_layout_and_in,
    pad_then_its_crop,
    reshape_and_back,
    transpose_and_back,
)
