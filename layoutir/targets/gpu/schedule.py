"""The routes of a chain. Candidates are compared by counting what they would load and store."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from layoutir.arith import expr as ex
from layoutir.arith.expr import TRUE, Expr
from layoutir.arith.expr.evaluate import evaluate
from layoutir.arith.normal.conditions import normal_test
from layoutir.arith.normal.scope import Scope
from layoutir.arith.solvers.domain import from_one
from layoutir.errors import LayoutError
from layoutir.ir.maps.inversion import indicator
from layoutir.plan import Box, Plan
from layoutir.plan.estimates import typical
from layoutir.runtime.arrangement import Arrangement
from layoutir.runtime.index_tables import made_up_indices
from layoutir.targets.gpu import direct, fields
from layoutir.targets.gpu.counting import Sample, count
from layoutir.targets.gpu.program import (
    DST_ADDRESS,
    MOST_SHARED_BYTES,
    SRC_ADDRESS,
    WORD,
    GpuRoute,
    Part,
)
from layoutir.targets.gpu.tiling import through_shared_memory
from layoutir.targets.offload import aligned_origins

_WIDTHS = (16, 8, 4)
_ROUND_SIZE, _ODD_SIZE = 192, 251
_FEW_BLOCKS = 6
_MOST_BOXES = 8
_GOOD, _POOR = 0.95, 0.55
# Shared memory and narrow accesses cost instructions, and must save this much to be worth them.
_MARGIN = 1.04
_ALIGNED = {SRC_ADDRESS: 0, DST_ADDRESS: 0}


def _merit(parts: tuple[Part, ...], sample: Sample) -> float:
    traffic = count(parts, sample)
    return traffic.load_efficiency * traffic.store_efficiency


def _merit_of_tiles(sample: Sample, part: Part) -> float:
    """Past one access a word, instructions are what limits the speed."""
    return _merit((part,), sample) / max(WORD * fields.transfers_per_byte(part), 1)


class _Scheduler:
    def __init__(self, arrangement: Arrangement, most_shared_bytes: int) -> None:
        self._arrangement, self._itemsize = arrangement, arrangement.itemsize
        self._most_shared_bytes = most_shared_bytes

    def _on_sizes(self, part: Part) -> Expr:
        return ex.substitute(part.when, _ALIGNED | aligned_origins(self._arrangement))

    def _sample(self, size: int) -> Sample:
        sizes = dict.fromkeys(self._arrangement.parameters, size)
        sizes |= aligned_origins(self._arrangement)
        return Sample(sizes | made_up_indices(self._arrangement.tables, sizes), _FEW_BLOCKS)

    def best(self, box: Box, hopeful: bool) -> Part:
        """If `hopeful`, the best for round sizes, which may not serve others."""
        itemsize, sample = self._itemsize, self._sample(_ROUND_SIZE if hopeful else _ODD_SIZE)

        def serves(part: Part) -> bool:
            return self._on_sizes(part) == TRUE or (
                hopeful and evaluate(self._on_sizes(part), sample.values)
            )

        if box.fields:
            found = [part for part in fields.by_tiles(box) if serves(part)]
            return max(found, key=partial(_merit_of_tiles, sample), default=fields.by_formula(box))
        options = [direct.by_vectors(box, itemsize, w) for w in _WIDTHS if w >= max(itemsize, WORD)]
        options += [direct.by_words(box, itemsize), direct.by_cells(box, itemsize)]
        plain = next(part for part in options if part and serves(part))
        merit = _merit((plain,), sample)
        is_narrow = itemsize < WORD and plain is not options[0] and plain in options[-2:]
        if (merit >= _GOOD and not is_narrow) or not (reach := self._arrangement.reach(box)):
            return plain
        tiled = through_shared_memory(
            box, itemsize, reach, sample, hopeful, self._most_shared_bytes
        )
        margin = 1 / _MARGIN if is_narrow else _MARGIN
        return (
            tiled
            if tiled and serves(tiled) and _merit((tiled,), sample) > margin * merit
            else plain
        )

    def routes(self, box: Box) -> list[GpuRoute]:
        first = self.best(box, hopeful=True)
        others = [] if self._on_sizes(first) == TRUE else [self.best(box, hopeful=False)]
        return [GpuRoute((part,)) for part in (first, *others)]

    def with_cuts(self, whole: GpuRoute) -> tuple[Plan, GpuRoute] | None:
        """Cuts may take a formula off the fastest axis, as they do for a roll."""
        given, sample = self._arrangement, self._sample(1)
        # Shared memory takes a box only if it reads one input.
        enough = _GOOD if given.origins else _POOR
        if given.parameters or (merit := _merit(whole.parts, sample)) >= enough:
            return None
        plan = given.plan(_MOST_BOXES + len(given.origins))
        parts = tuple(self.best(box, hopeful=False) for box in plan.boxes if plan.boxes[1:])
        return (
            (plan, GpuRoute(parts)) if parts and _merit(parts, sample) > _MARGIN * merit else None
        )


def make_routes(
    arrangement: Arrangement, most_shared_bytes: int = MOST_SHARED_BYTES
) -> tuple[list[Plan], list[GpuRoute]]:
    """The last route takes any sizes, and any addresses that are multiples of the itemsize."""
    scheduler = _Scheduler(arrangement, most_shared_bytes)
    if arrangement.updated is not None:
        return _routes_in_place(arrangement, scheduler)
    (plans, routes), at_zero = _routes_from_one(arrangement, scheduler), arrangement.plan_at_zero
    if at_zero is None:
        return plans, routes
    usual = [replace(route, sizes=from_one(*arrangement.chain.sizes)) for route in routes]
    last = GpuRoute((direct.by_cells(at_zero.boxes[0], at_zero.itemsize),), least_size=0)
    return [at_zero, *plans], [*usual, last]


def _if_it_exists(box: Box, part: Part) -> Part:
    exists = indicator(normal_test(Scope(), box.when))
    return part if box.when == TRUE else replace(part, grid=(*part.grid, exists))


def _routes_of_fields(
    arrangement: Arrangement, scheduler: _Scheduler
) -> tuple[Plan, list[GpuRoute]]:
    """A tile takes no guard at run time, so ragged edges are cut off. There is no route for all."""
    plan = arrangement.plan(_MOST_BOXES + len(arrangement.origins))
    largest, routes = max(plan.boxes, key=lambda box: typical(box.cells)), list[GpuRoute]()
    edges = [(box, scheduler.best(box, hopeful=False)) for box in plan.boxes if box is not largest]
    for route in scheduler.routes(largest):
        parts = [(largest, route.parts[0]), *edges]
        routes.append(GpuRoute(tuple(_if_it_exists(*pair) for pair in parts)))
    return plan, routes


def _routes_in_place(
    arrangement: Arrangement, scheduler: _Scheduler
) -> tuple[list[Plan], list[GpuRoute]]:
    """Only cuts can leave cells out, so each box that changes is a part."""
    plan, itemsize = arrangement.plan(), arrangement.itemsize

    def widest(box: Box) -> Part:
        if not arrangement.parameters:
            return scheduler.best(box, hopeful=False)
        return direct.by_vectors(box, itemsize, _WIDTHS[0]) or direct.by_cells(box, itemsize)

    ways = (widest, lambda box: direct.by_cells(box, itemsize)) if plan.boxes else ()
    return [plan], [GpuRoute(tuple(_if_it_exists(x, way(x)) for x in plan.boxes)) for way in ways]


def _routes_from_one(
    arrangement: Arrangement, scheduler: _Scheduler
) -> tuple[list[Plan], list[GpuRoute]]:
    plan = arrangement.plan(1 if arrangement.has_free_strides else None, cuts=False)
    if not plan.boxes:
        return [plan], []
    last = GpuRoute((direct.by_cells(plan.boxes[0], plan.itemsize),))
    try:
        if plan.boxes[0].fields and not arrangement.has_free_strides:
            in_parts, routes = _routes_of_fields(arrangement, scheduler)
            return [plan, in_parts], [*routes, last]
        routes = [] if arrangement.has_free_strides else scheduler.routes(plan.boxes[0])
    except LayoutError:
        # The formulas have no value at the sizes that were tried, so nothing can be compared.
        if not arrangement.parameters:
            raise
        routes = []
    if routes and (cut := scheduler.with_cuts(routes[0])):
        return [plan, cut[0]], [cut[1], last]
    return [plan], routes if routes and routes[-1].parts[0].when == TRUE else [*routes, last]
