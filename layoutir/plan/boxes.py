"""The data of a Plan. Every offset and stride is in bytes, and may be a formula in the sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.sizes import Shape, product, tidy_size
from layoutir.hooks import Drawn
from layoutir.ir.access import axes
from layoutir.plan.choices import FEW_GUARDS, extremes

# The fill of an operand's cells whose values are not used.
ANY_BYTES = b""


def output_axes(rank: int) -> tuple[Expr, ...]:
    """The variables of `Axis.position`."""
    return axes(rank, "o")


@dataclass(frozen=True)
class Axis:
    var: Expr
    extent: IntLike
    src: IntLike
    dst: IntLike
    position: IntLike = 0
    """The value of `var` at an index of the output. No kernel uses it."""


@dataclass(frozen=True)
class Field:
    """So many bits, `width`, from bit `at` of an output byte. They hold a fill of `box`, or else
    those from bit `place` of the byte that it reads, XORed with `flip`.
    """

    at: int
    width: int
    box: Box
    place: Expr
    flip: Expr

    def __str__(self) -> str:
        flip = "" if self.flip == ex.as_expr(0) else f" ^ ({self.flip})"
        place = "" if self.place == ex.as_expr(0) else f" >> ({self.place})"
        return f"bits {self.at} to {self.at + self.width - 1}: {self.box.value_text(place + flip)}"


@dataclass(frozen=True)
class Box:
    """Output cells at `dst + sum(axis.dst * index)`; the axes come slowest first.

    A cell holds the bytes of the first of `fills` whose guard it meets. Otherwise it is read at
    `src + sum(axis.src * index) + sum(detours)`. Most boxes have no detour, and no guard but True.
    """

    axes: tuple[Axis, ...]
    src: IntLike
    dst: IntLike
    detours: tuple[Expr, ...] = ()
    fills: tuple[tuple[Expr, bytes], ...] = ()
    index: tuple[Expr, ...] = ()
    """The output's index at a cell of the box. No kernel uses it."""
    when: Expr = ex.TRUE
    """At sizes that do not meet this, the box has no cells."""
    operands: tuple[Box, ...] = ()
    """In a joint Plan, the same cells as they are read from each operand."""
    fields: tuple[Field, ...] = ()
    """If there are any, each cell is a byte made of these. The box's own source is that of one."""

    @property
    def cells(self) -> IntLike:
        return product(axis.extent for axis in self.axes)

    @property
    def reads(self) -> bool:
        if self.fields:
            return any(field.box.reads for field in self.fields)
        return all(guard != ex.TRUE for guard, _ in self.fills)

    @property
    def source(self) -> Expr:
        terms = [*(axis.src * axis.var for axis in self.axes if axis.src != 0), *self.detours]
        return sum(terms, ex.as_expr(self.src))

    @property
    def target(self) -> Expr:
        return sum((axis.dst * axis.var for axis in self.axes), ex.as_expr(self.dst))

    @property
    def formulas(self) -> list[Expr]:
        """Everything that a kernel computes for this box; of many guards, the extremes."""
        extents = (ex.as_expr(axis.extent) for axis in self.axes)
        guards = [guard for guard, _ in self.fills]
        guards = extremes(guards) if len(guards) > FEW_GUARDS else guards
        own = [self.when, *extents, self.source, self.target, *guards]
        own += [x for field in self.fields for x in (*field.box.formulas, field.place, field.flip)]
        return [*own, *(formula for operand in self.operands for formula in operand.formulas)]

    def position(self, index: Sequence[Expr]) -> tuple[Expr, ...]:
        """The value of each axis at the output's cell `index`."""
        positions = [ex.as_expr(axis.position) for axis in self.axes]
        return ex.substitute_all(positions, dict(zip(output_axes(len(index)), index, strict=True)))

    def holds(self, index: Sequence[Expr]) -> Expr:
        """The condition for the box to write the output's cell at `index`."""
        position, extents = self.position(index), [axis.extent for axis in self.axes]
        back = ex.substitute_all(
            self.index, {a.var: p for a, p in zip(self.axes, position, strict=True)}
        )
        return ex.all_of([self.when, ex.inside(position, extents), ex.all_equal(back, index)])

    def part(self, number: int, start: int, stop: int) -> Box:
        """Its cells from `start` to `stop` along an axis that no detour, guard or field names."""
        axis = self.axes[number]
        own = replace(axis, extent=stop - start, position=axis.position - start)
        return replace(
            self,
            axes=(*self.axes[:number], own, *self.axes[number + 1 :]),
            src=self.src + start * axis.src,
            dst=self.dst + start * axis.dst,
            index=ex.substitute_all(self.index, {axis.var: axis.var + start}),
        )

    def with_sizes(self, values: Mapping[Expr, int]) -> Box:
        """The same box where some sizes have these values, less the axes of one cell."""

        def size(x: IntLike) -> IntLike:
            return tidy_size(ex.substitute(ex.as_expr(x), values))

        gone = {axis.var: 0 for axis in self.axes if size(axis.extent) == 1}
        table = {**values, **gone}
        kept = [
            replace(
                axis,
                extent=size(axis.extent),
                src=size(axis.src),
                dst=size(axis.dst),
                position=ex.substitute(ex.as_expr(axis.position), values),
            )
            for axis in self.axes
            if axis.var not in gone
        ]
        return Box(
            tuple(kept),
            size(self.src),
            size(self.dst),
            ex.substitute_all(self.detours, table),
            tuple((ex.substitute(guard, table), data) for guard, data in self.fills),
            ex.substitute_all(self.index, table),
            ex.substitute(self.when, values),
            fields=tuple(
                Field(x.at, x.width, x.box.with_sizes(values), *ex.substitute_all(own, table))
                for x in self.fields
                for own in [[x.place, x.flip]]
            ),
        )

    def value_text(self, then: str = "") -> str:
        """What a cell holds. `then` is said of one that is read."""
        cases = [
            f"0x{data[::-1].hex()}{'' if g == ex.TRUE else f' if {g}'}" for g, data in self.fills
        ]
        return " else ".join(cases + [f"src[{self.source}]{then}"] * self.reads)

    def __str__(self) -> str:
        loops = ", ".join(f"{axis.var} < {axis.extent}" for axis in self.axes) or "one cell"
        loops += "" if self.when == ex.TRUE else f", if {self.when}"
        value = "; ".join(map(str, self.fields)) or self.value_text()
        return f"{loops}: dst[{self.target}] = {value}"


@dataclass(frozen=True)
class Plan(Drawn):
    """Boxes that hold each cell of the output exactly once, for arrays with these strides.

    It holds at the sizes that meet `given`: usually those from 1 at which the chain is valid.
    """

    itemsize: int
    boxes: tuple[Box, ...]
    strides: Shape = ()
    out_strides: Shape = ()
    output_shape: Shape = ()
    read_per_cell: int | None = None
    """How many bytes are read for each cell of the output, if not as many as are written."""
    given: Expr = ex.TRUE
    unchanged: tuple[Box, ...] = ()
    """The rest of the output, if it is an input whose cells there are right as they are."""

    @property
    def written_cells(self) -> IntLike:
        return (
            sum(box.cells for box in self.boxes) if self.unchanged else product(self.output_shape)
        )

    @property
    def output_bytes(self) -> IntLike:
        return product([self.itemsize, self.written_cells])

    def __str__(self) -> str:
        return "\n".join(map(str, self.boxes))
