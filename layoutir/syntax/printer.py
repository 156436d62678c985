"""A chain as `.lir` text that reads back as the same chain."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from layoutir.arith.expr import TRUE, Expr, as_expr, substitute, substitute_all
from layoutir.arith.expr.printing import axis_names, lambda_text, tuple_text
from layoutir.arith.sizes import Shape
from layoutir.ir import ops
from layoutir.ir.access import at
from layoutir.ir.chain import UNNAMED, Chain, inputs_of, shapes_of_inputs
from layoutir.ir.indices import Indices
from layoutir.ir.maps.index_map import IndexMap
from layoutir.ir.promises import Assumption, Step
from layoutir.ir.signature import placeholders_of

_KEYWORDS = (
    "pad_value",
    "cropped_value",
    "mode",
    "axis",
    "index_vector_dim",
    "operand_batching_dims",
    "start_indices_batching_dims",
)


def print_chain(chain: Chain | tuple[Chain, ...], name: str = "chain") -> str:
    results = chain if isinstance(chain, tuple) else (chain,)
    shapes, tensors = shapes_of_inputs(results), inputs_of(results)
    arrays = placeholders_of(op for result in results for op in result.ops)
    params = [f'{x.name}: Tensor[{_shape_text(x.shape)}, "{x.dtype}"]' for x in tensors]
    params += [f"{array.name}: Indices[{_shape_text(array.shape)}]" for array in arrays]
    # A lone tensor is read back as `x`, unless it is a keyword parameter.
    params[:0] = ["*"] * (len(shapes) == 1 and UNNAMED not in shapes)
    lines = [f"def {name}({', '.join(params)}):"]
    taken = {*shapes, *(x.name for x in arrays), *(n.leaf for x in results for n in x.sizes)}
    fresh = (x for k in itertools.count() if (x := f"y{k or ''}") not in taken)
    is_plain = len(results) == 1 and not results[0].operands
    ends = [_written(result, iter(shapes) if is_plain else fresh, lines) for result in results]
    comma = "," * (isinstance(chain, tuple) and len(chain) == 1)
    return "\n".join([*lines, f"    return {', '.join(ends)}{comma}"])


def _written(chain: Chain, names: Iterator[str], lines: list[str]) -> str:
    """Add the chain's lines, and give the variable that holds its result."""
    if not chain.steps and chain.stated_requirement == TRUE:
        return chain.name
    x, result = chain.name, next(names)
    if chain.stated_requirement != TRUE:
        lines.append(f"    {result} = require({x}, {_text(chain.stated_requirement)})")
        x = result
    for step in chain.steps:
        others = (
            [_written(c, names, lines) for c in step.operands] if isinstance(step, ops.Op) else []
        )
        remark = f"  # {tuple_text(step.output_shape)}" if isinstance(step, ops.Op) else ""
        text = _join_text(step, x, others) if others else call_text(step, x)
        lines.append(f"    {result} = {text}{remark}")
        x = result
    return result


def _join_text(step: Step, x: str, others: list[str]) -> str:
    if isinstance(step, ops.UpdateSlice):
        return f"update_slice({x}, {others[0]}, {_text(step.starts)})"
    if isinstance(step, ops.Scatter):
        semantics = ', semantics="torch"' * (step.semantics == "torch")
        return (
            f"scatter({x}, s_[{', '.join(map(_text, step.key)) or '()'}], {others[0]}{semantics})"
        )
    axis = f", axis={step.axis}" if isinstance(step, ops.Concat) else ""
    return f"{getattr(step, 'name', '')}([{', '.join([x, *others])}]{axis})"


def call_text(step: Step, x: str = UNNAMED) -> str:
    """One step without operands, as a call on the tensor `x`."""
    if isinstance(step, Assumption):
        return f"assume({x}, {step.region.as_lambda()}, {step.value})"
    if isinstance(step, ops.Fill):
        names = axis_names(len(step.input_shape), [size.leaf for size in step.sizes])
        return f"fill({x}, {lambda_text(names, substitute(step.where, at(names)))}, {step.value})"
    if isinstance(step, ops.Slice | ops.Index):
        key = ", ".join(map(_text, step.key)) or "()"
        is_torch = isinstance(step, ops.Index) and step.semantics == "torch"
        return f'getitem({x}, s_[{key}], semantics="torch")' if is_torch else f"{x}[{key}]"
    if isinstance(step, ops.Bitcast):
        return f'bitcast({x}, "{step.dtype}")'
    if isinstance(step, ops.Gather):
        return _gather_text(step, x)
    if isinstance(step, ops.GatherND) and isinstance(step.indices, tuple):
        return f"gather_nd({x}, {tuple_text([_text(array) for array in step.indices])})"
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
    return f"{step.name}({', '.join([x, *texts])})"


def _gather_text(op: ops.Gather, x: str) -> str:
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
    return f"gather({x}, {', '.join(texts)})"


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
        return f"{start}:{stop}" + ("" if value.step == 1 else f":{_text(value.step)}")
    if isinstance(value, tuple):
        items = [_text(item) for item in value]
        return f"[{', '.join(items)}]"
    if isinstance(value, IndexMap):
        return value.source()
    return f'"{value}"' if isinstance(value, Expr | str) else str(value)
