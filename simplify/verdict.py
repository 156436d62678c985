"""A verdict, and how it reads as a short argument."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from layoutir.arith import smt
from layoutir.arith.domain import Domain
from layoutir.arith.expr import Expr
from layoutir.caching import cached_property
from layoutir.errors import UndecidedError
from layoutir.ir.promises import Assumption

_STEPS_SHOWN = 12


class Step(str):
    """One sentence of an argument. `obligation` gives a condition that it says nothing meets."""

    obligation: Callable[[], tuple[Expr, Domain]] | None = None

    def resting_on(self, obligation: Callable[[], tuple[Expr, Domain]]) -> Step:
        self.obligation = obligation
        return self

    def reworded(self, text: str) -> Step:
        step = Step(text)
        step.obligation = self.obligation
        return step

    def smtlib(self) -> str | None:
        if self.obligation is None:
            return None
        try:
            return smt.certificate(*self.obligation())
        except smt.NotEncodable as error:
            raise UndecidedError(f"SMT-LIB cannot express {error}") from None


@dataclass(frozen=True)
class Counterexample:
    """Sizes and an output cell at which a claim fails, replayed on the original ops.

    `index` is None if the shapes differ or an op is invalid at these sizes.
    """

    sizes: dict[str, int]
    index: tuple[int, ...] | None
    explanation: str = field(default="", compare=False)

    def __str__(self) -> str:
        sizes = ", ".join(f"{name} = {value}" for name, value in self.sizes.items())
        return f"with {sizes}, {self.explanation}" if sizes else self.explanation


class Remedies:
    """What would make a refuted claim true. Finding out costs time, so it waits to be asked."""

    def holds_if(self) -> str | None:
        return None

    def missing_assumptions(self) -> tuple[Assumption, ...]:
        return ()


@dataclass(frozen=True, repr=False, eq=False)
class Verdict:
    """The answer to a claim; true only when proved."""

    status: Literal["proved", "refuted", "unknown"]
    headline: str
    steps: tuple[Step, ...] = ()
    assumptions: tuple[Assumption, ...] = ()
    counterexample: Counterexample | None = None
    remedies: Remedies = field(default_factory=Remedies)

    def __bool__(self) -> bool:
        return self.status == "proved"

    @cached_property
    def holds_if(self) -> str | None:
        """When refuted, the exact condition on sizes: "False" if none, None if not found."""
        return self.remedies.holds_if()

    @cached_property
    def missing_assumptions(self) -> tuple[Assumption, ...]:
        """When refuted, promises about the input that would make the claim true, if any would."""
        return self.remedies.missing_assumptions()

    def smtlib(self) -> list[str]:
        """Self-contained SMT-LIB 2 scripts, one for each step of a proof; each is unsat."""
        return [text for step in self.steps if (text := step.smtlib()) is not None]

    def __repr__(self) -> str:
        lines = list[str](self.steps)
        if len(lines) > _STEPS_SHOWN:
            hidden = len(lines) - _STEPS_SHOWN + 1
            lines[_STEPS_SHOWN - 3 : -2] = [f"... and {hidden} more steps, in `steps`"]
        lines += [f"assuming that {assumption}" for assumption in self.assumptions]
        if self.counterexample is not None:
            lines.append(str(self.counterexample))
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
