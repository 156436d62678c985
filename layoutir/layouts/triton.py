"""Triton's linear layouts: each bit of a register's or thread's number XORs in a basis."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any

from layoutir.arith import expr as ex
from layoutir.arith.expr.printing import axis_names
from layoutir.arith.expr.progressions import of_bits
from layoutir.arith.expr.reader import parse_python
from layoutir.errors import LayoutError, ParseError
from layoutir.ir.maps.index_map import IndexMap
from layoutir.layouts.layout import Holders, Layout

_THREADS = ("block", "warp", "lane")
_MOST_BASES = 40
_ORIGIN = "Triton's LinearLayout, turned round to go from the tensor's index"


def is_linear(text: str) -> bool:
    return bool(
        re.search(r"#(ttg|triton_gpu)\.\w*linear<|LinearLayout\(|^\W*\w+(=1 ->| is a size 1)", text)
    )


def from_linear(text: str) -> Layout:
    """As an attribute in Triton's IR, as Gluon writes it, or as a `LinearLayout` prints."""
    bases: dict[str, Any] = {}
    try:
        for name, basis in re.findall(r"(\w+)=\d+ -> \(([\d, ]+)\)", text):
            bases.setdefault(name, []).append(list(map(int, basis.split(","))))
        for name, rows in re.findall(r"(\w+)\s*=\s*(\[\s*\[[\d\s,\[\]]*\]\s*\])", text):
            name = {"reg": "register"}.get(name := name.removesuffix("_bases"), name)
            bases[name] = ast.literal_eval(parse_python(rows, "eval"))
    except (ValueError, SyntaxError):
        raise ParseError(f"the bases in {text[:200]!r} are not lists of integers") from None
    return linear(**bases)


def _shape(bases: Mapping[str, Sequence[Sequence[int]]]) -> tuple[int, ...]:
    try:
        every = [list(basis) for own in bases.values() for basis in own]
        is_plain = all(type(x) is int and x >= 0 for basis in every for x in basis)
        if is_plain and 0 < len(every) <= _MOST_BASES:
            return tuple(1 << max(column).bit_length() for column in zip(*every, strict=True))
    except (TypeError, ValueError):
        pass
    raise LayoutError(
        f"give 1 to {_MOST_BASES} bases, each with a natural number for every axis, "
        "as in linear(register=[[0, 1]], lane=[[1, 0], [2, 0]])"
    )


def linear(**bases: Sequence[Sequence[int]]) -> Layout:
    """The map from a tensor's index to where it is held, from the `bases` of a Triton layout.

    The outputs are the block, warp and lane, and then the others, the first that is given last. Any
    without bases is left out.

    >>> print(linear(register=[[0, 1]], lane=[[0, 2], [1, 0]]))
    lambda i, j: [2*i + j // 2, j % 2]
    """
    shape = _shape(bases)
    cell_bits = [(axis, k) for axis, n in enumerate(shape) for k in range(n.bit_length() - 1)]
    held_bits = [(name, k) for name, own in bases.items() for k in range(len(own))]
    # Gaussian elimination. A row is some bits of the index, and the holder's bits that give them.
    rows, spare = dict[int, tuple[int, int]](), list[int]()
    for number, (name, k) in enumerate(held_bits):
        cell = sum(
            (bases[name][k][axis] >> bit & 1) << place
            for place, (axis, bit) in enumerate(cell_bits)
        )
        holder = 1 << number
        for lead, (other, its_holder) in rows.items():
            cell, holder = (
                (cell ^ other, holder ^ its_holder) if cell >> lead & 1 else (cell, holder)
            )
        if not cell:
            spare.append(holder)
            continue
        lead = cell.bit_length() - 1
        rows = {
            x: (a ^ cell, b ^ holder) if a >> lead & 1 else (a, b) for x, (a, b) in rows.items()
        }
        rows[lead] = cell, holder
    if len(rows) < len(cell_bits):
        raise LayoutError(f"these bases do not reach every cell of a tensor of shape {shape}")
    threads = [name for name in _THREADS if bases.get(name)]
    names = [*threads, *(name for name in reversed(bases) if bases[name] and name not in threads)]
    params = (*axis_names(len(shape)), ex.index_var("copy"))
    columns = {cell_bits[lead]: holder for lead, (_, holder) in rows.items()}

    def mapping(columns: Mapping[tuple[int, int], int], extents: tuple[int, ...]) -> IndexMap:
        def output(name: str) -> ex.Expr:
            places = (held_bits.index((name, k)) for k in range(len(bases[name])))
            sources = [[bit for bit, x in columns.items() if x >> place & 1] for place in places]
            return of_bits(sources, params, extents)

        return IndexMap.from_exprs(params[: len(extents)], list(map(output, names)))

    copies = {(len(shape), k): holder for k, holder in enumerate(spare)}
    of_copy = mapping(columns | copies, (*shape, 1 << len(spare))) if spare else None
    holders = (
        Holders(tuple(names), len(threads), 1 << len(spare), of_copy) if threads or spare else None
    )
    text = ", ".join(f"{name} = {list(map(list, own))}" for name, own in bases.items())
    return Layout(
        mapping(columns, shape), f"#ttg.linear<{{{text}}}>", _ORIGIN, shape=shape, holders=holders
    )
