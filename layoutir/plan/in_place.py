"""Plans whose output is one of their inputs."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from layoutir.arith import expr as ex
from layoutir.arith.sizes import tidy_size
from layoutir.arith.solvers.search import find
from layoutir.errors import LayoutError
from layoutir.ir.access import Read, axes, cells_of
from layoutir.ir.chain import Chain
from layoutir.plan.boxes import Box, Plan
from layoutir.plan.inputs import input_of, origins
from layoutir.simplify.prove.simplest_access import simplest_access


@lru_cache(maxsize=256)
def check_in_place(chain: Chain, number: int) -> None:
    """It is safe in any order of writes, if that input's cells are read only where they lie."""
    name, index = chain.inputs[number], axes(len(chain.output_shape))
    if chain.works_on_bits:
        raise LayoutError(f"`out` is the input `{name}`, but bitcast and xor need another array")
    is_same_shape = ex.all_equal(chain.input_shapes[name], chain.output_shape)
    cells = cells_of(chain.output_shape, ex.all_of([chain.requirement, is_same_shape]))
    for region in simplest_access(chain).regions():
        if isinstance(read := region.result, Read) and input_of(chain, read) == number:
            moves = ex.all_of([region.guard, ex.negate(ex.all_equal(read.index, index))])
            if not find(moves, cells).is_empty:
                raise LayoutError(
                    f"`out` is the input `{name}`, whose cells the chain may move, so they could "
                    "be overwritten before they are read; use another array"
                )


def in_place(plan: Plan, chain: Chain, number: int) -> Plan:
    """The Plan with those boxes set aside that would copy that input's cells onto themselves."""
    origin = origins(chain)[number]

    def is_unchanged(box: Box) -> bool:
        gaps = [box.src - origin - box.dst, *(axis.src - axis.dst for axis in box.axes)]
        return not (box.fills or box.detours) and all(tidy_size(gap) == 0 for gap in gaps)

    changed = tuple(box for box in plan.boxes if not is_unchanged(box))
    return replace(plan, boxes=changed, unchanged=tuple(filter(is_unchanged, plan.boxes)))
