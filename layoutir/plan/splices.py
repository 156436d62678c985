"""The shuffles inside bytes, derived from what each byte of a tile is made of.

Bytes that take their fields in the same way, from bytes at the same distances, form a *plane*: an
imagined memory in which they lie ready, where their first field does. A tile's network is derived
on the planes as on any memory. Each of its loads then becomes real ones, and a `Splice`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.expr.evaluate import evaluate_on_grid
from layoutir.arith.normal.scope import Scope
from layoutir.arith.sizes import tidy_size
from layoutir.plan.boxes import Box, Field
from layoutir.plan.shuffles import Content, Network, Shuffle, Splice, VectorLoad

# Beyond any offset of a tile, with its stand-ins for symbolic strides.
_PLANE_BITS = 2048


class FieldSource(NamedTuple):
    """A field is read at the source of its box, plus `far` and `near`."""

    field: Field
    far: IntLike
    near: Expr

    @property
    def formulas(self) -> list[Expr]:
        """What a tile must know at each of its cells."""
        return [self.near, self.field.place, self.field.flip, *(g for g, _ in self.field.box.fills)]


def field_sources(box: Box) -> tuple[FieldSource, ...]:
    found = []
    for field in box.fields:
        gap = Scope(least_size=1).form(field.box.source - box.source if field.box.reads else 0)
        fixed = gap.by_varying_part()[1]
        far = fixed - fixed.const
        found.append(FieldSource(field, tidy_size(far.to_expr()), (gap - far).to_expr()))
    return tuple(found)


class _Term(NamedTuple):
    far: IntLike
    near: int
    shift: int


_Plane = tuple[tuple[tuple[_Term, int], ...], int]


class Planes:
    def __init__(self) -> None:
        self._numbers: dict[_Plane, int] = {}

    def contents(
        self, fields: Sequence[FieldSource], grid: Mapping[Expr, range], sources: Sequence[int]
    ) -> list[Content]:
        """For each cell of the grid, given the offset of the box's own source there."""
        terms, flips = [dict[_Term, int]() for _ in sources], [0] * len(sources)
        for source in fields:
            field, ones = source.field, (1 << source.field.width) - 1
            columns = (x.ravel().tolist() for x in evaluate_on_grid(source.formulas, grid))
            for k, (near, place, flip, *guards) in enumerate(zip(*columns, strict=True)):
                if any(guards):
                    flip = field.box.fills[list(map(bool, guards)).index(True)][1][0]
                else:
                    term = _Term(source.far, sources[k] + near, field.at - place)
                    terms[k][term] = terms[k].get(term, 0) | ones << field.at
                flips[k] |= flip << field.at
        return list(map(self._address, terms, flips))

    def _address(self, terms: Mapping[_Term, int], flip: int) -> Content:
        if not terms:
            return bytes([flip])
        first = next(iter(terms)).near
        plane = tuple((x._replace(near=x.near - first), mask) for x, mask in terms.items()), flip
        return (self._numbers.setdefault(plane, len(self._numbers)) << _PLANE_BITS) + first

    def on_memory(self, network: Network) -> Network:
        """The network with its loads from planes made real."""
        real, numbers = replace(network, values=[], stores=[]), list[int]()
        planes, loads = list(self._numbers), dict[VectorLoad, int]()
        for value in network.values:
            if isinstance(value, Shuffle):
                value = replace(value, operands=tuple(numbers[k] for k in value.operands))
            if not isinstance(value, VectorLoad):
                numbers.append(real.add(value))
                continue
            number = (value.offset + (1 << _PLANE_BITS - 1)) >> _PLANE_BITS
            (terms, flip), first = planes[number], value.offset - (number << _PLANE_BITS)
            wanted = [VectorLoad(first + x.near, value.lanes, x.far) for x, _ in terms]
            loads |= {load: real.add(load) for load in dict.fromkeys(wanted) if load not in loads}
            operands, masks = tuple(map(loads.__getitem__, wanted)), tuple(m for _, m in terms)
            splice = Splice(operands, tuple(x.shift for x, _ in terms), masks, flip)
            numbers.append(operands[0] if (masks, flip) == ((0xFF,), 0) else real.add(splice))
        real.stores = [replace(store, value=numbers[store.value]) for store in network.stores]
        return real


def distances(box: Box) -> list[IntLike]:
    """How far from the box's own source its fields are read, where that is always the same."""
    fixed = (x for x in field_sources(box) if x.field.box.reads and not ex.variables(x.near))
    return list(dict.fromkeys([0, *(tidy_size(x.far + x.near) for x in fixed)]))
