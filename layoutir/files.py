"""Write files atomically: a failure or Ctrl-C leaves the old file whole, and no new half."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from layoutir.errors import LayoutError


@contextmanager
def replacing(path: Path, make_folder: bool = False) -> Iterator[Path]:
    """Give a draft path to write; it replaces `path` only if the block ends well."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".layoutir-{secrets.token_hex(8)}{target.suffix}"
    try:
        if target.exists() and not target.is_file():
            raise LayoutError(f"cannot write {path}: it is not a regular file")
        if make_folder:
            target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise LayoutError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            draft.unlink()
