"""Functions with TVM's calling convention, which call a kernel's C entry."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.sizes import is_empty
from layoutir.arith.solvers.domain import from_one
from layoutir.errors import LayoutError
from layoutir.ir.signature import size_formulas
from layoutir.targets.cpu import abi
from layoutir.targets.cpu.emit import llvm_helpers
from layoutir.targets.cpu.variant import Variant
from layoutir.tir.emit.builder import FunctionBuilder
from layoutir.tir.emit.overflow import may_overflow

ADDRESS_ENTRY = "at_addresses"


def address_entry() -> Any:
    f = FunctionBuilder(ADDRESS_ENTRY)
    f.run(abi.ENTRY, *map(f.integer_param, abi.ARGUMENTS))
    return f.finish("")


def _is_row_major(shape: Sequence[IntLike], strides: Sequence[Expr]) -> Expr:
    fits, span = [], ex.as_expr(1)
    for extent, stride in reversed(list(zip(shape, strides, strict=True))):
        fits.append(ex.any_of([ex.eq(extent, 1), ex.eq(stride, span)]))
        span = span * extent
    return ex.all_of(fits)


def tensor_entry(variant: Variant, threads: int | None, name: str, callee: str) -> Any:
    """`name(*inputs, *indices, y)`. It reads sizes and strides off the tensors, and checks them."""
    f, chain, strided = FunctionBuilder(name), variant.chain, variant.has_general_route
    shapes = {f"x{k}_" if k else "x": s for k, s in enumerate(chain.input_shapes.values())}
    pairs = zip(shapes, chain.tensors, strict=True)
    inputs = [f.tensor_param(stem, x.shape, x.dtype.in_tvm, strided) for stem, x in pairs]
    x, x_shape = inputs[0][0], [n for _, shape, _ in inputs for n in shape]
    x_strides = [stride for _, _, strides in inputs for stride in strides]
    arrays = [f.tensor_param(g.name, g.shape, "int64", True) for g in chain.indices]
    y, y_shape, y_strides = f.tensor_param("y", chain.output_shape, chain.dtype.in_tvm, strided)
    declared, actual = (*sum(shapes.values(), ()), *chain.output_shape), [*x_shape, *y_shape]
    for array, (_, shape, _) in zip(chain.indices, arrays, strict=True):
        declared, actual = (*declared, *array.shape), [*actual, *shape]
    sizes, general = size_formulas(declared, actual), f.variable()
    for size in chain.sizes:
        if size not in sizes:
            raise LayoutError(
                f"an exported kernel cannot read the size `{size}` off its tensors' shapes; "
                f"fix it with chain.specialize({{{size.leaf!r}: ...}}), or --size {size}=..."
            )
    f.define(sizes)
    f.set_word(general, 0, int(strided))
    if strided:
        itemsizes = [x.dtype.itemsize for x in (*chain.tensors, chain) for _ in x.shape]
        named = zip(sum(variant.any_strides, ()), x_strides + y_strides, itemsizes, strict=True)
        f.define({var: stride * itemsize for var, stride, itemsize in named})
        layouts = [*(tensor[1:] for tensor in inputs), (y_shape, y_strides)]
        is_dense = ex.all_of(_is_row_major(*layout) for layout in layouts)
        with f.when(ex.all_of([is_dense, from_one(*chain.sizes)])):
            f.set_word(general, 0, 0)
        safe = f.negation(may_overflow(f, [([*declared, chain.requirement], {})]))
        f.check(safe, "ValueError", abi.FAILURES[abi.OVERFLOW])
        given = ", ".join(chain.inputs) if inputs[1:] else "x"
        wanted = ", ".join(map(str, shapes.values()))
        message = f"{given} and y must have shapes {wanted} and {chain.output_shape}"
        message += "".join(f", and {g.name} {g.shape}" for g in chain.indices)
        f.check(ex.all_equal(declared, actual), "ValueError", message)
    with f.when(ex.all_of(ex.ge(n, 1) for n in y_shape)):
        for condition in (*(ex.ge(n, 0) for n in chain.sizes), *ex.conjuncts(chain.requirement)):
            f.check(condition, "ValueError", f"the kernel requires {condition}")
        most, failed = min(threads or 0, abi.MOST_THREADS), f.local_words([0])
        tables = [
            f.ask(llvm_helpers.constant_address(k)) for k in range(len(variant.tables.constants))
        ]
        spare = f.as_address(failed)
        for data, shape, strides in arrays:
            is_dense = ex.any_of([is_empty(tuple(shape)), _is_row_major(shape, strides)])
            f.check(is_dense, "ValueError", "an index array must be row-major")
            has_cells = ex.minimum(math.prod(shape), 1)
            tables.append(spare + has_cells * (f.as_address(data) - spare))
        origins = [f.as_address(data) - f.as_address(x) for data, _, _ in inputs[1:]]
        words: list[IntLike] = [
            most,
            0,
            1,
            f.word(general, 0),
            *variant.parameters,
            *tables,
            *origins,
        ]
        order = f.local_words(words)
        f.run(callee, *map(f.as_address, (x, y, order, failed)))
        for failure, kind in abi.TVM_ERRORS.items():
            f.check(ex.compare("!=", f.word_at(failed), failure), kind, abi.FAILURES[failure])
    return f.finish("")
