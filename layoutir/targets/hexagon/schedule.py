"""Choose the movers of each box, by an estimate of the packets that they take."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from layoutir.arith.expr import TRUE, Expr
from layoutir.plan import Box, Plan, tiles
from layoutir.plan.estimates import typical
from layoutir.plan.shuffles import power_above
from layoutir.runtime.arrangement import Arrangement
from layoutir.targets.hexagon.movers import Mover, irregular_indices, longest
from layoutir.targets.hexagon.networks import routed_tile
from layoutir.targets.hexagon.packets import box_packets, total_packets
from layoutir.targets.hexagon.permutes import VECTOR
from layoutir.targets.hexagon.shapes import aligned_shapes, cuts_of, least_shapes, unrolled_shapes

_MOST_SYMBOLIC_BOXES = 24
# The most loads, or stores, in a tile: for a box that holds much of the output, and for the rest.
_MOST_VECTORS, _MOST_EDGE_VECTORS = 128, 32
_MOST_ROWS = 16
_MAIN_SHARE, _SMALL_OUTPUT = 1 / 16, 32 * VECTOR
# For small sizes: the most cells along a symbolic axis, and the bytes of a run that is read.
_SHORT_AXES = ((32, VECTOR), (1, VECTOR), (1, VECTOR // 8))
# More code must be faster by these factors: another mover; a larger tile or another part.
_WORTH_ITS_CODE, _WORTH_MORE = 0.75, 1.01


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
            and (tile := routed_tile(plain, sizes, inside, most))
        }

    if not (found := movers(least_shapes(plain, read))):
        return []
    best = min(found, key=box_packets)
    assert best.tile
    larger = movers(
        (sizes, found[best]) for sizes in unrolled_shapes(plain, best.tile, found[best])
    )
    larger |= movers(
        (sizes, inside)
        for x, inside in found.items()
        for sizes in aligned_shapes(plain, x.sizes, inside)
    )
    gaining = (x for x in larger if box_packets(x) * _WORTH_MORE < box_packets(best))
    return [best, min(gaining, key=box_packets, default=best)]


def _by_rows(box: Box, itemsize: int) -> Mover | None:
    irregular = irregular_indices(box)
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
    tile = routed_tile(
        tiles.stand_in(mover.box_of_rows, itemsize, tiles.LONG), sizes, frozenset(), most
    )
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
    chosen = [min((mover for mover in options if mover.when == TRUE), key=box_packets)]
    for mover in sorted(options, key=box_packets, reverse=True):
        if chosen[0].when == mover.when and box_packets(mover) < box_packets(chosen[0]):
            chosen[0] = mover
        elif box_packets(mover) < _WORTH_ITS_CODE * box_packets(chosen[0]):
            chosen.insert(0, mover)
    return tuple(chosen if is_main else chosen[:-1][:1] + chosen[-1:])


def _in_parts(box: Box, itemsize: int) -> list[tuple[Mover, ...]]:
    """The movers of a main box of constant size, or those of its parts if they cost less."""
    whole = _movers(box, itemsize, True)
    options = [[whole]]
    for cuts in cuts_of(whole[0]):
        parts = [box]
        for k, at in cuts.items():
            ends = (0, at), (at, longest(box.axes[k]))
            parts = [part.part(k, *own) for part in parts for own in ends]
        least = _MAIN_SHARE * typical(box.cells)
        options.append([_movers(x, itemsize, typical(x.cells) >= least) for x in parts])
    return min(options, key=lambda parts: total_packets(parts) * _WORTH_MORE ** len(parts))


def _schedule(plan: Plan, is_constant: bool) -> list[tuple[Mover, ...]]:
    cells = [math.prod(max(typical(a.extent), 1) for a in box.axes) for box in plan.boxes]
    schedule = []
    for box, count in zip(plan.boxes, cells, strict=True):
        is_main = count >= _MAIN_SHARE * sum(cells)
        if is_main and is_constant and box.reads and not box.fields:
            schedule += _in_parts(box, plan.itemsize)
        else:
            schedule.append(_movers(box, plan.itemsize, is_main))
    return schedule


def make_schedule(arrangement: Arrangement) -> tuple[Plan, list[tuple[Mover, ...]]]:
    is_constant = not arrangement.chain.sizes
    most = None if is_constant else _MOST_SYMBOLIC_BOXES + len(arrangement.origins)
    plan = arrangement.plan(1 if arrangement.has_free_strides else most, cuts_narrow=True)
    plans = [plan]
    if is_constant and len(plan.boxes) > 1 and typical(plan.output_bytes) <= _SMALL_OUTPUT:
        # Starting a box then takes as long as moving it.
        plans.append(arrangement.plan(1, cuts_narrow=True))
    plan, schedule = min(
        ((x, _schedule(x, is_constant)) for x in plans), key=lambda x: total_packets(x[1])
    )
    return replace(plan, boxes=tuple(movers[0].box for movers in schedule)), schedule
