"""Print the shortest equivalent chain found, as `.lir` text."""

from __future__ import annotations

import argparse

from layoutir.api import minimize
from layoutir.cli.common import SUCCESS, count, load_named
from layoutir.errors import LayoutError
from layoutir.syntax.printer import print_chain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "chain", metavar="FILE[:NAME]", help="with no name, every chain of the file"
    )
    parser.add_argument(
        "--when", metavar="CONDITION", help="a condition on sizes, as 'C %% 16 == 0'"
    )


def execute(arguments: argparse.Namespace) -> int:
    program, wanted = load_named(arguments.chain)
    names = list(program.chains) if wanted is None and program.chains else [wanted]
    texts = []
    for name in names:
        chain = program.chain(name)
        try:
            short = minimize(chain, arguments.when)
        except LayoutError as error:
            raise type(error)(f"{program.path}: {name}: {error}") from None
        outcome = count(len(short.ops), "op") if short.ops else "the identity"
        texts.append(
            f"# {count(len(chain.ops), 'op')} -> {outcome}\n{print_chain(short, str(name))}"
        )
    print("\n\n\n".join(texts))
    return SUCCESS
