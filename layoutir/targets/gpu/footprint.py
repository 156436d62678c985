"""The part of the input that a tile reads, as rows that are each one run of bytes.

The tile's source offset is a sum of terms. Those with the smallest weights say where a cell lies in
its row, and the others which row that is. Terms are worked out on every cell of the tile.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.expr.evaluate import evaluate_on_grid
from layoutir.arith.normal.conditions import normal_test
from layoutir.arith.normal.scope import Scope
from layoutir.arith.normal.sums import Poly, of_atom
from layoutir.arith.sizes import dot, row_major_strides, tidy_size
from layoutir.caching import cached_property
from layoutir.ir.access import axes
from layoutir.plan import Box
from layoutir.targets.gpu.program import SECTOR, block_digits, digits_of


class Digit(NamedTuple):
    """A formula in a cell's place in the tile, which runs from 0 to below `extent`."""

    formula: Expr
    extent: int
    weight: IntLike
    values: np.ndarray


class BlockTile:
    """Each block takes `sizes` cells of the box, and `halo` more before them along one axis."""

    def __init__(self, box: Box, sizes: Sequence[int], halo: Sequence[int]) -> None:
        self.box, self.sizes, self.halo = box, tuple(sizes), tuple(halo)
        self.cells, self.blocks = axes(len(sizes), "cell"), block_digits(len(sizes))
        self.spans = tuple(size + more for size, more in zip(sizes, halo, strict=True))
        self.grid = tuple(
            tidy_size(ex.ceildiv(axis.extent + more, size))
            for axis, size, more in zip(box.axes, sizes, halo, strict=True)
        )
        self.origins = [
            b * size - more for b, size, more in zip(self.blocks, sizes, halo, strict=True)
        ]
        self.scope = Scope(
            dict(zip((*self.cells, *self.blocks), (*self.spans, *self.grid), strict=True))
        )
        index = [origin + cell for origin, cell in zip(self.origins, self.cells, strict=True)]
        here = {axis.var: i for axis, i in zip(box.axes, index, strict=True)}
        inside = ex.all_of(
            ex.within(i, 0, axis.extent) for axis, i in zip(box.axes, index, strict=True)
        )
        self.inside = normal_test(self.scope, inside).to_expr()
        self.fills = [
            (normal_test(self.scope, ex.substitute(g, here)).to_expr(), d) for g, d in box.fills
        ]
        self.source = self.scope.form(ex.substitute(box.source, here))
        parts = ex.conjuncts(ex.all_of([self.inside, *(ex.negate(g) for g, _ in self.fills)]))
        self.needs = tuple(part for part in parts if not self.is_local(part))
        self.fixed_needs = tuple(part for part in parts if self.is_local(part))
        self._read = self._on_cells(ex.all_of(self.fixed_needs)).astype(bool)

    def is_local(self, formula: Expr) -> bool:
        return set(ex.variables(formula)) <= set(self.cells) and not ex.lookups(
            formula, unknown=True
        )

    def _on_cells(self, formula: Expr) -> np.ndarray:
        grid = dict(zip(self.cells, map(range, self.spans), strict=True))
        return evaluate_on_grid([formula], grid)[0].ravel()

    @property
    def cells_read(self) -> int:
        return int(self._read.sum())

    def values(self, formula: Expr) -> np.ndarray:
        """At each cell that may be read."""
        return np.asarray(self._on_cells(formula)[self._read], np.int64)

    def digit(self, formula: Expr, weight: IntLike) -> Digit:
        values = self.values(formula)
        low = int(values.min())
        return Digit(formula - low, int(values.max()) - low + 1, weight, values - low)

    @cached_property
    def terms(self) -> tuple[list[Digit], list[Digit], Poly]:
        """The terms with constant weights, least first; those with others; and all that is left."""
        near, far, rest = list[Digit](), list[Digit](), self.source
        for atom, weight in self.source.by_varying_part()[0].items():
            if self.is_local(atom.expr):
                sign = -1 if weight.is_const and weight.const < 0 else 1
                digit = self.digit(sign * atom.expr, tidy_size((weight * sign).to_expr()))
                rest -= weight * of_atom(atom)
                rest += weight * (sign * int(self.values(sign * atom.expr).min()))
                (near if weight.is_const else far).extend([digit] * (digit.extent > 1))
        return sorted(near, key=lambda digit: ex.as_expr(digit.weight).leaf), far, rest

    def footprints(self, itemsize: int) -> Iterator[Footprint]:
        """From rows of one cell to the longest rows that have no wide gap."""
        near, far, rest = self.terms
        # A term that mixes the tile's cells with anything else gives each of them a row.
        loose = [self.digit(cell, 0) for cell in self.cells if cell in ex.variables(rest.to_expr())]
        span = itemsize
        for count in range(len(near) + 1):
            yield Footprint(self, itemsize, near[:count], [*near[count:], *far], loose, rest)
            if count < len(near):
                weight = ex.as_expr(near[count].weight).leaf
                if weight > max(span + SECTOR, 2 * span):
                    return
                span += weight * (near[count].extent - 1)


@dataclass(frozen=True, eq=False)
class Footprint:
    tile: BlockTile
    itemsize: int
    along: list[Digit]
    across: list[Digit]
    loose: list[Digit]
    rest: Poly

    @cached_property
    def _columns(self) -> np.ndarray:
        total = np.zeros(self.tile.cells_read, np.int64)
        return sum((digit.values * digit.weight for digit in self.along), total)

    @cached_property
    def _first(self) -> int:
        return int(self._columns.min())

    @cached_property
    def row_bytes(self) -> int:
        return int(self._columns.max()) - self._first + self.itemsize

    @property
    def _rows(self) -> list[Digit]:
        """The digits of a row's number, slowest first."""
        return [*self.loose, *reversed(self.across)]

    @property
    def rows(self) -> int:
        return math.prod(digit.extent for digit in self._rows)

    @property
    def row_steps(self) -> tuple[int, ...]:
        return row_major_strides([digit.extent for digit in self._rows])

    @property
    def row(self) -> Expr:
        """The row of the cell at `tile.cells`."""
        return dot(self.row_steps, [digit.formula for digit in self._rows])

    @property
    def column(self) -> Expr:
        """Its byte in that row."""
        return dot([d.weight for d in self.along], [d.formula for d in self.along], -self._first)

    @property
    def start(self) -> Expr:
        """The offset in the input at which that row starts."""
        across = dot([d.weight for d in self.across], [d.formula for d in self.across])
        return self.rest.to_expr() + across + self._first

    def start_of(self, row: Expr) -> Expr:
        """The same for a row's number."""
        digits = digits_of(row, [digit.extent for digit in self._rows])
        # A loose digit is its cell, less the least value that is read.
        cells = {}
        for digit, value in zip(self.loose, digits, strict=False):
            (cell,) = ex.variables(digit.formula)
            cells[cell] = value - ex.substitute(digit.formula, {cell: 0})
        rest = ex.substitute(self.rest.to_expr(), cells)
        return dot([digit.weight for digit in self._rows], digits, rest + self._first)

    def is_needed(self, row: Expr, column: Expr) -> Expr:
        """True for every cell that the tile reads, and false for as many others as can be told."""
        formulas = [*digits_of(row, [digit.extent for digit in self._rows]), ex.as_expr(1)]
        values = [*(digit.values for digit in self._rows), np.ones_like(self._columns)]
        left, left_values = column + self._first, self._columns
        for digit in reversed(self.along):
            formulas.append(left // digit.weight)
            values.append(left_values // digit.weight)
            left, left_values = left % digit.weight, left_values % digit.weight
        known, cells = np.stack(values, 1), {}
        for cell in self.tile.cells:
            wanted = self.tile.values(cell)
            weights = np.rint(np.linalg.lstsq(known.T @ known, known.T @ wanted)[0]).astype(
                np.int64
            )
            if np.array_equal(known @ weights, wanted):
                cells[cell] = dot(weights.tolist(), formulas)
        unknown = set(self.tile.cells) - set(cells)
        needs = (*self.tile.fixed_needs, *self.tile.needs)
        return ex.all_of(
            ex.substitute(x, cells) for x in needs if unknown.isdisjoint(ex.variables(x))
        )
