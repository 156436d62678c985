"""What the commands share."""

from __future__ import annotations

import os
import sys

from layoutir.syntax.program import Program
from layoutir.syntax.reader import load

SUCCESS, CLAIM_FAILED, BAD_INPUT = 0, 1, 2


def complain(message: object) -> None:
    sys.stdout.flush()
    print(f"layoutir: error: {message}", file=sys.stderr)


def load_named(target: str) -> tuple[Program, str | None]:
    """The file and the chain's name in `FILE[:NAME]`."""
    path, colon, name = target.rpartition(":")
    if colon and name.isidentifier() and not os.path.exists(target):
        return load(path), name
    return load(target), None


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
