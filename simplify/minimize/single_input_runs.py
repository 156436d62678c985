"""Rewrite a chain as its stretches: the runs of ops that each move whole cells of one tensor."""

from __future__ import annotations

from collections.abc import Callable

from layoutir.ir.chain import UNNAMED, Chain
from layoutir.ir.ops import OnBits, Op
from layoutir.ir.promises import Step


def by_stretches(chain: Chain, rewrite: Callable[[Chain], Chain]) -> Chain:
    """`rewrite` gets chains without operands or names, and keeps what they promise and require."""
    if not (chain.operands or chain.works_on_bits):
        return rewrite(chain.named(UNNAMED)).named(chain.name)
    result, pending = chain.with_steps([]), list[Step]()
    for step in (*chain.steps, None):
        is_border = isinstance(step, Op) and (step.operands or isinstance(step, OnBits))
        if step is not None and not is_border:
            pending.append(step)
            continue
        if pending:
            stretch = Chain(result.output_shape, result.dtype).extended(pending)
            result, pending = (
                result.extended(rewrite(stretch.restricted_to(chain.requirement)).steps),
                [],
            )
        if isinstance(step, Op):
            result = result.extended([step.with_operands(lambda x: by_stretches(x, rewrite))])
    return result.restricted_like(chain)
