"""Draw a chain, or a map on a shape."""

from __future__ import annotations

import argparse
import re
import sys
from pathlib import Path

from layoutir.cli.common import SUCCESS, load_named, sizes_from
from layoutir.diagrams import Diagram, draw
from layoutir.diagrams.overlays import NAMES
from layoutir.diagrams.stages import LABELS
from layoutir.errors import LayoutError
from layoutir.layouts.banks import USUAL


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("chain", metavar="FILE[:NAME]", nargs="?")
    subject.add_argument("--map", help="a lambda, or a layout's name or notation")
    parser.add_argument("--shape", metavar="4,8", help="the logical shape of the map")
    parser.add_argument("--dtype", help="of the map's cells")
    parser.add_argument("--size", metavar="NAME=N", action="append", default=[], help="fix a size")
    parser.add_argument("--label", choices=LABELS, default=LABELS[0], help="indices, or offsets")
    parser.add_argument("--overlay", choices=NAMES)
    parser.add_argument("--access", choices=USUAL, help="count its bank conflicts")
    parser.add_argument("--whole", action="store_true", help="leave out no cell of a tile")
    parser.add_argument("--ascii", action="store_true", help="use no box-drawing characters")
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=Path, help=".svg, .png, .html or .txt"
    )


def _extents(text: str) -> list[str]:
    """From `4,8`, `(4, 8)`, `4x8` or `n,ceildiv(m, 8)`."""
    text = re.sub(r"^[(\[](.*)[)\]]$", r"\1", re.sub(r"(?<=\d)x(?=\d)", ",", text.strip()))
    return [part.strip() for part in re.split(r",(?![^()]*\))", text) if part.strip()]


def printable(diagram: Diagram, is_ascii: bool = False) -> str:
    """In ASCII if the terminal can show nothing more."""
    try:
        "┌→".encode(sys.stdout.encoding or "ascii")
    except UnicodeEncodeError:
        is_ascii = True
    return diagram.text(is_ascii)


def execute(arguments: argparse.Namespace) -> int:
    subject, shape = arguments.map, None if arguments.shape is None else _extents(arguments.shape)
    if subject is None:
        if arguments.shape or arguments.dtype:
            raise LayoutError("--shape and --dtype go with --map; fix a chain's size with --size")
        program, name = load_named(arguments.chain)
        subject = program.chain(name)
    options = {
        key: getattr(arguments, key) for key in ("dtype", "label", "overlay", "access", "whole")
    }
    diagram = draw(subject, shape, sizes=sizes_from(arguments.size), **options)
    print(
        diagram.save(arguments.output) if arguments.output else printable(diagram, arguments.ascii)
    )
    return SUCCESS
