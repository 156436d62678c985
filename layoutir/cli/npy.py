"""`.npy` files mapped into memory, so that their size is limited by the disk alone."""

from __future__ import annotations

import errno
import math
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from layoutir.errors import LayoutError
from layoutir.ir.binding import wrong_dtype
from layoutir.ir.values import numpy_dtype


def _as_stored(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The format has no name for bfloat16 or float8, and holds them as raw bytes."""
    return dtype if dtype.isbuiltin == 1 else np.dtype((np.void, dtype.itemsize))


def open_array(path: Path) -> np.ndarray:
    """The file's array, in the file's byte order."""
    try:
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except OSError as error:
        raise LayoutError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:
        # NumPy's header parser fails in many ways, by no means all of them ValueError.
        raise LayoutError(
            f"{path} is not a whole .npy file of numbers ({error}); save one array with numpy.save"
        ) from None


def open_input(path: Path, dtype: str) -> np.ndarray:
    x, wanted = open_array(path), numpy_dtype(dtype)
    if x.dtype == _as_stored(wanted):
        return x.view(wanted)
    if x.dtype.newbyteorder("=") != wanted:
        raise wrong_dtype(str(x.dtype), dtype, str(path))
    return x


def create(path: Path, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """A new file's array. Its space is claimed now: a full disk would kill a mapped write."""
    kind = numpy_dtype(dtype)
    size = math.prod(shape) * kind.itemsize
    if size > shutil.disk_usage(path.parent).free:
        raise OSError(errno.ENOSPC, f"it takes {size} bytes, and the disk has fewer")
    header = {"descr": _as_stored(kind).str, "fortran_order": False, "shape": shape}
    with path.open("x+b") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.flush()
        start = file.tell()
        if size == 0:
            return np.empty(shape, kind)
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, start + size)
        return np.ndarray(shape, kind, np.memmap(file, np.uint8, "r+", start, (size,)))
