"""A map laid over one shape: a one-to-one pairing of logical cells with physical cells.

A physical cell holds data exactly if its inverse lies in the logical box and maps back to it. So
the padding predicate needs no analysis of its own, and is right whenever the inverse is.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

from layoutir.arith import expr as ex
from layoutir.arith.conditions import assume, normal_test, simplify_condition
from layoutir.arith.domain import Domain
from layoutir.arith.evaluate import Evaluator
from layoutir.arith.expr import FALSE, TRUE, Expr
from layoutir.arith.search import find
from layoutir.arith.sizes import Shape, divisors_are_valid, product, tidy_size
from layoutir.caching import cached_property
from layoutir.errors import LayoutError, UndecidedError
from layoutir.ir.access import at, axes, cells_of
from layoutir.ir.inversion import Inversion, invert
from layoutir.ir.map_shape import extent_of, stays_nonnegative


@dataclass(frozen=True)
class Side:
    """One tensor of a pairing: the cells where `paired` holds, and the `partner` of each."""

    shape: Shape
    paired: Expr
    partner: tuple[Expr, ...]

    @cached_property
    def evaluator(self) -> Evaluator:
        """Gives whether a cell is paired, and then its partner."""
        return Evaluator([self.paired, *self.partner])

    def through(self, other: Side) -> Side:
        paired, *partner = ex.substitute_all([other.paired, *other.partner], at(self.partner))
        return Side(self.shape, ex.all_of([self.paired, paired]), tuple(partner))

    def simplified(self, given: Expr) -> Side:
        """Equal on the paired cells; the partner of any other cell means nothing."""
        scope = cells_of(self.shape, given).scope()
        paired = normal_test(scope, self.paired)
        inside = scope.fork()
        assume(inside, paired)
        partner = tuple(x.to_expr() for x in inside.forms(self.partner))
        return Side(self.shape, paired.to_expr(), partner)


@dataclass(frozen=True)
class Placement:
    logical: Side
    physical: Side
    requirement: Expr

    def inverse(self) -> Placement:
        return Placement(self.physical, self.logical, self.requirement)

    def then(self, other: Placement) -> Placement:
        given = ex.all_of([self.requirement, other.requirement])
        logical = self.logical.through(other.logical).simplified(given)
        return Placement(logical, other.physical.through(self.physical).simplified(given), given)

    def has_unpaired(self, side: Side) -> bool:
        """Whether, at some size, `side` may have a cell without a partner."""
        if side.paired == TRUE:
            return False
        other = self.physical if side is self.logical else self.logical
        if other.paired == TRUE:
            surplus = ex.compare("!=", product(side.shape), product(other.shape))
            return not find(surplus, Domain(given=self.requirement)).is_empty
        return not find(ex.negate(side.paired), cells_of(side.shape, self.requirement)).is_empty


@lru_cache(maxsize=4096)
def analyse(outputs: tuple[Expr, ...], shape: Shape) -> tuple[Shape, Inversion]:
    """The physical shape of a formula over `axes`; an error if it is not a valid layout."""
    given = divisors_are_valid(*outputs)
    given = ex.all_of([given, stays_nonnegative(outputs, cells_of(shape, given))])
    given = simplify_condition(Domain().scope(), given)
    if given == FALSE:
        raise LayoutError("an output is negative at every size; add an offset")
    domain = cells_of(shape, given)
    physical = tuple(extent_of(output, domain) for output in outputs)
    inversion = invert(outputs, domain, physical)
    return physical, replace(inversion, requirement=ex.all_of([given, inversion.requirement]))


@lru_cache(maxsize=4096)
def place(outputs: tuple[Expr, ...], shape: Shape) -> Placement:
    physical, inversion = analyse(outputs, shape)
    if inversion.index is None:
        raise UndecidedError(
            "it is injective, but no formula for its inverse was found; "
            "write it as simpler maps joined with `then`"
        )
    given = inversion.requirement
    scope = cells_of(physical, given).scope()
    index = tuple(x.to_expr() for x in scope.forms(inversion.index))
    if tidy_size(product(physical) - product(shape)) == 0:
        # An injective map between boxes of one size leaves no cell out.
        paired = TRUE
    else:
        returns = ex.all_equal(ex.substitute_all(outputs, at(index)), axes(len(physical)))
        in_box = [ex.within(x, 0, extent) for x, extent in zip(index, shape, strict=True)]
        paired = ex.all_of([inversion.limits, returns, *in_box])
    paired = normal_test(scope, paired).to_expr()
    return Placement(Side(shape, TRUE, outputs), Side(physical, paired, index), given)
