"""A claim about chains, and the replay that every counterexample must pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr
from layoutir.arith.expr.evaluate import evaluate
from layoutir.arith.sizes import Shape, constant_shape, is_empty
from layoutir.arith.solvers.search import Point
from layoutir.errors import LayoutError, UndecidedError
from layoutir.ir import ops
from layoutir.ir.access import Cell, renamed
from layoutir.ir.chain import Chain
from layoutir.ir.dtypes import DType
from layoutir.ir.grain import Grain
from layoutir.ir.promises import Assumption
from layoutir.ir.signature import placeholders_of
from layoutir.ir.values import Value, undef
from layoutir.simplify.prove.cell_tracking import trace
from layoutir.simplify.prove.coverage import Coverage
from layoutir.simplify.prove.input_promises import Ledger, with_promises
from layoutir.simplify.prove.verdict import Counterexample
from layoutir.simplify.prove.witnesses import IndexValues


@dataclass(frozen=True)
class Equation:
    """`left` equals `right`. For an identity, `right` is an input, and may fill undefined cells."""

    left: Chain
    right: Chain
    when: Expr
    is_identity: bool
    coverage: Coverage
    grain: Grain | None = None
    written: tuple[Chain, Chain] | None = None
    """With a `grain`, the chains are these two, split."""

    @classmethod
    def of(
        cls,
        left: Chain,
        right: Chain | None,
        when: Expr,
        allow_zero: Any,
        is_identity: bool = False,
    ) -> Equation:
        """With no `right`, the claim is that `left` gives back its first input."""
        other = left.start if right is None else right
        if other.name != left.name:
            # Both sides must start on one tensor.
            other = left.start.extended([ops.Instead(left.input_shape, (other,))])
        sizes = ex.variables(*left.sizes, *other.sizes, when)
        coverage = Coverage.of(sizes, when, allow_zero)
        return cls(left, other, when, is_identity or right is None, coverage)

    @property
    def has_several_inputs(self) -> bool:
        return len({*self.left.inputs, *self.right.inputs}) > 1

    @property
    def sizes(self) -> tuple[Expr, ...]:
        return self.coverage.sizes

    @property
    def given(self) -> Expr:
        """The sizes that the claim is about, and at which its chains are valid."""
        return ex.all_of([self.coverage.condition, self.when, self.requirement])

    @property
    def requirement(self) -> Expr:
        return ex.all_of([self.left.requirement, self.right.requirement])

    @property
    def shapes_agree(self) -> Expr:
        a, b = self.left, self.right
        pairs = [*_shared_inputs(a, b).values(), (a.output_shape, b.output_shape)]
        if any(len(first) != len(second) for first, second in pairs):
            return ex.FALSE
        shapes = ex.all_of(ex.all_equal(*pair) for pair in pairs)
        return ex.all_of([shapes, *_same_ranges(a, b).values()])

    def replay(
        self, point: Point, index: Sequence[int] | None, ledgers: Sequence[Ledger] = ()
    ) -> Counterexample | None:
        """The counterexample at these sizes and this cell, if the original ops bear it out."""
        values = {size: point.get(size, 1) for size in self.sizes}
        sizes = {size.leaf: value for size, value in values.items()}
        if not evaluate(ex.all_of([self.coverage.condition, self.when]), values):
            return None
        try:
            written = (
                [x.with_sizes(values) for x in self.written if self.grain] if self.written else []
            )
            left, right = self.left.with_sizes(values), self.right.with_sizes(values)
        except UndecidedError:
            return None
        except LayoutError as error:
            if 0 in values.values():
                # Such sizes are left out of a claim.
                return None
            return Counterexample(sizes, None, f"an op is invalid: {error.__cause__ or error}")
        shown = written or [left, right]
        for name, (a, b) in _shared_inputs(*shown).items():
            if a != b:
                which = f" as `{name}`" * self.has_several_inputs
                text = f"the chains take different shapes{which}, {a} and {b}"
                return Counterexample(sizes, None, text)
        if left.output_shape != right.output_shape:
            a, b = (chain.output_shape for chain in shown)
            text = f"shape {b} becomes {a}" if self.is_identity else f"they give shapes {a} and {b}"
            return Counterexample(sizes, None, text)
        for name, same in _same_ranges(left, right).items():
            if not same:
                first, second = (_range_text(c.signature.limits[name]) for c in (left, right))
                text = f"`{name}` may hold {first} in the first chain, but {second} in the second"
                return Counterexample(sizes, None, text)
        if index is None or not all(
            0 <= i < n for i, n in zip(index, left.output_shape, strict=True) if isinstance(n, int)
        ):
            return None
        if self.grain and self.grain.masks[1:]:
            # They differ in all variants of a piece or in none, and the first is the real one.
            index = (*index[:-1], 0)
        arrays = _index_values([left, right], point)
        tables: dict[Expr, Any] = {ex.table_var(name): array for name, array in arrays.items()}
        held = [renamed(trace(x.ops, index, tables), x.name, None) for x in (left, right)]
        known = [with_promises(x, ledgers, values) for x in held]
        if known[0] == known[1] or (self.is_identity and known[0] is undef):
            return None
        first, second = (self._describe(*pair) for pair in zip(held, known, strict=True))
        bit = self.grain.parted(index, shown[0].dtype)[1] if self.grain else 0
        index, bits, _ = self._place(index, shown[0].dtype)
        text = f"{bits}output cell {index} hold{'' if bits.startswith('bits') else 's'} {first}"
        text += (
            f" instead of {second}"
            if self.is_identity
            else f" in the first chain, but {second} in the second"
        )
        if chosen := [cell for array in arrays.values() for cell in array.described()]:
            text += f", if {', '.join(chosen)}"
        indices = {name: array.as_array() for name, array in arrays.items()}
        return Counterexample(sizes, index, text, indices, bit=bit)

    def _place(self, index: Sequence[int], dtype: DType) -> tuple[tuple[int, ...], str, int]:
        """The cell, which bits of it are meant if not all, and what they are XORed with."""
        if self.grain is None:
            return tuple(index), "", 0
        (cell, first, variant), width = self.grain.parted(index, dtype), self.grain.bits
        bits = f"bits {first} to {first + width - 1} of " if width > 1 else f"bit {first} of "
        return cell, bits * (width < dtype.bits), self.grain.masks[variant]

    def _dtype_of(self, source: str | None) -> DType:
        tensors = (x for chain in self.written or (self.left, self.right) for x in chain.tensors)
        return next(x.dtype for x in tensors if x.name == (source or self.left.name))

    def _describe(self, held: Cell | Value, known: Cell | Value) -> str:
        if not isinstance(held, Cell):
            return "an undefined value" if held is undef else f"the fill value {held}"
        stem = held.source or (self.left.name if self.has_several_inputs else "input")
        cell, bits, mask = self._place(held.index, self._dtype_of(held.source))
        name = f"{bits}{stem}[{', '.join(map(str, cell)) or '()'}]" + f" ^ {mask}" * (mask > 0)
        return name if held == known else f"{name} (promised to be {known})"

    def in_own_words(self, assumptions: Sequence[Assumption]) -> tuple[Assumption, ...]:
        """Those about the chains as they were written."""
        if (grain := self.grain) is None:
            return tuple(assumptions)
        return tuple(
            filter(None, (grain.as_written(x, self._dtype_of(x.source)) for x in assumptions))
        )


def _shared_inputs(a: Chain, b: Chain) -> dict[str, tuple[Shape, Shape]]:
    shared = (name for name in a.inputs if name in b.input_shapes)
    return {name: (a.input_shapes[name], b.input_shapes[name]) for name in shared}


def _same_ranges(a: Chain, b: Chain) -> dict[str, Expr]:
    """For each placeholder that both chains have, the condition that both take the same values."""
    conditions = {}
    for array in placeholders_of([*a.ops, *b.ops]):
        left, right = (chain.signature.limits.get(array.name) for chain in (a, b))
        if left is not None and right is not None:
            same = ex.all_equal(left, right) if len(left) == len(right) else ex.FALSE
            conditions[array.name] = ex.any_of([same, is_empty(array.shape)])
    return conditions


def _range_text(limits: Shape) -> str:
    return " and ".join(f"{-n} to {n - 1}" for n in limits) or "any value"


def _index_values(chains: Sequence[Chain], point: Mapping[Expr, Any]) -> dict[str, IndexValues]:
    return {
        array.name: IndexValues(
            array,
            constant_shape(chain.signature.limits[array.name], "a replay"),
            point.get(ex.table_var(array.name), {}),
        )
        for chain in chains
        for array in chain.indices
    }
