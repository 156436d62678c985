"""A tile through shared memory: rows are loaded as they lie, and the output is picked from them.

Both sides move aligned words. A row of narrow cells that starts inside a word keeps that shift in
shared memory. On the output, a word belongs to the tile that holds its last byte, which is why such
tiles also read a halo of cells before their own.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.normal.conditions import normal_test
from layoutir.arith.normal.scope import Scope
from layoutir.arith.sizes import dot
from layoutir.caching import cached_property
from layoutir.layouts.swizzle_search import Search, WordOrder
from layoutir.targets.gpu.counting import Sample, values_at
from layoutir.targets.gpu.direct import filled_or_loaded
from layoutir.targets.gpu.footprint import Footprint
from layoutir.targets.gpu.program import (
    DST_ADDRESS,
    SRC_ADDRESS,
    THREAD,
    THREADS,
    WARP,
    WORD,
    Barrier,
    Branch,
    Part,
    Place,
    Statement,
    Transfer,
    UnrolledLoop,
    digits_of,
)

_TURN = ex.index_var("turn")
_SLOT = _TURN * THREADS + THREAD


@dataclass(frozen=True)
class StagingSide:
    """Threads take `rows` rows in turn, and `slots` of them go to each row's `words` words."""

    rows: int
    words: int
    slots: int
    is_shifted: bool
    """Whether a row may start inside a word."""
    lanes: int = WARP
    """How many threads of each warp take part. Fewer leave more room among the banks."""

    @property
    def turns(self) -> int:
        return -(-self.rows * self.slots * WARP // (THREADS * self.lanes))

    @property
    def position(self) -> tuple[Expr, Expr, Expr]:
        """A thread's row and word, and the condition that there is one."""
        slot = _SLOT // WARP * self.lanes + _SLOT % WARP % self.lanes
        row, word = slot // self.slots, slot % self.slots
        limits = ((_SLOT % WARP, self.lanes), (row, self.rows), (word, self.words))
        return row, word, ex.all_of(ex.compare("<", x, limit) for x, limit in limits)


@dataclass(frozen=True, eq=False)
class Staging:
    footprint: Footprint
    loads: StagingSide
    stores: StagingSide
    row_axis: int
    """A row of the output runs along this axis and all later ones."""
    reach: tuple[IntLike, IntLike]
    """The offsets of the input's first byte, and of the one after its last."""
    when: Expr

    @property
    def word(self) -> int:
        return max(self.footprint.itemsize, WORD)

    @property
    def shared_bytes(self) -> int:
        return -(-self.loads.rows * self.loads.slots // WARP) * WARP * self.word

    def _scope(self, side: StagingSide) -> Scope:
        tile = self.footprint.tile
        return Scope(
            {**dict(zip(tile.blocks, tile.grid, strict=True)), _TURN: side.turns, THREAD: THREADS}
        )

    def _loading(self, layout: WordOrder) -> list[Statement]:
        footprint, scope, size, width = (
            self.footprint,
            self._scope(self.loads),
            self.footprint.itemsize,
            self.word,
        )
        row, word, exists = self.loads.position
        start = footprint.start_of(row)
        shift = scope.simplify(start % width if self.loads.is_shifted else 0)
        offset, column = scope.simplify(start // width + word) * width, word * width - shift

        def needs(byte: int) -> Expr:
            inside = ex.within(column + byte, 0, footprint.row_bytes)
            return normal_test(
                scope, ex.all_of([inside, footprint.is_needed(row, column + byte)])
            ).to_expr()

        exists = normal_test(scope, exists).to_expr()
        wanted = ex.all_of([exists, ex.any_of(map(needs, range(0, width, size)))])
        held, (low, high) = Place("registers", _TURN * width), self.reach
        # The input's own ends may lie inside a word.
        ends = [
            Transfer(
                held._replace(byte=k),
                Place("src", offset, k),
                size,
                ex.within(offset + k, low, high),
            )
            for k in range(0, width, size)
            if width > size and (low % width != 0 or high % width != 0)
        ]
        whole = Branch(
            ex.within(offset, low, high - width + 1),
            [Transfer(held, Place("src", offset), width)],
            ends,
        )
        kept = Transfer(
            Place("shared", scope.simplify(layout.place(_SLOT)) * width), held, width, exists
        )
        return [
            UnrolledLoop(_TURN, self.loads.turns, body)
            for body in ([Branch(wanted, [whole])], [kept])
        ]

    @cached_property
    def _output(self) -> tuple[Expr, Expr, list[dict[Expr, Expr]]]:
        """Whether a thread has a word to store, its offset, and the tile's cell in each lane."""
        tile, k, scope = self.footprint.tile, self.row_axis, self._scope(self.stores)
        size, strides = self.footprint.itemsize, [axis.dst for axis in tile.box.axes]
        row, word, exists = self.stores.position
        outer = digits_of(row, tile.sizes[:k])
        corner = [origin + more for origin, more in zip(tile.origins, tile.halo, strict=True)]
        start = dot(strides[:k], outer, dot(strides, corner, tile.box.dst))
        shift = scope.simplify(start % self.word if self.stores.is_shifted else 0)
        first = (
            word * (self.word // size)
            + tile.halo[k] * math.prod(tile.sizes[k + 1 :])
            - shift // size
        )
        lanes = [
            dict(
                zip(
                    tile.cells,
                    map(scope.simplify, [*outer, *digits_of(first + lane, tile.spans[k:])]),
                    strict=True,
                )
            )
            for lane in range(self.word // size)
        ]
        return (
            normal_test(scope, exists).to_expr(),
            scope.simplify(start // self.word + word) * self.word,
            lanes,
        )

    @cached_property
    def _picks(self) -> list[tuple[Expr, list[tuple[Expr, bytes]], Expr, Expr]]:
        """For each lane: whether it is in the output, its fills, and its word and byte."""
        footprint, scope, width, found = self.footprint, self._scope(self.stores), self.word, []
        tile = footprint.tile
        shift = tile.scope.simplify(footprint.start % width) if self.loads.is_shifted else 0
        byte = footprint.row * (self.loads.slots * width) + footprint.column + shift
        for cell in self._output[2]:
            inside = normal_test(scope, ex.substitute(tile.inside, cell)).to_expr()
            fills = [
                (normal_test(scope, ex.substitute(g, cell)).to_expr(), d) for g, d in tile.fills
            ]
            here = ex.substitute(byte, cell)
            found.append(
                (inside, fills, scope.simplify(here // width), scope.simplify(here % width))
            )
        return found

    def _storing(self, layout: WordOrder) -> Statement:
        (exists, offset, _), size, width = self._output, self.footprint.itemsize, self.word
        picks, ends = list[Statement](), list[Statement]()
        for lane, (inside, fills, word, byte) in enumerate(self._picks):
            held = Place("registers", 0, lane * size)
            source = Place("shared", layout.place(word) * width + byte)
            picks.append(Branch(inside, filled_or_loaded(fills, held, source, size)))
            ends.append(Transfer(Place("dst", offset, lane * size), held, size, inside))
        whole = ex.all_of(pick[0] for pick in self._picks)
        store = Branch(
            whole,
            [Transfer(Place("dst", offset), Place("registers", 0), width)],
            ends * self.stores.is_shifted,
        )
        return UnrolledLoop(_TURN, self.stores.turns, [Branch(exists, [*picks, store])])

    def derive_swizzle(self, sample: Sample) -> tuple[WordOrder, int]:
        footprint, banks = self.footprint, WARP * WORD // self.word
        point = sample.point(footprint.tile.grid, turns={_TURN: self.stores.turns})
        requests = []
        for inside, fills, word, _ in self._picks:
            reads = ex.all_of([self._output[0], inside, *(ex.negate(guard) for guard, _ in fills)])
            active, words = values_at([reads, word], point)
            requests.append(np.where(active, words, -1).reshape(-1, banks))
        steps = [digit.weight for digit in footprint.along if isinstance(digit.weight, int)]
        steps += [rows * self.loads.slots * self.word for rows in footprint.row_steps]
        periods = [
            math.lcm(step * k, banks * self.word) // self.word
            for step in steps
            for k in (1, 2, 4, 8)
        ]
        return Search(np.concatenate(requests), sorted([banks, *periods]), banks).best()

    def part(self, layout: WordOrder) -> Part:
        aligned = [ex.eq(address % self.word, 0) for address in (SRC_ADDRESS, DST_ADDRESS)]
        body: Sequence[Statement] = [*self._loading(layout), Barrier(), self._storing(layout)]
        registers, when = self.loads.turns * self.word, ex.all_of([self.when, *aligned])
        return Part("shared", self.footprint.tile.grid, body, registers, self.shared_bytes, when)
