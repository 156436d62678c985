"""Respell the indices that TVM would compile wrongly, or give too much memory.

When TVM 0.27 flattens a buffer, it may join digits that have different offsets as if they had the
same: `x // 4 * 4 + (x + 1) % 4` becomes a formula with one offset. It also drops the offset of a
loop that runs backwards, as in `(31 - x) % 8`. It leaves an index alone if it cannot read all of
it, and LLVM removes the `~~` that stops it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import tvm_ffi
from tvm import tirx

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr
from layoutir.arith.expr.intervals import interval_of, is_finite
from layoutir.arith.normal.scope import Scope
from layoutir.tir import statements as st
from layoutir.tir.analyze.terms import NotAnIndex, read_indices


def _is_at_risk(index: Sequence[Expr], sizes: Collection[Expr]) -> bool:
    """Whether two digits of one variable are shifted differently, or a digit is reversed."""
    digits = [node for node in ex.walk(*index) if node.op in ("//", "%")]
    for digit in digits:
        dividend, names = Scope().form(digit.args[0]), set(ex.variables(digit.args[0]))
        related = [x for x in digits if x != digit and names.intersection(ex.variables(x.args[0]))]
        subtracted = [term.expr for term, weight in dividend.terms.items() if weight < 0]
        # `(y - x) % 8` counts too, since y is a constant once its loop has a single step.
        if any(related or x not in sizes for term in subtracted for x in ex.variables(term)):
            return True
        if dividend.const and any(Scope().form(x.args[0]) != dividend for x in related):
            return True
    return False


def _hidden(index: Any) -> Any:
    return tirx.BitwiseNot(tirx.BitwiseNot(index))


def _shielded(indices: Sequence[Any], sizes: Collection[Any]) -> list[Any] | None:
    if any(isinstance(x, tirx.BitwiseNot) for x in indices):
        return None
    try:
        formulas, variables = read_indices(indices)
    except NotAnIndex:
        return None
    if not _is_at_risk(formulas, [name for name, x in variables.items() if st.handle(x) in sizes]):
        return None
    last = max(k for k, x in enumerate(formulas) if any(n.op in ("//", "%") for n in ex.walk(x)))
    return [_hidden(x) if k == last else x for k, x in enumerate(indices)]


def _with_indices(node: Any, change: Callable[[Any, Any], list[Any] | None]) -> Any:
    """`change` gets a buffer and indices into it, and gives others or None."""

    def load(x: Any) -> Any:
        indices = change(x.source, x.indices)
        return x if indices is None else tirx.BufferLoad(x.source, indices)

    def store(x: Any) -> Any:
        indices = change(x.buffer, x.indices)
        return x if indices is None else tirx.BufferStore(x.buffer, x.value, indices)

    return tvm_ffi.structural_map(node, [(st.LOAD, load), (tirx.BufferStore, store)])


def shielded(function: Any) -> Any:
    sizes = st.sizes_given_by(function.params)
    return _with_indices(function, lambda _, indices: _shielded(indices, sizes))


def shielded_for_fusion(function: Any) -> Any:
    """TVM cannot size a temporary that is read at `i // 4 % n`: it leaves `i` in the extent."""

    def is_middle_digit(index: Any) -> bool:
        return any(
            st.found_in(x.a, tirx.FloorDiv) and not isinstance(x.b, tirx.IntImm)
            for x in st.found_in(index, tirx.FloorMod)
        )

    def load(x: Any) -> Any:
        if not any(map(is_middle_digit, x.indices)):
            return x
        indices = [_hidden(i) if is_middle_digit(i) else i for i in x.indices]
        return tirx.BufferLoad(x.source, indices)

    return tvm_ffi.structural_map(shielded(function), [(st.LOAD, load)])


def _bits_of(operand: Any) -> int | None:
    """How many bits it has at most, whatever its variables hold."""
    try:
        low, high = interval_of(read_indices([operand])[0][0], {})
    except NotAnIndex:
        return None
    return int(high).bit_length() if is_finite((low, high)) and low >= 0 else None


def _bounded_xor(node: Any) -> Any:
    widths = [_bits_of(x) for x in (node.a, node.b)]
    if widths == [None, None]:
        return node
    span = tirx.IntImm(st.dtype_of(node), 1 << max(x for x in widths if x is not None))
    if None not in widths:
        return tirx.FloorMod(node, span)
    wide, narrow = (node.a, node.b) if widths[0] is None else (node.b, node.a)
    low = tirx.FloorMod(tirx.BitwiseXor(tirx.FloorMod(wide, span), narrow), span)
    return tirx.Add(tirx.Mul(tirx.FloorDiv(wide, span), span), low)


def _without_repeated_modulus(node: Any) -> Any:
    is_repeat = isinstance(node.a, tirx.FloorMod) and tvm_ffi.structural_equal(node.a.b, node.b)
    return node.a if is_repeat else node


def with_bounded_swizzles(function: Any) -> Any:
    """TVM knows no bound on a XOR, and would keep whole rows of a shared or local tile.

    So `j ^ i % 32` is written `j // 32 * 32 + (j % 32 ^ i % 32) % 32`.
    """
    rules = [(tirx.BitwiseXor, _bounded_xor), (tirx.FloorMod, _without_repeated_modulus)]

    def bounded(buffer: Any, indices: Any) -> list[Any] | None:
        if buffer.scope() == "global" or not st.found_in(indices, tirx.BitwiseXor):
            return None
        return [tvm_ffi.structural_map(index, rules) for index in indices]

    return _with_indices(function, bounded)
