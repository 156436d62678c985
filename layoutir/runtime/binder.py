"""Bind a call: check its arrays, read its sizes off them, and say which code suits it."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.expr.evaluate import Evaluator, evaluate
from layoutir.arith.sizes import constant_shape, row_major_strides
from layoutir.caching import Cache, cached_property
from layoutir.errors import LayoutError
from layoutir.ir.chain import Chain
from layoutir.ir.dtypes import DType
from layoutir.ir.signature import Signature, known_sizes
from layoutir.plan import Box
from layoutir.plan.in_place import check_in_place
from layoutir.runtime import arrays, overlaps
from layoutir.runtime.arrangement import Arrangement, Ints
from layoutir.runtime.arrays import Cells
from layoutir.runtime.specialising import LARGE_CELLS, MOST_CODES, is_due
from layoutir.runtime.strides import canonical, pattern

# An array's shape and strides.
_Strided = tuple[Ints, Ints]


@dataclass(frozen=True)
class Bound:
    """What follows from a call's shapes, strides and sizes, wherever its arrays lie."""

    arrangement: Arrangement
    values: dict[Expr, int]
    """Those of the chain's sizes, and of the arrangement's parameters."""
    shape: Ints
    clashes: tuple[range, ...] = ()
    """For each input, the distances from it to `out` at which the bytes that they span overlap."""
    is_provisional: bool = False
    """Whether the same arrays should get faster code if they keep coming."""

    @property
    def parameters(self) -> list[int]:
        return [self.values[name] for name in self.arrangement.parameters]


def check_out(out: Cells, shape: Ints | None = None) -> None:
    if shape is not None and out.shape != shape:
        raise LayoutError(f"`out` has shape {out.shape}, but the result has {shape}")
    if not out.writable:
        raise LayoutError("`out` is read-only; pass a writable array, or leave it out")
    if overlaps.overlaps_itself(out.shape, out.strides, DType(out.dtype).itemsize):
        raise LayoutError("cells of `out` may share memory with each other; use another array")


def check_apart(out: Cells, others: Iterable[tuple[str, Cells]]) -> None:
    """Each of the others comes with its role in the call."""
    for role, other in others:
        if overlaps.overlap(other, out):
            raise LayoutError(
                f"`out` overlaps {role}, which would be overwritten; use another array"
            )


def shortest_axes(signature: Signature, values: Mapping[Expr, int]) -> list[int | None]:
    """For each index array, the shortest axis that it indexes; None if its values are clamped."""
    return [
        min((evaluate(ex.as_expr(limit), values) for limit in limits), default=None)
        for limits in signature.limits.values()
    ]


def are_in_range(table: Any, extent: int) -> bool:
    if 0 in table.shape:
        return True
    low, high = table.aminmax() if hasattr(table, "aminmax") else (table.min(), table.max())
    return bool(-extent <= low.item() and high.item() < extent)


def check_indices(signature: Signature, tables: Sequence[Any], values: Mapping[Expr, int]) -> None:
    """Arrays on a GPU come to the host only if one seems out of range."""
    for table, extent in zip(tables, shortest_axes(signature, values), strict=True):
        if extent is not None and not are_in_range(table, extent):
            signature.check_ranges(list(map(arrays.on_host, tables)), values)


class Binder:
    """Sizes that keep making rows of under `shortest_row` bytes get code of their own."""

    def __init__(self, chain: Chain, shortest_row: int = 0) -> None:
        self._chain, self._itemsize, self._shortest_row = chain, chain.dtype.itemsize, shortest_row
        self._itemsizes = [tensor.dtype.itemsize for tensor in (*chain.tensors, chain)]
        self.row_major = Arrangement.row_major(chain)
        self._shape_at = Evaluator([chain.requirement, *map(ex.as_expr, chain.output_shape)])
        self._costs = Cache[Hashable, Any](MOST_CODES)

    def sizes(
        self, shapes: Sequence[Ints], sizes: Mapping[str, int] | None
    ) -> tuple[dict[Expr, int], Ints]:
        """The value of each size, and the output's shape, from those of inputs and index arrays."""
        values = self._chain.signature.bind(shapes[0], shapes[1:], sizes)
        return values, self._shape(values)

    def _shape(self, values: Mapping[Expr, int]) -> Ints:
        with suppress(LayoutError):
            allowed, *shape = self._shape_at.at(values)
            if allowed:
                return tuple(shape)
        # This names the op that fails, unless the requirement was only too strict.
        return constant_shape(self._chain.with_sizes(values).output_shape, "a kernel")

    def _dense(self, values: Mapping[Expr, int], shape: Ints) -> Arrangement:
        """With those sizes put into the chain at which its Plan would not hold."""
        if 0 in shape or (all(values.values()) and self._shape_at.at(values)[0]):
            return self.row_major
        chain = self._chain.with_sizes({size: 0 for size, n in values.items() if n == 0})
        # A symbolic map may require more than need be.
        is_allowed = evaluate(chain.requirement, values)
        return Arrangement.row_major(chain if is_allowed else chain.with_sizes(values))

    def bind_sizes(self, sizes: Mapping[str, int] | None) -> Bound:
        """A call on row-major arrays, known by its sizes alone."""
        values = known_sizes(self._chain.sizes, sizes)
        if missing := [size.leaf for size in self._chain.sizes if size not in values]:
            raise LayoutError(f"the chain is symbolic; pass sizes={{{missing[0]!r}: ...}}")
        shape = self._shape(values)
        return Bound(self._dense(values, shape), values, shape)

    def bind(
        self,
        inputs: Sequence[Cells],
        tables: Sequence[Cells],
        out: Cells | None,
        sizes: Mapping[str, int] | None,
        updated: int | None,
    ) -> Bound:
        """`updated` is the number of the input that `out` is."""
        values, shape = self.sizes([x.shape for x in (*inputs, *tables)], sizes)
        dense, itemsize = self._dense(values, shape), self._itemsize
        out_strides, clashes = row_major_strides(shape, itemsize), tuple[range, ...]()
        if out is not None:
            check_out(out, shape)
            out_strides = canonical(shape, out.strides, itemsize)
            clashes = tuple(overlaps.clash(x, out) for x in inputs)
        if 0 in shape:
            return Bound(dense, values, shape, clashes)
        if updated is not None:
            check_in_place(dense.chain, updated)
            dense = replace(dense, updated=updated)
        pairs = zip(inputs, self._itemsizes, strict=False)
        layouts = [(x.shape, canonical(x.shape, x.strides, size)) for x, size in pairs]
        strides = tuple(stride for _, own in layouts for stride in own)
        if not dense.chain.sizes:
            exact = replace(dense, strides=strides, out_strides=out_strides)
            return Bound(exact, values, shape, clashes)
        values.update(zip(sum(self.row_major.any_strides, ()), strides + out_strides, strict=True))
        layouts.append((shape, out_strides))
        sized = zip(layouts, self._itemsizes, strict=True)
        if all(own == row_major_strides(extents, size) for (extents, own), size in sized):
            return self._bind_short_rows(Bound(dense, values, shape, clashes))
        return self._bind_views(Bound(dense, values, shape, clashes), layouts)

    @cached_property
    def _boxes(self) -> Sequence[Box]:
        return self.row_major.plan().boxes

    def _bind_short_rows(self, bound: Bound) -> Bound:
        """Symbolic code moves a row that is shorter than a vector a cell at a time."""
        chain, values, cells = self._chain, bound.values, math.prod(bound.shape)
        if cells < LARGE_CELLS or bound.arrangement != self.row_major:
            return bound

        def at_sizes(x: IntLike) -> int:
            return abs(int(evaluate(ex.as_expr(x), values)))

        # The Plan takes a while to make, and most calls do not need it.
        rows = [x for shape in (*chain.input_shapes.values(), bound.shape) for x in shape[-1:]]
        if min(map(at_sizes, rows)) * self._itemsize >= self._shortest_row:
            return bound
        short = {
            size: values[size]
            for axis in max(self._boxes, key=lambda box: at_sizes(box.cells)).axes
            for stride in (axis.src, axis.dst)
            if 0 < at_sizes(axis.extent * stride) < self._shortest_row
            for size in ex.variables(axis.extent)
        }
        if not short:
            return bound
        if not is_due(self._costs, frozenset(short.items()), cells):
            return replace(bound, is_provisional=True)
        return replace(bound, arrangement=Arrangement.row_major(chain.with_sizes(short)))

    def _bind_views(self, bound: Bound, layouts: Sequence[_Strided]) -> Bound:
        """Code for any strides, until this kind of view has earned its own."""
        chain, updated = bound.arrangement.chain, bound.arrangement.updated
        general = replace(bound, arrangement=Arrangement(chain, *self.row_major.any_strides))
        declared = enumerate(
            zip((*chain.input_shapes.values(), chain.output_shape), layouts, strict=True)
        )
        found = [pattern(shape, *x, self._itemsizes[k], f"array{k}") for k, (shape, x) in declared]
        if len(patterns := list(filter(None, found))) < len(layouts):
            if updated is not None:
                raise LayoutError("an update in place takes no view whose rows overlap; copy it")
            return general
        *sources, target = patterns
        strides = tuple(stride for formulas, _ in sources for stride in formulas)
        target = target if updated is None else sources[updated]
        special = Arrangement(chain, strides, target[0], updated)
        # The general code would write every cell of an input that is updated.
        if updated is None and not is_due(self._costs, special, math.prod(bound.shape)):
            return replace(general, is_provisional=True)
        gaps = {name: gap for _, own in patterns for name, gap in own.items()}
        return replace(bound, arrangement=special, values=bound.values | gaps)
