"""A verdict, and how it reads as a short argument."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

from layoutir.arith.expr import FALSE, TRUE, Expr
from layoutir.arith.solvers import smt
from layoutir.arith.solvers.domain import Domain
from layoutir.caching import cached_property
from layoutir.errors import UndecidedError
from layoutir.hooks import Drawn
from layoutir.ir.promises import Assumption
from layoutir.simplify.prove.recheck import cvc5_answer, require_cvc5

if TYPE_CHECKING:
    from layoutir.simplify.prove.claim import Equation

_STEPS_SHOWN = 12


class Obligation(Protocol):
    """A condition that no point of a domain may meet."""

    @property
    def domain(self) -> Domain: ...

    def as_written(self) -> Expr: ...


@dataclass(frozen=True)
class Impossibility:
    condition: Expr
    domain: Domain

    def as_written(self) -> Expr:
        return self.condition


class Step(str):
    """One sentence of an argument, with what another solver would have to confirm for it."""

    obligation: Obligation = Impossibility(FALSE, Domain())

    @classmethod
    def resting_on(cls, obligation: Obligation, text: str) -> Step:
        step = cls(text)
        step.obligation = obligation
        return step

    def reworded(self, text: str) -> Step:
        return Step.resting_on(self.obligation, text)

    def smtlib(self) -> str:
        for script in self._scripts():
            return script
        raise UndecidedError("SMT-LIB cannot express bit operations on two symbolic operands")

    def _scripts(self) -> Iterator[str]:
        return smt.scripts([self.obligation.as_written()], self.obligation.domain)

    def recheck(self) -> Literal["confirmed", "unconfirmed", "contradicted"]:
        """What cvc5 says of this step, within a fixed budget."""
        require_cvc5()
        for script in self._scripts():
            answer = cvc5_answer(script)
            if answer != "unknown":
                return "confirmed" if answer == "unsat" else "contradicted"
        return "unconfirmed"


@dataclass(frozen=True)
class Counterexample:
    """Sizes and an output cell at which a claim fails, replayed on the original ops.

    `index` is None if the shapes differ or an op is invalid at these sizes.

    >>> import layoutir as lir
    >>> lir.prove_identity(lir.Chain(("n",)).flip()).counterexample.sizes
    {'n': 2}
    """

    sizes: dict[str, int]
    index: tuple[int, ...] | None
    explanation: str = field(default="", compare=False)
    indices: dict[str, Any] = field(default_factory=dict, compare=False)
    """An array for each placeholder, by name; None in place of one with over 2**26 cells."""
    part: int = 0
    """Which result of a tuple it is about."""
    bit: int = 0
    """The first bit of that part of the cell which it is about, if a bitcast cuts cells up."""

    def __str__(self) -> str:
        sizes = ", ".join(f"{name} = {value}" for name, value in self.sizes.items())
        return f"with {sizes}, {self.explanation}" if sizes else self.explanation


class Remedies:
    """What else can be said of a claim. Finding out costs time, so it waits to be asked."""

    def fails_at_zero(self) -> Counterexample | None:
        return None

    def unmet_requirement(self) -> str | None:
        return None

    def holds_if(self) -> str | None:
        return None

    def missing_assumptions(self) -> tuple[Assumption, ...]:
        return ()


@dataclass(frozen=True, repr=False, eq=False)
class Verdict(Drawn):
    """The answer to a claim; true only when proved.

    >>> import layoutir as lir
    >>> verdict = lir.prove_identity(lir.Chain(("n",)).flip())
    >>> bool(verdict), verdict.status, verdict.holds_if
    (False, 'refuted', 'n == 1')
    """

    status: Literal["proved", "refuted", "unknown"]
    headline: str
    steps: tuple[Step, ...] = ()
    assumptions: tuple[Assumption, ...] = ()
    counterexample: Counterexample | None = None
    remedies: Remedies = field(default_factory=Remedies)
    claim: Equation | None = None

    def __bool__(self) -> bool:
        return self.status == "proved"

    @cached_property
    def holds_if(self) -> str | None:
        """When refuted, the exact condition on sizes: "False" if none, None if not found."""
        return self.remedies.holds_if() if self.status == "refuted" else None

    @cached_property
    def missing_assumptions(self) -> tuple[Assumption, ...]:
        """When refuted, promises about the input that would make the claim true, if any would."""
        return self.remedies.missing_assumptions()

    @cached_property
    def fails_at_zero(self) -> Counterexample | None:
        """When proved for a size from 1, a witness that the claim is false where that size is 0."""
        return self.remedies.fails_at_zero() if self else None

    @property
    def covers(self) -> str:
        """The least value of each size in the claim, as "n >= 1, p >= 0"."""
        return str(self.claim.coverage) if self.claim else ""

    @property
    def warning(self) -> str | None:
        """What a user who runs the chain at size 0 must know."""
        return f"it fails at size 0: {self.fails_at_zero}" if self.fails_at_zero else None

    def smtlib(self) -> list[str]:
        """Self-contained SMT-LIB 2 scripts, one for each step of a proof; each is unsat.

        >>> import layoutir as lir
        >>> "(check-sat)" in lir.prove_identity(lir.Chain(("n",)).flip().flip()).smtlib()[0]
        True
        """
        return [step.smtlib() for step in self.steps]

    def __repr__(self) -> str:
        lines = list[str](self.steps)
        if len(lines) > _STEPS_SHOWN:
            hidden = len(lines) - _STEPS_SHOWN + 1
            lines[_STEPS_SHOWN - 3 : -2] = [f"... and {hidden} more steps, in `steps`"]
        lines += [f"assuming that {assumption}" for assumption in self.assumptions]
        if self.claim and self.covers:
            has_zeros = self.claim.coverage.from_zero and self.claim.requirement != TRUE
            but = ", but not 0 where an op is then invalid" if has_zeros else ""
            lines.append(f"sizes covered: {self.covers}{but}")
        lines += [f"warning: {self.warning}"] if self.warning else []
        if self.counterexample is not None:
            lines += filter(None, [str(self.counterexample), self.remedies.unmet_requirement()])
            if self.counterexample.sizes and self.holds_if is not None:
                never = self.holds_if == "False"
                lines.append(
                    "it holds at no size" if never else f"it holds exactly if {self.holds_if}"
                )
            lines += [
                f"it would hold if {missing}; promise that with cropped_value={missing.value}, "
                f"or pad_value={missing.value} on the inverse transform"
                for missing in self.missing_assumptions
            ]
        return "\n  ".join([f"{self.status}: {self.headline}", *lines])
