"""Guess shorter runs that may equal a run of ops. Nothing here is trusted: each guess is proved.

Guesses are read off the run's normal form, and come plainest first, so that two pads become a pad
rather than a transform.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from layoutir.arith import expr as ex
from layoutir.arith import poly as po
from layoutir.arith.conditions import Test, normal_test
from layoutir.arith.domain import Domain
from layoutir.arith.expr import TRUE, Expr
from layoutir.arith.poly import Poly
from layoutir.arith.printing import axis_names
from layoutir.arith.search import find
from layoutir.arith.sizes import Shape, Size, same_shape, tidy_size
from layoutir.caching import cached_property
from layoutir.errors import LayoutError
from layoutir.ir import ops
from layoutir.ir.access import at, axes, cells_of
from layoutir.ir.chain import Chain
from layoutir.ir.deduction import Deducer
from layoutir.ir.index_map import IndexMap
from layoutir.ir.map_shape import extent_of
from layoutir.ir.normal_access import NormalAccess, normalise
from layoutir.ir.ops import Op
from layoutir.ir.placement import Side
from layoutir.ir.values import Value, undef

_MAX_MAP_DEPTH = 3
_MAX_MAP_ATOMS = 64


@dataclass(frozen=True)
class Line:
    """An input index `step * output[axis] + offset`, with no axis if it is constant."""

    axis: int | None
    step: int
    offset: Size


@dataclass(frozen=True)
class Run:
    ops: tuple[Op, ...]
    given: Expr

    @property
    def source(self) -> Shape:
        return self.ops[0].input_shape

    @property
    def target(self) -> Shape:
        return self.ops[-1].output_shape

    @cached_property
    def normal(self) -> NormalAccess:
        return normalise(self.source, [op.access for op in self.ops], self.given)

    @cached_property
    def fill(self) -> Value | None:
        """The value that a single op would have to pad with."""
        values = [value for _, value in self.normal.fills]
        return next((value for value in values if value is not undef), undef if values else None)

    @cached_property
    def landing(self) -> Side | None:
        """Which input cells survive, and where each lands."""
        total = Side(self.source, TRUE, axes(len(self.source)))
        for op in self.ops:
            landing = op.destinations
            if landing is None:
                return None
            total = total.through(landing).simplified(self.given)
        return total

    @cached_property
    def lines(self) -> list[Line] | None:
        """The read, if each input index follows at most one output index in a straight line."""
        if self.normal.index is None:
            return None
        lines = []
        for x in self.normal.index:
            weights, offset = x.by_varying_part()
            line = Line(None, 0, self.size(offset))
            for atom, weight in weights.items():
                if len(weights) > 1 or atom.op != "index" or not weight.is_const:
                    return None
                line = Line(axes(len(self.target)).index(atom.expr), weight.const, line.offset)
            lines.append(line)
        return lines

    def size(self, x: Poly | Size) -> Size:
        expression = x.to_expr() if isinstance(x, Poly) else x
        return tidy_size(Domain(given=self.given).scope().simplify(expression))


def _box(test: Test, run: Run, shape: Shape) -> list[tuple[Size, Size]] | None:
    """(start, stop) on each axis, if `test` is a box."""
    box: list[tuple[Size, Size]] = [(0, extent) for extent in shape]
    for part in test.parts if test.op == "and" else (test,):
        weights, rest = part.poly.by_varying_part()
        if part.op not in (">=", "==") or len(weights) != 1:
            return None
        ((atom, weight),) = weights.items()
        if atom.op != "index" or weight not in (po.ONE, -po.ONE):
            return None
        axis, edge = axes(len(shape)).index(atom.expr), (-rest * weight).to_expr()
        start, stop = box[axis]
        if part.op == "==" or weight == po.ONE:
            start = run.size(ex.maximum(start, edge))
        if part.op == "==" or weight != po.ONE:
            stop = run.size(ex.minimum(stop, edge + 1))
        box[axis] = start, stop
    return box


def as_nothing(run: Run) -> Iterator[list[Op]]:
    yield []


def without_ends(run: Run) -> Iterator[list[Op]]:
    """The first and last ops may cancel, or merge, across those between, if they commute."""
    if len(run.ops) > 2:
        first, *between, last = run.ops
        moved = Chain(run.source).extended(between)
        yield list(moved.ops)
        pair = moved.extended([first, last]).ops[-2:]
        for guess in _ONE_OP:
            with suppress(LayoutError):
                yield from ([*moved.ops, *found] for found in guess(Run(pair, run.given)))


def as_transpose(run: Run) -> Iterator[list[Op]]:
    if run.lines is not None and run.fill is None and len(run.source) == len(run.target):
        sources = {line.axis: position for position, line in enumerate(run.lines)}
        spare = (position for position, line in enumerate(run.lines) if line.axis is None)
        order = tuple(
            sources[a] if a in sources else next(spare, 0) for a in range(len(run.target))
        )
        yield [ops.Transpose(run.source, order)]


def as_flip(run: Run) -> Iterator[list[Op]]:
    if run.lines is not None and run.fill is None:
        yield [ops.Flip(run.source, tuple(k for k, line in enumerate(run.lines) if line.step < 0))]


def as_crop(run: Run) -> Iterator[list[Op]]:
    if run.lines is not None and run.fill is None:
        yield [ops.Crop(run.source, tuple(line.offset for line in run.lines), run.target)]


def as_reshape(run: Run) -> Iterator[list[Op]]:
    if run.fill is None:
        yield [ops.Reshape(run.source, run.target)]


def as_broadcast(run: Run) -> Iterator[list[Op]]:
    if run.fill is None:
        yield [ops.BroadcastTo(run.source, run.target)]


def as_slice(run: Run) -> Iterator[list[Op]]:
    if run.lines is None or run.fill is not None:
        return
    key: list[Size | ops.Span | None] = []
    done = 0
    for line in run.lines:
        if line.axis is None:
            key.append(line.offset)
        else:
            stop = run.size(
                line.offset + line.step * (run.target[line.axis] - 1) + (1 if line.step > 0 else -1)
            )
            key += [
                *[None] * (line.axis - done),
                ops.Span(line.offset, None if stop == -1 else stop, line.step),
            ]
            done = line.axis + 1
    yield [ops.Slice(run.source, (*key, *[None] * (len(run.target) - done)))]


def as_roll(run: Run) -> Iterator[list[Op]]:
    if run.fill is None and run.landing is not None and same_shape(run.source, run.target):
        origin = ex.substitute_all(run.landing.partner, at([0] * len(run.source)))
        shifts = {axis: size for axis, x in enumerate(origin) if (size := run.size(x)) != 0}
        yield [ops.Roll(run.source, tuple(shifts.values()), tuple(shifts))]


def as_pad(run: Run) -> Iterator[list[Op]]:
    modes = {op.mode for op in run.ops if isinstance(op, ops.Pad)}
    if len(run.source) != len(run.target):
        return
    if len(modes) == 1 and all(isinstance(op, ops.Pad) for op in run.ops) and run.fill is None:
        amounts = zip(*(op.paddings for op in run.ops if isinstance(op, ops.Pad)), strict=True)
        sums = tuple((sum(p[0] for p in axis), sum(p[1] for p in axis), 0) for axis in amounts)
        yield [ops.Pad(run.source, sums, None, modes.pop())]
    if run.fill is not None and run.landing is not None:
        rank = len(run.source)
        first, second = (ex.substitute_all(run.landing.partner, at([k] * rank)) for k in (0, 1))
        paddings = []
        for low, following, n, total in zip(first, second, run.source, run.target, strict=True):
            gap = 0 if n == 1 else run.size(following - low - 1)
            paddings.append((run.size(low), run.size(total - low - n - (n - 1) * gap), gap))
        yield [ops.Pad(run.source, tuple(paddings), run.fill)]


def index_map_for(
    outputs: Sequence[Expr], source: Shape, target: Shape, given: Expr
) -> IndexMap | None:
    """A map with these outputs and exactly this shape, if it is short and easy to invert."""
    forms = cells_of(source, given).scope().forms(outputs)
    atoms = {atom for x in forms for atom in x.atoms()}
    if len(atoms) > _MAX_MAP_ATOMS or any(atom.depth > _MAX_MAP_DEPTH for atom in atoms):
        return None
    domain, sized = cells_of(source), []
    for x, extent in zip(forms, target, strict=True):
        output = x.to_expr()
        if output.op == "const" and extent != output.leaf + 1 and source:
            # A constant cannot carry a `%`, so let it ride on an index.
            output = axes(len(source))[0] // source[0] + output
        sized.append(output if extent_of(output, domain) == extent else output % extent)
    if Deducer(cells_of(source, given), sized, axes(len(sized))).solve() is None:
        return None
    names = axis_names(len(source), [size.leaf for size in ex.variables(*sized, kind="size")])
    return IndexMap.from_exprs(names, ex.substitute_all(sized, at(names)))


def as_transform(run: Run) -> Iterator[list[Op]]:
    landing = run.landing
    if (
        landing is not None
        and find(ex.negate(landing.paired), cells_of(run.source, run.given)).is_empty
    ):
        mapping = index_map_for(landing.partner, run.source, run.target, run.given)
        if mapping is not None:
            yield [ops.Transform(run.source, mapping, run.fill)]
            if run.fill is None:
                # It may pad at sizes that the requirements rule out.
                yield [ops.Transform(run.source, mapping, undef)]


def as_inverse_transform(run: Run) -> Iterator[list[Op]]:
    if run.fill is None and run.normal.index is not None and run.landing is not None:
        outputs = [x.to_expr() for x in run.normal.index]
        mapping = index_map_for(outputs, run.target, run.source, run.given)
        if mapping is not None:
            yield [ops.InverseTransform(run.source, mapping, run.target)]


def as_crop_then_one(run: Run) -> Iterator[list[Op]]:
    yield from cropped_first(run) if len(run.ops) >= 3 else ()


def cropped_first(run: Run) -> Iterator[list[Op]]:
    """If the survivors form a box, crop to it first: what follows then drops nothing."""
    if run.landing is None or run.landing.paired == TRUE:
        return
    box = _box(
        normal_test(cells_of(run.source, run.given).scope(), run.landing.paired), run, run.source
    )
    if box is not None:
        starts, sizes = tuple(a for a, _ in box), tuple(run.size(b - a) for a, b in box)
        crop = ops.Crop(run.source, starts, sizes, undef)
        rest = Run((*crop.inverse(), *run.ops), run.given)
        for guess in (as_pad, as_transform):
            for replacement in guess(rest):
                yield [ops.Crop(run.source, starts, sizes), *replacement]


Guess = Callable[[Run], Iterator[list[Op]]]

_ONE_OP: tuple[Guess, ...] = (
    as_reshape,
    as_transpose,
    as_flip,
    as_crop,
    as_pad,
    as_roll,
    as_broadcast,
    as_slice,
    as_transform,
    as_inverse_transform,
)
GUESSES: tuple[Guess, ...] = (as_nothing, *_ONE_OP, without_ends, as_crop_then_one)
