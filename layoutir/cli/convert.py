"""Convert a safetensors checkpoint by the rules of a `.lir` file, or by their proved way back."""

from __future__ import annotations

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from layoutir.cli.common import SUCCESS, add_progress_argument, count, shows_progress, sizes_from
from layoutir.frontends.checkpoints.jobs import Planner, name_that_cannot_return
from layoutir.frontends.checkpoints.reading import read_checkpoint
from layoutir.frontends.checkpoints.streaming import stream
from layoutir.frontends.checkpoints.writing import lay_out
from layoutir.syntax.reader import load
from layoutir.targets.cpu.kernel import CpuKernel, checked_threads
from layoutir.targets.cpu.machine import usable_cores

_MOST_COMPILERS = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rules", metavar="RULES.lir", type=Path, help="functions with @converts")
    parser.add_argument(
        "input",
        metavar="IN",
        type=Path,
        help="a .safetensors file, an index of shards, or their folder",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        type=Path,
        required=True,
        help="a .safetensors file; for shards, an index or a folder",
    )
    parser.add_argument("--inverse", action="store_true", help="prove the way back, and take it")
    parser.add_argument(
        "--size", metavar="NAME=N", action="append", default=[], help="a size that no shape gives"
    )
    parser.add_argument("--threads", metavar="N", type=int, help="the most threads for a kernel")
    parser.add_argument("--verify", action="store_true", help="prove each kernel's Plan first")
    add_progress_argument(parser)


def execute(arguments: argparse.Namespace) -> int:
    from tqdm import tqdm

    threads = checked_threads(arguments.threads)
    planner = Planner(load(arguments.rules), sizes_from(arguments.size), arguments.inverse)
    jobs = planner.jobs(source := read_checkpoint(arguments.input))
    output = lay_out(
        source, jobs, arguments.output, [arguments.rules, source.path, *source.metadata]
    )
    if not arguments.inverse and (reason := name_that_cannot_return(jobs, output.tensors)):
        print(f"layoutir: warning: --inverse will not undo this: {reason}", file=sys.stderr)
    chains = [move.chain for job in jobs for move in job.recipe.moves]
    chains += [chain for job in jobs for _, chain in job.recipe.checks]
    total = sum(tensor.size for tensor in output.tensors.values())
    with ExitStack() as stack:
        # Tensors move as soon as their own kernel is ready.
        compilers = ThreadPoolExecutor(min(threads or _MOST_COMPILERS, len(usable_cores())))
        stack.callback(compilers.shutdown, cancel_futures=True)
        make = partial(CpuKernel, threads=threads, verify=arguments.verify)
        kernels = {chain: compilers.submit(make, chain) for chain in dict.fromkeys(chains)}
        bar = tqdm(total=total, unit="B", unit_scale=True, disable=not shows_progress(arguments))
        stream(source, jobs, output, lambda x: kernels[x].result(), stack.enter_context(bar).update)
    taken, made = sum(len(job.sources) for job in jobs), sum(len(job.targets) for job in jobs)
    changed = (
        f"{count(taken, 'tensor')} became {made}" + " by a proved way back" * arguments.inverse
    )
    print(f"{arguments.output}: {changed}, and {len(output.tensors) - made} passed through")
    return SUCCESS
