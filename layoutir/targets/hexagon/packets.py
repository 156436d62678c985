"""An estimate of the packets that a way to move a box takes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from layoutir.arith.expr import FALSE
from layoutir.plan import tiles
from layoutir.plan.shuffles import Network, Splice, VectorLoad
from layoutir.targets.hexagon.movers import Mover, longest
from layoutir.targets.hexagon.permutes import VECTOR, Instruction

_LOOP, _FORMULA, _CELL, _SHORT_LOAD, _SHORT_STORE = 9, 6, 2.5, 1, 8
# Little else fits in its packet, or in the next.
_UNALIGNED_LOAD = 1.3
_HOISTED_CONTROLS, _MASK_REGISTERS = 8, 4
_SLOTS_FILLED = 3


def network_packets(network: Network, loads_aligned: bool, stores_aligned: bool) -> float:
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
    units = permutations + _UNALIGNED_LOAD * unaligned + stores - len(network.stores), reads, stores
    splices = sum(value.operations for value in network.values if isinstance(value, Splice))
    return (
        max(*units, (len(distinct) + splices + 2 * by_logic + reads + stores) / _SLOTS_FILLED)
        + (permutations + 2 * by_logic) / 16
    )


def _tile_packets(mover: Mover) -> float:
    """For one tile."""
    box, tile = mover.box, mover.tile
    if tile is None:
        return _CELL + _FORMULA * (len(box.detours) + len(box.fills) + len(box.fields))
    aligned = (mover.is_aligned(side) != FALSE for side in ("src", "dst"))
    formulas = _FORMULA * (len(tile.detours) + len(tile.fills) + bool(mover.rows))
    return network_packets(tile.network, *aligned) + _LOOP + formulas


def box_packets(mover: Mover) -> float:
    """For the whole box, with each symbolic axis as long as it usually gets."""
    tops = (min(longest(axis), tiles.LONG) for axis in mover.box.axes)
    extents = [
        axis.extent if isinstance(axis.extent, int) else -(-3 * top // 4)
        for axis, top in zip(mover.box.axes, tops, strict=True)
    ]
    return _tile_packets(mover) * math.prod(
        -(-n // size) for n, size in zip(extents, mover.sizes, strict=True)
    )


def total_packets(schedule: Sequence[Sequence[Mover]]) -> float:
    return sum(box_packets(movers[0]) for movers in schedule)
