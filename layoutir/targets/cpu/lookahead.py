"""Prefetch for gathers: each tile asks for the same place in a row that an index names later."""

from __future__ import annotations

from collections.abc import Sequence

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.intervals import interval_of
from layoutir.arith.sizes import dot
from layoutir.plan.estimates import typical
from layoutir.plan.shuffles import Load
from layoutir.targets.cpu.blocks import volume
from layoutir.targets.cpu.machine import LINE
from layoutir.targets.cpu.schedule import Route

_AHEAD_BYTES = 5 << 10
_MOST_ROWS_AHEAD = 80
# The next row of this length is too far off, so the prefetch runs ahead within the row.
_LONG_ROW = 8192
# An input this small stays in the cache of one core.
_NEAR_BYTES = 512 << 10


def gathered_axes(route: Route) -> list[int]:
    """The axes along which an index array is read, in the order of the loops over tiles."""
    named = ex.variables(*ex.lookups(*route.tile.detours))
    return [k for k in route.tile_order if route.box.axes[k].var in named]


def distance_ahead(route: Route, itemsize: int, index: Sequence[IntLike]) -> Expr | None:
    """From a tile's source to what it should prefetch, or None if that would gain nothing."""
    box, detour = route.box, sum(route.tile.detours, ex.as_expr(0))
    low, high = interval_of(detour, {a.var: (0, typical(a.extent) - 1) for a in box.axes})
    if high - low < _NEAR_BYTES:
        return None
    k = gathered_axes(route)[-1]
    inner = route.tile_order[route.tile_order.index(k) + 1 :]
    row = volume([box.axes[axis].extent for axis in inner], itemsize)
    is_long = ex.minimum(row // _LONG_ROW, 1)
    rows = ex.minimum(ex.ceildiv(_AHEAD_BYTES, ex.maximum(row, 1)), _MOST_ROWS_AHEAD) * (
        1 - is_long
    )
    here = {axis.var: i for axis, i in zip(box.axes, index, strict=True)}
    later = ex.substitute(detour, {**here, box.axes[k].var: index[k] + rows})
    return dot(
        [box.axes[k].src], [rows], later - ex.substitute(detour, here) + is_long * _AHEAD_BYTES
    )


def lines_read(route: Route) -> list[tuple[IntLike, int]]:
    """Offsets from a tile's source that between them touch every line that it reads."""
    tile, strides = route.tile, [axis.src for axis in route.box.axes]
    spans: dict[IntLike, list[tuple[int, int]]] = {}
    for load in (value for value in tile.network.values if isinstance(value, Load)):
        far, near = tile.source_of(load, strides)
        spans.setdefault(far, []).append((near, near + load.lanes * tile.network.unit - 1))
    return [(far, near) for far, own in spans.items() for near in probes(own)]


def probes(spans: Sequence[tuple[int, int]]) -> list[int]:
    """Offsets that touch each line of these (first, last) bytes, wherever the lines begin.

    A run too short to be likely to straddle two lines gets only one.
    """
    runs: list[list[int]] = []
    for first, last in sorted(spans):
        if runs and first - runs[-1][1] <= LINE:
            runs[-1][1] = max(runs[-1][1], last)
        else:
            runs.append([first, last])
    return [
        near
        for first, last in runs
        for near in ([first] if last - first < LINE // 4 else [*range(first, last, LINE), last])
    ]
