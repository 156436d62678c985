"""A chain as a schedulable `PrimFunc`: one loop nest around one block."""

from __future__ import annotations

from typing import Any

import tvm
import tvm_ffi
from tvm import te, tirx

from layoutir.arith import expr as ex
from layoutir.errors import LayoutError
from layoutir.ir.access import axes
from layoutir.ir.chain import Chain
from layoutir.ir.values import numpy_dtype, undef
from layoutir.simplify.exact import simplest_access
from layoutir.tir.expressions import UNDEFINED_ZERO, all_to_tvm, constant_to_tvm, new_variable
from layoutir.tir.nests import Writer, moved_value
from layoutir.tir.reading import REQUIRES
from layoutir.tir.shielding import shielded
from layoutir.tir.statements import called, swapped

_MAX_NODES = 100_000


def lower_chain(chain: Chain) -> Any:
    """The parameters are the input, the output, and each size that is not an extent of either."""
    if chain.dtype.startswith("complex"):
        raise LayoutError(f"TVM has no {chain.dtype}; `compile` can still run this chain")
    access = simplest_access(chain)
    sizes = {size: new_variable(size.leaf) for size in chain.sizes}
    source = te.placeholder(all_to_tvm(chain.input_shape, sizes), chain.dtype, name="x")
    roots = [x for c in access.cases for x in (c.guard, *getattr(c.result, "index", ()))]
    if sum(ex.fold(roots, lambda _, operands: 1 + sum(operands))) > _MAX_NODES:
        raise LayoutError("this chain's index is too large a formula for TVM; minimize or split it")

    # TVM would simplify the name of an undefined value away, so that is put in afterwards.
    stand_in = tirx.call_pure_extern(chain.dtype, UNDEFINED_ZERO)

    def named(call: Any) -> Any:
        return constant_to_tvm(undef, chain.dtype) if called(call) == "call_pure_extern" else call

    def cell(*index: Any) -> Any:
        write = Writer(sizes, "int64").knowing(axes(len(index)), index)
        return moved_value(access, lambda place: source[tuple(place)], chain.dtype, write, stand_in)

    target = te.compute(all_to_tvm(chain.output_shape, sizes), cell, name="relayout")
    extents = (*chain.input_shape, *chain.output_shape)
    scalars = [variable for size, variable in sizes.items() if size not in extents]
    function = _element_aligned(te.create_prim_func([source, target, *scalars]), chain.dtype)
    function = tvm_ffi.structural_map(function, (tvm.ir.Call, named))
    function, needed = shielded(function), chain.requirement
    return function if needed == ex.TRUE else function.with_attr(REQUIRES, str(needed))


def _element_aligned(function: Any, dtype: str) -> Any:
    """TVM assumes 64-byte alignment without checking it, which most NumPy arrays lack."""
    alignment = numpy_dtype(dtype).itemsize
    buffers = [
        (old, tirx.decl_buffer(old.shape, old.dtype, old.name, data_alignment=alignment))
        for old in function.params
        if tirx.is_buffer_var(old)
    ]
    return swapped(function, buffers)
