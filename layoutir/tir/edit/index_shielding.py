"""Respell the indices that TVM would compile wrongly, or give too much memory.

A digit is a `//` or a `%` in an index. When TVM 0.27 flattens a buffer, it often loses the offset
of a digit whose dividend does not count up from 0: `(31 - x) % 8`, `(x + 1) // 2 % 2`, and even
`(x + 3) // 4` once the loop is fused with another. It leaves an index alone if it cannot read all
of it, so such a digit is hidden behind `~~`, which LLVM removes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tvm_ffi
from tvm import tirx

from layoutir.arith.expr.intervals import interval_of, is_finite
from layoutir.tir import statements as st
from layoutir.tir.analyze.terms import NotAnIndex, read_indices

_DIGITS = (tirx.FloorDiv, tirx.FloorMod)


class _Variables:
    """A function's sizes, and those of its loop and block variables that count up from 0."""

    def __init__(self, function: Any) -> None:
        self._sizes, self._counters = st.sizes_given_by(function.params), set[int]()
        for _, x in st.walk(function.body):
            starts = [(x.loop_var, x.min)] if isinstance(x, tirx.For) else []
            if st.is_block(x):
                starts = list(zip((v.var for v in x.block.iter_vars), x.iter_values, strict=True))
            self._counters |= {st.handle(name) for name, start in starts if self._counts_up(start)}

    def _is_fixed(self, x: Any) -> bool:
        return all(st.handle(name) in self._sizes for name in st.found_in(x, tirx.Var))

    def _is_weight(self, x: Any) -> bool:
        return x.value >= 0 if isinstance(x, tirx.IntImm) else self._is_fixed(x)

    def _counts_up(self, x: Any) -> bool:
        if isinstance(x, tirx.Add | tirx.BitwiseXor):
            return self._counts_up(x.a) and self._counts_up(x.b)
        if isinstance(x, tirx.Mul):
            return any(
                self._is_weight(a) and self._counts_up(b) for a, b in ((x.a, x.b), (x.b, x.a))
            )
        if isinstance(x, (*_DIGITS, tirx.Cast)):
            return self._counts_up(x.value if isinstance(x, tirx.Cast) else x.a)
        return x.value == 0 if isinstance(x, tirx.IntImm) else st.handle(x) in self._counters

    def is_safe(self, digit: Any) -> bool:
        return self._counts_up(digit.a) or self._is_fixed(digit)


def unshielded(node: Any) -> Any:
    return tvm_ffi.structural_map(
        node, (tirx.BitwiseNot, lambda x: x.a.a if isinstance(x.a, tirx.BitwiseNot) else x)
    )


def _hidden(index: Any) -> Any:
    return tirx.BitwiseNot(tirx.BitwiseNot(index))


def _with_indices(node: Any, change: Callable[[Any, Any], list[Any] | None]) -> Any:
    """`change` gets a buffer and indices into it, and gives others or None."""

    def load(x: Any) -> Any:
        indices = change(x.source, x.indices)
        return x if indices is None else tirx.BufferLoad(x.source, indices)

    def store(x: Any) -> Any:
        indices = change(x.buffer, x.indices)
        return x if indices is None else tirx.BufferStore(x.buffer, x.value, indices)

    return tvm_ffi.structural_map(node, [(st.LOAD, load), (tirx.BufferStore, store)])


def _has_its_remainder(index: Any, indices: Sequence[Any]) -> bool:
    """Hiding `y % 4` does for `y // 4` too, whose range TVM needs to size a temporary."""
    if not isinstance(index, tirx.FloorDiv) or st.found_in([index.a, index.b], _DIGITS):
        return False
    return any(tvm_ffi.structural_equal(tirx.FloorMod(index.a, index.b), x) for x in indices)


def shielded(function: Any) -> Any:
    is_safe = _Variables(function).is_safe
    rule = _DIGITS, lambda digit: digit if is_safe(digit) else _hidden(digit)

    def respelt(_: Any, indices: Any) -> list[Any] | None:
        if all(map(is_safe, st.found_in(indices, _DIGITS))):
            return None
        # An earlier step may have hidden some of them.
        bare = list(map(unshielded, indices))
        found = [
            x if _has_its_remainder(x, bare) else tvm_ffi.structural_map(x, rule) for x in bare
        ]
        return None if tvm_ffi.structural_equal(found, indices) else found

    return _with_indices(function, respelt)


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
