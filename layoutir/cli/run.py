"""Run a chain on a `.npy` file, in one pass, and save the result."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

import numpy as np

from layoutir import api
from layoutir.cli.common import SUCCESS, load_named
from layoutir.errors import LayoutError
from layoutir.files import replacing
from layoutir.ir.binding import check_array
from layoutir.ir.values import numpy_dtype


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "chain", metavar="FILE[:NAME]", help="the name may be left out if there is one chain"
    )
    parser.add_argument("input", metavar="IN.npy", type=Path)
    parser.add_argument("-o", "--output", metavar="OUT.npy", type=Path, required=True)
    parser.add_argument(
        "--size",
        metavar="NAME=N",
        action="append",
        default=[],
        help="a size that the input's shape does not give",
    )
    parser.add_argument("--threads", metavar="N", type=int, help="the most threads to use")


def _sizes(settings: list[str]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for setting in settings:
        name, _, value = (part.strip() for part in setting.partition("="))
        if not (name.isidentifier() and value.isdecimal() and len(value) < 20):
            raise LayoutError(f"write a size as --size n=25, not {setting!r}")
        if sizes.setdefault(name, int(value)) != int(value):
            raise LayoutError(f"--size gives `{name}` two values; give one")
    return sizes


def _read(path: Path, dtype: str) -> np.ndarray:
    try:
        x = np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except OSError as error:
        raise LayoutError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:
        # NumPy's header parser fails in many ways, by no means all of them ValueError.
        raise LayoutError(
            f"{path} is not a whole .npy file of numbers ({error}); save one array with numpy.save"
        ) from None
    wanted = numpy_dtype(dtype)
    # The format has no name for bfloat16 or float8, and stores them as raw bytes.
    if wanted.isbuiltin != 1 and x.dtype == np.dtype((np.void, wanted.itemsize)):
        return x.view(wanted)
    if not x.dtype.isnative:
        x = x.byteswap().view(x.dtype.newbyteorder())
    check_array(x, dtype, str(path))
    return x


def execute(arguments: argparse.Namespace) -> int:
    program, name = load_named(arguments.chain)
    chain, output = program.chain(name), arguments.output
    x = _read(arguments.input, chain.dtype)
    for source in (arguments.input, program.path):
        if os.path.exists(output) and os.path.samefile(source, output):
            raise LayoutError(f"the output would overwrite {source}; give -o another name")
    chain = chain.for_input(x.shape, _sizes(arguments.size))
    with replacing(output) as draft, draft.open("xb") as file:
        y = api.compile(chain, threads=arguments.threads)(x)
        np.save(
            file, y if y.dtype.isbuiltin == 1 else y.view((np.void, y.itemsize)), allow_pickle=False
        )
    print(f"{output}: {chain.dtype} {x.shape} -> {y.shape}")
    return SUCCESS
