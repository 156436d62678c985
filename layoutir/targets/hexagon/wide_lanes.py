"""Route neighbours that stay together as one wide lane, which takes a fraction of the time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from layoutir.plan.shuffles import Content, Literal, Network, Shuffle, Store, VectorLoad
from layoutir.targets.hexagon.permutes import VECTOR

Derive = Callable[[Sequence[Content], Sequence[int], int], Network]


def _pairs(lanes: Sequence[Content], unit: int) -> list[Content] | None:
    found = list[Content]()
    for a, b in zip(lanes[::2], lanes[1::2], strict=False):
        if isinstance(a, bytes) and isinstance(b, bytes):
            found.append(a + b)
        elif isinstance(a, int) and a % (2 * unit) == 0 and b == a + unit:
            found.append(a)
        else:
            return None
    return None if len(lanes) % 2 else found


def _halved(wide: Network) -> Network:
    """The same instructions, on lanes of half the size."""
    unit = wide.unit // 2
    network = Network(unit, width=2 * wide.width)
    for value in wide.values:
        if isinstance(value, VectorLoad):
            value = replace(value, lanes=2 * value.lanes)
        elif isinstance(value, Shuffle):
            value = replace(value, picks=tuple(2 * x + k for x in value.picks for k in (0, 1)))
        elif isinstance(value, Literal):
            value = Literal(tuple(half for x in value.lanes for half in (x[:unit], x[unit:])))
        network.values.append(value)
    network.stores = [Store(2 * x.cell, x.value, x.lanes and 2 * x.lanes) for x in wide.stores]
    return network


def on_wide_lanes(
    derive: Derive, contents: Sequence[Content], targets: Sequence[int], unit: int
) -> Network:
    if 2 * unit < VECTOR and (wide := _pairs(contents, unit)) and _pairs(targets, unit):
        return _halved(on_wide_lanes(derive, wide, targets[::2], 2 * unit))
    return derive(contents, targets, unit)
