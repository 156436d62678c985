"""Check every claim in `.lir` files and folders."""

from __future__ import annotations

import argparse
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from layoutir.api import prove_equivalent, prove_identity
from layoutir.arith.expr import TRUE
from layoutir.cli.common import BAD_INPUT, CLAIM_FAILED, SUCCESS, complain, count
from layoutir.errors import LayoutError
from layoutir.simplify import Verdict
from layoutir.syntax.program import Claim, Program
from layoutir.syntax.reader import load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a .lir file, or a folder of them")
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="print the argument for claims that hold, too"
    )


def _files(paths: Sequence[str]) -> Iterator[Path]:
    for path in map(Path, paths):
        yield from sorted(filter(Path.is_file, path.rglob("*.lir"))) if path.is_dir() else [path]


def _decide(program: Program, claim: Claim) -> Verdict:
    if claim.other is None:
        return prove_identity(program[claim.name], claim.when)
    return prove_equivalent(program[claim.name], program[claim.other], claim.when)


def _report(program: Program, claim: Claim, arguments: argparse.Namespace) -> str:
    """Print one claim's result, and give its word: ok, FAILED or UNKNOWN."""
    verdict = _decide(program, claim)
    holds = verdict.status == ("proved" if claim.expects_proof else "refuted")
    word = "ok" if holds else "UNKNOWN" if verdict.status == "unknown" else "FAILED"
    statement = f"{claim.name} {claim.kind}" + (f" {claim.other}" if claim.other else "")
    statement += "" if claim.when == TRUE else f" when {claim.when}"
    print(f"{word:7} {program.path}:{claim.line}: {statement}")
    details = [f"assuming that {assumption}" for assumption in verdict.assumptions if verdict]
    if arguments.verbose or not holds:
        details = [str(verdict)]
    for detail in details:
        print(textwrap.indent(detail, " " * 8))
    return word


def execute(arguments: argparse.Namespace) -> int:
    tally: Counter[str] = Counter()
    for path in _files(arguments.paths):
        try:
            program = load(path)
        except LayoutError as error:
            complain(error)
            tally["error"] += 1
            continue
        for claim in program.claims:
            try:
                tally[_report(program, claim, arguments)] += 1
            except LayoutError as error:
                complain(f"{path}:{claim.line}: {claim.name}: {error}")
                tally["error"] += 1
    if not tally:
        raise LayoutError("found no claim; mark a chain with @identity, @equals(other) or the like")
    summary = f"{tally['ok']} held, {tally['FAILED']} failed, {tally['UNKNOWN']} unknown"
    print(summary + (f", {count(tally['error'], 'error')}" if tally["error"] else ""))
    return BAD_INPUT if tally["error"] else SUCCESS if set(tally) == {"ok"} else CLAIM_FAILED
