"""Choose the movers of each box, by an estimate of the packets that they take."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from layoutir.arith import expr as ex
from layoutir.arith.expr import FALSE, TRUE, Expr
from layoutir.plan import Box, Plan, tiles
from layoutir.plan.estimates import typical
from layoutir.plan.shuffles import Content, Network, Splice, VectorLoad, power_above
from layoutir.plan.tiles import SampleBox, Tile
from layoutir.runtime.arrangement import Arrangement
from layoutir.targets.hexagon import routing
from layoutir.targets.hexagon.butterflies import ButterflyRouter, NoButterfly
from layoutir.targets.hexagon.movers import Mover, longest
from layoutir.targets.hexagon.permutes import VECTOR, Instruction
from layoutir.targets.hexagon.routing import BlendingRouter, HvxRouter

_MOST_SYMBOLIC_BOXES = 24
# The most loads, or stores, in a tile: for a box that holds much of the output, and for the rest.
_MOST_VECTORS, _MOST_EDGE_VECTORS = 128, 32
_MOST_ROWS = 16
_MOST_JOINED_BYTES = 64 * VECTOR
_MAIN_SHARE = 1 / 16
_UNROLLED_BYTES = (8 * VECTOR, 16 * VECTOR, 32 * VECTOR)
# A network of so few rounds keeps few vectors live, and may be larger than the registers.
_SHALLOW_ROUNDS, _SHALLOW_BYTES = 3, 64 * VECTOR
# For small sizes: the most cells along a symbolic axis, and the bytes of a run that is read.
_SHORT_AXES = ((32, VECTOR), (1, VECTOR), (1, VECTOR // 8))
# In packets.
_LOOP, _FORMULA, _CELL, _SHORT_LOAD, _SHORT_STORE = 9, 6, 2.5, 1, 8
_HOISTED_CONTROLS, _MASK_REGISTERS = 8, 4
_SLOTS_FILLED = 3
_WORTH_ITS_CODE = 0.75


def _network_packets(network: Network, loads_aligned: bool, stores_aligned: bool) -> float:
    """A packet has one permutation, one load and one store; an unaligned access is both."""
    steps = [value for value in network.values if isinstance(value, Instruction)]
    distinct = {(step.operands, step.op, step.control) for step in steps}
    permutations = sum({"vlut": 4, "vmux": 0}.get(op, 1) for _, op, _ in distinct)
    controls = len({step.control for step in steps if isinstance(step.control, bytes)})
    loads = [value for value in network.values if isinstance(value, VectorLoad)]
    unaligned = sum(not loads_aligned or load.offset % VECTOR != 0 for load in loads)
    short = sum(load.lanes < network.width for load in loads) * (not loads_aligned)
    stores = sum(
        1 if stores_aligned else _SHORT_STORE if store.lanes else 2 for store in network.stores
    )
    masks = Counter(step.control for step in steps if step.op == "vmux")
    by_logic = sum(uses for _, uses in masks.most_common()[_MASK_REGISTERS:])
    reads = len(loads) + _SHORT_LOAD * short + max(controls - _HOISTED_CONTROLS, 0)
    units = permutations + unaligned + stores - len(network.stores), reads, stores
    splices = sum(value.operations for value in network.values if isinstance(value, Splice))
    return (
        max(*units, (len(distinct) + splices + 2 * by_logic + reads + stores) / _SLOTS_FILLED)
        + permutations / 16
    )


def _packets(mover: Mover) -> float:
    """For one tile."""
    box, tile = mover.box, mover.tile
    if tile is None:
        return _CELL + _FORMULA * (len(box.detours) + len(box.fills) + len(box.fields))
    aligned = (mover.is_aligned(side) != FALSE for side in ("src", "dst"))
    formulas = _FORMULA * (len(tile.detours) + len(tile.fills) + bool(mover.rows))
    return _network_packets(tile.network, *aligned) + _LOOP + formulas


def _cost(mover: Mover) -> float:
    """For the whole box, with each symbolic axis as long as it usually gets."""
    tops = (min(longest(axis), tiles.LONG) for axis in mover.box.axes)
    extents = [
        axis.extent if isinstance(axis.extent, int) else -(-3 * top // 4)
        for axis, top in zip(mover.box.axes, tops, strict=True)
    ]
    return _packets(mover) * math.prod(
        -(-n // size) for n, size in zip(extents, mover.sizes, strict=True)
    )


def _rearranges(network: Network) -> bool:
    steps = (value for value in network.values if isinstance(value, Instruction))
    return any(step.op not in ("vshuff", "vdeal") for step in steps)


class _TooLarge(Exception):
    pass


@lru_cache(maxsize=256)
def _tile(
    box: SampleBox, sizes: tuple[int, ...], inside: frozenset[Expr], most: int
) -> Tile | None:
    def derive(contents: Sequence[Content], targets: Sequence[int], unit: int) -> Network:
        found, seen = [], set()
        for reach, by_source in itertools.product((VECTOR // unit // 2, 1), (True, False)):
            loads, outputs = routing.ends_of(contents, targets, unit, reach, by_source)
            key = tuple(map(tuple, loads)), tuple(start for start, _ in outputs)
            if max(len(loads), len(outputs)) <= most and key not in seen:
                seen.add(key)
                found.append(routing.derive(loads, outputs, unit, HvxRouter))
                if _rearranges(found[-1]):
                    found.append(routing.derive(loads, outputs, unit, BlendingRouter))
                    with suppress(NoButterfly):
                        found.append(routing.derive(loads, outputs, unit, ButterflyRouter))
        if not found:
            raise _TooLarge
        return min(found, key=lambda network: _network_packets(network, True, True))

    try:
        return (
            tiles.tile_of(box, sizes, inside, derive) if tiles.knows_fields(box, inside) else None
        )
    except _TooLarge:
        return None


def _shapes(box: SampleBox, read: int) -> Iterator[tuple[tuple[int, ...], frozenset[Expr]]]:
    """Tiles that write whole vectors and read runs of `read` bytes, and the formulas in them."""
    irregular, small = tiles.irregular_axes(box)
    for inside, exact in itertools.product({small: 0, frozenset(): 0}, (False, True)):
        sizes = {axis: axis.extent if axis.var in inside else 1 for axis in box.axes}
        free = [axis for axis in box.axes if axis.var in inside or axis.var not in irregular]
        tiles.grow(sizes, [(a, a.dst) for a in free], box.itemsize, VECTOR, True, slack=1)
        reads = [(axis, abs(axis.src)) for axis in free if axis.src]
        spanned = max((stride * sizes[a] for a, stride in reads if sizes[a] > 1), default=0)
        tiles.grow(sizes, reads, box.itemsize, read, exact, slack=8)
        yield tuple(sizes.values()), inside
        if exact and read < spanned <= _MOST_JOINED_BYTES:
            # Whole rows, end to end, need no unaligned load.
            tiles.grow(sizes, reads, box.itemsize, spanned, exact, slack=1)
            yield tuple(sizes.values()), inside


def _unrolled(box: SampleBox, tile: Tile, inside: frozenset[Expr]) -> Iterator[tuple[int, ...]]:
    """Larger tiles, which give each packet independent work."""
    irregular = tiles.irregular_axes(box)[0] - inside
    is_shallow = 0 < max(tile.network.rounds()) <= _SHALLOW_ROUNDS
    for size in (*_UNROLLED_BYTES, *[_SHALLOW_BYTES] * is_shallow):
        grown = list(tile.sizes)
        for k, axis in reversed(list(enumerate(box.axes))):
            times = size // (math.prod(grown) * box.itemsize)
            if times > 1 and axis.var not in irregular and (grown[k] > 1 or not axis.is_symbolic):
                count = -(-axis.extent // (grown[k] * times))
                steps = -(-axis.extent // (count * grown[k]))
                grown[k] = min(grown[k] * (times if axis.is_symbolic else steps), axis.extent)
        yield tuple(grown)


def _tiled(box: Box, itemsize: int, limit: int, read: int, most: int) -> list[Mover]:
    """The best tile, and then its best larger form."""
    plain = tiles.stand_in(box, itemsize, limit)

    def movers(
        shapes: Iterator[tuple[tuple[int, ...], frozenset[Expr]]],
    ) -> dict[Mover, frozenset[Expr]]:
        return {
            Mover(box, itemsize, tile): inside
            for sizes, inside in dict.fromkeys(shapes)
            if math.prod(sizes) * itemsize <= most * VECTOR
            and (tile := _tile(plain, sizes, inside, most))
        }

    if not (found := movers(_shapes(plain, read))):
        return []
    best = min(found, key=_cost)
    assert best.tile
    larger = movers((sizes, found[best]) for sizes in _unrolled(plain, best.tile, found[best]))
    return [best, min([best, *larger], key=_cost)]


def _by_rows(box: Box, itemsize: int) -> Mover | None:
    irregular = ex.variables(*box.detours, *(guard for guard, _ in box.fills))
    free = [k for k, axis in enumerate(box.axes) if axis.var not in irregular]
    written = next((k for k in free if box.axes[k].dst == itemsize), None)
    read = (
        next((k for k in free[::-1] if box.axes[k].src == itemsize), None) if box.reads else written
    )
    if read is None or written is None or box.fields:
        return None
    most = VECTOR // itemsize if read == written else min(_MOST_ROWS, VECTOR // itemsize)
    sizes = tuple(
        min(most, power_above(longest(axis))) if k in (read, written) else 1
        for k, axis in enumerate(box.axes)
    )
    mover = Mover(box, itemsize, rows=(read, written))
    tile = _tile(tiles.stand_in(mover.box_of_rows, itemsize, tiles.LONG), sizes, frozenset(), most)
    return None if tile is None else replace(mover, tile=tile)


def _movers(box: Box, itemsize: int, is_main: bool) -> tuple[Mover, ...]:
    """The first whose `when` holds is used, and the last serves all sizes."""
    most = _MOST_VECTORS if is_main else _MOST_EDGE_VECTORS
    options = [Mover(box, itemsize), *filter(None, [_by_rows(box, itemsize)])]
    is_symbolic = any(isinstance(axis.extent, Expr) for axis in box.axes)
    for read in (VECTOR, VECTOR // 4, VECTOR // 16):
        found = _tiled(box, itemsize, tiles.LONG, read, most)
        options += found
        if found and not (is_symbolic and is_main):
            break
    for limit, read in _SHORT_AXES if is_symbolic else ():
        options += _tiled(box, itemsize, limit, read, _MOST_EDGE_VECTORS)
    chosen = [min((mover for mover in options if mover.when == TRUE), key=_cost)]
    for mover in sorted(options, key=_cost, reverse=True):
        if chosen[0].when == mover.when and _cost(mover) < _cost(chosen[0]):
            chosen[0] = mover
        elif _cost(mover) < _WORTH_ITS_CODE * _cost(chosen[0]):
            chosen.insert(0, mover)
    return tuple(chosen if is_main else chosen[:-1][:1] + chosen[-1:])


def make_schedule(arrangement: Arrangement) -> tuple[Plan, list[tuple[Mover, ...]]]:
    chain = arrangement.chain
    most = _MOST_SYMBOLIC_BOXES + len(arrangement.origins) if chain.sizes else None
    most = 1 if arrangement.has_free_strides else most
    plan = arrangement.plan(most, cuts_narrow=True)
    cells = [math.prod(max(typical(a.extent), 1) for a in box.axes) for box in plan.boxes]
    return plan, [
        _movers(box, plan.itemsize, count >= _MAIN_SHARE * sum(cells))
        for box, count in zip(plan.boxes, cells, strict=True)
    ]
