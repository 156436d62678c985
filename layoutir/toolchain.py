"""Outside programs: TVM, compilers, linkers and emulators."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from layoutir.errors import LayoutError

_TVM_RELEASE = "0.27"


def require_tvm() -> None:
    """TVM renames much between releases, so another would fail somewhere deep inside."""
    fix = f"run: pip install 'apache-tvm=={_TVM_RELEASE}.*'"
    try:
        version = str(getattr(import_module("tvm"), "__version__", "of no known version"))
    except ImportError as error:
        raise LayoutError(f"this takes TVM, which cannot be imported ({error}); {fix}") from None
    if not f"{version}.".startswith(f"{_TVM_RELEASE}."):
        raise LayoutError(f"layoutir works with TVM {_TVM_RELEASE}, but found TVM {version}; {fix}")


def first_found(*names: str) -> str | None:
    return next(filter(None, map(shutil.which, names)), None)


def c_compiler() -> str | None:
    return first_found("cc", "gcc", "clang", "g++", "clang++")


def run(command: Sequence[str | Path], task: str) -> str:
    """What the program prints. If it fails, the error says that it cannot `task`."""
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise LayoutError(f"cannot {task}: {error}") from None
    if result.returncode:
        raise LayoutError(f"{Path(command[0]).name} cannot {task}: {result.stderr.strip()[:4000]}")
    return result.stdout + result.stderr


def succeeds(command: Sequence[str | Path]) -> bool:
    return subprocess.run(command, capture_output=True).returncode == 0


def shared_library(source: Path, options: Sequence[str] = ()) -> bytes:
    """From an object file or a C file."""
    program = c_compiler()
    if program is None:
        raise LayoutError("linking a kernel takes a C compiler; install gcc or clang")
    # Kernels loaded side by side share function names, and must each call their own.
    own = ["-pthread", "-Wl,-Bsymbolic"] if sys.platform == "linux" else []
    try:
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "kernel.so")
            run(
                [program, "-shared", *own, *options, source, "-lm", "-o", library],
                "link the kernel",
            )
            return library.read_bytes()
    except OSError as error:
        raise LayoutError(f"cannot link the kernel: {error}") from None
