"""`minimize`: cancel windows, then replace runs by shorter guesses that are proved equal."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from layoutir.arith.expr.convert import to_condition
from layoutir.arith.solvers.search import Budget
from layoutir.errors import LayoutError, UndecidedError
from layoutir.ir.chain import Chain, check_chain
from layoutir.ir.ops import Op
from layoutir.simplify.minimize import guesses
from layoutir.simplify.minimize.cast_guesses import with_fewer_casts
from layoutir.simplify.minimize.gathers import as_gather
from layoutir.simplify.minimize.join_guesses import with_fewer_joins
from layoutir.simplify.minimize.recognition import plain_op_for_gather
from layoutir.simplify.minimize.rewriting import Rewriter
from layoutir.simplify.minimize.single_input_runs import by_stretches
from layoutir.simplify.prove.claim import Equation
from layoutir.simplify.prove.decision import Decision
from layoutir.simplify.prove.prover import to_budget

_MAX_RUN = 5

# Runs of ops, each with whether it starts at the input.
Windows = set[tuple[tuple[Op, ...], bool]]


def minimize(chain: Chain, when: Any = None, *, budget: int | Budget | None = None) -> Chain:
    """The shortest equivalent chain found: no ops for an identity, and never more than before.

    It may put anything in undefined cells. The result keeps the chain's assumptions and
    requirements, and also requires `when`. It is right at size 0 too.

    >>> from layoutir import Chain
    >>> print(minimize(Chain((4,)).pad([(1, 0)]).pad([(1, 2)])))
    def chain(x: Tensor[(4,), "float32"]):
        x = pad(x, [[2, 2]], pad_value=0)  # (8,)
        return x
    """
    check_chain(chain, "minimize")
    chain, limits = chain.restricted_to(to_condition(when)), to_budget(budget)
    shorten = partial(_shortest, limits=limits)
    chain = by_stretches(chain, shorten)
    while chain.works_on_bits and (simpler := with_fewer_casts(chain, limits)) is not None:
        chain = by_stretches(simpler, shorten)
    while chain.operands and not chain.works_on_bits:
        if (simpler := with_fewer_joins(chain, limits)) is None:
            break
        chain = by_stretches(simpler, shorten)
    return chain


def _shortest(chain: Chain, limits: Budget) -> Chain:
    with suppress(UndecidedError):
        chain = _without_needless_gathers(chain, limits)
        hopeless: Windows = set()
        while len((shorter := _shortened(chain, limits, hopeless)).ops) < len(chain.ops):
            chain = shorter
    return chain


def _without_needless_gathers(chain: Chain, budget: Budget) -> Chain:
    """A gather whose indices are constant and evenly spaced becomes a plain op."""
    run = [plain_op_for_gather(op, chain) if op.picks else op for op in chain.ops]
    if run == list(chain.ops):
        return chain
    return Rewriter.of(chain, budget).finished(run) or chain


def _shortened(chain: Chain, budget: Budget, hopeless: Windows) -> Chain:
    rewriter = Rewriter.of(chain, budget, fills_undef=True)
    left = rewriter.reduction.ops
    is_identity = Equation.of(chain, None, chain.requirement, allow_zero=True)
    if not left or (not chain.indices and Decision.of(is_identity, budget).is_proved):
        return rewriter.finished([]) or chain
    left = rewriter.reduction.with_undef_filled().ops
    return rewriter.finished(_merged(left, rewriter, hopeless)) or rewriter.finished(left) or chain


def _merged(run: Sequence[Op], rewriter: Rewriter, hopeless: Windows) -> list[Op]:
    """Push ops on a stack; whenever its top has a shorter form, push that again instead."""
    stack, pending = list[Op](), list(reversed(run))
    while pending:
        stack.append(pending.pop())
        for start in reversed(range(max(len(stack) - _MAX_RUN, 0), len(stack) - 1)):
            window = tuple(stack[start:])
            if (window, start == 0) in hopeless:
                continue
            guesses = _guesses(window, rewriter)
            shorter = next((g for g in guesses if rewriter.proves(window, g, start == 0)), None)
            if shorter is not None:
                del stack[start:]
                pending += reversed(shorter)
                break
            hopeless.add((window, start == 0))
    return stack


def _guesses(window: tuple[Op, ...], rewriter: Rewriter) -> Iterator[list[Op]]:
    runs = [guesses.Run(window, given) for given in rewriter.guess_under(window)]
    tried = []
    for guess, run in itertools.product((*guesses.GUESSES, as_gather), runs):
        # A guess that is not even a valid op is simply a wrong one.
        with suppress(LayoutError):
            for found in guess(run):
                if len(found) < len(window) and found not in tried:
                    tried.append(found)
                    yield found
