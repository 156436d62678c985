"""The data of a Plan. Every offset and stride is in bytes."""

from __future__ import annotations

import math
from dataclasses import dataclass

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr


@dataclass(frozen=True)
class Axis:
    var: Expr
    extent: int
    src: int
    dst: int


@dataclass(frozen=True)
class Box:
    """Output cells at `dst + sum(axis.dst * index)`; the axes come slowest first.

    A cell holds the bytes of the first of `fills` whose guard it meets. Otherwise it is read at
    `src + sum(axis.src * index) + sum(detours)`. Most boxes have no detour, and no guard but True.
    """

    axes: tuple[Axis, ...]
    src: int
    dst: int
    detours: tuple[Expr, ...] = ()
    fills: tuple[tuple[Expr, bytes], ...] = ()

    @property
    def cells(self) -> int:
        return math.prod(axis.extent for axis in self.axes)

    @property
    def reads(self) -> bool:
        return all(guard != ex.TRUE for guard, _ in self.fills)

    def __str__(self) -> str:
        def place(base: int, terms: list[Expr]) -> Expr:
            return sum(terms, ex.as_expr(base))

        loops = ", ".join(f"{axis.var} < {axis.extent}" for axis in self.axes) or "one cell"
        target = place(self.dst, [axis.dst * axis.var for axis in self.axes])
        source = place(self.src, [*(a.src * a.var for a in self.axes if a.src), *self.detours])
        cases = [
            f"0x{data[::-1].hex()}{'' if g == ex.TRUE else f' if {g}'}" for g, data in self.fills
        ]
        return f"{loops}: dst[{target}] = {' else '.join(cases + [f'src[{source}]'] * self.reads)}"


@dataclass(frozen=True)
class Plan:
    """Boxes that hold each cell of a row-major output exactly once."""

    itemsize: int
    boxes: tuple[Box, ...]

    @property
    def output_bytes(self) -> int:
        return self.itemsize * sum(box.cells for box in self.boxes)

    def __str__(self) -> str:
        return "\n".join(map(str, self.boxes))
