"""A `.cu` file as a cubin, by nvcc or else by NVRTC, with what ptxas says of each kernel."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from layoutir import toolchain
from layoutir.caching import shared_build
from layoutir.errors import LayoutError
from layoutir.runtime import disk_cache

# The variables by which a user changes what nvcc makes.
_SETTINGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "PTXAS_FLAGS")


class Resources(NamedTuple):
    registers: int
    spills: int
    """Bytes of a thread's stack, whether spilled or kept there from the start."""
    shared_bytes: int


class Cubin(NamedTuple):
    image: bytes
    log: str

    def resources(self, kernel: str) -> Resources:
        report = self.log.partition(f"Function properties for {kernel}\n")[2].partition(
            "Compiling entry"
        )[0]

        def number(pattern: str) -> int:
            found = re.search(pattern, report)
            return int(found[1]) if found else 0

        if not (registers := number(r"Used (\d+) registers")):
            raise LayoutError(f"the compiler did not report on {kernel}: {self.log[:500]}")
        spills = max(number(r"(\d+) bytes spill stores"), number(r"(\d+) bytes stack frame"))
        return Resources(registers, spills, number(r"(\d+) bytes smem"))


def nvcc() -> str | None:
    homes = filter(None, (os.environ.get("CUDA_HOME"), "/usr/local/cuda"))
    return toolchain.first_found("nvcc", *(f"{home}/bin/nvcc" for home in homes))


def nvrtc() -> Any:
    try:
        module = importlib.import_module("cuda.bindings.nvrtc")
        module.nvrtcVersion()
    except (ImportError, RuntimeError):
        return None
    return module


def is_available() -> bool:
    return bool(nvcc() or nvrtc())


def _by_nvcc(program: str, source: str, arch: str) -> Cubin:
    with toolchain.scratch("compile the kernel") as folder:
        text, image = Path(folder, "kernel.cu"), Path(folder, "kernel.cubin")
        text.write_text(source)
        command: list[str | Path] = [
            program,
            f"-arch={arch}",
            "-cubin",
            "-w",
            "-Xptxas",
            "-v",
            text,
            "-o",
            image,
        ]
        log = toolchain.run(command, "compile the kernel")
        return Cubin(image.read_bytes(), log)


def _by_nvrtc(module: Any, source: str, arch: str) -> Cubin:
    _, program = module.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    try:
        options = [f"-arch={arch}".encode(), b"--ptxas-options=-v"]
        (failure,) = module.nvrtcCompileProgram(program, len(options), options)
        module.nvrtcGetProgramLog(
            program, log := bytearray(module.nvrtcGetProgramLogSize(program)[1])
        )
        if int(failure):
            raise LayoutError(
                f"NVRTC cannot compile the kernel: {log.decode(errors='replace')[:4000]}"
            )
        module.nvrtcGetCUBIN(program, image := bytearray(module.nvrtcGetCUBINSize(program)[1]))
        return Cubin(bytes(image), log.decode(errors="replace").rstrip("\0"))
    finally:
        module.nvrtcDestroyProgram(program)


def checked_arch(arch: Any) -> str:
    if not (isinstance(arch, str) and re.fullmatch(r"sm_\d{2,3}[af]?", arch)):
        raise LayoutError(f"a CUDA architecture is written as 'sm_80', not {arch!r}")
    return arch


@cache
def _version_of(program: str) -> str:
    return toolchain.run([program, "--version"], "start")


def _available() -> list[tuple[int, str, Callable[[str, str], Cubin]]]:
    """Each compiler's major version of CUDA, its full name, and the way to run it."""
    found: list[tuple[int, str, Callable[[str, str], Cubin]]] = []
    with suppress(LayoutError):
        if program := nvcc():
            name = _version_of(program)
            major = re.search(r"release (\d+)", name)
            found.append((int(major[1]) if major else 0, name, partial(_by_nvcc, program)))
    if module := nvrtc():
        version = module.nvrtcVersion()[1:]
        found.append((version[0], f"NVRTC {version}", partial(_by_nvrtc, module)))
    return found


def compile_source(source: str, arch: str, driver: int | None = None) -> Cubin:
    """A `driver` loads no code from a later major version of CUDA than its own."""
    return shared_build((source, arch, driver), lambda: _loaded_or_compiled(source, arch, driver))


def _loaded_or_compiled(source: str, arch: str, driver: int | None) -> Cubin:
    if not (every := _available()):
        raise LayoutError(
            "there is no CUDA compiler; install nvcc, or run: pip install 'tvm-layoutir[cuda]'"
        )
    if not (suitable := [x for x in every if driver is None or x[0] <= driver]):
        raise LayoutError(
            f"the driver is for CUDA {driver}, and the compiler for {every[0][0]}; "
            f"update the driver, or run: pip install 'cuda-bindings[all]=={driver}.*'"
        )
    settings, failures = [os.environ.get(name) for name in _SETTINGS], []
    for name, build in (x[1:] for x in suitable):
        if entry := disk_cache.load(key := f"{name} {settings} {arch} {source}"):
            log, _, image = entry.partition(b"\0")
            return Cubin(image, log.decode())
        try:
            cubin = build(source, arch)
        except LayoutError as error:
            # nvcc may lack a host compiler, and either may not know this GPU.
            failures.append(str(error))
            continue
        disk_cache.store(key, cubin.log.encode() + b"\0" + cubin.image)
        return cubin
    raise LayoutError("\n".join(failures))
