"""A schedule as TIR: two C entries, for a slice of the work and for all of it, and their body."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from layoutir.arith import expr as ex
from layoutir.arith.expr import FALSE, TRUE, Expr
from layoutir.arith.sizes import product
from layoutir.arith.solvers.domain import from_one
from layoutir.plan.boxes import Axis
from layoutir.plan.estimates import typical
from layoutir.runtime.arrangement import Arrangement
from layoutir.targets.c_text import identifier, sources
from layoutir.targets.hexagon.movers import Mover, longest
from layoutir.targets.hexagon.prefetch import FIELD, Prefetch, choose_prefetch
from layoutir.targets.hexagon.vectors import Corner, RowWriter, TileWriter
from layoutir.tir.emit import native
from layoutir.tir.emit.hvx_builder import MOST, HvxBuilder, Pointer
from layoutir.tir.emit.narrow_builder import cast

SLICE, SLICES = ex.size_var("work.slice"), ex.size_var("work.slices")
WIDEST_SCALAR = 8
_ENOUGH_TURNS = 8


def slice_name(name: str) -> str:
    return f"{name}_slice"


def module_of(
    arrangement: Arrangement, schedule: Sequence[Sequence[Mover]], name: str, is_embedded: bool
) -> Any:
    # No name in C has a dot.
    whole, sliced, body = (
        HvxBuilder(symbol, is_embedded) for symbol in (name, slice_name(name), f"{name}.body")
    )
    everything = (whole.fraction(k, 1) for k in (0, 1))
    whole.require_success(body.name, *_parameters(whole, arrangement), *everything)
    sliced.require_success(body.name, *_parameters(sliced, arrangement), *_share_of_slice(sliced))
    return native.module_of(
        [whole.function(), sliced.function(), _body(body, arrangement, schedule)]
    )


def _share_of_slice(f: HvxBuilder) -> list[Any]:
    for size in (SLICE, SLICES):
        f.word_param(size, identifier("size", size.leaf), (-MOST, MOST))
    f.require(ex.within(SLICE, 0, SLICES))
    for size, least in ((SLICE, 0), (SLICES, 1)):
        f.narrow(size, (least, MOST))
    return [f.fraction(k, SLICES) for k in (SLICE, SLICE + 1)]


def _parameters(f: HvxBuilder, arrangement: Arrangement) -> list[Any]:
    tables, chain = arrangement.tables, arrangement.chain
    found = list(map(f.pointer_param, sources(chain)))
    for array in tables.placeholders:
        found.append(f.pointer_param(identifier("index", array.name)))
        f.define_table(array.name, found[-1], tables.counts[array.name])
    found.append(f.pointer_param("dst"))
    for size in arrangement.parameters:
        found.append(f.word_param(size, identifier("size", size.leaf), (-MOST, MOST)))
        if size in chain.sizes:
            f.narrow(size, (0, MOST))
    return found


def _body(f: HvxBuilder, arrangement: Arrangement, schedule: Sequence[Sequence[Mover]]) -> Any:
    chain, itemsize = arrangement.chain, arrangement.itemsize
    (src, *others), origins = _parameters(f, arrangement), arrangement.origins
    buffers = {"src": Pointer(src), "dst": Pointer(others[len(origins) + len(chain.indices)])}
    for origin, other in zip(origins, others, strict=False):
        f.define_distance(origin, Pointer(src), Pointer(other))
    share = [f.fraction_param(name) for name in ("start", "stop")]
    for table, values in arrangement.tables.constants.items():
        f.constant_table(table, values)
    f.require(ex.all_of(ex.ge(n, 0) for n in chain.sizes))
    with f.when(ex.any_of(ex.eq(n, 0) for n in chain.output_shape)):
        f.leave()
    f.require(chain.requirement)
    f.require(ex.le(product([itemsize, *chain.output_shape]), MOST))
    rests = {side: f.misalignment(pointer) for side, pointer in buffers.items()}
    places = (*rests.values(), *origins)
    f.require(ex.all_of(ex.eq(x % min(itemsize, WIDEST_SCALAR), 0) for x in places))
    writer = _Writer(f, arrangement, buffers, share)
    if at_zero := arrangement.plan_at_zero:
        with f.when(ex.negate(from_one(*chain.sizes))):
            writer.move(Mover(at_zero.boxes[0], itemsize), set())
            f.leave()
    for size in chain.sizes:
        f.narrow(size, (1, MOST))
    for movers in schedule:
        box = movers[0].box
        with f.when(ex.all_of([box.when, *(ex.ge(axis.extent, 1) for axis in box.axes)])):
            f.remember(*box.formulas)
            f.first_of(list(_versions(writer, movers, rests)))
    return f.function()


def _versions(
    writer: _Writer, movers: Sequence[Mover], rests: dict[str, Expr]
) -> Iterator[tuple[Expr, Callable[[], None]]]:
    """The best mover comes twice: for buffers that turn out to be aligned, and for any."""
    best = movers[0]
    sides = {side: best.is_aligned(side) for side in rests if side == "dst" or best.box.reads}
    sides = {side: when for side, when in sides.items() if when != FALSE}
    if sides:
        when = ex.all_of([best.when, *sides.values(), *(ex.eq(rests[side], 0) for side in sides)])
        yield when, partial(writer.move, best, set(sides))
    for mover in movers:
        yield mover.when, partial(writer.move, mover, set())


class _Writer:
    """`share` is the two fractions between which this slice of the work lies."""

    def __init__(
        self,
        f: HvxBuilder,
        arrangement: Arrangement,
        buffers: dict[str, Pointer],
        share: Sequence[Any],
    ) -> None:
        self._reach = arrangement.reach
        self._f, self._src, self._dst, self._share = f, buffers["src"], buffers["dst"], share

    @contextmanager
    def _loops(self, mover: Mover) -> Iterator[None]:
        """Slices share the outermost loop that is long enough, or else the longest."""
        f, counts, prefetch = self._f, mover.counts, choose_prefetch(mover, self._reach(mover.box))
        # A symbolic loop may be long, even if it usually has a single turn.
        guesses = (n if isinstance(n, int) else max(typical(n), 2) for n in counts)
        turns = [min(n, _ENOUGH_TURNS) for n in guesses]
        shared = turns.index(max(turns)) if turns and max(turns) > 1 else None
        with ExitStack() as loops:
            if shared is None:
                loops.enter_context(f.when(f.is_zero(cast("int32", self._share[0]))))
            for level, (axis, size) in enumerate(zip(mover.box.axes, mover.sizes, strict=True)):
                share = self._share if level == shared else ()
                start = loops.enter_context(f.turns(axis.var.leaf, counts[level], share)) * size
                is_even = isinstance(axis.extent, int) and axis.extent % size == 0
                if not (is_even or size == 1 or mover.rows):
                    start = ex.minimum(start, axis.extent - size)
                f.name_index(axis.var, start, longest(axis) - 1)
                if prefetch and prefetch.level == level:
                    self._prefetch(axis, size, prefetch)
            yield

    def _prefetch(self, axis: Axis, size: int, prefetch: Prefetch) -> None:
        f, sides = self._f, (prefetch.stride, prefetch.width, prefetch.height)
        # The last turns fetch the last block again, which costs less than a branch.
        later = ex.minimum(axis.var + prefetch.cells_ahead, ex.maximum(axis.extent - size, 0))
        with f.when(ex.all_of(ex.within(n, 1, FIELD) for n in sides)):
            start = ex.substitute(prefetch.start, {axis.var: later})
            f.prefetch(f.moved(self._src, start), *sides)

    def move(self, mover: Mover, aligned: set[str]) -> None:
        f, box, tile = self._f, mover.box, mover.tile
        with self._loops(mover):
            dst = f.moved(self._dst, box.target, hidden=bool(tile))
            if tile is None and box.fields:
                f.store_fields(dst, self._src, box.fields)
                return
            if tile is None:
                cases = [(guard, partial(f.store_bytes, dst, data)) for guard, data in box.fills]

                def copy() -> None:
                    f.copy_cell(dst, f.moved(self._src, box.source), mover.itemsize)

                f.first_of([*cases, (TRUE, copy)])
                return
            terms = (*(axis.src * axis.var for axis in box.axes), *tile.detours)
            src = f.moved(self._src, sum(terms, ex.as_expr(box.src)), hidden=True)
            corners = Corner(src, "src" in aligned), Corner(dst, "dst" in aligned)
            writer = RowWriter if mover.rows else TileWriter
            networks = (*tile.fills, (TRUE, tile.network))
            f.first_of([(g, writer(f, mover, tile, n, *corners).write) for g, n in networks])
