"""A pad value as plain data, so that a trace can hold it: None, `UNDEF`, bits or a formula."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tvm
from tvm import tirx

from layoutir.errors import LayoutError
from layoutir.ir.dtypes import tvm_dtype
from layoutir.ir.values import Constant, to_value, undef
from layoutir.tir import statements as st
from layoutir.tir.analyze.effects import Model, Tensor
from layoutir.tir.analyze.terms import constant_of
from layoutir.tir.expressions import constant_to_tvm
from layoutir.tir.statements import called, dtype_of, handle

UNDEF = "undef"


def describe_pad_value(value: Any, rank: int, model: Model, tensor: Tensor) -> Any:
    """A function gets the `rank` indices of the new layout."""
    dtype = dtype_of(tensor.node.shape[0]) if tensor.shape else "int32"
    indices = [tirx.Var(f"index{k}", dtype) for k in range(rank)]
    try:
        if isinstance(value, tirx.IndexMap):
            (result,), pairs = value.final_indices, zip(value.initial_indices, indices, strict=True)
            value = st.swapped(result, [(old, new.astype(old.ty.dtype)) for old, new in pairs])
        elif callable(value) and not isinstance(value, tvm.ir.Expr):
            value = value(*indices)
    except Exception as error:
        raise LayoutError(
            f"the pad value must take {rank} indices and give one value: {error}"
        ) from error
    value = value.asobject() if hasattr(value, "asobject") else value
    if isinstance(value, tvm.ir.Expr):
        if any(called(x) == "undef" for x in st.found_in(value, tvm.ir.Call)):
            if called(value.value if isinstance(value, tirx.Cast) else value) != "undef":
                raise LayoutError("a pad value is either undef or defined, not a mix of the two")
            return UNDEF
        if constant_of(value) is None:
            known = {handle(x) for x in (*indices, tensor.node, *_sizes(model).values())}
            for stranger in (x for x in st.found_in(value, tirx.Var) if handle(x) not in known):
                raise LayoutError(
                    f"a pad value may use indices, sizes and its buffer, but not `{stranger.name}`"
                )
            sizes = _sizes(model)
            return {
                "sizes": list(sizes),
                "formula": tvm.ir.save_json(
                    tvm.runtime.convert(
                        [value.astype(tensor.dtype), tensor.node, *indices, *sizes.values()]
                    )
                ),
            }
        value = constant_of(value)
    if value is None or value is undef:
        return value and UNDEF
    constant = to_value(value, tvm_dtype(tensor.dtype))
    assert isinstance(constant, Constant)
    return {"bits": constant.bits}


def _sizes(model: Model) -> dict[str, Any]:
    return {name.leaf: node for name, node in model.variables.items() if name.op == "size"}


def pad_expression(described: Any, indices: Sequence[Any], model: Model, tensor: Tensor) -> Any:
    if "bits" in described:
        return constant_to_tvm(Constant.from_bits(described["bits"], tensor.dtype), tensor.dtype)
    formula, buffer, *variables = tvm.ir.load_json(described["formula"])
    actual = [*indices, *(_sizes(model)[name] for name in described["sizes"])]
    pairs = [(old, new.astype(old.ty.dtype)) for old, new in zip(variables, actual, strict=True)]
    return st.with_loads_from(formula, buffer, tensor.node, pairs)
