"""Run a chain on a `.npy` file of any size, and save the result."""

from __future__ import annotations

import argparse
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from layoutir.cli import npy
from layoutir.cli.common import (
    SUCCESS,
    add_kernel_arguments,
    add_progress_argument,
    chain_to_run,
    load_named,
    shows_progress,
    sizes_from,
)
from layoutir.errors import LayoutError
from layoutir.files import replacing
from layoutir.targets.c_text import summary
from layoutir.targets.cpu.kernel import CpuKernel

_STEP_BYTES = 64 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_kernel_arguments(parser, "a size that the input's shape does not give")
    parser.add_argument("input", metavar="IN.npy", type=Path)
    parser.add_argument(
        "indices", metavar="MORE.npy", type=Path, nargs="*", help="other inputs, then index arrays"
    )
    parser.add_argument("-o", "--output", metavar="OUT.npy", type=Path, required=True)
    add_progress_argument(parser)


def _fill(
    kernel: CpuKernel,
    x: np.ndarray,
    y: np.ndarray,
    others: list[np.ndarray],
    progress: bool,
) -> None:
    from tqdm import tqdm

    steps, hidden = max(y.nbytes // _STEP_BYTES, 1), not progress
    with tqdm(total=y.nbytes, unit="B", unit_scale=True, disable=hidden) as bar:
        for done, _ in enumerate(kernel.in_parts(x, y, steps, indices=others), 1):
            bar.update(y.nbytes * done // steps - bar.n)


def execute(arguments: argparse.Namespace) -> int:
    program, name = load_named(arguments.chain)
    chain, output = chain_to_run(program, name, "run"), arguments.output
    paths, index_paths = chain.signature.parted(arguments.input, arguments.indices)
    inputs = [npy.open_input(path, x.dtype) for path, x in zip(paths, chain.tensors, strict=True)]
    for source in (*paths, *index_paths, program.path):
        if os.path.exists(output) and os.path.samefile(source, output):
            raise LayoutError(f"the output would overwrite {source}; give -o another name")
    indices = chain.signature.arrays([npy.open_array(path) for path in index_paths])
    first, *others = (x.shape for x in (*inputs, *indices))
    chain = chain.for_input(first, sizes_from(arguments.size), others)
    kernel = CpuKernel(chain, arguments.threads, verify=arguments.verify, paged=True)
    with replacing(output) as draft, ExitStack() as scratch:
        y = npy.create(draft, kernel.output_shape(first, *others), chain.dtype)
        for number, stored in enumerate(inputs):
            if not stored.dtype.isnative:
                folder = scratch.enter_context(tempfile.TemporaryDirectory(dir=draft.parent))
                dtype = chain.tensors[number].dtype
                inputs[number] = npy.create(Path(folder, "native.npy"), stored.shape, dtype)
                np.copyto(inputs[number], stored)
        _fill(kernel, inputs[0], y, [*inputs[1:], *indices], shows_progress(arguments))
    print(f"{output}: {summary(chain)}")
    return SUCCESS
