"""Claims about several results at once. They share their inputs, sizes and promises."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from layoutir.arith import expr as ex
from layoutir.arith.expr.convert import to_condition
from layoutir.errors import LayoutError
from layoutir.ir import ops
from layoutir.ir.chain import Chain, check_chain
from layoutir.simplify.prove.verdict import Counterexample, Remedies, Verdict

Chains = Chain | Sequence[Chain]


def to_results(given: Any, function: str) -> tuple[Chain, ...]:
    results = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not results:
        raise LayoutError(f"{function} takes a Chain, or a tuple of at least one")
    for chain in results:
        check_chain(chain, function)
    return results


def in_context(results: Sequence[Chain], everything: Sequence[Chain]) -> list[Chain]:
    """Each result with the sizes, requirements and promises of all the chains in its claim."""
    return [
        x.start.extended([ops.Beside(x.input_shape, tuple(everything))]).extended(
            x.steps, x.stated_requirement
        )
        for x in results
    ]


@dataclass(frozen=True)
class _OfParts(Remedies):
    parts: Sequence[Verdict]

    def fails_at_zero(self) -> Counterexample | None:
        failures = (_in_part(k, part.fails_at_zero) for k, part in enumerate(self.parts))
        return next(filter(None, failures), None)

    def unmet_requirement(self) -> str | None:
        return next(filter(None, (x.remedies.unmet_requirement() for x in self.parts)), None)

    def holds_if(self) -> str | None:
        """A part that is proved under `when` may still fail outside it, so each one is asked."""
        conditions = [
            part.remedies.holds_if() if part.claim and part.claim.sizes else str(bool(part))
            for part in self.parts
        ]
        if None in conditions or any(part.status == "unknown" for part in self.parts):
            return None
        return str(ex.all_of(to_condition(condition) for condition in conditions))


def _in_part(number: int, failure: Counterexample | None) -> Counterexample | None:
    if failure is None:
        return None
    return replace(failure, explanation=f"in result {number}, {failure.explanation}", part=number)


def joined(parts: Sequence[Verdict]) -> Verdict:
    """The first part that is refuted speaks for all, or else the first that is unknown."""
    rank = {"refuted": 0, "unknown": 1, "proved": 2}
    number = min(range(len(parts)), key=lambda k: rank[parts[k].status])
    steps = (x.reworded(f"in result {k}, {x}") for k, part in enumerate(parts) for x in part.steps)
    return replace(
        parts[number],
        headline=parts[number].headline.replace("the chain is", "the results are"),
        steps=tuple(steps),
        counterexample=_in_part(number, parts[number].counterexample),
        remedies=_OfParts(parts),
    )
