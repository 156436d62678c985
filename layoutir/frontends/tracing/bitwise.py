"""Shifts, masks, ORs and casts of integers, as packers write them. Each only moves bits."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from layoutir.arith import expr as ex
from layoutir.arith.expr import FALSE, TRUE, Expr
from layoutir.arith.normal.conditions import simplify_condition
from layoutir.arith.sizes import Shape, tidy_size
from layoutir.frontends.tracing import constants, moves
from layoutir.frontends.tracing.branches import UntraceableError, current, need
from layoutir.ir.access import axes, cells_of
from layoutir.ir.chain import Chain
from layoutir.ir.dtypes import DType
from layoutir.ir.grain import Grain
from layoutir.ir.values import Constant
from layoutir.simplify.prove.simplest_access import simplest_access

_BIT = DType("uint1")
# With a power of 2 on their right, these are the others in disguise.
_BY_POWERS = {"*": "<<", "//": ">>", "%": "&"}


def _is_integer(dtype: DType) -> bool:
    return dtype.kind in ("int", "uint")


def _bits(x: Chain) -> Chain:
    return x.bitcast(_BIT) if x.dtype.bits > 1 else x.bitcast(_BIT)[..., None]


def _cells(bits: Chain, dtype: DType) -> Chain:
    return (bits if dtype.bits > 1 else bits[..., 0]).bitcast(dtype)


def viewed(x: Chain, dtype: Any) -> Chain:
    """As `ndarray.view` and `Tensor.view` with a dtype: they regroup the last axis."""
    old, new = x.dtype, DType(dtype)
    if min(old.bits, new.bits) < 8 and old.bits != new.bits:
        raise UntraceableError("a view shows the unused bits of a narrow cell's byte; use astype")
    if old.bits == new.bits:
        return x if old == new else x.bitcast(new)
    need(ex.ge(x.ndim, 1), "a scalar has no view of another width")
    *outer, last = x.shape
    if new.bits < old.bits:
        return x.bitcast(new).reshape([*outer, tidy_size(last * (old.bits // new.bits))])
    need(ex.eq(last % (count := new.bits // old.bits), 0), f"{last} cells do not fill {new} words")
    return x.reshape([*outer, tidy_size(last // count), count]).bitcast(new)


def converted(x: Chain, dtype: Any) -> Chain:
    """A cast between integers cuts high bits off, or adds zeros or copies of the sign."""
    old, new = x.dtype, DType(x.dtype if dtype is None else dtype)
    if old == new or not (_is_integer(old) and _is_integer(new) and constants.holds_cells(x)):
        return constants.converted(x, dtype)
    if new.bits <= old.bits:
        return x.bitcast(new)[..., 0] if new.bits < old.bits else x.bitcast(new)
    zeros = [(0, 0)] * x.ndim
    if old.kind == "uint":
        return x[..., None].pad([*zeros, (0, new.bits // old.bits - 1)]).bitcast(new)
    return _cells(_bits(x).pad([*zeros, (0, new.bits - old.bits)], mode="edge"), new)


def computed(op: str, name: str, operands: Sequence[Any]) -> Chain:
    """As `constants.computed`, but the operands may also be cells of integer arguments."""
    cells = [x for x in operands if isinstance(x, Chain) and constants.holds_cells(x)]
    if not cells or not all(_is_integer(x.dtype) for x in cells):
        return constants.computed(op, name, operands)
    typed = (x.dtype for x in operands if isinstance(x, Chain | np.ndarray | np.generic))
    dtype = DType(np.result_type(*(DType(x).numpy for x in typed)))
    if not _is_integer(dtype) or any(isinstance(x, float) for x in operands):
        raise constants.arithmetic(name)
    if op == "not":
        op, operands = "^", [*operands, -1]
    if len(operands) != 2 or not (operands[0] is cells[0] or op in ("&", "|", "^", "+", "*")):
        raise constants.arithmetic(name)
    first, other = operands if operands[0] is cells[0] else operands[::-1]
    shape = constants.common_shape([getattr(x, "shape", ()) for x in operands])
    x, number = constants.stretched(converted(first, dtype), shape), _number(other)
    if op in _BY_POWERS and number is not None and number > 0 == number & number - 1:
        op, other = _BY_POWERS[op], number - 1 if op == "%" else number.bit_length() - 1
        number = other
    if op in ("<<", ">>") and not cells[1:]:
        return _shifted(x, op, other, name)
    if op in ("&", "|", "^") and number is not None:
        return _masked(x, op, number % (1 << dtype.bits))
    if op in ("|", "^", "+") and (cells[1:] or number is not None):
        given = constants.from_constant(
            other if cells[1:] else np.array(number).astype(dtype.numpy), dtype
        )
        return _merged(x, constants.stretched(converted(given, dtype), shape), name)
    raise constants.arithmetic(name)


def _as_indices(value: Any) -> Chain:
    is_array = isinstance(value, np.ndarray | np.generic)
    return constants.from_constant(value.astype(np.int64) if is_array else value, "int64")


def _number(value: Any) -> int | None:
    """What all its cells hold."""
    if isinstance(value, int):
        return value
    held = constants.only_value(_as_indices(value))
    return int(held.to_array()) if isinstance(held, Constant) else None


def _shifted(x: Chain, op: str, amounts: Any, name: str) -> Chain:
    shift = constants.as_formula(constants.stretched(_as_indices(amounts), x.shape), name)
    if not current().implies(ex.within(shift, 0, x.dtype.bits), cells_of(x.shape)):
        raise UntraceableError(f"`{name}` may shift {x.dtype} by less than 0, or by all its bits")
    bits, (*index, bit) = _bits(x), axes(x.ndim + 1)
    source = bit - shift if op == "<<" else bit + shift
    # A read past the last bit is clipped to it, and that is the sign.
    moved = moves.reindexed(bits, bits.shape, [*index, source])
    if op == "<<" or x.dtype.kind == "uint":
        moved = moves.masked(moved, ex.negate(ex.within(source, 0, x.dtype.bits)))
    return _cells(moved, x.dtype)


def _masked(x: Chain, op: str, mask: int) -> Chain:
    if op == "^":
        return x.xor(Constant.from_bits(mask, x.dtype)) if mask else x
    value = int(op == "|")
    where = _by_bit(
        x.ndim, [TRUE if mask >> k & 1 == value else FALSE for k in range(x.dtype.bits)]
    )
    return x if where == FALSE else _cells(moves.masked(_bits(x), where, value), x.dtype)


def _by_bit(rank: int, conditions: Sequence[Expr]) -> Expr:
    """From a condition on cells for each bit, one on the bits of cells."""
    bit, spans = axes(rank + 1)[-1], list[Expr]()
    for condition, group in itertools.groupby(range(len(conditions)), conditions.__getitem__):
        run = list(group)
        spans.append(ex.all_of([ex.within(bit, run[0], run[-1] + 1), condition]))
    return ex.any_of(spans)


def _zeros(bits: Chain) -> Expr:
    """Where they are 0, whatever the arguments hold."""
    grain, (*_, bit) = Grain.of([bits]), axes(bits.ndim)
    ((_, access),) = grain.by_piece(simplest_access(grain.split(bits), current().known), _BIT)
    zero, scope = Constant.from_bits(0, _BIT), cells_of(bits.shape, current().known).scope()
    where = ex.any_of(case.guard for case in access.regions() if case.result == zero)
    # Bit by bit it is mostly plain true or false, and stays short however many ORs follow.
    each = (ex.substitute(where, {bit: k}) for k in range(ex.as_expr(bits.shape[-1]).leaf))
    return _by_bit(bits.ndim - 1, [simplify_condition(scope, x) for x in each])


def _merged(a: Chain, b: Chain, name: str) -> Chain:
    """If no bit can be set in both, then OR, XOR and a sum all take each from one of the two."""
    first, second = _bits(a), _bits(b)
    shape: Shape = first.shape
    is_empty = _zeros(first)
    if not current().implies(ex.any_of([is_empty, _zeros(second)]), cells_of(shape)):
        raise UntraceableError(
            f"`{name}` computes on cells that may share bits, but a chain only moves cells; "
            "mask the codes, or trace them as a narrow dtype such as uint4"
        )
    if current().implies(is_empty, cells_of(shape)):
        return b
    return _cells(moves.selected(is_empty, second, first), a.dtype)
