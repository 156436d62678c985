"""A chain as a schedulable `PrimFunc`: one loop nest around one block."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import tvm
import tvm_ffi
from tvm import te, tirx

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr
from layoutir.arith.expr.intervals import fits_int64
from layoutir.errors import LayoutError
from layoutir.ir.access import Access, Case, axes, cells_of
from layoutir.ir.chain import Chain
from layoutir.ir.dtypes import DType
from layoutir.ir.grain import Grain
from layoutir.ir.values import Constant, undef
from layoutir.simplify.prove.simplest_access import simplest_access
from layoutir.tir.analyze.reading import REQUIRES
from layoutir.tir.edit.divisors import with_safe_divisors
from layoutir.tir.edit.index_shielding import shielded
from layoutir.tir.edit.nests import Writer, moved_value
from layoutir.tir.expressions import (
    UNDEFINED_ZERO,
    all_to_tvm,
    constant_to_tvm,
    int64,
    new_variable,
)
from layoutir.tir.statements import called, swapped

_MAX_NODES = 100_000
_MOST_CONSTANTS = 256


def lower_chain(chain: Chain) -> Any:
    """The parameters are the inputs, index arrays, the output, and each size that is no extent."""
    dtype, grain = chain.dtype.in_tvm, None
    if chain.works_on_bits or chain.dtype.bits < 8:
        grain = replace(Grain.of([chain]), zeroes_undef=True)
    access = simplest_access(grain.split(chain) if grain else chain)
    sizes = {size: new_variable(size.leaf) for size in chain.sizes}
    sources = {
        x.name: te.placeholder(all_to_tvm(x.shape, sizes), x.dtype.in_tvm, x.name)
        for x in chain.tensors
    }
    loads: dict[str | None, Any] = {
        x.name: partial(partial(_piece_at, grain, x.dtype) if grain else _cell_at, sources[x.name])
        for x in chain.tensors
    }
    loads[None] = loads[chain.name]
    roots = [x for c in access.cases for x in (c.guard, *getattr(c.result, "index", ()))]
    if sum(ex.fold(roots, lambda _, operands: 1 + sum(operands))) > _MAX_NODES:
        raise LayoutError("this chain's index is too large a formula for TVM; minimize or split it")

    if not (chain.sizes or fits_int64(roots, cells_of(access.output_shape).ranges())):
        raise LayoutError(
            "the chain's index arithmetic may overflow 64 bits; use smaller constants"
        )
    arrays = [te.placeholder(all_to_tvm(g.shape, sizes), "int64", g.name) for g in chain.indices]
    tables = {ex.table_var(array.op.name): partial(_cell_of, array) for array in arrays}
    tables |= _constant_tables(roots)
    # TVM would simplify the name of an undefined value away, so that is put in afterwards.
    stand_in = tirx.call_pure_extern(dtype, UNDEFINED_ZERO)

    def named(call: Any) -> Any:
        return constant_to_tvm(undef, dtype) if called(call) == "call_pure_extern" else call

    def cell(*index: Any) -> Any:
        write = Writer({**sizes, **tables}, "int64").knowing(axes(len(index)), index)
        if grain is None:
            return moved_value(access, loads, dtype, write, stand_in)
        return _of_pieces(
            grain, access, chain.dtype, partial(moved_value, loads=loads, write=write)
        )

    target = te.compute(all_to_tvm(chain.output_shape, sizes), cell, name="relayout")
    extents = (
        *(n for shape in chain.input_shapes.values() for n in shape),
        *chain.output_shape,
        *(n for g in chain.indices for n in g.shape),
    )
    scalars = [variable for size, variable in sizes.items() if size not in extents]
    function = _element_aligned(te.create_prim_func([*sources.values(), *arrays, target, *scalars]))
    function = tvm_ffi.structural_map(function, (tvm.ir.Call, named))
    if chain.requirement != ex.TRUE:
        function = function.with_attr(REQUIRES, str(chain.requirement))
    return shielded(with_safe_divisors(function))


def _cell_at(tensor: Any, index: Sequence[Any]) -> Any:
    return tensor[tuple(index)]


def _unsigned(dtype: DType) -> str:
    return f"uint{8 * dtype.itemsize}"


def _piece_at(grain: Grain, dtype: DType, tensor: Any, index: Sequence[Any]) -> Any:
    (cell, first, variant), word = grain.parted(index, dtype), _unsigned(dtype)
    # TVM fails on an index that is cast to an unsigned type, if its bounds for it are negative.
    operands = tirx.reinterpret(word, tensor[cell]), first
    piece = tirx.RShift(*(tirx.Cast("int64", operand) for operand in operands))
    piece = tirx.Cast(narrow := _unsigned(grain.dtype), piece)
    if grain.masks[1:]:
        piece = tirx.BitwiseXor(piece, tirx.Cast(narrow, _choice(list(grain.masks), 0, variant)))
    return (
        tirx.BitwiseAnd(piece, tirx.const((1 << grain.bits) - 1, narrow))
        if grain.bits < 8
        else piece
    )


def _of_pieces(grain: Grain, access: Access, dtype: DType, value_of: Callable[..., Any]) -> Any:
    word, narrow, pieces = _unsigned(dtype), _unsigned(grain.dtype), []
    for first, own in grain.by_piece(access, dtype):
        cases = (
            Case(x.guard, Constant(narrow, x.result.data)) if isinstance(x.result, Constant) else x
            for x in own.cases
        )
        piece = tirx.Cast(word, value_of(replace(own, cases=tuple(cases)), dtype=narrow))
        pieces.append(tirx.LShift(piece, tirx.const(first, word)))
    return tirx.reinterpret(dtype.in_tvm, reduce(tirx.BitwiseOr, pieces))


def _constant_tables(roots: Sequence[Expr]) -> dict[Expr, Any]:
    """Each constant index array of these formulas, as a function that selects among its values."""
    tables = [node.leaf for node in ex.lookups(*roots) if node.leaf.values is not None]
    if any(table.values.size > _MOST_CONSTANTS for table in tables):
        raise LayoutError(
            f"TIR has no constant arrays, so lower writes out at most {_MOST_CONSTANTS} "
            "indices; use a placeholder, layoutir.Indices"
        )
    return {ex.table_var(t.name): partial(_choice, t.values.tolist(), 0) for t in tables}


def _cell_of(array: Any, position: Any) -> Any:
    index = []
    for extent in reversed(array.shape):
        index.append(tirx.FloorMod(position, extent))
        position = tirx.FloorDiv(position, extent)
    return array(*reversed(index))


def _choice(values: list[int], start: int, position: Any) -> Any:
    half = len(values) // 2
    if not half:
        return int64(values[0])
    low, high = (
        _choice(values[:half], start, position),
        _choice(values[half:], start + half, position),
    )
    return tirx.Select(tirx.LT(position, int64(start + half)), low, high)


def _element_aligned(function: Any) -> Any:
    """TVM assumes 64-byte alignment without checking it, which most NumPy arrays lack."""
    buffers = [
        (
            old,
            tirx.decl_buffer(
                old.shape, old.dtype, old.name, data_alignment=DType(str(old.dtype)).itemsize
            ),
        )
        for old in function.params
        if tirx.is_buffer_var(old)
    ]
    return swapped(function, buffers)
