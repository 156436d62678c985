"""Compile a `.cu` file for the host, and run its launcher in a process of its own."""

from __future__ import annotations

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from layoutir import toolchain
from layoutir.errors import LayoutError
from layoutir.targets.offload import Buffer

SANITIZERS = ("address", "undefined", "thread")
_HERE = Path(__file__).parent
_SHARED_ARRAY = re.compile(r"__shared__ (?:alignas\(\d+\) )?([\w ]+) (\w+)\[([^]]+)\];")
_GUARDED_ARRAY = r'static \1 *const \2 = (\1 *)guards::allocate("\2", sizeof(\1[\3]));'


class CudaEmulator:
    """The launcher `name` takes so many inputs and index arrays, an output, and so many sizes.

    `host_code` is object code to link with it.
    """

    def __init__(
        self,
        source: str,
        name: str,
        indices: int,
        sizes: int,
        sanitize: str | None = None,
        inputs: int = 1,
        host_code: bytes | None = None,
    ) -> None:
        compiler = toolchain.first_found("g++", "clang++", "c++")
        if compiler is None:
            raise LayoutError("emulating CUDA takes a C++ compiler; run: apt-get install g++")
        if sanitize is not None and not set(str(sanitize).split(",")) <= set(SANITIZERS):
            raise LayoutError(f"sanitize takes 'address,undefined' or 'thread', not {sanitize!r}")
        folder = toolchain.folder_for(self)
        casts = [""] * inputs + ["(int64_t *)"] * indices + [""]
        arguments = [f"{cast}buffers[{k}]" for k, cast in enumerate(casts)]
        arguments += [*(f"sizes[{k}]" for k in range(sizes)), "nullptr"]
        shutil.copy(_HERE / "shim.h", folder / "cuda_runtime.h")
        (folder / "cuda.h").touch()
        options = ["-std=c++17", "-O1", "-w", "-pthread", "-fno-strict-aliasing", f"-I{folder}"]
        if sanitize and "address" in sanitize:
            source = _SHARED_ARRAY.sub(_GUARDED_ARRAY, source)
            options.append("-DSANITIZE_ADDRESS")
        (folder / "kernel.cu").write_text(source)
        (folder / "main.cpp").write_text(
            f'{(_HERE / "guards.h").read_text()}#include "kernel.cu"\n'
            f"{(_HERE / 'harness.h').read_text()}"
            "cudaError_t launch(char **buffers, int64_t *sizes) {\n"
            f"  return {name}({', '.join(arguments)});\n}}\n"
        )
        if sanitize:
            options += [
                f"-fsanitize={sanitize}",
                "-fno-sanitize-recover=all",
                "-DREAL_THREADS",
                "-g1",
            ]
        if host_code is not None:
            (folder / "host.o").write_bytes(host_code)
            options.append(str(folder / "host.o"))
        self._command: list[str | Path] = [folder / "kernel"]
        toolchain.run(
            [compiler, *options, folder / "main.cpp", "-o", *self._command], "build the emulation"
        )
        # The thread sanitizer's own layout of memory may clash with a randomised one.
        if sanitize == "thread" and (setarch := shutil.which("setarch")):
            self._command[:0] = (
                [setarch, "-R"] if toolchain.succeeds([setarch, "-R", "true"]) else []
            )

    def run(self, buffers: Sequence[Buffer], sizes: Sequence[int]) -> np.ndarray:
        """Gives the bytes of the last buffer, which is the output."""
        with toolchain.scratch("emulate the kernel") as folder:
            words: list[str | Path] = []
            for number, buffer in enumerate(buffers):
                buffer.data.tofile(path := Path(folder, str(number)))
                words += [path, str(buffer.misalignment), str(buffer.origin)]
            toolchain.run([*self._command, *words, "--", *map(str, sizes)], "run in emulation")
            return np.fromfile(path, np.uint8)
