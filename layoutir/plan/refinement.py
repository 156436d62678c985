"""Split and cut a piece of the output until its source offset is affine and its guards decided.

The moves only rename cells, so whichever are chosen, the pieces tile the output and read the same
cells. The choice affects speed alone. A piece is empty at sizes that make an extent 0 or less.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.normal.conditions import ALWAYS, NEVER, Test, assume, normal_test
from layoutir.arith.normal.scope import Scope
from layoutir.arith.normal.sums import ONE, ZERO, Atom, Poly, constant, of_atom
from layoutir.plan.boxes import Axis
from layoutir.plan.estimates import typical, usual

# Irregularity within this many consecutive output bytes is left to shuffles, so that padding is
# written together with its data rather than by a second box over the same cache lines.
NARROW_BYTES = 256
_MOST_CROSSINGS = 4
_MOST_MIXED_ROWS = 2
_SHORT_SHIFT = 16
_MOST_PEELED = 12
_XOR_DIGIT, _XOR_RUN_BYTES = 16, 64

Fills = Sequence[tuple[Expr, bytes]]


def as_size(x: Poly) -> IntLike:
    return x.const if x.is_const else x.to_expr()


class Source(NamedTuple):
    """One input: the fills in order of priority, and the byte that any other cell is read at."""

    fills: Fills
    offset: Expr


class Reading(NamedTuple):
    """A `Source` in normal form."""

    fills: tuple[tuple[Test, bytes], ...]
    offset: Poly

    @classmethod
    def of(cls, scope: Scope, source: Source) -> Reading:
        reading, tests, offset = scope.fork(), [], source.offset
        for guard, data in source.fills:
            test = normal_test(reading, guard)
            if test != NEVER:
                tests.append((test, data))
            if test == ALWAYS:
                offset = ex.as_expr(0)
                if all(other == data for _, other in tests):
                    tests = tests[-1:]
                break
            assume(reading, test.negated())
        return cls(tuple(tests), reading.form(offset))

    def as_source(self) -> Source:
        return Source([(test.to_expr(), data) for test, data in self.fills], self.offset.to_expr())


def replaced_in(source: Source, table: Mapping[Expr, IntLike]) -> Source:
    offset, *guards = _replaced([source.offset, *(guard for guard, _ in source.fills)], table)
    return Source([(g, data) for g, (_, data) in zip(guards, source.fills, strict=True)], offset)


def _replaced(roots: Sequence[Expr], table: Mapping[Expr, IntLike]) -> list[Expr]:
    """As `substitute_all`, but for any node."""
    return ex.fold(
        roots, lambda x, args: ex.as_expr(table[x]) if x in table else ex.rebuild(x, args)
    )


@dataclass(frozen=True)
class Piece:
    axes: tuple[Axis, ...]
    index: tuple[Expr, ...]
    readings: tuple[Reading, ...]
    sizes: Scope
    """What holds of the sizes, given `when`, even if an extent is 0."""
    scope: Scope
    """What holds at each of its cells."""
    when: Expr = ex.TRUE
    cuts_narrow: bool = False
    """Whether even a narrow formula is cut, if it depends on sizes and so fits no shuffle."""
    cuts_always: bool = False
    """Whether any guard is cut, as with several inputs: no shuffle takes lanes from two."""

    @classmethod
    def of(
        cls, sizes: Scope, axes: Sequence[Axis], index: Sequence[Expr], sources: Sequence[Source]
    ) -> Piece:
        single = {axis.var: 0 for axis in axes if axis.extent == 1}
        kept, scope = tuple(axis for axis in axes if axis.var not in single), sizes.fork()
        scope.learn_axes({axis.var: axis.extent for axis in kept})
        readings = tuple(Reading.of(scope, replaced_in(source, single)) for source in sources)
        return cls(kept, ex.substitute_all(index, single), readings, sizes, scope)

    @property
    def cells(self) -> int:
        return math.prod(max(*usual(axis.extent)[:4], 1) for axis in self.axes)

    def refined(self, cuts: bool = True) -> list[Piece] | None:
        """Simpler pieces that tile this one, or None if no move helps."""
        tests = list(dict.fromkeys(test for reading in self.readings for test, _ in reading.fills))
        if max(len(reading.fills) for reading in self.readings) > _MOST_PEELED:
            if all(
                reading.fills[-1:] and reading.fills[-1][0] == ALWAYS for reading in self.readings
            ):
                return None
            # Each cut goes through all the fills, so only the data is cut out: from the inside.
            tests.reverse()
        comparisons = [leaf for test in tests for leaf in test.comparisons()]
        guards = [leaf.poly for leaf in comparisons]
        sums = [*guards, *(reading.offset for reading in self.readings)]
        atoms = dict.fromkeys(a for x in sums for a in x.atoms() if a.args and a.varies)
        if self.sizes.symbolic and self._has_long_rows([*guards, *map(of_atom, atoms)]):
            return None
        moves = [
            *(self._at_zero(leaf.poly, leaf.op != ">=", self.cuts_always) for leaf in comparisons),
            *map(self._for_atom, atoms),
        ]
        return next((pieces for move in moves for pieces in move if cuts or len(pieces) == 1), None)

    def _has_long_rows(self, formulas: Sequence[Poly]) -> bool:
        """Whether the formulas change only between long rows, and so cost next to nothing."""
        irregular = {atom.expr for x in formulas for atom in x.atoms()}
        weights = {
            atom.expr: w for atom, w in self.readings[-1].offset.by_varying_part()[0].items()
        }
        run = 0
        for axis in reversed(self.axes):
            if axis.var in irregular or weights.get(axis.var) != self.sizes.form(axis.dst):
                break
            run = typical(axis.dst) * typical(axis.extent)
        return run >= NARROW_BYTES

    def _usually(self, condition: Expr) -> bool:
        """Whether a condition on sizes is met at some usual sizes where the piece has cells."""
        parts = [condition, self.when, *(ex.ge(axis.extent, 1) for axis in self.axes)]
        return any(map(all, zip(*map(usual, parts), strict=True)))

    def _terms(self, x: Poly) -> list[tuple[Axis, Poly]]:
        """The axes of an affine sum, largest weight first; none if it is not affine."""
        by_var, weights = {axis.var: axis for axis in self.axes}, x.by_varying_part()[0]
        if any(atom.op != "index" for atom in weights):
            return []
        terms = [(by_var[atom.expr], weight) for atom, weight in weights.items()]
        return sorted(terms, key=lambda term: -abs(typical(as_size(term[1]))))

    def _extent(self, axis: Axis) -> Poly:
        return self.sizes.form(axis.extent)

    def _is_narrow(self, x: Poly) -> bool:
        is_symbolic = self.cuts_narrow and ex.variables(x.to_expr(), kind="size")
        if (self.cuts_always or is_symbolic) and self._terms(x):
            return False
        spans = (self.sizes.form(axis.dst) * self._extent(axis) for axis, _ in self._terms(x))
        return all(self.sizes.bounds(span)[1] <= NARROW_BYTES for span in spans)

    def _range(self, x: Poly) -> tuple[Poly, Poly] | None:
        """The least and the greatest value of an affine sum, as formulas in the sizes."""
        low = high = x.by_varying_part()[1]
        for axis, weight in self._terms(x):
            reach = weight * (self._extent(axis) - 1)
            if self.scope.is_nonnegative(weight):
                high += reach
            elif self.scope.is_nonnegative(-weight):
                low += reach
            else:
                return None
        return low, high

    def _for_atom(self, atom: Atom) -> Iterator[list[Piece]]:
        if atom.op in ("min", "max"):
            yield from self._at_zero(atom.args[0] - atom.args[1])
        if atom.op == "^":
            yield from self._by_low_bits(atom)
        if atom.op not in ("//", "%") or not self._terms(atom.args[0]):
            return
        x, divisor = atom.args
        if divisor.is_const and x.by_varying_part()[1].is_const:
            yield from self._by_period(x, divisor)
            low, high = self.scope.bounds(x)
            if high - low < math.inf:
                first = low // divisor.const
                if high // divisor.const - first <= _MOST_CROSSINGS:
                    yield from self._at_zero(x - divisor * (first + 1))
        elif self.sizes.is_positive(divisor):
            yield from self._by_symbolic_wrap(atom)

    def _by_low_bits(self, atom: Atom) -> Iterator[list[Piece]]:
        """`a ^ b` of two long axes, as an XOR of high digits, and one of low digits for a tile."""
        axes = [axis for axis in self.axes if Scope().form(axis.var) in atom.args]
        extents = [axis.extent for axis in axes if isinstance(axis.extent, int)]
        if len(atom.args) != 2 or len(extents) != 2 or math.prod(extents) <= _XOR_DIGIT**2:
            return
        digit = min(_XOR_DIGIT, _XOR_RUN_BYTES // max(typical(axes[1].dst), 1))
        if digit > 1 and math.gcd(*extents) % digit == 0:
            digits = {axis: self._digits(axis, constant(digit)) for axis in axes}
            table = {axis.var: digit * x.var + y.var for axis, (x, y) in digits.items()}
            high, low = (
                ex.binary("^", a.var, b.var) for a, b in zip(*digits.values(), strict=True)
            )
            table[atom.expr] = digit * high + low
            yield [
                self._rewritten(table, [x for axis in self.axes for x in digits.get(axis, [axis])])
            ]

    def _by_symbolic_wrap(self, atom: Atom) -> Iterator[list[Piece]]:
        (x, divisor), sizes = atom.args, self.sizes
        shift = x.by_varying_part()[1]
        turns_far = not shift.is_const or abs(shift.const) > _SHORT_SHIFT
        if turns_far and not sizes.is_below(shift, divisor) and len(self._terms(x)) == 1:
            # A roll by any amount wraps once, when the whole turns are taken out.
            small = sizes.apply(atom.op, x - shift + sizes.mod(shift, divisor), divisor)
            turns = sizes.div(shift, divisor) if atom.op == "//" else ZERO
            if atom not in small.atoms():
                yield [self._rewritten({atom.expr: (small + turns).to_expr()}, self.axes)]
        ends = self._range(x)
        if ends and not self._usually(ex.ge(as_size(ends[1] - ends[0]), as_size(divisor * 2))):
            for turn in (0, 1):
                yield from self._at_zero(x - divisor * turn, if_rare=True)
        yield from self._by_period(x, divisor)

    def _by_period(self, x: Poly, divisor: Poly) -> Iterator[list[Piece]]:
        """Split an axis at the period with which `x % divisor` repeats along it."""
        terms, shift, sizes = self._terms(x), x.by_varying_part()[1], self.sizes
        for axis, weight in terms:
            if weight.is_const and divisor.is_const:
                period: Poly | None = constant(
                    divisor.const // math.gcd(weight.const, divisor.const)
                )
            else:
                period = divisor.divided_by(weight) or (divisor if weight.is_const else None)
                period = period if period is None or sizes.is_positive(period) else -period
            extent = self._extent(axis)
            if period is None or period == ONE or not sizes.is_positive(period):
                continue
            if not self._usually(ex.ge(axis.extent, as_size(period * 2))):
                continue
            aligns = weight == ONE and len(terms) == 1 and shift.is_const and period.is_const
            if aligns and not self._is_narrow(x) and shift.const % period.const:
                yield self._cut(axis, constant(-shift.const % period.const))
            elif sizes.mod(extent, period) == ZERO:
                yield [self._split(axis, period)]
            elif not self._is_record():
                yield self._cut(axis, period * sizes.div(extent, period))

    def _is_record(self) -> bool:
        """Whether several sources meet in a few bytes, as a scale and its codes do, and all of the
        formulas are about those bytes. One tile then writes them, where a cut would leave gaps.
        """
        formulas = [test.to_expr() for reading in self.readings for test, _ in reading.fills]
        formulas += [a.expr for x in self.readings for a in x.offset.atoms() if a.args and a.varies]
        named = set(ex.variables(*formulas))
        spans = [axis.extent * axis.dst for axis in self.axes if axis.var in named]
        is_fixed = len(spans) == len(named) and not ex.lookups(*formulas, unknown=True)
        is_short = all(isinstance(span, int) and span <= NARROW_BYTES for span in spans)
        return len(self.readings) > 1 and is_fixed and is_short and not self.cuts_always

    def _at_zero(
        self, x: Poly, both_sides: bool = False, if_rare: bool = False
    ) -> Iterator[list[Piece]]:
        """Cut along the leading axis where x turns from negative to not (or from 0 to positive).

        With `if_rare`, even if that happens only at small sizes.
        """
        if self._is_narrow(x):
            return
        (axis, weight), sizes = self._terms(x)[0], self.sizes
        sign = 1 if sizes.is_positive(weight) else -1
        step, extent = weight * sign, self._extent(axis)
        for y in (x, x - 1) if both_sides else (x,):
            rest = (y if sign > 0 else -y - 1) - step * Scope().form(axis.var)
            ends = self._range(rest)
            if ends is None or not sizes.is_positive(step):
                continue
            # Rows before the first edge are negative throughout; from the second on, never.
            first, second = (-sizes.div(end, step) for end in reversed(ends))
            mixed = sizes.apply("min", second, extent) - sizes.apply("max", first, ZERO)
            few = self.scope.is_nonnegative(step * (_MOST_MIXED_ROWS - 1) + ends[0] - ends[1])
            if not (few or sizes.bounds(mixed)[1] <= _MOST_MIXED_ROWS):
                continue
            between = [sizes.apply("max", first, ZERO) + 1] if mixed == constant(2) else []
            for edge in (first, second, *between):
                never = any(map(self.scope.is_nonnegative, (-edge, edge - extent)))
                inside = ex.TRUE if if_rare else ex.within(as_size(edge), 1, axis.extent)
                if not never and self._usually(inside):
                    yield self._cut(axis, edge)

    def _rewritten(self, table: dict[Expr, Expr], axes: Sequence[Axis]) -> Piece:
        sources = [replaced_in(reading.as_source(), table) for reading in self.readings]
        piece = Piece.of(self.sizes, axes, _replaced(self.index, table), sources)
        return replace(
            piece, when=self.when, cuts_narrow=self.cuts_narrow, cuts_always=self.cuts_always
        )

    def _with(self, old: Axis, new: tuple[Axis, ...], value: Expr) -> Piece:
        place = self.axes.index(old)
        return self._rewritten(
            {old.var: value}, (*self.axes[:place], *new, *self.axes[place + 1 :])
        )

    def _cut(self, axis: Axis, at: Poly) -> list[Piece]:
        sizes, extent, pieces = self.sizes, self._extent(axis), []
        head = sizes.apply("min", at, extent)
        start = sizes.apply("max", at, ZERO)
        for first, count in ((ZERO, head), (start, sizes.tidy(extent - start))):
            if sizes.is_nonnegative(-count):
                continue
            piece, shift, extent_here = self, as_size(first), as_size(count)
            if not count.is_const and sizes.is_nonnegative(ONE - count):
                # One row or none, as the last tile of a ragged axis is.
                exists, known = ex.ge(extent_here, 1), sizes.fork()
                assume(known, normal_test(known, exists))
                piece = replace(self, sizes=known, when=ex.all_of([self.when, exists]))
                extent_here = 1
            part = replace(axis, extent=extent_here, position=axis.position - shift)
            pieces.append(piece._with(axis, (part,), axis.var + shift))
        return pieces

    def _split(self, axis: Axis, period: Poly) -> Piece:
        high, low = self._digits(axis, period)
        return self._with(axis, (high, low), as_size(period) * high.var + low.var)

    def _digits(self, axis: Axis, period: Poly) -> tuple[Axis, Axis]:
        count, size = as_size(self.sizes.div(self._extent(axis), period)), as_size(period)
        dst = as_size(self.sizes.form(axis.dst) * period)
        high = Axis(ex.index_var(f"{axis.var}h"), count, 0, dst, axis.position // size)
        low = Axis(ex.index_var(f"{axis.var}l"), size, 0, axis.dst, axis.position % size)
        return high, low
