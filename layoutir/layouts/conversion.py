"""From one layout of a tensor to another."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from layoutir.aliases import DTypeLike, MapLike, ShapeLike, ValueLike
from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr
from layoutir.arith.expr.printing import axis_names
from layoutir.arith.sizes import Shape, tidy_size, to_shape
from layoutir.arith.solvers.domain import Domain
from layoutir.errors import LayoutError
from layoutir.ir.access import at
from layoutir.ir.chain import Chain
from layoutir.ir.dtypes import DType
from layoutir.ir.maps.index_map import IndexMap, by_name
from layoutir.ir.values import ZERO, Constant
from layoutir.layouts.layout import LESS_ONE, ZEROS, Codes, Layout
from layoutir.layouts.lookup import placed
from layoutir.simplify.minimize.minimizer import minimize
from layoutir.simplify.prove.prover import prove_equivalent
from layoutir.simplify.prove.verdict import Verdict

_DEFAULT_DTYPE = "float32"


def _direct_map(chain: Chain) -> IndexMap:
    """Where each cell goes, if the padding is moved as the data beside it is."""
    params = axis_names(len(chain.input_shape))
    index: Sequence[Expr] = params
    for op in chain.ops:
        if op.destinations is None:
            raise LayoutError("the op copies cells")
        index = ex.substitute_all(op.destinations.partner, at(index))
    scope = Domain(params, chain.input_shape).scope()
    return IndexMap.from_exprs(params, [x.to_expr() for x in scope.forms(index)])


def _in_one_op(chain: Chain, pad_value: Any) -> Chain:
    """Padding that is known to hold the right value need not be dropped and written again."""
    start = Chain(chain.input_shape, chain.dtype).extended(chain.assumptions)
    guesses: list[Callable[[], Chain]] = [
        lambda: start.transform_layout(_direct_map(chain), pad_value),
        lambda: start.inv_transform_layout(_direct_map(chain.inverse()), chain.output_shape),
    ]
    for guess in guesses:
        with suppress(LayoutError):
            if prove_equivalent(chain, found := guess(), allow_zero=True):
                return found
    return chain


def convert(
    src: MapLike,
    dst: MapLike,
    shape: ShapeLike,
    dtype: DTypeLike = _DEFAULT_DTYPE,
    pad_value: ValueLike | None = ZERO,
) -> Chain:
    """The shortest chain found from layout `src` to layout `dst`, each a name or a map.

    `shape` is the logical shape, in the order of `src`'s indices. If `dst` names the same indices
    in another order, they are matched by name. The cells have `dtype`, and the new padding holds
    `pad_value`. The chain relies on the source's padding only where that layout's contract says
    that it holds zeros.

    For a format of quantised weights, the chain takes or gives its stored words. It applies an XOR
    that only one side has, and refuses any other difference in the stored values.

    >>> [op.name for op in convert("nChw8c", "nChw16c", (1, 20, 5, 5)).ops]
    ['transform_layout']
    >>> convert("awq-gemm-int4", "gptq-int4", (64, 128)).types_text("->")
    'int32 (64, 16) -> (8, 128)'
    """
    logical = to_shape(shape)
    sides = [side for side in map(by_name, (src, dst)) if isinstance(side, Layout) and side.codes]
    if not sides:
        return _on_cells(src, dst, logical, dtype, pad_value)
    (first, last), bits = map(_codes, (src, dst)), _common_bits(sides)
    if bits & bits - 1:
        logical, bits = (*logical, bits) if len(logical) == 2 else logical, 1
    cells, words = _dtypes(DType(dtype), bits, first, last)
    mask = (first.xor if first else 0) ^ (last.xor if last else 0)
    moves = _on_cells(src, dst, logical, cells, pad_value, mask)
    start = Chain(moves.input_shape[:-1], words[0]).bitcast(cells) if first else moves.start
    chain = start.then(moves).bitcast(words[1]) if last else start.then(moves)
    return chain if moves.ops else minimize(chain)


def _codes(layout: Any) -> Codes | None:
    return layout.codes if isinstance(layout := by_name(layout), Layout) else None


def _common_bits(formats: Sequence[Layout]) -> int:
    """An error if the same code would stand for another value in the second."""
    a, b = formats[0], formats[-1]
    assert a.codes and b.codes
    both = f"{a.name} holds {a.codes}, but {b.name} holds {b.codes}"
    if a.codes.bits != b.codes.bits:
        raise LayoutError(f"{both}; no move changes a code's width, so quantise the weights again")
    if a.codes.meaning != b.codes.meaning:
        if LESS_ONE in (a.codes.meaning, b.codes.meaning):
            raise LayoutError(
                f"{both}; add or take away the 1 yourself, and pass IndexMap(name) for that side"
            )
        warnings.warn(f"{both}; the codes are moved as they are", stacklevel=3)
    return a.codes.bits


def _dtypes(given: DType, bits: int, *sides: Codes | None) -> tuple[DType, list[DType]]:
    """That of the codes, and that of each side's words. The `given` one is used where it fits."""
    usual = [DType(side.word if side else f"uint{bits}") for side in sides]
    if given.bits == bits:
        return given, usual
    fits = [given.kind in ("int", "uint") and given.bits == word.bits for word in usual]
    if not any(fits) and given != _DEFAULT_DTYPE:
        raise LayoutError(
            f"{given} suits neither codes of {bits} bits nor their words; leave it out"
        )
    return DType(f"uint{bits}"), [given if fit else x for fit, x in zip(fits, usual, strict=True)]


def _on_cells(
    src: MapLike, dst: MapLike, logical: Shape, dtype: DTypeLike, pad_value: Any, mask: int = 0
) -> Chain:
    first, last = (placed(side, logical, dtype)[0] for side in (src, dst))
    has_zeros = isinstance(first, Layout) and first.padding == ZEROS
    chain = Chain(first.map_shape(logical), dtype)
    chain = chain.inv_transform_layout(first, logical, ZERO if has_zeros else None)
    named = isinstance(first, Layout) and isinstance(last, Layout)
    if named and first.params != last.params and set(first.params) == set(last.params):
        chain = chain.transpose([first.params.index(param) for param in last.params])
        last = placed(dst, chain.output_shape, dtype)[0]
    if mask:
        return minimize(
            chain.xor(Constant.from_bits(mask, chain.dtype)).transform_layout(last, pad_value)
        )
    short = minimize(chain.transform_layout(last, pad_value))
    return _in_one_op(short, pad_value) if len(short.ops) > 1 else short


def convert_tensor(
    x: Chain, src: MapLike, dst: MapLike, shape: ShapeLike, pad_value: ValueLike | None = ZERO
) -> Chain:
    """`convert` as an op of `.lir` files. `x` may have any shape with as many cells as `src`'s."""
    chain = convert(src, dst, shape, x.dtype, pad_value)
    return (x if len(x.shape) == len(chain.input_shape) else x.reshape(chain.input_shape)).then(
        chain
    )


def prove_same(a: MapLike, b: MapLike, shape: ShapeLike | None = None) -> Verdict:
    """Decide whether the maps `a` and `b` put each cell of `shape` at the same offset.

    The shape may be left out if one of them states it.

    >>> prove_same("(8,(4,2)):(8,(1,4))", lambda r, c: [r, c]).status
    'proved'
    """
    stated = (getattr(by_name(side), "shape", None) for side in (a, b))
    logical = next(filter(None, stated), None) if shape is None else shape
    sides = (placed(side, logical) for side in (a, b))
    flat = [Chain(own).transform_layout(mapping, ZERO).reshape(-1) for mapping, own in sides]
    # One may have more padding at its end.
    longest = ex.maximum(*(x.size for x in flat))
    first, second = (x.pad([(0, tidy_size(longest - x.size))]) for x in flat)
    return prove_equivalent(first, second)
