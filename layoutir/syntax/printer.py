"""A chain as `.lir` text that reads back as the same chain."""

from __future__ import annotations

from typing import Any

from layoutir.arith.expr import TRUE, Expr, as_expr, substitute, substitute_all
from layoutir.arith.printing import axis_names, lambda_text, tuple_text
from layoutir.arith.sizes import Shape
from layoutir.ir import ops
from layoutir.ir.access import at
from layoutir.ir.chain import Chain
from layoutir.ir.index_map import IndexMap
from layoutir.ir.indices import Indices
from layoutir.ir.promises import Assumption, Step

_KEYWORDS = (
    "pad_value",
    "cropped_value",
    "mode",
    "axis",
    "index_vector_dim",
    "operand_batching_dims",
    "start_indices_batching_dims",
)


def print_chain(chain: Chain, name: str = "chain") -> str:
    params = [f'x: Tensor[{_shape_text(chain.input_shape)}, "{chain.dtype}"]']
    params += [f"{array.name}: Indices[{_shape_text(array.shape)}]" for array in chain.indices]
    lines = [f"def {name}({', '.join(params)}):"]
    if chain.stated_requirement != TRUE:
        lines.append(f"    x = require(x, {_text(chain.stated_requirement)})")
    for step in chain.steps:
        remark = f"  # {tuple_text(step.output_shape)}" if isinstance(step, ops.Op) else ""
        lines.append(f"    x = {call_text(step)}{remark}")
    return "\n".join([*lines, "    return x"])


def call_text(step: Step) -> str:
    """One step as a call on the tensor `x`."""
    if isinstance(step, Assumption):
        return f"assume(x, {step.region.as_lambda()}, {step.value})"
    if isinstance(step, ops.Fill):
        names = axis_names(len(step.input_shape), [size.leaf for size in step.sizes])
        return f"fill(x, {lambda_text(names, substitute(step.where, at(names)))}, {step.value})"
    if isinstance(step, ops.Slice | ops.Index):
        key = ", ".join(map(_text, step.key)) or "()"
        is_torch = isinstance(step, ops.Index) and step.semantics == "torch"
        return f'getitem(x, s_[{key}], semantics="torch")' if is_torch else f"x[{key}]"
    if isinstance(step, ops.Gather):
        return _gather_text(step)
    if isinstance(step, ops.GatherND) and isinstance(step.indices, tuple):
        return f"gather_nd(x, {tuple_text([_text(array) for array in step.indices])})"
    arguments = step.arguments()
    if isinstance(step, ops.XlaGather):
        arguments = {k: v for k, v in arguments.items() if v != () or k not in _KEYWORDS}
    if isinstance(step, ops.Pad):
        arguments["paddings"] = tuple(p if p[2] != 0 else p[:2] for p in step.paddings)
        arguments["mode"] = None if step.mode == "constant" else step.mode
    texts = [
        f"{key}={_text(value)}" if key in _KEYWORDS else _text(value)
        for key, value in arguments.items()
        if value is not None
    ]
    return f"{step.name}({', '.join(['x', *texts])})"


def _gather_text(op: ops.Gather) -> str:
    taken = [*(size.leaf for size in op.sizes), *(pick.indices.name for pick in op.uses)]
    names = axis_names(len(op.shape), taken) + axis_names(len(op.uses), taken, "abcd")

    def formulas(items: Shape) -> str:
        return lambda_text(names, substitute_all(list(map(as_expr, items)), at(names)))

    picks = [
        tuple_text([_text(p.indices), formulas(p.cell), _text(p.extent), *['"clamp"'] * p.clamps])
        for p in op.uses
    ]
    texts = [formulas(op.index), _text(op.shape), f"[{', '.join(picks)}]"]
    if op.value is not None:
        texts += [
            f"where={lambda_text(names, substitute(op.where, at(names)))}",
            f"value={op.value}",
        ]
    return f"gather(x, {', '.join(texts)})"


def _shape_text(shape: Shape) -> str:
    return tuple_text([_text(extent) for extent in shape])


def _text(value: Any) -> str:
    if value is Ellipsis:
        return "..."
    if isinstance(value, Indices):
        if value.values is None:
            return value.name
        is_flat = value.values.size or len(value.shape) == 1
        return str(value.values.tolist()) if is_flat else f"array([], shape={_text(value.shape)})"
    if isinstance(value, ops.Span):
        start, stop = ("" if end is None else _text(end) for end in (value.start, value.stop))
        return f"{start}:{stop}" + ("" if value.step == 1 else f":{value.step}")
    if isinstance(value, tuple):
        items = [_text(item) for item in value]
        return f"[{', '.join(items)}]"
    if isinstance(value, IndexMap):
        return value.source()
    return f'"{value}"' if isinstance(value, Expr | str) else str(value)
