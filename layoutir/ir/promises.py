"""Promises about what cells hold, and how they pull back to a chain's input."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from layoutir.arith import expr as ex
from layoutir.arith.expr import FALSE, TRUE, Expr, IntLike
from layoutir.arith.expr.evaluate import evaluate_on_grid
from layoutir.arith.normal.conditions import normal_test
from layoutir.arith.sizes import Shape, product, row_major_strides, tidy_size
from layoutir.arith.solvers.domain import Domain
from layoutir.arith.solvers.projection import exists
from layoutir.errors import LayoutError, UndecidedError
from layoutir.ir.access import Case, Read, at, axes, cells_of
from layoutir.ir.maps.reached_cells import image
from layoutir.ir.ops import BroadcastTo, Op, Pad
from layoutir.ir.region import Region
from layoutir.ir.values import Constant

_LONG_NODES = 200
_MOST_NODES = 1500
_FEW_CELLS = 1 << 14


@dataclass(frozen=True, repr=False)
class Assumption:
    """Every cell of `region` holds `value`."""

    region: Region
    value: Constant
    source: str | None = None
    """The input that it is about, in a chain that has several."""
    bitcast_to: str | None = None
    """If it is about parts of cells, the dtype that the input is cast to for `region`."""

    def __repr__(self) -> str:
        try:
            where = "everywhere" if self.region.condition == TRUE else f"where {self.region}"
        except LayoutError:
            where = "on cells whose formula is too long to print"
        tensor = f"`{self.source}`" if self.source else "the input"
        tensor += f", as {self.bitcast_to}," if self.bitcast_to else ""
        return f"{tensor} is {self.value} {where}"


Step = Op | Assumption


def promise_of(step: Step) -> Assumption | None:
    """What `step` promises about the tensor that it receives."""
    if isinstance(step, Assumption):
        return step
    kept = step.destinations if step.promise is not None else None
    if step.promise is None or kept is None:
        return None
    return Assumption(Region(step.input_shape, ex.negate(kept.paired)), step.promise)


def pull_back(
    promise: Assumption,
    ops: Sequence[Op],
    given: Expr = TRUE,
    fills: list[tuple[Op, Case]] | None = None,
) -> Assumption | None:
    """A promise about the result of `ops` as one about their input, or None if it says nothing.

    Each op that may fill promised cells itself is added to `fills`, with those cells and the value.
    That value may be a cell of another input; `promise_behind` says what is then promised of it.
    """
    shape, cells = promise.region.shape, promise.region.condition
    for op in (*reversed(ops), None):
        cells = _listed_if_long(cells, shape)
        cells = normal_test(cells_of(shape, given).scope(), cells).to_expr()
        if cells == FALSE or 0 in shape:
            return None
        if _node_count(cells) > _MOST_NODES:
            raise UndecidedError("a promise passes through too many ops that do not cancel")
        if op is not None:
            if fills is not None:
                own = op.access.regions()[:-1]
                fills += [(op, Case(ex.all_of([cells, c.guard]), c.result)) for c in own]
            shape, cells = op.input_shape, _cells_read_by(op, cells, given)
    return Assumption(Region(shape, cells), promise.value)


def promise_behind(op: Op, fill: Case, value: Constant, shape: Shape, given: Expr) -> Assumption:
    """That some cells of the result of `op` hold `value`, as a promise about what they read."""
    assert isinstance(fill.result, Read)
    cells = _cells_read(fill.result, fill.guard, op.output_shape, shape, given)
    cells = normal_test(cells_of(shape, given).scope(), cells).to_expr()
    return Assumption(Region(shape, cells), value, fill.result.source)


def _cells_read(read: Read, cells: Expr, output_shape: Shape, shape: Shape, given: Expr) -> Expr:
    own = axes(len(output_shape), "j")
    wanted, *index = ex.substitute_all([cells, *read.index], at(own))
    readers = Domain(own, output_shape, given)
    if ex.lookups(wanted, *index):
        return _gathered(index, wanted, readers, cells_of(shape, given))
    return image(tuple(index), wanted, readers, cells_of(shape, given)).cells


def _node_count(root: Expr) -> int:
    return sum(1 for _ in ex.walk(root))


def _listed_if_long(cells: Expr, shape: Shape) -> Expr:
    """Formulas multiply at each op that copies cells; on a small tensor, runs of cells do not."""
    count = product(shape)
    is_small = isinstance(count, int) and 0 < count <= _FEW_CELLS
    if not is_small or _node_count(cells) <= _LONG_NODES or ex.variables(cells, kind="size"):
        return cells
    mask = Region(shape, cells).mask()
    edges = np.flatnonzero(np.diff(mask.ravel(), prepend=False, append=False)).tolist()
    terms = zip(axes(mask.ndim), row_major_strides(mask.shape), strict=True)
    flat = sum(axis * stride for axis, stride in terms)
    runs = ex.any_of(ex.within(flat, a, b) for a, b in zip(edges[::2], edges[1::2], strict=True))
    return min(runs, cells, key=_node_count)


def _cells_read_by(op: Op, cells: Expr, given: Expr) -> Expr:
    """The input cells of `op` that land on `cells`."""
    landing = op.destinations
    if landing is not None:
        return ex.all_of([landing.paired, ex.substitute(cells, at(landing.partner))])
    last = op.access.regions()[-1]
    read = last.result
    assert isinstance(read, Read)
    if not isinstance(op, Pad | BroadcastTo):
        wanted = ex.all_of([cells, last.guard])
        return _cells_read(read, wanted, op.output_shape, op.input_shape, given)
    added = len(op.output_shape) - len(op.input_shape)
    outputs, (hidden,) = axes(len(op.output_shape)), axes(1, "j")
    shape = list(op.output_shape)
    # Such an op copies along each axis on its own, so the axes can be taken back one at a time.
    for k, axis in enumerate(outputs):
        source = read.index[k - added] if k >= added else axis
        spans: list[tuple[IntLike, IntLike]] = [(0, shape[k])]
        if k >= added and source == axis:
            continue
        shape[k] = op.input_shape[k - added] if k >= added else 1
        reached = []
        if isinstance(op, Pad):
            low, high, _ = op.paddings[k]
            reached.append(ex.substitute(cells, {axis: axis + low}))
            spans = [(0, low), (low + shape[k], high)]
        for start, count in spans:
            there, origin = ex.substitute_all([cells, source], {axis: start + hidden})
            lands = ex.all_of([there, ex.eq(origin, axis)]) if k >= added else there
            reached.append(
                exists(lands, cells_of(tuple(shape), given), Domain((hidden,), (count,)))
            )
        cells = ex.any_of(reached)
    return ex.substitute(cells, at([*[0] * added, *axes(len(op.input_shape))]))


def _gathered(index: Sequence[Expr], wanted: Expr, readers: Domain, cells: Domain) -> Expr:
    """The cells that a gather reads. A promise holds whatever its placeholders are filled with."""
    found = ex.lookups(wanted, *index)
    free = {node: ex.index_var(f"picked{k}") for k, node in enumerate(found)}
    roots = ex.fold([wanted, *index], lambda x, args: free[x] if x in free else ex.rebuild(x, args))
    tables = [node.leaf for node in found]
    if len({table.name for table in tables}) < len(tables):
        raise UndecidedError("a promise passes through a gather that reads one array twice")
    if any(table.values is not None for table in tables):
        (position, limit), used = found[0].args, ex.variables(*roots)
        own = {axis: n for axis, n in readers.items() if axis in ex.variables(position)}
        if (
            found[1:]
            or ex.variables(limit, position, *own.values(), kind="size")
            or own.keys() & used
        ):
            return exists(ex.all_of([wanted, ex.all_equal(index, cells.axes)]), cells, readers)
        grid = {axis: range(ex.as_expr(n).leaf) for axis, n in own.items()}
        values = np.unique(evaluate_on_grid(found, grid)[0])
        runs = np.split(values, np.flatnonzero(np.diff(values) > 1) + 1)
        among = ex.any_of(
            ex.within(free[found[0]], int(r[0]), int(r[-1]) + 1) for r in runs if r.size
        )
        roots[0] = ex.all_of([roots[0], among])
    loops = readers.joined(list(free.values()), [tidy_size(node.args[1]) for node in found])
    return image(tuple(roots[1:]), roots[0], loops, cells).cells


def merged(assumptions: Iterable[Assumption | None], given: Expr = TRUE) -> tuple[Assumption, ...]:
    """One assumption for each input and value, in order of appearance."""
    by_value: dict[tuple[Constant, str | None], list[Region]] = {}
    for assumption in assumptions:
        if assumption is not None:
            by_value.setdefault((assumption.value, assumption.source), []).append(assumption.region)
    result = []
    for (value, source), regions in by_value.items():
        shape, cells = regions[0].shape, ex.any_of(region.condition for region in regions)
        if len(regions) > 1:
            cells = normal_test(cells_of(shape, given).scope(), cells).to_expr()
        result.append(Assumption(Region(shape, cells), value, source))
    return tuple(result)
