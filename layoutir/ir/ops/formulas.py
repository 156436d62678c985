"""The two ops that take any formula. Together they can say every Access of one input."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from layoutir.arith import expr as ex
from layoutir.arith.expr import FALSE, TRUE, Expr, IntLike
from layoutir.arith.sizes import Shape
from layoutir.ir.access import Case, axes
from layoutir.ir.index_map import IndexMap
from layoutir.ir.ops.base import Op
from layoutir.ir.placement import Side
from layoutir.ir.values import Value


@dataclass(frozen=True)
class Reindex(Op):
    """Each cell of `shape` reads the cell that the map gives, clipped to the input's edges."""

    index_map: IndexMap
    shape: Shape

    name = "reindex"

    def _conditions(self) -> Iterator[tuple[Expr, str]]:
        ranks = self.index_map.input_ndim, self.index_map.output_ndim
        yield (
            TRUE if ranks == (len(self.shape), len(self.input_shape)) else FALSE,
            f"the map `{self.index_map}` must go from an index of {self.shape} to one of the input",
        )
        yield ex.all_of(ex.ge(n, 0) for n in self.shape), "an extent is negative"
        has_cells = ex.all_of(ex.ge(n, 1) for n in self.input_shape)
        yield ex.any_of([has_cells, *(ex.eq(n, 0) for n in self.shape)]), "there is no cell to read"

    def _shape(self) -> Shape:
        return self.shape

    def _source(self, index: tuple[Expr, ...]) -> list[IntLike]:
        pairs = zip(self.index_map.map_indices(index), self.input_shape, strict=True)
        return [ex.maximum(ex.minimum(i, n - 1), 0) for i, n in pairs]

    def inverse(self) -> list[Op]:
        raise self._loses_data("; use inv_transform_layout for a map that is one to one")


@dataclass(frozen=True)
class Fill(Op):
    """The cells that meet `where`, a condition on `axes`, get `value`."""

    where: Expr
    value: Value

    name = "fill"

    def _conditions(self) -> Iterator[tuple[Expr, str]]:
        known = set(ex.variables(self.where, kind="index")) <= set(axes(len(self.input_shape)))
        yield TRUE if known else FALSE, "the lambda takes too many indices"

    def _shape(self) -> Shape:
        return self.input_shape

    def _source(self, index: tuple[Expr, ...]) -> list[IntLike]:
        return list(index)

    def _fills(self, index: tuple[Expr, ...]) -> list[Case]:
        return [Case(self.where, self.value)]

    def _destinations(self) -> Side:
        return Side(self.input_shape, ex.negate(self.where), axes(len(self.input_shape)))

    def inverse(self) -> list[Op]:
        raise self._loses_data("")
