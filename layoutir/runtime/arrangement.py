"""A chain with the strides of its input and output: what a piece of code is built for."""

from __future__ import annotations

from dataclasses import dataclass

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.sizes import Shape, constant_shape, dense_strides, product
from layoutir.caching import cached_property
from layoutir.ir.chain import Chain
from layoutir.plan import make_plan, verify_plan
from layoutir.plan.boxes import Box, Plan
from layoutir.plan.in_place import in_place
from layoutir.plan.inputs import input_strides, origins, strides_of_input
from layoutir.plan.planner import has_cells_at_zero, plan_from_zero
from layoutir.plan.units import unit_of
from layoutir.runtime import overlaps
from layoutir.runtime.index_tables import Tables
from layoutir.runtime.strides import free_strides

Ints = tuple[int, ...]


@dataclass(frozen=True)
class Arrangement:
    chain: Chain
    strides: Shape
    """Those of several inputs stand end to end."""
    out_strides: Shape
    updated: int | None = None
    """The number of the input that is also the output."""

    @staticmethod
    def row_major(chain: Chain) -> Arrangement:
        out_strides = dense_strides(chain.output_shape, chain.dtype.itemsize)
        return Arrangement(chain, input_strides(chain), out_strides)

    def plan(self, most_boxes: int | None = None, **options: bool) -> Plan:
        """The options are those of `make_plan`."""
        plan = make_plan(self.chain, self.strides, self.out_strides, most_boxes, **options)
        return plan if self.updated is None else in_place(plan, self.chain, self.updated)

    def verify(self, plan: Plan) -> None:
        verify_plan(plan, self.chain, self.updated or 0)

    @cached_property
    def itemsize(self) -> int:
        """That of its Plan."""
        return unit_of(self.chain).itemsize

    @cached_property
    def any_strides(self) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
        """Names for strides that come at the call, and may have any sign."""
        return free_strides(len(self.strides), "x"), free_strides(len(self.out_strides), "y")

    @property
    def has_free_strides(self) -> bool:
        return any(self.any_strides) and (self.strides, self.out_strides) == self.any_strides

    @cached_property
    def parameters(self) -> tuple[Expr, ...]:
        """What the code reads at each call."""
        return ex.variables(*self.chain.sizes, *self.strides, *self.out_strides)

    @cached_property
    def plan_at_zero(self) -> Plan | None:
        """For calls with a size of 0 and yet cells to write; None if there are no such calls."""
        if self.updated is not None or not has_cells_at_zero(self.chain, self.chain.sizes):
            return None
        return plan_from_zero(self.chain, self.strides, self.out_strides)

    @cached_property
    def tables(self) -> Tables:
        return Tables.of(self.chain.ops)

    @cached_property
    def origins(self) -> tuple[Expr, ...]:
        """How far after the first input each of the others starts. The code works them out."""
        return tuple(map(ex.as_expr, origins(self.chain)[1:]))

    def reach(self, box: Box) -> tuple[IntLike, IntLike] | None:
        """Where the bytes of the box's input start and stop. None if it reads several inputs, or
        a view with symbolic strides.
        """
        is_view = self.chain.sizes and self.strides != input_strides(self.chain)
        if is_view or not set(self.origins).isdisjoint(ex.variables(*box.detours)):
            return None
        starts, named = origins(self.chain), ex.variables(box.src)
        number = next((k for k, start in enumerate(starts) if start in named), 0)
        shape, itemsize = (x := self.chain.tensors[number]).shape, x.dtype.itemsize
        low, high = 0, product([itemsize, *shape])
        if not self.chain.sizes:
            own = shape, strides_of_input(self.chain, self.strides, number)
            extents, strides = (constant_shape(x, "a kernel") for x in own)
            low, high = overlaps.reach(extents, strides, itemsize)
        return starts[number] + low, starts[number] + high
