"""The ways to move a box, and where each of their vectors lies."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.expr.intervals import interval_of
from layoutir.arith.normal.scope import Scope
from layoutir.caching import cached_property
from layoutir.plan.boxes import Axis, Box
from layoutir.plan.shuffles import Network, Store, VectorLoad
from layoutir.plan.tiles import Tile
from layoutir.targets.hexagon.permutes import VECTOR


def longest(axis: Axis) -> int:
    """A bound on its extent."""
    return int(max(min(interval_of(ex.as_expr(axis.extent), {})[1], 2**31 - 1), 1))


def irregular_indices(box: Box) -> set[Expr]:
    """What its addresses or padding depend on by more than a stride."""
    return set(ex.variables(*box.detours, *(guard for guard, _ in box.fills)))


class VectorBytes(NamedTuple):
    """Bytes of one vector, from the tile's corner. Only `far` depends on sizes."""

    far: IntLike
    near: int
    size: int


@dataclass(frozen=True, eq=False)
class Mover:
    """A tile that is moved all over a box, or no tile to go a cell at a time.

    Along a ragged axis the last tile overlaps the one before it. A tile with `rows` is instead cut
    short at run time: it loads rows along the first of these axes and stores rows along the second.
    """

    box: Box
    itemsize: int
    tile: Tile | None = None
    rows: tuple[int, int] | None = None

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.tile.sizes if self.tile else (1,) * len(self.box.axes)

    @property
    def counts(self) -> list[IntLike]:
        """The tiles along each axis."""
        counts = (ex.ceildiv(a.extent, n) if n > 1 else a.extent for a, n in self._axes())
        return [x.leaf if isinstance(x, Expr) and x.op == "const" else x for x in counts]

    def _axes(self) -> Iterator[tuple[Axis, int]]:
        return zip(self.box.axes, self.sizes, strict=True)

    @cached_property
    def when(self) -> Expr:
        """The sizes that it serves."""
        pairs = [] if self.rows else self._axes()
        return ex.all_of(ex.ge(axis.extent, size) for axis, size in pairs if size > 1)

    @property
    def box_of_rows(self) -> Box:
        """The box as a tile with `rows` sees it: no two of its rows lie together."""
        axes = list(self.box.axes)
        if self.rows and (read := self.rows[0]) != (written := self.rows[1]):
            axes[read] = replace(axes[read], dst=ex.size_var("dst.row"))
            axes[written] = replace(axes[written], src=ex.size_var("src.row"))
        return replace(self.box, axes=tuple(axes))

    def loaded(self, tile: Tile, load: VectorLoad) -> VectorBytes:
        far, near = tile.source_of(load, [axis.src for axis in self.box.axes])
        return VectorBytes(far, near, load.lanes * tile.network.unit)

    def stored(self, tile: Tile, network: Network, store: Store) -> VectorBytes:
        far, near = tile.offset_of(store.cell, [axis.dst for axis in self.box.axes])
        return VectorBytes(far, near, (store.lanes or network.width) * network.unit)

    def is_aligned(self, side: str) -> Expr:
        """The sizes at which every tile starts on a vector, if the buffer "src" or "dst" does."""
        if self.tile is None or self.rows:
            return ex.FALSE
        scope = Scope(least_size=1)
        steps: list[IntLike] = [getattr(self.box, side)]
        for axis, size in self._axes():
            stride = getattr(axis, side)
            if not isinstance(stride, int):
                steps.append(stride)
            elif axis.extent != size:
                steps += [size * stride, axis.extent * stride if size > 1 else 0]
        loads = (value for value in self.tile.network.values if isinstance(value, VectorLoad))
        steps += [load.far for load in loads if side == "src"]
        for detour in self.tile.detours if side == "src" else ():
            weights, rest = scope.form(detour).by_varying_part()
            steps += [x.to_expr() for x in (*weights.values(), rest)]
        rests = dict.fromkeys(scope.form(ex.as_expr(step) % VECTOR) for step in steps)
        return ex.all_of(ex.eq(rest.to_expr(), 0) for rest in rests)
