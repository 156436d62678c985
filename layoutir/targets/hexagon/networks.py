"""The cheapest network that any router finds for a tile."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial

from layoutir.arith.expr import Expr
from layoutir.plan import tiles
from layoutir.plan.shuffles import Content, Network, Output
from layoutir.plan.tiles import SampleBox, Tile
from layoutir.targets.hexagon import routing
from layoutir.targets.hexagon.butterflies import ButterflyRouter, NoButterfly
from layoutir.targets.hexagon.packets import network_packets
from layoutir.targets.hexagon.permutes import VECTOR, Instruction
from layoutir.targets.hexagon.routing import BlendingRouter, HvxRouter
from layoutir.targets.hexagon.wide_lanes import on_wide_lanes

# Routing takes seconds and seldom gains if it skips the halfway point for more outputs than this,
# or if it aligns the loads of narrower lanes.
_FEW_OUTPUTS, _WIDE_LANE = 8, 4


class _TooLarge(Exception):
    pass


def _rearranges(network: Network) -> bool:
    steps = (value for value in network.values if isinstance(value, Instruction))
    return any(step.op not in ("vshuff", "vdeal") for step in steps)


def _networks(
    loads: Sequence[Sequence[int]], outputs: Sequence[Output], unit: int
) -> Iterator[Network]:
    halfway = routing.interleaved(outputs, unit)
    routes = [halfway] if halfway else []
    if not halfway or len(outputs) <= _FEW_OUTPUTS:
        yield (plain := routing.derive(loads, outputs, unit, HvxRouter))
        routes += [[]] if _rearranges(plain) else []
    for route, router in itertools.product(routes, (BlendingRouter, ButterflyRouter)):
        with suppress(NoButterfly):
            yield routing.derive(loads, outputs, unit, router, route)


@lru_cache(maxsize=256)
def routed_tile(
    box: SampleBox, sizes: tuple[int, ...], inside: frozenset[Expr], most: int
) -> Tile | None:
    def derive(contents: Sequence[Content], targets: Sequence[int], unit: int) -> Network:
        found, seen = list[Network](), set[object]()
        reaches = [VECTOR // unit // 2, 1, *[None] * (unit >= _WIDE_LANE)]
        for reach, by_source in itertools.product(reaches, (True, False)):
            loads, outputs = routing.ends_of(contents, targets, unit, reach, by_source)
            key = tuple(map(tuple, loads)), tuple(start for start, _ in outputs)
            if max(len(loads), len(outputs)) <= most and key not in seen:
                seen.add(key)
                found += _networks(loads, outputs, unit)
        if not found:
            raise _TooLarge
        return min(found, key=lambda network: network_packets(network, True, True))

    if not tiles.knows_fields(box, inside):
        return None
    try:
        return tiles.tile_of(box, sizes, inside, partial(on_wide_lanes, derive))
    except _TooLarge:
        return None
