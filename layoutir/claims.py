"""Check the claims of a file, for the command and for the pytest plugin."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from layoutir.arith.expr import TRUE
from layoutir.diagrams import chains, text
from layoutir.diagrams.options import DrawOptions
from layoutir.errors import LayoutError, UndecidedError
from layoutir.simplify.prove.prover import prove_parts
from layoutir.simplify.prove.tuples import to_results
from layoutir.simplify.prove.verdict import Counterexample, Verdict
from layoutir.syntax.program import Claim, Program

_SMALL_DIAGRAM_CELLS = 160


@dataclass(frozen=True)
class Options:
    budget: int | None = None
    explains: bool = False
    rechecks: bool = False
    certifies: bool = False


@dataclass
class Result:
    """Plain data. An "error" is bad input, and may be about a whole file, with no `name`."""

    file: str
    outcome: Literal["ok", "failed", "unknown", "error"]
    message: str
    line: int | None = None
    name: str | None = None
    claim: str = ""
    status: str | None = None
    seconds: float = 0.0
    assumptions: list[str] = field(default_factory=list)
    counterexample: dict[str, Any] | None = None
    diagram: str = ""
    rechecks: list[tuple[str, str]] = field(default_factory=list)
    """What cvc5 says of each step, and the step."""
    certificates: list[str] = field(default_factory=list)
    covers: str = ""
    """The least value of each size in the claim."""
    warning: str | None = None
    fails_at_zero: dict[str, Any] | None = None

    @property
    def place(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"

    @property
    def details(self) -> str:
        doubts = (f"{word} by cvc5: {step}" for word, step in self.rechecks if word != "confirmed")
        return "\n".join(filter(None, [self.message, *doubts, self.diagram]))


def small_diagram(verdict: Verdict) -> str:
    """The stages of a refuted claim, with the counterexample's cell marked in each."""
    if verdict.counterexample is not None:
        with suppress(LayoutError):
            picture = chains.of_verdict(verdict, DrawOptions(), _SMALL_DIAGRAM_CELLS)
            picture.title, picture.notes = "", picture.notes[len(str(verdict).splitlines()) - 1 :]
            return text.render(picture, is_ascii=True).strip("\n")
    return ""


def unique_names(claims: Sequence[Claim]) -> list[str]:
    """The function's name, with a number from its second claim on."""
    seen: dict[str, int] = {}
    names = []
    for claim in claims:
        seen[claim.name] = number = seen.get(claim.name, 0) + 1
        names.append(claim.name + f"-{number}" * (number > 1))
    return names


def _decided(program: Program, claim: Claim, budget: int | None) -> Verdict:
    """Two functions take the same tensors in the same places, whatever they call them."""
    left, tensors = to_results(program[claim.name], claim.kind), program.tensors(claim.name)
    options = claim.when, claim.allow_zero, budget
    if claim.other is None:
        return prove_parts(left, tensors, *options, is_identity=True)
    pairs = zip(program.tensors(claim.other), tensors, strict=False)
    renaming = {theirs.name: theirs.named(ours.name) for theirs, ours in pairs}
    right = [x.with_inputs(renaming) for x in to_results(program[claim.other], claim.kind)]
    return prove_parts(left, right, *options)


def _as_data(found: Counterexample | None) -> dict[str, Any] | None:
    if found is None:
        return None
    return {"sizes": found.sizes, "index": found.index, "text": str(found)}


def _judge(result: Result, claim: Claim, verdict: Verdict, options: Options) -> None:
    holds = verdict.status == ("proved" if claim.expects_proof else "refuted")
    # The whole text of a refutation says at which sizes the claim holds, and that takes time.
    is_brief = holds and not verdict and not options.explains
    result.status = verdict.status
    result.message = f"refuted: {verdict.counterexample}" if is_brief else str(verdict)
    result.assumptions = [str(assumption) for assumption in verdict.assumptions]
    result.counterexample = _as_data(verdict.counterexample)
    result.covers, result.warning = verdict.covers, verdict.warning
    result.fails_at_zero = _as_data(verdict.fails_at_zero)
    for step in verdict.steps if verdict else ():
        result.rechecks += [(step.recheck(), str(step))] if options.rechecks else []
        try:
            result.certificates += [step.smtlib()] if options.certifies else []
        except UndecidedError as error:
            result.message += f"\n  a step has no certificate: {error}"
    if holds and all(word != "contradicted" for word, _ in result.rechecks):
        result.outcome = "ok"
    else:
        result.outcome = "unknown" if verdict.status == "unknown" else "failed"
        result.diagram = small_diagram(verdict)


def check(program: Program, claim: Claim, options: Options) -> Result:
    statement = " ".join(filter(None, [claim.name, claim.kind, claim.other]))
    statement += "" if claim.when == TRUE else f" when {claim.when}"
    result, start = (
        Result(program.path, "error", "", claim.line, claim.name, statement),
        time.perf_counter(),
    )
    try:
        _judge(result, claim, _decided(program, claim, options.budget), options)
    except LayoutError as error:
        result.outcome, result.message = "error", f"{result.place}: {claim.name}: {error}"
    result.seconds = round(time.perf_counter() - start, 4)
    return result
