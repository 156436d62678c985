"""Compile a chain, or an ONNX model, to files that need no layoutir."""

from __future__ import annotations

import argparse
from pathlib import Path

from layoutir import hooks
from layoutir.cli.common import (
    SUCCESS,
    add_kernel_arguments,
    add_progress_argument,
    chain_to_run,
    load_named,
    require_onnx,
    shows_progress,
    sizes_from,
)
from layoutir.errors import LayoutError
from layoutir.ir.signature import known_sizes
from layoutir.targets.c_text import summary
from layoutir.targets.registry import TARGETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_kernel_arguments(parser, "fix a size; the others are read off the tensors at each call")
    parser.add_argument("--target", metavar="T", default="cpu", help=", ".join(TARGETS))
    parser.add_argument("--arch", metavar="A", help="the processor, as x86-64-v3 or sm_90")
    parser.add_argument(
        "--tune", action="store_true", help="time other CPU schedules, and keep the fastest"
    )
    add_progress_argument(parser)
    parser.add_argument(
        "-o", "--output", metavar="PATH", type=Path, required=True, help="a folder, or MODEL.so"
    )
    model = parser.add_argument_group("for MODEL.onnx")
    model.add_argument(
        "--check", action="store_true", help="compare the result with onnxruntime on random inputs"
    )


def execute(arguments: argparse.Namespace) -> int:
    if arguments.chain.lower().endswith(".onnx"):
        return _build_model(arguments)
    if arguments.check:
        raise LayoutError("--check is for an ONNX model; --verify proves a chain's kernel")
    program, name = load_named(arguments.chain)
    chain = chain_to_run(program, name, "build")
    chain = chain.with_sizes(known_sizes(chain.sizes, sizes_from(arguments.size)))
    options = arguments.target, arguments.threads, arguments.verify
    kernel = hooks.call(
        "compile",
        chain,
        *options,
        arch=arguments.arch,
        tune=arguments.tune,
        progress=shows_progress(arguments),
    )
    path = kernel.export(arguments.output)
    print(f"{path}: {summary(chain)}")
    return SUCCESS


def _build_model(arguments: argparse.Namespace) -> int:
    if arguments.target != "cpu" or arguments.threads or arguments.verify or arguments.tune:
        raise LayoutError(
            "a model is built for a CPU, with no --threads, --tune or --verify; "
            "for another target, run layoutir simplify"
        )
    require_onnx()
    from layoutir.cli.models import build_model

    options = sizes_from(arguments.size), arguments.arch, arguments.output
    return build_model(arguments.chain, *options, shows_progress(arguments), arguments.check)
