"""Shorter forms of runs with bitcasts and XORs. Each is a guess, and is kept only if proved."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr
from layoutir.arith.solvers.domain import Domain
from layoutir.arith.solvers.search import Budget, find
from layoutir.errors import LayoutError
from layoutir.ir import ops
from layoutir.ir.access import Read, cells_of
from layoutir.ir.chain import Chain, dtype_after
from layoutir.ir.dtypes import DType
from layoutir.ir.grain import Grain
from layoutir.ir.ops import Op
from layoutir.ir.promises import Step
from layoutir.ir.signature import index_limits
from layoutir.ir.values import Constant, Value
from layoutir.simplify.minimize.recognition import Stage, plain_ops
from layoutir.simplify.prove.prover import prove_equivalent, prove_identity
from layoutir.simplify.prove.simplest_access import simplest_access

_MOST_CASTS_IN_A_RUN = 4


def with_fewer_casts(chain: Chain, budget: Budget) -> Chain | None:
    """The chain with one run replaced by fewer ops, if any can be."""
    steps = chain.steps
    dtypes = list(
        itertools.accumulate(steps, lambda x, y: dtype_after(y, x), initial=chain.input_dtype)
    )
    for start, stop in _runs(steps):
        shape = chain.with_steps(steps[:start]).output_shape
        first = chain.start if start == 0 else Chain(shape, dtypes[start])
        run = first.extended(steps[start:stop]).restricted_to(chain.requirement)
        if (shorter := _shorter(run, budget)) is not None:
            return chain.with_steps(
                [*steps[:start], *shorter.steps, *steps[stop:]]
            ).restricted_like(chain)

    def shortened(operand: Chain) -> Chain:
        shorter = with_fewer_casts(operand, budget) if operand.works_on_bits else None
        return operand if shorter is None else shorter

    changed = tuple(x.with_operands(shortened) if isinstance(x, Op) else x for x in steps)
    return None if changed == steps else chain.with_steps(changed)


def _runs(steps: Sequence[Step]) -> Iterator[tuple[int, int]]:
    """The whole, and then from one op on bits to another, the shortest first."""
    yield 0, len(steps)
    casts = [k for k, step in enumerate(steps) if isinstance(step, ops.OnBits)]
    for count in range(_MOST_CASTS_IN_A_RUN):
        for first, last in zip(casts, casts[count:], strict=False):
            if not any(isinstance(step, Op) and step.operands for step in steps[first:last]):
                yield first, last + 1


def _shorter(run: Chain, budget: Budget) -> Chain | None:
    if index_limits(run.ops) or run.inputs[1:]:
        return None
    casts = (DType(op.dtype) for op in run.ops if isinstance(op, ops.Bitcast))
    narrower = min(run.input_dtype, run.dtype, key=lambda dtype: dtype.bits)
    least = min([narrower, *casts], key=lambda dtype: dtype.bits)
    between = (DType(f"uint{bits}") for bits in (8, 4, 2) if least.bits < bits < narrower.bits)
    widths = dict.fromkeys([narrower, *between, least])
    makers: list[Callable[[Chain], Chain | None]] = [_assuming_as]
    for make in makers + [partial(_on_cells_of, dtype) for dtype in widths if run.ops[1:]]:
        # A guess that is not even a valid chain is simply a wrong one.
        with suppress(LayoutError):
            guess = make(run)
            if (
                guess is not None
                and len(guess.ops) < len(run.ops)
                and _stands_for(guess, run, budget)
            ):
                return guess
    return None


def _assuming_as(run: Chain) -> Chain:
    """Its input, with what it assumes of whole cells."""
    return run.start.extended(x for x in run.assumptions if not x.bitcast_to)


def _cast(chain: Chain, dtype: DType) -> Chain:
    return chain if chain.dtype == dtype else chain.bitcast(dtype)


def _on_cells_of(dtype: DType, run: Chain) -> Chain | None:
    """The run, if cells of `dtype` move whole in it: each as its first piece does."""
    start = _cast(run.start, dtype)
    inner = _cast(_cast(Chain(start.shape, dtype, run.name), run.input_dtype).then(run), dtype)
    grain, given = Grain.of([inner]), run.requirement
    pieces = list(grain.by_piece(simplest_access(grain.split(inner)), dtype))
    *fills, last = pieces[0][1].cases
    scope, mask = cells_of(inner.shape, given).scope(), 0
    for first, access in pieces:
        if not isinstance(read := access.cases[-1].result, Read):
            return None
        _, place, variant = grain.parted(read.index, dtype)
        place, flip = scope.forms([place, grain.mask(variant)])
        if not (place.is_const and place.const == first and flip.is_const):
            return None
        mask |= flip.const << first
    values = list[tuple[Expr, Value]]()
    for case in fills:
        if isinstance(value := case.result, Read):
            return None
        if isinstance(value, Constant):
            value = Constant.from_bits(sum(value.bits << first for first, _ in pieces), dtype)
        values.append((case.guard, value))
    assert isinstance(last.result, Read)
    index = grain.parted(last.result.index, dtype)[0]
    moves = plain_ops(Stage(start.shape, inner.shape, index, tuple(values), given), dtype)
    if any(isinstance(op, ops.Reindex | ops.Fill) for op in moves):
        return None
    start = start.then(_assuming_as(inner))
    flipped = start.xor(Constant.from_bits(mask, dtype)) if mask else start
    return _cast(flipped.extended(moves), run.dtype)


def _stands_for(guess: Chain, run: Chain, budget: Budget) -> bool:
    if (guess.dtype, guess.ndim) != (run.dtype, run.ndim):
        return False
    if not find(ex.negate(guess.requirement), Domain(given=run.requirement), budget).is_empty:
        return False
    if not guess.ops:
        return bool(prove_identity(run, run.requirement, True, budget=budget))
    return bool(prove_equivalent(run, guess, run.requirement, True, budget=budget))
