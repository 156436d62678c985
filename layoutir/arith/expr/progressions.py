"""The formula behind an array of integers: steps along digits of the index, and XORs of bits."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.expr.evaluate import Evaluator, evaluate_on_grid

# Differences of values this small cannot overflow.
_LARGEST = 1 << 61
# Nearly any shorter table has some formula, which says no more than the table.
_SHORT = 16
# Most tables have no formula, and a look at a few cells shows that.
_SAMPLED_CELLS, _SAMPLED_BITS = 64, 8
_SPARE_TERMS = 2


class _Digit(NamedTuple):
    axis: int
    base: int
    radix: int


# The XOR of digits with one radix, and its weight.
_Terms = dict[frozenset[_Digit], int]


def _digits(axis: int, line: np.ndarray) -> Iterator[_Digit]:
    """Each lasts as long as the line keeps its step. The last one may be ragged."""
    base = 1
    while line.size > 1:
        steps = np.diff(line)
        run = int(np.argmax(steps != steps[0])) + 1 if (steps != steps[0]).any() else line.size
        yield _Digit(axis, base, run)
        line, base = line[::run], base * run


def _steps(lines: Sequence[np.ndarray], digits: Sequence[_Digit]) -> _Terms:
    return {frozenset([d]): int(lines[d.axis][d.base] - lines[d.axis][0]) for d in digits}


def _xors(values: np.ndarray, bits: Sequence[_Digit]) -> _Terms | None:
    """The Walsh-Hadamard transform writes any function of bits as a weighted sum of their XORs."""
    cell = [np.zeros(1, np.int64) for _ in values.shape]
    for bit in bits:
        cell = [np.concatenate([i, i + bit.base * (k == bit.axis)]) for k, i in enumerate(cell)]
    spectrum = values[tuple(cell)].astype(np.int64)
    if int(np.abs(spectrum).max()) << len(bits) > _LARGEST:
        return None
    for k in range(len(bits)):
        low, high = spectrum.reshape(-1, 2, 1 << k).swapaxes(0, 1)
        spectrum = np.stack([low + high, low - high], 1).ravel()
    if len(sets := np.flatnonzero(spectrum[1:]) + 1) > len(bits) + _SPARE_TERMS:
        return None
    return {
        frozenset(bit for k, bit in enumerate(bits) if s >> k & 1): -2 * int(spectrum[s])
        >> len(bits)
        for s in sets.tolist()
    }


def _with_xors(
    values: np.ndarray, lines: Sequence[np.ndarray], digits: Sequence[_Digit]
) -> _Terms | None:
    bits, rest = list[_Digit](), list[_Digit]()
    for axis, base, radix in digits:
        is_last = base * radix >= values.shape[axis]
        count = (values.shape[axis] // base if is_last else radix & -radix).bit_length() - 1
        bits += [_Digit(axis, base << k, 2) for k in range(count)]
        rest += [_Digit(axis, base << count, -(-radix >> count))] * (radix > 1 << count)
    if _xors(values, bits[:_SAMPLED_BITS]) is None or (terms := _xors(values, bits)) is None:
        return None
    return terms | _steps(lines, rest)


def _formula(terms: _Terms, names: Sequence[Expr], shape: Sequence[int]) -> IntLike:
    """Terms on neighbouring bits become one on a wider digit."""

    def value(d: _Digit) -> Expr:
        high = names[d.axis] // d.base
        return high if d.base * d.radix >= shape[d.axis] else high % d.radix

    left = {frozenset(d[:2] for d in digits): (min(digits).radix, w) for digits, w in terms.items()}
    total: IntLike = 0
    while left:
        radix, weight = left.pop(starts := min(left, key=sorted))
        while (
            left.get(above := frozenset((k, b * radix) for k, b in starts), (0, None))[1]
            == weight * radix
        ):
            radix *= left.pop(above)[0]
        xor = reduce(partial(ex.binary, "^"), (value(_Digit(*x, radix)) for x in sorted(starts)))
        total = total + weight * xor if weight else total
    return total


def of_bits(
    bits: Sequence[Iterable[tuple[int, int]]], names: Sequence[Expr], shape: Sequence[int]
) -> Expr:
    """The number whose bit k is the XOR of `bits[k]`, each an axis and a bit of its index."""
    terms = _Terms()
    for k, own in enumerate(bits):
        if digits := frozenset(_Digit(axis, 1 << bit, 2) for axis, bit in own):
            terms[digits] = terms.get(digits, 0) + (1 << k)
    return ex.as_expr(_formula(terms, names, shape))


def _guesses(
    values: np.ndarray, names: Sequence[Expr], period: IntLike, is_thorough: bool
) -> Iterator[IntLike]:
    first, shape = int(values.flat[0]), values.shape
    lines = [np.moveaxis(values, k, -1)[(0,) * (values.ndim - 1)] for k in range(values.ndim)]
    digits = [digit for axis, line in enumerate(lines) for digit in _digits(axis, line)]
    is_even = all(shape[d.axis] % (d.base * d.radix) == 0 for d in digits)
    if is_even:
        yield first + _formula(_steps(lines, digits), names, shape)
    if isinstance(period, int) and period > 0:
        steps = (int(line[1] - line[0]) % period if line.size > 1 else 0 for line in lines)
        yield sum((s * name for s, name in zip(steps, names, strict=True)), first) % period
    if is_thorough or values.size >= _SHORT:
        if not is_even:
            yield first + _formula(_steps(lines, digits), names, shape)
        for tried in (digits, [_Digit(k, 1, n) for k, n in enumerate(shape) if n > 1]):
            if terms := _with_xors(values, lines, tried):
                yield first + _formula(terms, names, shape)


def formula_for(
    values: np.ndarray, index: Sequence[IntLike], period: IntLike, is_thorough: bool = False
) -> Expr | None:
    """`values[index]`, checked on every cell. They may also rise in steps modulo `period`.

    Unless it `is_thorough`, a short table gets only a plain formula.
    """
    if not values.size or max(-int(values.min()), int(values.max())) > _LARGEST:
        return None
    names = [ex.index_var(f"cell{axis}") for axis in range(values.ndim)]
    grid = dict(zip(names, map(range, values.shape), strict=True))
    sample = tuple(np.arange(_SAMPLED_CELLS) * (n // _SAMPLED_CELLS | 1) % n for n in values.shape)
    for guess in map(ex.as_expr, _guesses(values, names, period, is_thorough)):
        (seen,) = Evaluator([guess]).over(dict(zip(names, sample, strict=True)))
        if np.all(seen == values[sample]) and np.array_equal(
            evaluate_on_grid([guess], grid)[0], values
        ):
            return ex.substitute(guess, dict(zip(names, index, strict=True)))
    return None
