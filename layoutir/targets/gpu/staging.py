"""A tile through shared memory: rows are loaded as they lie, and the output is picked from them.

Both sides move aligned words. A row of narrow cells that starts inside a word keeps that shift in
shared memory. On the output, a word belongs to the tile that holds its last byte, which is why such
tiles also read a halo of cells before their own.

Where narrow cells keep their places in words, a thread stores a group of words at once, such as
those of a 4x4 square of bytes. It takes whole words from shared memory, and permutes their bytes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from layoutir.arith import expr as ex
from layoutir.arith.expr import FALSE, Expr, IntLike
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
    SECTOR,
    SRC_ADDRESS,
    THREAD,
    THREADS,
    WARP,
    WORD,
    Barrier,
    Branch,
    Part,
    Permute,
    Place,
    Statement,
    Transfer,
    UnrolledLoop,
    digits_of,
)

_TURN = ex.index_var("turn")
_SLOT = _TURN * THREADS + THREAD
_LARGEST_GROUP = 16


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
        row, word = (
            digits_of(slot, [self.rows, self.slots]) if self.rows > 1 else (ex.as_expr(0), slot)
        )
        limits = ((_SLOT % WARP, self.lanes), (row, self.rows), (word, self.words))
        return row, word, ex.all_of(ex.compare("<", x, limit) for x, limit in limits)


@dataclass(frozen=True)
class Group:
    """A thread stores `count` words together, one step apart along an axis of the tile."""

    axis: int = 0
    count: int = 1


class _Pick(NamedTuple):
    """One cell of the output, and where in shared memory it is."""

    inside: Expr
    fills: list[tuple[Expr, bytes]]
    word: Expr
    byte: Expr
    offset: Expr
    """Of the word and the byte together, which is less work where words are not swizzled."""

    @property
    def reads(self) -> Expr:
        return ex.all_of([self.inside, *(ex.negate(guard) for guard, _ in self.fills)])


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
    group: Group = Group()
    """With one, `stores` counts groups instead of words."""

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

    def _output(self, member: int) -> tuple[Expr, list[dict[Expr, Expr]]]:
        """For one word of a thread's group: its offset, and the tile's cell in each lane."""
        tile, k, scope = self.footprint.tile, self.row_axis, self._scope(self.stores)
        size, strides = self.footprint.itemsize, [axis.dst for axis in tile.box.axes]
        (row, word, _), axis, count = self.stores.position, self.group.axis, self.group.count
        rows_apart = axis < k
        step = math.prod(tile.sizes[axis + 1 : k]) if rows_apart else strides[axis] // self.word
        if count > 1:
            own = row if rows_apart else word
            own = (own // step * count + member) * step + own % step
            row, word = (own, word) if rows_apart else (row, own)
        outer = digits_of(row, tile.sizes[:k])
        corner = [origin + more for origin, more in zip(tile.origins, tile.halo, strict=True)]
        start = dot(strides[:k], outer, dot(strides, corner, tile.box.dst))
        shift = scope.simplify(start % self.word if self.stores.is_shifted else 0)
        lanes, halo = self.word // size, tile.halo[k] * math.prod(tile.sizes[k + 1 :])
        first = word * lanes + halo - shift // size
        cells = ([*outer, *digits_of(first + lane, tile.spans[k:])] for lane in range(lanes))
        return scope.simplify(start // self.word + word) * self.word, [
            dict(zip(tile.cells, map(scope.simplify, cell), strict=True)) for cell in cells
        ]

    @cached_property
    def _exists(self) -> Expr:
        return normal_test(self._scope(self.stores), self.stores.position[2]).to_expr()

    @cached_property
    def _words(self) -> list[tuple[Expr, list[_Pick]]]:
        """The offset and the cells of each word that a thread stores in one turn."""
        footprint, scope, width = self.footprint, self._scope(self.stores), self.word
        tile = footprint.tile
        shift = tile.scope.simplify(footprint.start % width) if self.loads.is_shifted else 0
        byte = footprint.row * (self.loads.slots * width) + footprint.column + shift

        def pick(cell: dict[Expr, Expr]) -> _Pick:
            inside, *guards = (
                normal_test(scope, ex.substitute(test, cell)).to_expr()
                for test in (tile.inside, *(guard for guard, _ in tile.fills))
            )
            fills, here = (
                list(zip(guards, (d for _, d in tile.fills), strict=True)),
                ex.substitute(byte, cell),
            )
            return _Pick(inside, fills, *map(scope.simplify, (here // width, here % width, here)))

        outputs = map(self._output, range(self.group.count))
        return [(offset, list(map(pick, cells))) for offset, cells in outputs]

    @cached_property
    def _picks(self) -> list[_Pick]:
        return [pick for _, picks in self._words for pick in picks if pick.reads != FALSE]

    @cached_property
    def _whole_words(self) -> dict[Expr, Expr]:
        """The words that hold a thread's cells and when each is read, if they are the fewer."""
        users: dict[Expr, list[Expr]] = {}
        for pick in self._picks:
            users.setdefault(pick.word, []).append(pick.reads)
        pays = 2 * len(users) <= len(self._picks) and all(x.byte.op == "const" for x in self._picks)
        scope = self._scope(self.stores)
        return {
            x: normal_test(scope, ex.any_of(when)).to_expr() for x, when in users.items() if pays
        }

    def groupings(self) -> Iterator[Staging]:
        """The same tile, with groups that let it take whole words."""
        tile, along, lanes = (
            self.footprint.tile,
            self.footprint.along,
            self.word // self.footprint.itemsize,
        )
        if (
            lanes == 1
            or self.loads.is_shifted
            or self.stores.is_shifted
            or not along
            or self._whole_words
        ):
            return
        for axis in map(tile.cells.index, ex.variables(along[0].formula)):
            rows_apart, stride = axis < self.row_axis, tile.box.axes[axis].dst
            if not rows_apart and stride % SECTOR:
                # A warp's stores would fill only parts of sectors.
                continue
            for count in dict.fromkeys([lanes, tile.sizes[axis]]):
                if tile.sizes[axis] % count or not 1 < count <= _LARGEST_GROUP:
                    continue
                side, words = self.stores, self.stores.words // count
                side = (
                    replace(side, rows=side.rows // count)
                    if rows_apart
                    else replace(side, words=words, slots=words)
                )
                if (grouped := replace(self, stores=side, group=Group(axis, count)))._whole_words:
                    yield grouped

    def _storing(self, layout: WordOrder) -> Statement:
        size, width, word = self.footprint.itemsize, self.word, Place("registers", 0)
        kept = {x: (k + 1) * width for k, x in enumerate(self._whole_words)}
        steps: list[Statement] = [
            Transfer(
                Place("registers", kept[x]), Place("shared", layout.place(x) * width), width, when
            )
            for x, when in self._whole_words.items()
        ]
        for offset, picks in self._words:
            ends = list[Statement]()
            if kept:
                places = (0 if x.reads == FALSE else kept[x.word] + x.byte.leaf for x in picks)
                steps.append(Permute(0, tuple(at + k for at in places for k in range(size))))
            for lane, pick in enumerate(picks):
                held, at = word._replace(byte=lane * size), layout.place(pick.word) * width
                source = Place("shared", at + pick.byte if layout.terms else pick.offset)
                if kept:
                    steps += [
                        Transfer(held, data, size, guard) for guard, data in reversed(pick.fills)
                    ]
                else:
                    steps.append(
                        Branch(pick.inside, filled_or_loaded(pick.fills, held, source, size))
                    )
                ends.append(Transfer(Place("dst", offset, lane * size), held, size, pick.inside))
            store = Transfer(Place("dst", offset), word, width)
            steps.append(
                Branch(ex.all_of(x.inside for x in picks), [store], ends * self.stores.is_shifted)
            )
        # One test for a whole group keeps its steps together.
        first, *others = (ex.conjuncts(x.inside) for _, picks in self._words for x in picks)
        common = (test for test in first if kept and all(test in own for own in others))
        return UnrolledLoop(
            _TURN, self.stores.turns, [Branch(ex.all_of([self._exists, *common]), steps)]
        )

    def derive_swizzle(self, sample: Sample) -> tuple[WordOrder, int]:
        footprint, banks = self.footprint, WARP * WORD // self.word
        point = sample.point(footprint.tile.grid, turns={_TURN: self.stores.turns})
        requests = []
        for word, reads in self._whole_words.items() or ((x.word, x.reads) for x in self._picks):
            active, words = values_at([ex.all_of([self._exists, reads]), word], point)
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
        registers = max(self.loads.turns, len(self._whole_words) + 1) * self.word
        when = ex.all_of([self.when, *aligned])
        return Part("shared", self.footprint.tile.grid, body, registers, self.shared_bytes, when)
