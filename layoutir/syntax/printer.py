"""A chain as `.lir` text that reads back as the same chain."""

from __future__ import annotations

from typing import Any

from layoutir.arith.expr import TRUE, Expr, substitute
from layoutir.arith.printing import axis_names, lambda_text, tuple_text
from layoutir.ir import ops
from layoutir.ir.access import at
from layoutir.ir.chain import Chain
from layoutir.ir.index_map import IndexMap
from layoutir.ir.promises import Assumption, Step

_KEYWORDS = ("pad_value", "cropped_value", "mode", "axis")


def print_chain(chain: Chain, name: str = "chain") -> str:
    shape = tuple_text([_text(extent) for extent in chain.input_shape])
    lines = [f'def {name}(x: Tensor[{shape}, "{chain.dtype}"]):']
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
    if isinstance(step, ops.Slice):
        return f"x[{', '.join(map(_text, step.key)) or '()'}]"
    arguments = step.arguments()
    if isinstance(step, ops.Pad):
        arguments["paddings"] = tuple(p if p[2] != 0 else p[:2] for p in step.paddings)
        arguments["mode"] = None if step.mode == "constant" else step.mode
    texts = [
        f"{key}={_text(value)}" if key in _KEYWORDS else _text(value)
        for key, value in arguments.items()
        if value is not None
    ]
    return f"{step.name}({', '.join(['x', *texts])})"


def _text(value: Any) -> str:
    if isinstance(value, ops.Span):
        start, stop = ("" if end is None else _text(end) for end in (value.start, value.stop))
        return f"{start}:{stop}" + ("" if value.step == 1 else f":{value.step}")
    if isinstance(value, tuple):
        items = [_text(item) for item in value]
        return f"[{', '.join(items)}]"
    if isinstance(value, IndexMap):
        return value.source()
    return f'"{value}"' if isinstance(value, Expr | str) else str(value)
