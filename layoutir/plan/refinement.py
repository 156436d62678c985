"""Split and cut a piece of the output until its source offset is affine and its guards decided.

Both moves only rename cells, so whichever are chosen, the pieces tile the output and read the same
cells. The choice affects speed alone.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from layoutir.arith import expr as ex
from layoutir.arith.conditions import ALWAYS, NEVER, Test, assume, normal_test
from layoutir.arith.expr import Expr
from layoutir.arith.normal import Scope
from layoutir.arith.poly import Atom, Poly
from layoutir.plan.boxes import Axis

# Irregularity within this many consecutive output bytes is left to shuffles, so that padding is
# written together with its data rather than by a second box over the same cache lines.
NARROW_BYTES = 256
_MOST_CROSSINGS = 4
_MOST_MIXED_ROWS = 2


@dataclass(frozen=True)
class Piece:
    axes: tuple[Axis, ...]
    dst: int
    fills: tuple[tuple[Test, bytes], ...]
    offset: Poly
    scope: Scope

    @classmethod
    def of(
        cls, axes: tuple[Axis, ...], dst: int, fills: list[tuple[Expr, bytes]], offset: Expr
    ) -> Piece:
        scope = Scope({axis.var: axis.extent for axis in axes})
        reading, tests = scope.fork(), []
        for guard, data in fills:
            test = normal_test(reading, guard)
            if test != NEVER:
                tests.append((test, data))
            if test == ALWAYS:
                offset = ex.as_expr(0)
                if all(other == data for _, other in tests):
                    tests = tests[-1:]
                break
            assume(reading, test.negated())
        kept = tuple(axis for axis in axes if axis.extent > 1)
        return cls(kept, dst, tuple(tests), reading.form(offset), scope)

    @property
    def cells(self) -> int:
        return math.prod(axis.extent for axis in self.axes)

    def refined(self) -> list[Piece] | None:
        """Simpler pieces that tile this one, or None if no move helps."""
        comparisons = [leaf for test, _ in self.fills for leaf in test.comparisons()]
        sums = [*(leaf.poly for leaf in comparisons), self.offset]
        atoms = dict.fromkeys(atom for x in sums for atom in x.atoms() if atom.depth == 1)
        moves = [
            *(self._at_zero(leaf.poly, leaf.op != ">=") for leaf in comparisons),
            *map(self._for_atom, atoms),
        ]
        return next((pieces for move in moves for pieces in move), None)

    def _terms(self, x: Poly) -> list[tuple[Axis, int]]:
        """The axes of an affine sum, largest coefficient first; none if it is not affine."""
        by_var = {axis.var: axis for axis in self.axes}
        if any(atom.op != "index" for atom in x.terms):
            return []
        terms = [(by_var[atom.expr], c) for atom, c in x.sorted_terms()]
        return sorted(terms, key=lambda term: -abs(term[1]))

    def _is_narrow(self, x: Poly) -> bool:
        return all(axis.dst * axis.extent <= NARROW_BYTES for axis, _ in self._terms(x))

    def _for_atom(self, atom: Atom) -> Iterator[list[Piece]]:
        if atom.op in ("min", "max"):
            yield from self._at_zero(atom.args[0] - atom.args[1])
        if atom.op not in ("//", "%") or not atom.args[1].is_const:
            return
        x, divisor = atom.args[0], atom.args[1].const
        terms = self._terms(x)
        for axis, c in terms:
            period = divisor // math.gcd(c, divisor)
            if axis.extent >= 2 * period > 2:
                lead_in = (
                    -x.const % period if c == 1 == len(terms) and not self._is_narrow(x) else 0
                )
                if lead_in or axis.extent % period:
                    yield self._cut(axis, lead_in or axis.extent - axis.extent % period)
                else:
                    yield [self._split(axis, period)]
        low, high = self.scope.bounds(x)
        if terms and high // divisor - low // divisor <= _MOST_CROSSINGS:
            yield from self._at_zero(x - (low // divisor + 1) * divisor)

    def _at_zero(self, x: Poly, both_sides: bool = False) -> Iterator[list[Piece]]:
        """Cut along the leading axis where x turns from negative to not (or from 0 to positive)."""
        if self._is_narrow(x):
            return
        axis, c = self._terms(x)[0]
        for y in (x, x - 1) if both_sides else (x,):
            rising = y if c > 0 else -y - 1
            rest = Poly({a: k for a, k in rising.terms.items() if a.expr != axis.var}, rising.const)
            low, high = self.scope.bounds(rest)
            # Rows before the first edge are negative throughout; from the second on, never.
            edges = [min(max(-(end // abs(c)), 0), axis.extent) for end in (high, low)]
            if edges[1] - edges[0] <= _MOST_MIXED_ROWS:
                inside = [
                    e for e in (*edges, edges[0] + 1) if 0 < e < axis.extent and e <= edges[1]
                ]
                if inside:
                    yield self._cut(axis, inside[0])

    def _with(self, old: Axis, new: tuple[Axis, ...], value: Expr, shift: int = 0) -> Piece:
        position = self.axes.index(old)
        roots = [self.offset.to_expr(), *(test.to_expr() for test, _ in self.fills)]
        offset, *guards = ex.substitute_all(roots, {old.var: value})
        fills = [(guard, data) for guard, (_, data) in zip(guards, self.fills, strict=True)]
        axes = (*self.axes[:position], *new, *self.axes[position + 1 :])
        return Piece.of(axes, self.dst + shift * old.dst, fills, offset)

    def _cut(self, axis: Axis, at: int) -> list[Piece]:
        return [
            self._with(axis, (Axis(axis.var, stop - start, 0, axis.dst),), axis.var + start, start)
            for start, stop in ((0, at), (at, axis.extent))
        ]

    def _split(self, axis: Axis, period: int) -> Piece:
        high = Axis(ex.index_var(f"{axis.var}h"), axis.extent // period, 0, axis.dst * period)
        low = Axis(ex.index_var(f"{axis.var}l"), period, 0, axis.dst)
        return self._with(axis, (high, low), period * high.var + low.var)
