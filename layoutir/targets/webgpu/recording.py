"""Record the kernel calls of a function, to make them again on the same tensors."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from layoutir.targets.webgpu.adapter import QUEUE_LOCK

# The calls of the function that is being recorded.
CALLS = ContextVar[list[Callable[[], Any]] | None]("calls", default=None)


def recorded(call: Callable[[Any], Any], out: Any) -> Any:
    """Make the call. A recording makes it again, into what it gave."""
    with QUEUE_LOCK:
        out = call(out)

    def again() -> None:
        with QUEUE_LOCK:
            call(out)

    if (calls := CALLS.get()) is not None:
        calls.append(again)
    return out


def record(function: Callable[..., Any], *tensors: Any) -> Callable[[], Any]:
    """Run `function` on `tensors`, and give a function that runs its kernels again.

    Each run follows the tensors' shapes and cells as they then are, and fills the same outputs.

    >>> import numpy as np
    >>> import layoutir as lir
    >>> flip = lir.compile(lir.Chain(("n",), "int8").flip(), "webgpu")
    >>> x = lir.webgpu.tensor(np.arange(9, dtype="int8"))
    >>> again = record(flip, x)
    >>> _ = x.virtual_resize((3,))
    >>> again().numpy().tolist()
    [2, 1, 0]
    """
    calls = list[Callable[[], Any]]()
    token = CALLS.set(calls)
    try:
        results = function(*tensors)
    finally:
        CALLS.reset(token)

    def again() -> Any:
        for call in calls:
            call()
        return results

    if (outer := CALLS.get()) is not None:
        outer.append(again)
    return again
