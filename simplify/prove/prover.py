"""`prove_identity` and `prove_equivalent`: from arguments to a verdict."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from layoutir.arith.expr import TRUE
from layoutir.arith.expr.convert import to_condition
from layoutir.arith.solvers.search import DEFAULT_BUDGET, Budget
from layoutir.errors import LayoutError
from layoutir.ir.chain import Chain, inputs_of
from layoutir.ir.grain import Grain
from layoutir.simplify.prove.claim import Equation
from layoutir.simplify.prove.coverage import AllowZero
from layoutir.simplify.prove.decision import Decision
from layoutir.simplify.prove.remedies import ClaimRemedies
from layoutir.simplify.prove.tuples import Chains, in_context, joined, to_results
from layoutir.simplify.prove.verdict import Counterexample, Verdict


def to_budget(budget: int | Budget | None) -> Budget:
    if budget is None or isinstance(budget, Budget):
        return budget or DEFAULT_BUDGET
    if not isinstance(budget, int) or not 0 <= budget < 2**32:
        raise LayoutError(f"a budget is a count of z3's resource units below 2**32, not {budget!r}")
    return Budget(solver_units=budget)


def prove_identity(
    chain: Chains,
    when: Any = None,
    allow_zero: AllowZero = False,
    *,
    budget: int | Budget | None = None,
) -> Verdict:
    """Decide whether `chain` gives back its input, at every size that meets `when`.

    A size is at least 1, unless `allow_zero` is True or lists it, or `when` says as `p >= 0` does.

    >>> from layoutir import Chain
    >>> padded = Chain((3,)).pad([(0, 1)])
    >>> prove_identity(padded.crop([0], [3])).status
    'proved'
    >>> prove_identity(padded.crop([1], [3])).counterexample.index
    (0,)
    """
    results = to_results(chain, "prove_identity")
    return prove_parts(results, inputs_of(results), when, allow_zero, budget, is_identity=True)


def prove_equivalent(
    a: Chains,
    b: Chains,
    when: Any = None,
    allow_zero: AllowZero = False,
    *,
    budget: int | Budget | None = None,
) -> Verdict:
    """Decide whether two chains give the same tensor, with `undef` in the same cells."""
    left, right = (to_results(side, "prove_equivalent") for side in (a, b))
    return prove_parts(left, right, when, allow_zero, budget)


def prove_parts(
    left: Sequence[Chain],
    right: Sequence[Chain],
    when: Any,
    allow_zero: AllowZero,
    budget: int | Budget | None,
    is_identity: bool = False,
) -> Verdict:
    """Compare part by part. For an identity, `right` has the inputs."""
    condition, limits = to_condition(when), to_budget(budget)
    if is_identity and len(left) == 1:
        # One result is held against the first input, whatever others it reads.
        right = right[:1]
    if len(left) != len(right):
        counts = f"{len(left)} results and {len(right)} {'inputs' if is_identity else 'others'}"
        raise LayoutError(f"there are {counts}, so they cannot be compared part by part")
    pairs, chains = list(zip(left, right, strict=True)), (*left, *right)
    if (failure := _other_dtypes(pairs, is_identity)) is not None:
        return failure
    grain = None
    if any(x.works_on_bits or x.dtype != left[0].dtype for x in chains):
        grain = Grain.of(chains)
        left, right = ([grain.split(x) for x in side] for side in (left, right))
    parts = in_context(left, (*left, *right)) if left[1:] else left
    claims = (
        replace(Equation.of(a, b, condition, allow_zero, is_identity), grain=grain, written=pair)
        for a, b, pair in zip(parts, right, pairs, strict=True)
    )
    verdicts = [_verdict(claim, limits) for claim in claims]
    return joined(verdicts) if verdicts[1:] else verdicts[0]


def _other_dtypes(pairs: Sequence[tuple[Chain, Chain]], is_identity: bool) -> Verdict | None:
    """Inputs of different dtypes are an error, and results that a bitcast has changed refute."""
    dtypes: dict[str, str] = {}
    for tensor in (tensor for pair in pairs for chain in pair for tensor in chain.tensors):
        if (first := dtypes.setdefault(tensor.name, tensor.dtype)) != tensor.dtype:
            raise LayoutError(
                f"the chains have dtypes {first} and {tensor.dtype}; give them the same one"
            )
    for part, (a, b) in enumerate(pairs):
        if a.dtype != b.dtype:
            if not (a.works_on_bits or b.works_on_bits):
                raise LayoutError(
                    f"the chains have dtypes {a.dtype} and {b.dtype}; give them the same one"
                )
            headline, text = (
                ("the chain is not the identity", f"dtype {b.dtype} becomes {a.dtype}")
                if is_identity
                else ("the chains are not equivalent", f"they give {a.dtype} and {b.dtype}")
            )
            return Verdict(
                "refuted", headline, counterexample=Counterexample({}, None, text, {}, part)
            )
    return None


def _verdict(claim: Equation, budget: Budget) -> Verdict:
    decision = Decision.of(claim, budget)
    subject, predicate = (
        ("the chain is", "the identity") if claim.is_identity else ("the chains are", "equivalent")
    )
    predicate += "" if claim.when == TRUE else f" when {claim.when}"
    steps, assumptions, failure = (
        tuple(decision.steps),
        decision.assumptions,
        decision.counterexample,
    )
    if claim.has_several_inputs:
        assumptions = tuple(replace(a, source=a.source or claim.left.name) for a in assumptions)
    assumptions = claim.in_own_words(assumptions)
    remedies = ClaimRemedies(claim, budget, failure, decision.invalid)
    if failure is not None:
        always = " always" if claim.sizes else ""
        headline = f"{subject} not{always} {predicate}"
        return Verdict("refuted", headline, steps, assumptions, failure, remedies, claim)
    if decision.doubt is not None:
        return Verdict("unknown", decision.doubt, steps, assumptions, claim=claim)
    if claim.left.indices or claim.right.indices:
        predicate += ", for all indices in range"
    return Verdict("proved", f"{subject} {predicate}", steps, assumptions, None, remedies, claim)
