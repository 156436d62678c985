"""The routes of a chain. Candidates are compared by counting what they would do."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace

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
from layoutir.targets.gpu.counting import Sample, Traffic, count
from layoutir.targets.gpu.divisions import with_short_dividends
from layoutir.targets.gpu.instructions import MOST_PER_BYTE
from layoutir.targets.gpu.interior import with_interior
from layoutir.targets.gpu.program import (
    DST_ADDRESS,
    MOST_SHARED_BYTES,
    SRC_ADDRESS,
    WORD,
    GpuRoute,
    Part,
)
from layoutir.targets.gpu.tiling import through_shared_memory
from layoutir.targets.gpu.window import through_window
from layoutir.targets.offload import aligned_origins

_WIDTHS = (16, 8, 4)
_ROUND_SIZE, _ODD_SIZE = 192, 251
_SMALLER_SIZES = (61, 13)
_FEW_BLOCKS = 6
_MOST_BOXES = 8
_GOOD, _POOR = 0.95, 0.55
# Shared memory and narrow accesses cost instructions, and must save this much to be worth them.
_MARGIN = 1.04
_ENOUGH_IN_FLIGHT = 24 << 10
# Code for the interior is worth its size from so many instructions a byte, and so many blocks.
_BUSY, _MANY_BLOCKS, _LARGE_SIZE = 5, 16, 1024
_ALIGNED = {SRC_ADDRESS: 0, DST_ADDRESS: 0}


def _merit(parts: tuple[Part, ...], sample: Sample) -> float:
    return _share_of_a_copy(parts, count(parts, sample, corners=False))


def _share_of_a_copy(parts: tuple[Part, ...], traffic: Traffic) -> float:
    """How much of a copy's speed the sectors, instructions and loads in flight leave."""
    issued = max(traffic.instructions_per_byte / MOST_PER_BYTE, 1)
    waiting = traffic.bytes_in_flight(max(part.shared_bytes for part in parts)) / _ENOUGH_IN_FLIGHT
    # This only breaks ties, since a block that mostly fills has little to wait for.
    pace = float(min(max(waiting, 0.5), 1) ** 0.05) / issued
    return traffic.load_efficiency * traffic.store_efficiency * pace


class _Scheduler:
    def __init__(self, arrangement: Arrangement, most_shared_bytes: int) -> None:
        self._arrangement, self._itemsize = arrangement, arrangement.itemsize
        self._most_shared_bytes = most_shared_bytes
        self._finished: dict[int, tuple[Part, Part]] = {}

    def _on_sizes(self, part: Part) -> Expr:
        return ex.substitute(part.when, _ALIGNED | aligned_origins(self._arrangement))

    def _sample(self, size: int, with_indices: bool = True) -> Sample:
        sizes = dict.fromkeys(self._arrangement.parameters, size)
        sizes |= aligned_origins(self._arrangement)
        tables = made_up_indices(self._arrangement.tables, sizes) if with_indices else {}
        return Sample(sizes | tables, _FEW_BLOCKS)

    def best(self, box: Box, hopeful: bool) -> Part:
        """If `hopeful`, the best for round sizes, which may not serve others."""
        size = _ROUND_SIZE if hopeful else _ODD_SIZE
        itemsize, sample = self._itemsize, self._sample(size)

        def serves(part: Part) -> bool:
            return self._on_sizes(part) == TRUE or (
                hopeful and evaluate(self._on_sizes(part), sample.values)
            )

        if box.fields:
            found = [part for part in fields.by_tiles(box) if serves(part)]
            return max(found, key=lambda x: _merit((x,), sample), default=fields.by_formula(box))
        options = [direct.by_vectors(box, itemsize, w) for w in _WIDTHS if w >= max(itemsize, WORD)]
        options += [direct.by_words(box, itemsize), direct.by_cells(box, itemsize)]
        plain = next(part for part in options if part and serves(part))
        merit = _merit((plain,), sample)
        is_narrow = itemsize < WORD and plain is not options[0] and plain in options[-2:]
        if (merit >= _GOOD and not is_narrow) or not (reach := self._arrangement.reach(box)):
            return plain
        others = [
            through_shared_memory(box, itemsize, reach, sample, hopeful, self._most_shared_bytes)
        ]
        if is_narrow and reach[0] == 0 and self._arrangement.parameters:
            others.append(through_window(box, itemsize, reach[1]))
        best, margin = plain, 1 / _MARGIN if is_narrow else _MARGIN
        for part in (x for x in others if x and serves(x)):
            within = self._sample(self._size_within(part, size))
            if (own := _merit((self.finished(part),), within) / margin) > merit:
                best, merit = part, own
        return best

    def _size_within(self, part: Part, wanted: int) -> int:
        """The size that is wanted, or a smaller one if that passes the part's limit."""
        sizes = (wanted, *_SMALLER_SIZES)
        return next((n for n in sizes if evaluate(part.limit, self._sample(n, False).values)), 1)

    def finished(self, part: Part) -> Part:
        if id(part) not in self._finished:
            self._finished[id(part)] = part, self._with_interior(part)
        return self._finished[id(part)][1]

    def _with_interior(self, part: Part) -> Part:
        """With a body for its interior, if instructions count or if loads wait for indices."""
        with suppress(LayoutError):
            large = self._sample(self._size_within(part, _LARGE_SIZE), with_indices=False)
            if self._arrangement.parameters or math.prod(large.extents(part.grid)) >= _MANY_BLOCKS:
                one = replace(self._sample(self._size_within(part, _ROUND_SIZE)), blocks=1)
                traffic = count([part], one, corners=False)
                if ex.lookups(*part.formulas) or traffic.instructions_per_byte > _BUSY:
                    return with_interior(part, large.values)
        return part

    def finished_route(self, route: GpuRoute) -> GpuRoute:
        finished = replace(route, parts=tuple(map(self.finished, route.parts)))
        return with_short_dividends(finished, self._arrangement.chain.sizes)

    def routes(self, box: Box) -> list[GpuRoute]:
        first = self.best(box, hopeful=True)
        others = [] if self._on_sizes(first) == TRUE else [self.best(box, hopeful=False)]
        return [GpuRoute((part,)) for part in (first, *others)]

    def with_cuts(self, whole: GpuRoute) -> tuple[Plan, GpuRoute] | None:
        """Cuts may take a formula off the fastest axis, as they do for a roll."""
        given, sample = self._arrangement, self._sample(1)
        # Shared memory takes a box only if it reads one input.
        enough = _GOOD if given.origins else _POOR
        if given.parameters:
            return None
        traffic = count(whole.parts, sample, corners=False)
        merit = _share_of_a_copy(whole.parts, traffic)
        if merit >= enough and traffic.instructions_per_byte <= MOST_PER_BYTE:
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
    routes = [*(scheduler.finished_route(route) for route in routes[:-1]), *routes[-1:]]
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
    # The last route is not finished, since it must take any number of blocks.
    is_enough = (
        routes
        and ex.all_of([routes[-1].parts[0].when, routes[-1].parts[0].limit]) == TRUE
        and scheduler.finished_route(routes[-1]) == routes[-1]
    )
    return [plan], routes if is_enough else [*routes, last]
