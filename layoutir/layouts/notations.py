"""Layouts from oneDNN's tags, from TVM's layout strings, and from a swizzle's numbers."""

from __future__ import annotations

import math
import re
import string

from layoutir.arith import expr as ex
from layoutir.errors import LayoutError
from layoutir.ir.maps.index_map import IndexMap
from layoutir.layouts.digits import Swizzle

# The logical order of each family of letters, whatever order they lie in.
_ORDERS = (
    *("x", "nc", "ncw", "nchw", "ncdhw", "chw", "hw"),
    *(group + order for group in ("", "g") for order in ("oi", "oiw", "oihw", "oidhw")),
    *("tn", "tnc", "ldnc", "ldigo", "ldio", "ldgo"),
    *(string.ascii_lowercase[:rank] for rank in range(1, 13)),
)
_BY_LETTERS = {frozenset(order): order for order in _ORDERS}
_SIZE = r"[1-9][0-9]{0,8}"
_LONGEST = 200


def from_tag(tag: str) -> tuple[str, IndexMap] | None:
    """The vendor whose spelling it is, and the map. None if it is no such tag."""
    if len(tag) > _LONGEST or not re.fullmatch(rf"(?:[A-Za-z]|{_SIZE}[a-z])+", tag):
        return None
    parts = [(int(size or 0), letter) for size, letter in re.findall(r"(\d*)(\D)", tag)]
    outer = "".join(letter for size, letter in parts if not size)
    letters, blocked = outer.lower(), {letter for size, letter in parts if size}
    is_tvm = outer.isupper() and not blocked.issuperset(letters)
    order = _BY_LETTERS.get(frozenset(letters), letters if outer.isupper() and blocked else "")
    # oneDNN writes a capital for each axis that is blocked, and TVM for every axis.
    if (
        len(order) != len(letters)
        or len(set(letters)) < len(letters)
        or not blocked <= set(letters)
    ):
        return None
    if (not outer.isupper() and any(letter in outer for letter in blocked)) or not order:
        return None
    index = {letter: ex.index_var(letter) for letter in order}
    outputs = []
    for position, (size, letter) in enumerate(parts):
        letter = letter.lower()
        inner = math.prod(
            n for n, other in parts[position + 1 if size else 0 :] if other == letter and n
        )
        digit = index[letter] % (size * inner) if size else index[letter]
        outputs.append(digit // inner if inner > 1 else digit)
    return "TVM" if is_tvm else "oneDNN", IndexMap.from_exprs(list(index.values()), outputs)


def swizzle(bits: int, base: int, shift: int, columns: int | None = None) -> IndexMap:
    """CuTe's `Swizzle<bits, base, shift>` on an offset, or on rows of so many `columns`.

    The `bits` bits from bit `base` up are XORed with those `shift` places higher. A negative
    `shift` changes the higher ones instead.

    >>> swizzle(3, 4, 3).map_indices((0b101_000_0000,))
    (720,)
    """
    mask = Swizzle(bits, base, shift).checked()
    if columns is None:
        return IndexMap.from_exprs([i := ex.index_var("i")], [mask.of(i)])
    if not isinstance(columns, int) or columns < 1:
        raise LayoutError("swizzle takes integers, with columns from 1 up")
    r, c = params = [ex.index_var(name) for name in "rc"]
    if bits and columns % (1 << mask.target + bits) == 0 == (1 << mask.source) % columns:
        # The row picks what its columns are XORed with.
        change = r // ((1 << mask.source) // columns) % (1 << bits) * (1 << mask.target)
        return IndexMap.from_exprs(params, [r, ex.binary("^", c, change)])
    moved = mask.of(r * columns + c)
    return IndexMap.from_exprs(params, [moved // columns, moved % columns])
