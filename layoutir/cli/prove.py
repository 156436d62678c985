"""Check every claim in `.lir` files and folders, or in TVMScript files."""

from __future__ import annotations

import argparse
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from layoutir.api import prove_equivalent, prove_identity
from layoutir.arith.expr import TRUE
from layoutir.cli.common import BAD_INPUT, CLAIM_FAILED, SUCCESS, complain, count, load_named
from layoutir.errors import LayoutError
from layoutir.simplify import Verdict
from layoutir.simplify.prover import to_budget
from layoutir.simplify.recheck import require_cvc5
from layoutir.syntax.program import Claim, Program


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="a .lir file, a folder of them, or a TVMScript FILE.py[:NAME]",
    )
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="print the argument for claims that hold, too"
    )
    parser.add_argument(
        "--recheck", action="store_true", help="have cvc5 confirm each step of each proof"
    )
    parser.add_argument(
        "--budget", metavar="UNITS", type=int, help="z3's resource units for each question"
    )


def _files(paths: Sequence[str]) -> Iterator[Path]:
    for path in map(Path, paths):
        yield from sorted(filter(Path.is_file, path.rglob("*.lir"))) if path.is_dir() else [path]


def _decide(program: Program, claim: Claim, budget: int | None) -> Verdict:
    if claim.other is None:
        return prove_identity(program[claim.name], claim.when, budget=budget)
    return prove_equivalent(program[claim.name], program[claim.other], claim.when, budget=budget)


def _report(program: Program, claim: Claim, arguments: argparse.Namespace) -> list[str]:
    """Print one claim's result. Gives ok, FAILED or UNKNOWN, and cvc5's word on each step."""
    verdict = _decide(program, claim, arguments.budget)
    rechecks = [(step.recheck(), step) for step in verdict.steps if verdict and arguments.recheck]
    holds = verdict.status == ("proved" if claim.expects_proof else "refuted")
    holds &= all(answer != "contradicted" for answer, _ in rechecks)
    word = "ok" if holds else "UNKNOWN" if verdict.status == "unknown" else "FAILED"
    statement = f"{claim.name} {claim.kind}" + (f" {claim.other}" if claim.other else "")
    statement += "" if claim.when == TRUE else f" when {claim.when}"
    print(f"{word:7} {program.path}:{claim.line}: {statement}")
    details = [f"assuming that {assumption}" for assumption in verdict.assumptions if verdict]
    if arguments.verbose or not holds:
        details = [str(verdict)]
    details += [f"{answer} by cvc5: {step}" for answer, step in rechecks if answer != "confirmed"]
    for detail in details:
        print(textwrap.indent(detail, " " * 8))
    return [word, *(answer for answer, _ in rechecks)]


def execute(arguments: argparse.Namespace) -> int:
    to_budget(arguments.budget)
    if arguments.recheck:
        require_cvc5()
    tally: Counter[str] = Counter()
    for path in _files(arguments.paths):
        try:
            program, name = load_named(str(path))
        except LayoutError as error:
            complain(error)
            tally["error"] += 1
            continue
        for claim in (claim for claim in program.claims if name in (None, claim.name)):
            try:
                tally.update(_report(program, claim, arguments))
            except LayoutError as error:
                complain(f"{path}:{claim.line}: {claim.name}: {error}")
                tally["error"] += 1
    if not tally:
        raise LayoutError("found no claim; mark a chain with @identity, @equals(other) or the like")
    if arguments.recheck:
        steps = tally["confirmed"] + tally["unconfirmed"] + tally["contradicted"]
        print(f"cvc5 confirmed {tally['confirmed']} of {count(steps, 'step')}")
    summary = f"{tally['ok']} held, {tally['FAILED']} failed, {tally['UNKNOWN']} unknown"
    print(summary + (f", {count(tally['error'], 'error')}" if tally["error"] else ""))
    if tally["error"]:
        return BAD_INPUT
    return CLAIM_FAILED if tally["FAILED"] or tally["UNKNOWN"] else SUCCESS
