"""Bit fields as TIR: a `Splice` of whole values, or one byte by the formulas of its fields."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

from tvm import tirx

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.plan.boxes import Field
from layoutir.plan.shuffles import Splice
from layoutir.tir.emit.builder import FunctionBuilder


def spliced(splice: Splice, operands: Sequence[Any]) -> Any:
    """The operands have one unsigned dtype, of any width: the masks keep their bytes apart."""
    dtype = operands[0].ty.dtype

    def number(value: int) -> Any:
        scalar = tirx.const(value, f"uint{dtype.bits}")
        return tirx.Broadcast(scalar, dtype.lanes) if dtype.lanes > 1 else scalar

    def in_each_byte(value: int) -> Any:
        return number(int.from_bytes(bytes([value]) * (dtype.bits // 8), "little"))

    terms = []
    for x, shift, mask in zip(operands, splice.shifts, splice.masks, strict=True):
        x = (tirx.LShift if shift > 0 else tirx.RShift)(x, number(abs(shift))) if shift else x
        terms.append(x if mask == 0xFF else tirx.BitwiseAnd(x, in_each_byte(mask)))
    joined = reduce(tirx.BitwiseOr, terms)
    return tirx.BitwiseXor(joined, in_each_byte(splice.flip)) if splice.flip else joined


def field_bits(f: FunctionBuilder, byte: Any, width: int, place: IntLike, flip: IntLike) -> Any:
    """A field of a loaded byte, in the low bits of a word."""
    word, place, flip = (tirx.Cast("uint32", f.tir(x)) for x in (byte, place, flip))
    flipped = tirx.BitwiseXor(tirx.RShift(word, place), flip)
    return tirx.BitwiseAnd(flipped, tirx.const((1 << width) - 1, "uint32"))


def byte_by_formula(
    f: FunctionBuilder,
    fields: Sequence[Field],
    here: Mapping[Expr, IntLike],
    read: Callable[[Expr], Any],
) -> Any:
    """`here` gives the axes their values, and `read` loads the byte at an offset."""

    def bits(field: Field) -> Any:
        source, place, flip = ex.substitute_all([field.box.source, field.place, field.flip], here)
        return field_bits(f, read(source), field.width, place, flip)

    parts = []
    for field in fields:
        fills = [
            (ex.substitute(guard, here), partial(tirx.const, data[0], "uint32"))
            for guard, data in field.box.fills
        ]
        value = f.chosen("uint32", [*fills, (ex.TRUE, partial(bits, field))])
        parts.append(tirx.LShift(value, tirx.const(field.at, "uint32")))
    return f.held(tirx.Cast("uint8", reduce(tirx.BitwiseOr, parts)))
