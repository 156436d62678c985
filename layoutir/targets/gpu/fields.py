"""Boxes of bit fields: each thread moves a tile through its own registers, or else one byte."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from layoutir.arith import expr as ex
from layoutir.arith.expr import FALSE, TRUE, Expr, IntLike
from layoutir.arith.sizes import dot, product, tidy_size
from layoutir.plan import Box, shuffles, tiles
from layoutir.plan.estimates import typical
from layoutir.plan.shuffles import Literal, Shuffle, Splice, VectorLoad
from layoutir.plan.tiles import Tile
from layoutir.targets.gpu.program import (
    DST_ADDRESS,
    SRC_ADDRESS,
    THREAD,
    THREADS,
    WORD,
    Branch,
    Part,
    Permute,
    Place,
    PutField,
    SpliceWords,
    Statement,
    Transfer,
    block_digits,
    digits_of,
    is_multiple,
)

_NUMBER = block_digits(1)[0] * THREADS + THREAD
_WIDEST = 16
_MOST_TILE_BYTES = 256


def _part(count: IntLike, body: Sequence[Statement], registers: int, when: Expr = TRUE) -> Part:
    grid = (tidy_size(ex.ceildiv(count, THREADS)),)
    return Part("direct", grid, [Branch(ex.compare("<", _NUMBER, count), body)], registers, 0, when)


def by_formula(box: Box) -> Part:
    """A byte for each thread, at any sizes, strides and addresses."""
    digits = digits_of(_NUMBER, [axis.extent for axis in box.axes])
    here = {axis.var: digit for axis, digit in zip(box.axes, digits, strict=True)}
    loaded, body = Place("registers", WORD), list[Statement]()
    for field in box.fields:
        source, place, flip = ex.substitute_all([field.box.source, field.place, field.flip], here)
        put = PutField(0, field.at, WORD, field.width)
        steps: list[Statement] = [
            Transfer(loaded, Place("src", source), 1),
            replace(put, place=place, flip=flip),
        ]
        for guard, data in reversed(field.box.fills):
            steps = [Branch(ex.substitute(guard, here), [Transfer(loaded, data, 1), put], steps)]
        body += steps
    body.append(Transfer(Place("dst", ex.substitute(box.target, here)), Place("registers", 0), 1))
    return _part(box.cells, body, 2 * WORD)


def _tiles(box: Box) -> Iterator[Tile]:
    sample, seen = tiles.stand_in(box, 1, tiles.LONG), set()
    irregular, inside = tiles.irregular_axes(sample)
    free = [axis for axis in sample.axes if axis.var in inside or axis.var not in irregular]
    for width in (_WIDEST, _WIDEST // 2, WORD) if tiles.knows_fields(sample, inside) else ():
        sizes = {axis: axis.extent if axis.var in inside else 1 for axis in sample.axes}
        tiles.grow(sizes, [(a, a.dst) for a in free], 1, _WIDEST, exact=True, slack=1)
        tiles.grow(sizes, [(a, abs(a.src)) for a in free if a.src], 1, width, exact=True, slack=4)
        if math.prod(shape := tuple(sizes.values())) <= _MOST_TILE_BYTES and shape not in seen:
            seen.add(shape)
            tile = tiles.tile_of(sample, shape, inside, partial(shuffles.derive, lanes=_WIDEST))
            yield from () if tile.fills else (tile,)


def by_tiles(box: Box) -> Iterator[Part]:
    """With threads in the order of the output, and in that of the input."""
    forward = range(len(box.axes))
    by_source = sorted(forward, key=lambda k: -abs(typical(box.axes[k].src)))
    for tile, order in itertools.product(
        _tiles(box), dict.fromkeys(map(tuple, (forward, by_source)))
    ):
        yield _TileMover(box, tile, order).part()


class _TileMover:
    """Shuffles cost nothing until a store, which takes each byte from where it first lay."""

    def __init__(self, box: Box, tile: Tile, order: Sequence[int]) -> None:
        self._box, self._tile, self._used = box, tile, 0
        self._body, self._needs = list[Statement](), list[Expr]()
        pairs = list(zip(box.axes, tile.sizes, strict=True))
        self._counts = [tidy_size(ex.ceildiv(axis.extent, size)) for axis, size in pairs]
        digits = digits_of(_NUMBER, [self._counts[k] for k in order])
        self._starts: list[IntLike] = []
        for k, (axis, size) in enumerate(pairs):
            start = digits[order.index(k)] * size if axis.extent != size else 0
            if isinstance(axis.extent, int) and axis.extent % size:
                # The last tile overlaps the one before it.
                start = ex.minimum(start, axis.extent - size)
            else:
                self._needs.append(is_multiple(axis.extent, size))
            self._starts.append(start)

    def _registers(self, size: int) -> int:
        start, self._used = self._used, self._used + -(-size // WORD) * WORD
        return start

    def _width(self, address: Expr, base: Expr, size: int) -> int:
        """The widest access that may be aligned there, which the part then requires."""
        while (aligned := is_multiple(address, size)) == FALSE:
            size //= 2
        self._needs += [aligned, ex.eq(base % size, 0)]
        return size

    def _loaded(self, load: VectorLoad) -> int:
        box, strides = self._box, [axis.src for axis in self._box.axes]
        here = {axis.var: start for axis, start in zip(box.axes, self._starts, strict=True)}
        corner = sum(
            ex.substitute_all(self._tile.detours, here), dot(strides, self._starts, box.src)
        )
        address = corner + sum(self._tile.source_of(load, strides))
        first, width = self._registers(load.lanes), self._width(address, SRC_ADDRESS, load.lanes)
        for k in range(0, load.lanes, width):
            self._body.append(
                Transfer(Place("registers", first, k), Place("src", address, k), width)
            )
        return first

    def _places(self) -> list[Sequence[int]]:
        """For each value of the network, where its bytes are in the registers."""
        network, places = self._tile.network, list[Sequence[int]]()
        for number, value in enumerate(network.values):
            lanes = network.lanes(number)
            if isinstance(value, Shuffle):
                joined = [place for operand in value.operands for place in places[operand]]
                places.append([joined[pick] for pick in value.picks])
                continue
            first = self._loaded(value) if isinstance(value, VectorLoad) else self._registers(lanes)
            if isinstance(value, Literal):
                self._body.append(Transfer(Place("registers", first), b"".join(value.lanes), lanes))
            for k in range(0, lanes, WORD) if isinstance(value, Splice) else ():
                assert isinstance(value, Splice)
                words = tuple(places[operand][k] for operand in value.operands)
                self._body.append(SpliceWords(first + k, replace(value, operands=words)))
            places.append(range(first, first + lanes))
        return places

    def part(self) -> Part:
        box, places = self._box, self._places()
        strides, first = [axis.dst for axis in box.axes], self._registers(_WIDEST)
        for store in self._tile.network.stores:
            picks = list(places[store.value])
            for k in range(0, len(picks), WORD):
                self._body.append(Permute(first + k, (*picks[k : k + WORD], *picks[:1] * 3)[:WORD]))
            offset = sum(self._tile.offset_of(store.cell, strides))
            address = dot(strides, self._starts, box.dst) + offset
            width = self._width(address, DST_ADDRESS, len(picks))
            for k in range(0, len(picks), width):
                self._body.append(
                    Transfer(Place("dst", address, k), Place("registers", first, k), width)
                )
        when = ex.all_of(dict.fromkeys(self._needs))
        return _part(product(self._counts), self._body, self._used, when)
