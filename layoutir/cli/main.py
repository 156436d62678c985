"""Arguments and exit codes: 0 for success, 1 if a claim does not hold, 2 for bad input."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence

from layoutir import __version__
from layoutir.cli import build, convert, prove, run, show, simplify
from layoutir.cli.common import BAD_INPUT, complain
from layoutir.errors import LayoutError

_COMMANDS = {
    "prove": prove,
    "simplify": simplify,
    "run": run,
    "convert": convert,
    "build": build,
    "show": show,
}
_INTERRUPTED = 130
_BROKEN_PIPE = 141


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="layoutir",
        description="Prove that chains of pad, crop and transform cancel, and run what is left.",
    )
    parser.add_argument("--version", action="version", version=f"layoutir {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(execute=module.execute)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = _parser().parse_args(argv)
    if argv is None and arguments.execute is convert.execute:
        # TVM imports PyTorch wherever it is installed, which takes longer than compiling does.
        sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    try:
        status: int = arguments.execute(arguments)
        sys.stdout.flush()
    except LayoutError as error:
        complain(error)
        return BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes again on exit, and would complain a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    return status
