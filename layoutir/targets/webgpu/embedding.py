"""WGSL has no place in a `PrimFunc`, so each way there is refused."""

from __future__ import annotations

from typing import Any, NoReturn

from layoutir.errors import LayoutError


def embed_for(frame: Any, number: int, target: Any) -> NoReturn:
    raise LayoutError(
        "a WebGPU kernel cannot go into TVM's module; call it, export it, or use lir.lower(chain)"
    )
