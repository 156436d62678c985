"""Choose a box's shared-memory tile. A model of sectors and idle threads ranks the candidates."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from layoutir.arith import expr as ex
from layoutir.arith.expr import FALSE, TRUE, Expr, IntLike
from layoutir.arith.normal.scope import Scope
from layoutir.arith.normal.sums import Atom
from layoutir.arith.sizes import dot
from layoutir.plan import Box
from layoutir.plan.estimates import typical
from layoutir.plan.shuffles import power_above
from layoutir.targets.gpu.counting import Sample, count
from layoutir.targets.gpu.footprint import BlockTile, Footprint
from layoutir.targets.gpu.instructions import MOST_PER_BYTE
from layoutir.targets.gpu.program import SECTOR, THREADS, WARP, WORD, Part, is_multiple
from layoutir.targets.gpu.staging import Staging, StagingSide

# Bytes in a row. A shifted row of 124 bytes still lies in the 32 words that a warp loads at once.
_READ_RUNS, _WRITE_RUNS = (128, 124, 256, 252, 512, 64, 32), (128, 256, 64, 32)
# Eight blocks of so many keep enough loads in flight.
_LEAST_WORDS = 2048
# What a thread loads stays in its registers until all of it has come.
_MOST_TURNS = 34
_LONGEST_PERIOD = 256
_TRIES, _GROUPED_TRIES, _TOLERANCE = 8, 4, 0.9
_FEWER_LANES = (24, 16)
# A tile whose stores fill sectors less well must bring the instructions down to this share.
_LEANER = 0.85


class _Term(NamedTuple):
    """A digit of one axis. Its values lie `unit` cells and `weight` source bytes apart."""

    weight: int
    axis: int
    unit: int
    extent: float


def _unit(atom: Atom) -> int:
    inner = atom.args[0].atom if atom.op in ("//", "%") else None
    own = atom.args[1].const if atom.op == "//" and atom.args[1].is_const else 1
    return abs(own) * (_unit(inner) if inner else 1)


class _Sizer:
    def __init__(self, box: Box, itemsize: int) -> None:
        self._box, self._itemsize = box, itemsize
        names = [axis.var for axis in box.axes]
        scope = Scope({axis.var: axis.extent for axis in box.axes})
        source, self._periods, self._terms = scope.form(box.source), [1] * len(names), list[_Term]()
        for atom in (
            atom for atom in source.atoms() if atom.op in ("//", "%") and atom.args[1].is_const
        ):
            period = _unit(atom) * (atom.args[1].const if atom.op == "%" else 1)
            for k in map(names.index, ex.variables(atom.expr, kind="index")):
                self._periods[k] = math.lcm(self._periods[k], period)
        for atom, weight in source.by_varying_part()[0].items():
            low, high = scope.atom_bounds(atom)
            named = ex.variables(atom.expr, kind="index") if not ex.lookups(atom.expr) else ()
            for k in map(names.index, named if weight.is_const else ()):
                self._terms.append(_Term(abs(weight.const), k, _unit(atom), high - low + 1))

    def _fitted(self, k: int, wanted: int) -> int:
        """A whole short axis, or a size at which the axis's digits repeat from tile to tile."""
        extent, period = self._box.axes[k].extent, self._periods[k]
        if period <= _LONGEST_PERIOD and period % wanted:
            wanted = -(-wanted // period) * period
        return extent if isinstance(extent, int) and 2 * extent <= 3 * wanted else wanted

    def sizes(self, read_run: int, write_run: int) -> tuple[int, ...]:
        axes, sizes, span = self._box.axes, [1] * len(self._box.axes), self._itemsize
        for k in reversed(range(len(axes))):
            if axes[k].dst != span or (span >= write_run and span % SECTOR == 0):
                break
            sizes[k] = self._fitted(k, _cells_for(write_run, span))
            if sizes[k] != axes[k].extent:
                break
            span *= sizes[k]
        span = self._itemsize
        for term in sorted(self._terms):
            if term.weight > max(2 * span, span + SECTOR) or term.weight >= read_run:
                break
            steps = int(min(_cells_for(read_run, term.weight), term.extent))
            sizes[term.axis] = max(sizes[term.axis], self._fitted(term.axis, steps * term.unit))
            span = max(span, term.weight * steps)
        for k in reversed(range(len(axes))):
            while (
                math.prod(sizes) * self._itemsize < _LEAST_WORDS * WORD
                and sizes[k] != axes[k].extent
            ):
                sizes[k] = self._fitted(k, 2 * sizes[k])
        return tuple(sizes)


def _cells_for(run: int, step: int) -> int:
    """So many steps make about `run` bytes: whole sectors if it does, and otherwise no more."""
    if run % SECTOR:
        return max(run // step, 1)
    whole = SECTOR // math.gcd(step, SECTOR)
    return -(-run // (step * whole)) * whole if step * whole <= 4 * run else -(-run // step)


def _padded(words: int, threads: int) -> int:
    """The fewest slots for so many words that divide `threads`, or are a multiple of it."""
    return -(-words // threads) * threads if words > threads else power_above(words)


def _sides(rows: int, words: int, is_shifted: bool) -> list[StagingSide]:
    """Rows end to end, or each with warps of its own."""
    choices = dict.fromkeys([words, _padded(words, WARP)])
    return [StagingSide(rows, words, slots, is_shifted) for slots in choices]


def _alignment(start: IntLike, run: int) -> int:
    return next(n for n in (32, 16, 8, 4, 2, 1) if run % n == 0 and is_multiple(start, n) == TRUE)


def _merit(side: StagingSide, word: int, run: int, alignment: int, useful: int) -> float:
    """Mostly the share of useful bytes in the sectors; a little, busy threads and long rows."""
    request = WARP * word
    is_padded = side.slots % WARP == 0 or WARP % side.slots == 0
    pieces = -(-side.words // WARP) if is_padded else 1 + (side.words - 1) / WARP
    efficiency = useful / (side.rows * (run + pieces * (SECTOR - alignment)))
    busy = useful / (side.turns * THREADS * word)
    return float(min(efficiency, 1) * min(busy, 1) ** 0.1 * min(run / request, 2) ** 0.02)


def _stagings(
    box: Box, itemsize: int, sizes: Sequence[int], reach: tuple[IntLike, IntLike], hopeful: bool
) -> Iterator[tuple[float, Staging]]:
    """If `hopeful`, rows start on words wherever a condition on sizes can see to that."""
    word, axes, strides = max(itemsize, WORD), box.axes, [axis.dst for axis in box.axes]
    plain, run, tiles = BlockTile(box, sizes, [0] * len(sizes)), itemsize, dict[object, BlockTile]()

    def settled(condition: Expr) -> Expr:
        return TRUE if itemsize == word else condition if hopeful or condition == TRUE else FALSE

    for k in reversed(range(len(axes))):
        if axes[k].dst != run:
            return
        inner, run = run // itemsize, run * sizes[k]
        start = plain.scope.form(
            dot(strides[:k], plain.cells[:k], dot(strides, plain.origins, box.dst))
        )
        on_words = settled(
            ex.all_of([is_multiple(start, word), is_multiple(axes[k].extent * axes[k].dst, word)])
        )
        more = -(-(word // itemsize - 1) // inner) * (on_words == FALSE)
        own, halo = list(sizes), [more * (axis == k) for axis in range(len(axes))]
        # A whole axis gets room for its halo, and any tile a whole number of words.
        own[k] += more * (sizes[k] == axes[k].extent)
        own[k] += -own[k] % (word // math.gcd(inner * itemsize, word))
        key = (tuple(own), tuple(halo))
        tiles[key] = tile = tiles.get(key) or (
            plain if key == (plain.sizes, plain.halo) else BlockTile(box, own, halo)
        )
        length, rows = own[k] * inner * itemsize, math.prod(own[:k])
        filled = math.prod(
            typical(a.extent) / max(typical(n), 1) / t
            for a, n, t in zip(axes, tile.grid, own, strict=True)
        )
        stores = [
            (
                _merit(
                    side,
                    word,
                    length,
                    max(_alignment(start.to_expr(), length), word),
                    rows * length,
                ),
                side,
            )
            for side in _sides(rows, length // word, on_words == FALSE)
        ]
        for footprint in tile.footprints(itemsize) if tile.cells_read else ():
            from_words = settled(is_multiple(tile.scope.form(footprint.start), word))
            when = ex.all_of(x for x in (on_words, from_words) if x != FALSE)
            for (a, loads), (b, side) in itertools.product(
                _loads(footprint, from_words == FALSE), stores
            ):
                staging = Staging(footprint, loads, side, k, reach, when)
                if loads.turns * word <= _MOST_TURNS * WORD:
                    yield a * b * filled**0.15 * (1 - loads.turns / 2000), staging
        if sizes[k] != axes[k].extent:
            return


def _loads(footprint: Footprint, is_shifted: bool) -> list[tuple[float, StagingSide]]:
    tile, size, run = footprint.tile, footprint.itemsize, footprint.row_bytes
    word, alignment = max(size, WORD), _alignment(footprint.start, run)
    words, useful = -(-(run + is_shifted * (word - size)) // word), tile.cells_read * size
    useful = useful * math.prod(tile.sizes) // math.prod(tile.spans)
    return [
        (_merit(side, word, run, alignment, useful), side)
        for side in _sides(footprint.rows, words, is_shifted)
    ]


def through_shared_memory(
    box: Box,
    itemsize: int,
    reach: tuple[IntLike, IntLike],
    sample: Sample,
    hopeful: bool,
    most_bytes: int,
) -> Part | None:
    """The best tile that is free of bank conflicts, or else the one with the fewest.

    If its narrow cells take too many instructions, a tile that takes clearly fewer replaces it.
    """
    if not box.axes or not box.reads:
        return None
    sizer = _Sizer(box, itemsize)
    shapes = dict.fromkeys(
        sizer.sizes(*runs) for runs in itertools.product(_READ_RUNS, _WRITE_RUNS)
    )
    shapes = {sizes: None for sizes in shapes if math.prod(sizes) * itemsize <= 2 * most_bytes}
    ranked = [pair for sizes in shapes for pair in _stagings(box, itemsize, sizes, reach, hopeful)]
    ranked = sorted((x for x in ranked if x[1].shared_bytes <= most_bytes), key=lambda x: -x[0])
    near = [staging for merit, staging in ranked if merit >= _TOLERANCE * ranked[0][0]]
    good, kinds = near[:_TRIES], dict[object, Staging]()
    for staging in near:
        kinds.setdefault((staging.footprint.tile.sizes, staging.row_axis), staging)
    thinned = [
        replace(x, stores=replace(x.stores, lanes=n)) for n in _FEWER_LANES for x in good[:3]
    ]
    tried = []
    grouped = (x for staging in [*kinds.values()][:_GROUPED_TRIES] for x in staging.groupings())
    for staging in itertools.chain(grouped, good, thinned):
        layout, clashes = staging.derive_swizzle(sample)
        tried.append((clashes / staging.stores.turns / staging.group.count, staging, layout))
        if not clashes:
            break
    if not tried:
        return None
    _, staging, layout = min(tried, key=lambda attempt: attempt[0])
    part, in_rows = staging.part(layout), [x for x in near if x.stores.rows > 1]
    if itemsize < WORD and in_rows and (own := _instructions(part, sample)) > MOST_PER_BYTE:
        other = _with_fixed_columns(in_rows[0])
        layout, clashes = other.derive_swizzle(sample)
        if not clashes and _instructions(leaner := other.part(layout), sample) < _LEANER * own:
            return leaner
    return part


def _instructions(part: Part, sample: Sample) -> float:
    return count([part], sample, corners=False).instructions_per_byte


def _with_fixed_columns(staging: Staging) -> Staging:
    """A thread stores the same words of every row, so it works out where they come from once."""
    slots = _padded(staging.stores.words, THREADS)
    return replace(staging, stores=replace(staging.stores, slots=slots))
