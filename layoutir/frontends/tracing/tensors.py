"""A traced tensor: a view of memory whose contents are a chain, so that writes reach every view."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from layoutir.arith import expr as ex
from layoutir.arith.sizes import product, same_shape
from layoutir.frontends.tracing import bitwise, constants, moves
from layoutir.frontends.tracing.branches import UntraceableError, current, need
from layoutir.ir import ops
from layoutir.ir.access import Read, at, axes, cells_of
from layoutir.ir.adjoints import spread
from layoutir.ir.chain import Chain
from layoutir.ir.ops import Op
from layoutir.ir.ops.base import Permutation
from layoutir.ir.ops.views import matching_groups
from layoutir.ir.spans import WHOLE, Span
from layoutir.simplify.minimize.recognition import Stage


class Result(enum.Enum):
    """How what a call gives is related to the memory of its first tensor."""

    VIEW = enum.auto()
    RESHAPED = enum.auto()
    """A view if the strides allow it."""
    CONTIGUOUS = enum.auto()
    """A view if the tensor is row-major, and else a row-major copy."""
    KEYED = enum.auto()
    """A view unless the key holds arrays."""
    COPY = enum.auto()
    """Its cells may lie in any order."""
    CLONE = enum.auto()
    """A copy that is row-major if the tensor is."""
    FRESH = enum.auto()
    """Row-major memory of its own."""


@dataclass(eq=False)
class Memory:
    contents: Chain | None
    """None once a write may or may not have changed it."""
    is_row_major: bool
    is_argument: bool = False
    kin: list[Memory] = field(default_factory=list)
    """Those that are this one at some sizes, and copies at others. They share the list."""


class Tensor:
    def __init__(self, memory: Memory, view: Sequence[Op] = ()) -> None:
        self.memory, self.view, self._branch = memory, tuple(view), current()
        need(self.chain.requirement)

    @property
    def chain(self) -> Chain:
        if self._branch is not current():
            raise UntraceableError("this tensor is left from another trace; do not cache it")
        if self.memory.contents is None:
            raise UntraceableError(
                "this tensor may have changed with a write into another, which a reshape or "
                "contiguous() gave either as a view or as a copy; write into an explicit copy"
            )
        return self.memory.contents.extended(self.view)

    def is_row_major(self, view: Sequence[Op] | None = None) -> bool:
        """False if it is not at all sizes, or that is not known."""
        return self.memory.is_row_major and all(
            map(_keeps_order, self.view if view is None else view)
        )

    def gave(self, result: Result, chain: Chain) -> Tensor:
        """The tensor that holds `chain`. For a view, that is this one's with further ops."""
        need(chain.stated_requirement)
        if result in (Result.COPY, Result.CLONE, Result.FRESH):
            return fresh(
                chain, result is Result.FRESH or (result is Result.CLONE and self.is_row_major())
            )
        view = (*self.view, *chain.ops[len(self.chain.ops) :])
        added = range(len(self.view), len(view))
        has_fills = any(view[k].access.cases[1:] for k in added)
        if has_fills or (result is Result.KEYED and not isinstance(view[-1], ops.Slice)):
            return fresh(chain, False)
        needs_order = [
            view[:k] for k in added if result is not Result.VIEW and _merges_axes(view[k])
        ]
        if not all(
            map(self.is_row_major, needs_order + [self.view] * (result is Result.CONTIGUOUS))
        ):
            return self.perhaps_copied(chain, result is Result.CONTIGUOUS)
        return Tensor(self.memory, view)

    def perhaps_copied(self, chain: Chain, is_row_major: bool) -> Tensor:
        kin = self.memory.kin
        kin += [self.memory, Memory(chain, is_row_major, kin=kin)]
        return Tensor(kin[-1])

    def as_other_dtype(self, dtype: Any) -> Tensor:
        """A view of the same bytes. After a write into either tensor, the other is not followed."""
        return self.perhaps_copied(bitwise.viewed(self.chain, dtype), self.is_row_major())

    def write(self, value: Any, last: Sequence[Op] = ()) -> None:
        """Into all its cells, or into those that the `last` ops select."""
        memory, view, shape = self.memory, (*self.view, *last), self.chain.extended(last).shape
        if memory.is_argument:
            raise UntraceableError("this writes into an argument; write into a copy of it")
        old: Any = memory.contents
        new = bitwise.converted(constants.from_constant(value, old.dtype), old.dtype)
        while new.ndim > len(shape):
            need(ex.eq(new.shape[0], 1), f"{new.shape} does not broadcast to {shape}")
            new = new[0]
        new = constants.stretched(new, shape)
        need(ex.all_of([new.requirement, *(op.requirement for op in last)]))
        for k in reversed(range(len(view))):
            new = _written(view[k], old.extended(view[:k]), new)
        for other in memory.kin:
            other.contents = None
        memory.contents = new

    def may_overlap(self, other: Tensor) -> bool:
        if self.memory is not other.memory or self.view == other.view:
            return self.memory is not other.memory and other.memory in self.memory.kin
        start = Chain(self.memory.contents.shape)  # type: ignore[union-attr]
        a, b = (start.extended(x.view) for x in (self, other))
        here, there = (x.access.cases[-1].result for x in (a, b))
        assert isinstance(here, Read) and isinstance(there, Read)
        own = axes(b.ndim, "j")
        meet = ex.all_equal(here.index, ex.substitute_all(there.index, at(own)))
        return not current().implies(ex.negate(meet), cells_of(a.shape).joined(own, b.shape))


def fresh(chain: Chain, is_row_major: bool = True) -> Tensor:
    return Tensor(Memory(chain, is_row_major))


def _keeps_order(op: Op) -> bool:
    if isinstance(op, ops.Slice):
        entries = [e for e in op.key if e is not None]
        first = next((k for k, e in enumerate(entries) if isinstance(e, Span)), None)
        return first is None or (entries[first].step == 1 and set(entries[first + 1 :]) <= {WHOLE})  # type: ignore[union-attr]
    if isinstance(op, ops.Transpose):
        order = [axis for axis in op.axes if op.input_shape[axis] != 1]
        return order == sorted(order)
    return isinstance(op, ops.Reshape)


def _merges_axes(op: Op) -> bool:
    groups = matching_groups(op.input_shape, op.output_shape) if isinstance(op, ops.Reshape) else ()
    return any(sum(op.input_shape[k] != 1 for k in old) > 1 for old, _ in groups)


def _written(op: Op, old: Chain, new: Chain) -> Chain:
    """`old`, with `new` in the cells that `op` selects."""
    if isinstance(op, Permutation):
        return new.extended(op.inverse())
    keeps_all = same_shape((product(op.input_shape),), (product(op.output_shape),))
    if isinstance(op, ops.BroadcastTo) and keeps_all:
        return new.reshape(old.shape)
    if isinstance(op, ops.Slice) and all(
        type(e.step) is int for e in op.key if isinstance(e, Span)
    ):
        if keeps_all and _keeps_order(op):
            return new.reshape(old.shape)
        if (value := constants.only_value(old)) is not None:
            # Proofs and kernels find a pad easier than a scatter.
            return spread(op, new, value)
    if isinstance(op, ops.Slice | ops.Index):
        return old.extended([ops.Scatter(old.shape, (new,), **op.arguments())])
    read = op.access.cases[-1].result
    assert isinstance(read, Read)
    index = op.index_map.map_indices(axes(new.ndim)) if isinstance(op, ops.Reindex) else read.index
    stage = Stage(old.shape, new.shape, tuple(map(ex.as_expr, index)), (), current().known)
    if op.picks or (landing := stage.destinations) is None:
        raise UntraceableError("this write may reach one cell twice; write through a slice")
    return moves.selected(landing.paired, moves.reindexed(new, old.shape, landing.partner), old)
