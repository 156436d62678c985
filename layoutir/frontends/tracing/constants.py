"""Tensors that hold no cell of an argument: fresh buffers, indices and masks.

They are chains too, so every move works on them. An index or mask starts on an input of its own,
for which the run keeps a formula.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.expr.evaluate import evaluate_on_grid
from layoutir.arith.expr.progressions import formula_for
from layoutir.arith.sizes import Shape, Size, same_shape, tidy_size, to_shape
from layoutir.frontends.tracing.branches import UntraceableError, current, holds, need
from layoutir.frontends.tracing.numbers import combined
from layoutir.ir import ops
from layoutir.ir.access import Read, at, axes
from layoutir.ir.chain import Chain
from layoutir.ir.dtypes import DType
from layoutir.ir.indices import Indices
from layoutir.ir.normal_access import normalise
from layoutir.ir.values import Constant, Value, to_value, undef

_ONLY_MOVES = "a chain only moves cells"
# It starts the name of an input that only gives a fresh buffer its dtype, and is never read.
_BLANK = "blank_"
_BOOLEAN = {"&": ex.all_of, "|": ex.any_of}


def from_formula(shape: Shape, formula: IntLike | Indices) -> Chain:
    """The tensor that holds an integer or a condition on `axes`."""
    formulas = current().formulas
    name = f"formula_{len(formulas)}_"
    formulas[name] = held = formula if isinstance(formula, Indices) else ex.as_expr(formula)
    return Chain(
        shape, "bool" if isinstance(held, Expr) and ex.is_condition(held) else "int64", name
    )


def arange(start: Size, stop: Size, step: int) -> Chain:
    span, stride = (stop - start, step) if holds(ex.ge(step, 0)) else (start - stop, -step)
    count = tidy_size(ex.maximum(combined("//", span + stride - 1, stride), 0))
    return from_formula((count,), start + step * axes(1)[0])


def filled(shape: Any, value: Any, dtype: str) -> Chain:
    anchor, shape = current().anchor, to_shape(shape)
    if isinstance(value, Expr):
        if dtype == "int64":
            return from_formula(shape, value)
        value = current().settled(value)
    start = anchor.start
    if dtype != start.dtype:
        start = Chain(start.shape, dtype, name := f"{_BLANK}{dtype}_")
        current().formulas[name] = ex.as_expr(0)
    return _everywhere(start, to_value(value, dtype), shape)


def emptied(tensor: Chain, dtype: str) -> Chain:
    """A vector of `dtype` that has the tensor for its input, and none of its cells."""
    nothing = [0] * (tensor.ndim + 1)
    empty, count = tensor[None].crop(nothing, nothing), DType(dtype).bits // tensor.dtype.bits
    return (
        empty if dtype == tensor.dtype else empty.reshape([0, count or 1]).bitcast(dtype)
    ).reshape([0])


def _everywhere(tensor: Chain, value: Value, shape: Shape, dtype: str | None = None) -> Chain:
    cell = emptied(tensor, dtype or tensor.dtype).pad([(0, 1)], value)
    return cell.reshape([1] * len(shape)).broadcast_to(shape)


def only_value(chain: Chain) -> Value | None:
    """What every cell holds, if that is plain to see."""
    for op in reversed(chain.ops):
        if isinstance(op, ops.Pad) and op.input_shape == (0,):
            return op.pad_value
        if isinstance(op, ops.OnBits) or op.operands or op.access.cases[1:]:
            break
    return None


def from_constant(value: Any, dtype: str) -> Chain:
    """A Python number takes the `dtype`, and an array keeps its own."""
    if isinstance(value, Chain):
        return value
    if not isinstance(value, np.ndarray | np.generic | list | tuple):
        return filled((), value, dtype)
    array = np.asarray(value)
    cells = np.ascontiguousarray(array).reshape(-1, 1).view(np.uint8)
    if not array.size or (cells == cells[0]).all():
        return filled(array.shape, array.flat[0] if array.size else 0, str(array.dtype))
    formula = formula_for(array, axes(array.ndim), 0) if array.dtype == np.int64 else None
    if formula is None:
        raise UntraceableError(
            "an array of differing values is not among the arguments; pass it as one"
        )
    return from_formula(array.shape, formula)


def _cases(chain: Chain) -> list[tuple[Expr, Expr | Value]] | None:
    """What the cells hold, under guards that exclude each other. None if any is an argument's."""
    if chain.works_on_bits:
        return None
    access = normalise(chain.input_shape, [op.access for op in chain.ops]).to_access()
    found = list[tuple[Expr, Expr | Value]]()
    for case in access.regions():
        held: Any = case.result
        if isinstance(held, Read):
            source = current().formulas.get(held.source or chain.name)
            if not isinstance(source, Expr):
                return None
            held = ex.substitute(source, at(held.index))
        found.append((case.guard, held))
    return found


def may_hold_cells(dtype: str) -> bool:
    """Whether a new buffer may. Integers are packed into others, but int64 is for indices."""
    own = current().anchor.dtype
    return dtype == own or ("int" in own and "int" in dtype and dtype != "int64")


def holds_cells(chain: Chain) -> bool:
    """Whether any of its cells may be an argument's."""
    return _cases(chain) is None


def as_array(chain: Chain) -> np.ndarray | None:
    """Its values, if they depend on no argument and no size."""
    shape: Any = chain.output_shape
    if ex.variables(*shape) or (cases := _cases(chain)) is None or chain.indices:
        return None
    if ex.variables(*(x for case in cases for x in case if isinstance(x, Expr)), kind="size"):
        return None
    array, grid = (
        np.zeros(shape, chain.dtype.numpy),
        dict(zip(axes(len(shape)), map(range, shape), strict=True)),
    )
    for guard, held in cases:
        if not isinstance(held, Expr | Constant):
            return None
        values = evaluate_on_grid([held], grid)[0] if isinstance(held, Expr) else held.to_array()
        np.copyto(array, values, "unsafe", evaluate_on_grid([guard], grid)[0].astype(bool))
    return array


def as_number(formula: Expr) -> Expr:
    """1 where a condition holds, and else 0."""
    if not ex.is_condition(formula):
        return formula
    if formula.op == "bool":
        return ex.as_expr(int(formula.leaf))
    if formula.op in ("and", "or"):
        return reduce(
            ex.minimum if formula.op == "and" else ex.maximum, map(as_number, formula.args)
        )
    gap = formula.args[0] - formula.args[1]
    apart = ex.maximum(gap, -gap)
    signs = {">": gap, ">=": gap + 1, "<": -gap, "<=": 1 - gap, "!=": apart, "==": 1 - apart}
    return ex.minimum(ex.maximum(signs[formula.op], 0), 1)


def as_condition(formula: Expr) -> Expr:
    return formula if ex.is_condition(formula) else ex.compare("!=", formula, 0)


def as_formula(chain: Chain, purpose: str) -> Expr:
    """The value of each cell: a condition for a mask, and else an integer."""
    if (cases := _cases(chain)) is None or chain.indices:
        raise UntraceableError(f"{purpose} depends on the values of cells, but {_ONLY_MOVES}")
    parts = list[tuple[Expr, Expr]]()
    for guard, held in cases:
        number = held.to_array().item() if isinstance(held, Constant) else None
        if not isinstance(held, Expr) and not (isinstance(number, int | float) and number % 1 == 0):
            raise UntraceableError(f"{purpose} holds {held}, which is no integer")
        parts.append((guard, held if isinstance(held, Expr) else ex.as_expr(int(number or 0))))
    if chain.dtype == "bool":
        return ex.any_of(ex.all_of([guard, as_condition(x)]) for guard, x in parts)
    return ex.as_expr(sum(as_number(guard) * as_number(x) for guard, x in parts))


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """As they broadcast. Two extents that differ in form are equal, unless the run has one at 1."""
    rank = max(map(len, shapes))
    common: list[Size] = [1] * rank
    for shape in shapes:
        for axis, n in enumerate(shape, rank - len(shape)):
            old = common[axis]
            if current().value(old) == 1 and n != old and holds(ex.eq(old, 1)):
                common[axis] = n
            elif not (same_shape((n,), (old,)) or (current().value(n) == 1 and holds(ex.eq(n, 1)))):
                need(ex.eq(n, old), f"the shapes {', '.join(map(str, shapes))} do not broadcast")
    return tuple(common)


def stretched(chain: Chain, shape: Shape) -> Chain:
    return chain if same_shape(chain.output_shape, shape) else chain.broadcast_to(shape)


def computed(op: str, name: str, operands: Sequence[Any]) -> Chain:
    """An operator of `ARITHMETIC` or `COMPARISONS`, "not", "neg" or "abs", on indices or masks."""
    given = (
        int(x) if isinstance(x, float) and op in ex.COMPARISONS and x % 1 == 0 else x
        for x in operands
    )
    chains = [
        from_constant(x, "bool" if isinstance(x, bool) else "int64")
        for x in given
        if not isinstance(x, float)
    ]
    is_exact = op in ex.COMPARISONS or all(x.dtype in ("int64", "bool") for x in chains)
    if not is_exact or len(chains) < len(operands) or None in map(_cases, chains):
        raise arithmetic(name)
    shape = common_shape([x.output_shape for x in chains])
    formulas = [as_formula(stretched(x, shape), name) for x in chains]
    numbers = list(map(as_number, formulas))
    if op in ex.COMPARISONS:
        return from_formula(shape, ex.compare(op, *numbers))
    if all(x.dtype == "bool" for x in chains):
        if op not in (*_BOOLEAN, "not"):
            raise arithmetic(name)
        return from_formula(shape, ex.negate(*formulas) if op == "not" else _BOOLEAN[op](formulas))
    x = numbers[0]
    alone = {"not": -1 - x, "neg": -x, "abs": ex.maximum(x, -x)}
    return from_formula(shape, alone[op] if op in alone else combined(op, *numbers))


def converted(chain: Chain, dtype: Any) -> Chain:
    if dtype is None or DType(dtype) == chain.dtype:
        return chain
    dtype, shape = DType(dtype), chain.output_shape
    if (value := only_value(chain)) is not None:
        number = value.to_array().astype(dtype.numpy) if isinstance(value, Constant) else value
        return filled(shape, number, dtype)
    if dtype not in ("int64", "bool") or _cases(chain) is None:
        raise UntraceableError(
            f"this casts {chain.dtype} to {dtype}, but {_ONLY_MOVES}; keep to one dtype"
        )
    formula = as_formula(chain, "a cast")
    return from_formula(shape, (as_condition if dtype == "bool" else as_number)(formula))


def of_arguments(result: Chain) -> Chain:
    anchor = current().anchor.start
    if result.works_on_bits:
        blanks = (
            x for x in result.tensors if x.name.startswith(_BLANK) and x.name in current().formulas
        )
        result = result.with_inputs(
            {x.name: _everywhere(anchor, undef, x.shape, x.dtype) for x in blanks}
        )
    if current().formulas.keys() & result.inputs:
        if result.dtype != anchor.dtype and not result.works_on_bits:
            raise UntraceableError(
                f"a result has dtype {result.dtype}, but the arguments have {anchor.dtype}"
            )
        raise UntraceableError(f"a result holds computed numbers, but {_ONLY_MOVES}")
    return result


def arithmetic(name: str) -> UntraceableError:
    return UntraceableError(
        f"`{name}` computes on cells, but {_ONLY_MOVES}; trace only the part that moves them"
    )


def reads_values() -> UntraceableError:
    return UntraceableError(
        f"this looks at the values of cells, as a branch on data does, but {_ONLY_MOVES}"
    )
