"""Find the value that lets a consumer run over a buffer's padding without a branch."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from layoutir.arith import expr as ex
from layoutir.arith.expr import FALSE
from layoutir.arith.solvers.search import find
from layoutir.errors import LayoutError, RefusedError
from layoutir.ir.dtypes import tvm_dtype
from layoutir.ir.scalar_ops import converted
from layoutir.ir.values import Constant, to_value, undef
from layoutir.primitives.schedule.equality import Equality, Floats, extreme
from layoutir.tir.analyze import effects as fx
from layoutir.tir.analyze.effects import Block, Choice, Effect, Model, Tensor, Term
from layoutir.tir.analyze.known_values import Contents, number

_MOST_GUESSES = 256


def _reads(term: Term, tensor: Tensor) -> bool:
    return any(load.tensor == tensor for load, _ in fx.loads(term))


def _borders(effect: Effect, tensor: Tensor) -> list[Choice]:
    """The choices between the buffer and something else."""
    choices = (term for term, _ in fx.parts(effect.value) if isinstance(term, Choice))
    return [x for x in choices if _reads(x.then, tensor) != _reads(x.otherwise, tensor)]


def usual_values(dtype: str) -> list[Constant]:
    found = []
    for value in (0, -0.0, 1, extreme(dtype, True), extreme(dtype, False), -1):
        with suppress(LayoutError):
            found.append(to_value(value, dtype))
    return [x for x in dict.fromkeys(found) if isinstance(x, Constant)]


def _named_values(terms: Iterable[Term], dtype: str) -> list[Constant]:
    named = (x for term in terms for x, _ in fx.parts(term) if isinstance(x, Constant))
    return [
        x
        for constant in named
        if (x := converted(constant, dtype) if constant.dtype != dtype else constant)
    ]


def _candidates(stores: list[Effect], dtype: str) -> list[Constant]:
    return [*_named_values((store.value for store in stores), dtype), *usual_values(dtype)]


def _suits(contents: Contents, store: Effect, tensor: Tensor, floats: Floats) -> bool:
    equality = Equality(contents, store, floats)
    goals = [
        ex.any_of(
            [
                equality.equal(x.then, x.otherwise),
                ex.all_of(map(equality.zero, (x.then, x.otherwise))),
            ]
        )
        if floats.assume_finite
        else equality.equal(x.then, x.otherwise)
        for x in _borders(store, tensor)
    ]
    goal = ex.all_of(goals) if goals else equality.changes_nothing()
    return find(ex.all_of([store.guard, ex.negate(goal)]), store.domain).is_empty


def choose(model: Model, block: Block, tensor: Tensor) -> Any:
    stores = [e for e in model.under(block.path) if e.kind == "store" and _reads(e.value, tensor)]
    if not stores:
        raise RefusedError(
            f"block `{block.name}` stores nothing that it reads from `{tensor.name}`"
        )
    # A store that neither accumulates nor chooses sends junk only to its own padding.
    stores = [
        e for e in stores if _borders(e, tensor) or (e.target and _reads(e.value, e.target.tensor))
    ]
    if not stores:
        return undef
    for floats in (Floats(), Floats(assume_finite=True), Floats(True, True)):
        for value in dict.fromkeys(_candidates(stores, tvm_dtype(tensor.dtype))):
            contents = Contents(model, {tensor: value})
            if all(_suits(contents, store, tensor, floats) for store in stores):
                return number(value)
    raise RefusedError(
        f"no value of `{tensor.name}` was found that leaves the result of block `{block.name}` as "
        "it is; keep its branch"
    )


def choose_together(
    model: Model,
    store: Effect,
    tensors: list[Tensor],
    summed: set[Tensor],
    floats: Floats,
    stated: dict[Tensor, Constant | None],
) -> dict[Tensor, Constant]:
    """A pad value for each, with which the store does nothing where it reads those of `summed`.

    A buffer that the store reads with a border gets the border's value. This is only a guess.
    Those whose `stated` value is None get none.
    """
    options = {}
    for tensor in tensors:
        dtype = tvm_dtype(tensor.dtype)
        borders = (arm for x in _borders(store, tensor) for arm in (x.then, x.otherwise))
        constants = _named_values((arm for arm in borders if isinstance(arm, Constant)), dtype)
        guesses = constants[:1] or [*usual_values(dtype), *_named_values([store.value], dtype)]
        if (value := stated.get(tensor, guesses[0])) is not None:
            options[tensor] = [value] if tensor in stated else guesses
    values, varied = (
        {x: found[0] for x, found in options.items()},
        [x for x in options if x in summed],
    )
    picks = itertools.product(*(options[x] for x in varied)) if varied else ()
    for pick in itertools.islice(picks, _MOST_GUESSES):
        supposed = dict(zip(varied, pick, strict=True))
        is_idle = Equality(Contents(model, supposed), store, floats).changes_nothing()
        if (
            is_idle != FALSE
            and find(ex.all_of([store.guard, ex.negate(is_idle)]), store.domain).is_empty
        ):
            return values | supposed
    return values
