"""Several inputs as one memory, in which each lies at a distance from the first that a call gives.

So a box has one source, whichever inputs its cells come from.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise

from layoutir.arith import expr as ex
from layoutir.arith.expr import TRUE, Expr, IntLike
from layoutir.arith.normal.conditions import ALWAYS, assume, normal_test
from layoutir.arith.normal.scope import Scope
from layoutir.arith.sizes import Shape, dense_strides, dot
from layoutir.ir.access import Access, Read, cells_of
from layoutir.ir.chain import Chain
from layoutir.ir.maps.inversion import indicator
from layoutir.ir.values import Constant, Value
from layoutir.plan.boxes import ANY_BYTES, Box
from layoutir.plan.refinement import Source


def origins(chain: Chain) -> tuple[IntLike, ...]:
    """For each input, how many bytes after the first it starts. This may have any sign."""
    return (0, *(ex.size_var(f"x{k}.origin") for k in range(1, len(chain.inputs))))


def input_strides(chain: Chain) -> Shape:
    """The strides of row-major inputs, end to end, as a Plan lists them."""
    return tuple(s for x in chain.tensors for s in dense_strides(x.shape, x.dtype.itemsize))


def input_of(chain: Chain, read: Read) -> int:
    return chain.inputs.index(read.source or chain.name)


def strides_of_input(chain: Chain, strides: Shape, number: int) -> Shape:
    ends = accumulate(map(len, chain.input_shapes.values()), initial=0)
    return strides[slice(*list(pairwise(ends))[number])]


def offset_in_input(chain: Chain, strides: Shape, read: Read) -> Expr:
    return dot(strides_of_input(chain, strides, input_of(chain, read)), read.index)


def fill_bytes(value: Value, itemsize: int) -> bytes:
    return value.data if isinstance(value, Constant) else bytes(itemsize)


def _short(guard: Expr, chain: Chain) -> Expr:
    """Less the parts that later ones imply. Each part of a concat has a guard for every other."""
    scope, kept = cells_of(chain.output_shape).scope(), []
    for part in reversed(ex.conjuncts(guard)):
        if (test := normal_test(scope, part)) != ALWAYS:
            kept.append(part)
            assume(scope, test)
    return ex.all_of(kept)


def sources_of(
    chain: Chain, access: Access, strides: Shape | Callable[[Read], Expr]
) -> tuple[list[Source], list[IntLike]]:
    """A source for each read and a last one for the fills, and the origin of each read.

    In place of `strides`, a function may give the offsets. Without operands only the last case can
    be a read, so one source says all.
    """
    offset_of = strides if callable(strides) else partial(offset_in_input, chain, strides)
    if not chain.operands:
        results, itemsize = [(x.guard, x.result) for x in access.cases], chain.dtype.itemsize
        fills = [
            (guard, fill_bytes(x, itemsize)) for guard, x in results if not isinstance(x, Read)
        ]
        offsets = (offset_of(x) for _, x in results if isinstance(x, Read))
        return [Source(fills, next(offsets, ex.as_expr(0)))], [0]
    sources, starts, fills = list[Source](), list[IntLike](), list[tuple[Expr, bytes]]()
    is_unread = TRUE
    for case, region in zip(access.cases, access.regions(), strict=True):
        if isinstance(case.result, Read):
            offset = offset_of(case.result)
            sources.append(Source([(ex.negate(_short(region.guard, chain)), ANY_BYTES)], offset))
            starts.append(origins(chain)[input_of(chain, case.result)])
            is_unread = ex.all_of([is_unread, ex.negate(case.guard)])
        else:
            data = fill_bytes(case.result, chain.dtype.itemsize)
            fills.append((ex.all_of([is_unread, case.guard]), data))
    return [*sources, Source(fills, ex.as_expr(0))], starts


def one_box(boxes: Sequence[Box], starts: Sequence[IntLike]) -> Box | None:
    """From the same cells as each of `sources_of` reads them. None if there are no such cells."""
    *reads, filled = boxes
    if not reads:
        return filled
    live = [(box, start) for box, start in zip(reads, starts, strict=True) if box.reads]
    if not live:
        last = [(TRUE, data) for _, data in filled.fills[-1:]]
        return replace(filled, fills=(*filled.fills[:-1], *last)) if last else None
    *others, (lead, lead_start) = live
    if not others:
        return replace(lead, src=lead.src + lead_start, fills=filled.fills)
    # No cut has told the reads apart, so a formula chooses. Strides that all share stay outside it.
    strides = [
        {axis.src for axis in spans} for spans in zip(*(b.axes for b, _ in live), strict=True)
    ]
    is_shared = [len(found) == 1 for found in strides]

    def own_part(box: Box, start: IntLike) -> Expr:
        pairs = zip(box.axes, is_shared, strict=True)
        own = replace(box, axes=tuple(axis for axis, shared in pairs if not shared))
        return own.source if start == lead_start else own.source + (start - lead_start)

    def is_read(box: Box) -> Expr:
        return indicator(normal_test(Scope(), ex.negate(ex.any_of(g for g, _ in box.fills))))

    usual = own_part(lead, lead_start)
    changes = (is_read(box) * (own_part(box, start) - usual) for box, start in others)
    pairs = zip(lead.axes, is_shared, strict=True)
    spans = tuple(axis if shared else replace(axis, src=0) for axis, shared in pairs)
    return replace(
        lead, axes=spans, src=lead_start, detours=(sum(changes, usual),), fills=filled.fills
    )
