"""A chain for a whole batch of tensors."""

from __future__ import annotations

from functools import lru_cache

from layoutir.arith import expr as ex
from layoutir.ir.access import Read, at, axes
from layoutir.ir.chain import Chain
from layoutir.simplify.minimize.recognition import Stage, plain_ops

BATCH = ex.size_var("batch_")


@lru_cache(maxsize=64)
def batched(chain: Chain) -> Chain | None:
    """With a first axis of `BATCH`. None if it has one, operands, index arrays or bitcasts."""
    if (
        BATCH in chain.sizes
        or chain.works_on_bits
        or any(op.picks or op.operands for op in chain.ops)
    ):
        return None
    result = Chain((BATCH, *chain.input_shape), chain.dtype).restricted_to(chain.requirement)
    for op in chain.ops:
        first, *index = axes(len(op.output_shape) + 1)
        *fills, read = (case.substituted(at(index)) for case in op.access.cases)
        assert isinstance(read.result, Read)
        values = tuple((x.guard, x.result) for x in fills if not isinstance(x.result, Read))
        shape, source = (BATCH, *op.output_shape), (first, *read.result.index)
        stage = Stage(result.shape, shape, source, values, chain.requirement)
        result = result.extended(plain_ops(stage, chain.dtype))
    return result
