"""Move a checkpoint's bytes, with only the tensors of one job in memory."""

from __future__ import annotations

import errno
import mmap
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from layoutir.arith.sizes import constant_shape
from layoutir.errors import LayoutError, PromiseError
from layoutir.files import replacing
from layoutir.frontends.checkpoints.jobs import Job
from layoutir.frontends.checkpoints.reading import Checkpoint, Stored
from layoutir.frontends.checkpoints.writing import Output
from layoutir.ir.chain import Chain
from layoutir.runtime import arrays
from layoutir.runtime.kernel import Kernel

_STEP_BYTES = 32 << 20
_BYTE = np.dtype(np.uint8)


def _mapped(tensor: Stored, skip: int = 0, most: int | None = None) -> np.ndarray:
    """Its bytes. They leave memory with the array."""
    start, size = tensor.start + skip, min(tensor.size - skip, most or tensor.size)
    if size == 0:
        return np.empty(0, _BYTE)
    before, flags = (
        start % mmap.ALLOCATIONGRANULARITY,
        mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0),
    )
    try:
        with tensor.path.open("rb") as file:
            memory = mmap.mmap(
                file.fileno(), before + size, flags, mmap.PROT_READ, offset=start - before
            )
    except (OSError, ValueError) as error:
        raise LayoutError(f"cannot read {tensor.path} any more: {error}") from None
    return np.frombuffer(memory, _BYTE, size, before)


def _as(chain: Chain, data: np.ndarray) -> np.ndarray:
    shape = constant_shape(chain.shape, "a checkpoint")
    return np.ndarray(shape, chain.dtype.numpy, data)


class _Writer:
    """Writes on a thread of its own, while the next tensor is made."""

    def __init__(
        self, pool: ThreadPoolExecutor, drafts: Mapping[Path, Path], advance: Callable[[int], Any]
    ) -> None:
        self._pool, self._drafts, self._advance = pool, drafts, advance
        self._pending: Future[None] | None = None

    def wait(self) -> None:
        if self._pending:
            self._pending.result()

    def write(self, data: np.ndarray, place: Stored, skip: int = 0) -> None:
        """`data` must stay as it is until the next write has begun."""
        self.wait()
        self._pending = self._pool.submit(self._write, data, place.path, place.start + skip)

    def _write(self, data: np.ndarray, path: Path, start: int) -> None:
        with self._drafts[path].open("r+b") as file:
            file.seek(start)
            for skip in range(0, data.size, _STEP_BYTES):
                self._advance(count := file.write(data[skip : skip + _STEP_BYTES].data))
                if hasattr(os, "posix_fadvise"):
                    # This starts the disk on them now, and not only when the file is complete.
                    os.posix_fadvise(file.fileno(), start + skip, count, os.POSIX_FADV_DONTNEED)


@contextmanager
def _drafts(output: Output) -> Iterator[dict[Path, Path]]:
    """They take their names only once all are complete, and an index last."""
    folder = next(iter(output.heads)).parent
    size = sum(map(len, output.heads.values())) + sum(x.size for x in output.tensors.values())
    with ExitStack() as files:
        if len(output.heads) > 1 and not folder.exists():
            files.callback(_remove_if_empty, folder)
        drafts = {
            path: files.enter_context(replacing(path, make_folder=len(output.heads) > 1))
            for path in reversed(output.heads)
        }
        if size > shutil.disk_usage(folder).free:
            raise OSError(errno.ENOSPC, f"it takes {size} bytes, and the disk has fewer")
        for path, head in output.heads.items():
            drafts[path].write_bytes(head)
        yield drafts
        for draft in drafts.values():
            with draft.open("rb") as file:
                os.fsync(file.fileno())


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def stream(
    source: Checkpoint,
    jobs: Sequence[Job],
    output: Output,
    kernel_for: Callable[[Chain], Kernel],
    advance: Callable[[int], Any],
) -> None:
    """`advance` is told of the bytes that are written. Tensors that need no kernel go first."""
    taken = {name for job in jobs for name in job.sources}
    largest = max(move.size for job in jobs for move in job.recipe.moves)
    buffers = [arrays.allocate((largest,), _BYTE, aligned=True) for _ in range(2)]

    def run(job: Job) -> None:
        names = dict(zip(job.recipe.inputs, job.sources, strict=True))
        data = {own: _mapped(source.tensors[name]) for own, name in names.items()}
        for fact, chain in job.recipe.checks:
            kept = kernel_for(chain)(_as(chain.start, data[chain.name]))
            if not np.array_equal(kept.reshape(-1).view(_BYTE), data[chain.name]):
                raise PromiseError(
                    f"`{job.rule.name}` promises that {fact}, but `{names[chain.name]}` is not; "
                    "take the promise away to drop those cells whatever they hold"
                )
        for name, move in zip(job.targets, job.recipe.moves, strict=True):
            buffers.reverse()
            inputs = (_as(x, data[x.name]) for x in move.chain.tensors)
            kernel_for(move.chain)(*inputs, out=_as(move.chain, buffers[0]))
            writer.write(buffers[0][: move.size], output.tensors[name])

    with _drafts(output) as drafts, ThreadPoolExecutor(1) as pool:
        writer = _Writer(pool, drafts, advance)
        for name, tensor in source.tensors.items():
            for skip in range(0, 0 if name in taken else tensor.size, _STEP_BYTES):
                writer.write(_mapped(tensor, skip, _STEP_BYTES), output.tensors[name], skip)
        for job in jobs:
            run(job)
        writer.wait()
