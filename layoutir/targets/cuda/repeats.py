"""A call that is like an earlier one goes straight to the driver, with no other check.

Calls are alike if their arrays have the same shapes, strides, dtypes, GPU and alignment.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

from layoutir.caching import Cache
from layoutir.runtime import arrays, pytorch
from layoutir.runtime.specialising import MOST_CALLS
from layoutir.targets.cuda.driver import Launcher

# No access of a kernel is wider, so no route asks for more alignment.
WIDEST = 16


class _Repeat(NamedTuple):
    launch: Launcher
    stream: Callable[[], int]
    allocate: Callable[[], Any]
    address: Callable[[Any], int]
    misalignment: int
    """The output's."""
    clashes: Sequence[range]
    """For each input, the distances from it at which `out` may overlap it."""


def _kinds(given: Sequence[Any]) -> tuple[Hashable, list[int]]:
    """What decides the launch, and each address. The first is None unless all are plain memory."""
    plain, kinds, addresses = pytorch.unwatched_type(), [], []
    kind: Hashable
    for x in given:
        if type(x) is plain:
            try:
                at = x.data_ptr()
                kind = x.shape, x.stride(), x.dtype, x.is_cuda, x.get_device(), at % WIDEST
            except RuntimeError:
                # It is sparse or nested.
                return None, []
            if not at or x.requires_grad or x.is_neg() or x.is_conj():
                return None, []
        elif type(x) is getattr(sys.modules.get("cupy"), "ndarray", None):
            at = x.data.ptr
            kind = x.shape, x.strides, x.dtype, x.data.device_id, at % WIDEST
        else:
            return None, []
        kinds.append(kind)
        addresses.append(at)
    return tuple(kinds), addresses


class Repeats(Cache[Hashable, _Repeat]):
    def __init__(self) -> None:
        super().__init__(MOST_CALLS)

    def remember(
        self, inputs: Sequence[Any], out: Any, y: Any, launch: Launcher, clashes: Sequence[range]
    ) -> None:
        """`y` is the result. `launch` takes the first input, `y` and the others' distances."""
        kinds, addresses = _kinds([*inputs, y])
        if kinds is None:
            return
        if type(y) is pytorch.unwatched_type():
            allocate = partial(y.new_empty(0).new_empty, *y.shape or [()])
            address = type(y).data_ptr
        else:
            allocate, address = (
                partial(arrays.cupy_empty, y.device, y.shape, y.dtype),
                lambda x: x.data.ptr,
            )
        repeat = _Repeat(
            launch, arrays.stream_finder(y), allocate, address, addresses[-1] % WIDEST, clashes
        )
        self.keep((out is None, kinds if out is not None else _kinds(inputs)[0]), repeat)

    def run(self, inputs: Sequence[Any], out: Any) -> Any:
        """The result, or None if the call must go through all the checks."""
        kinds, addresses = _kinds(inputs if out is None else (*inputs, out))
        if (known := self[out is None, kinds]) is None:
            return None
        launch, stream, allocate, address, misalignment, clashes = known
        if out is None:
            dst = address(y := allocate())
            if not dst or dst % WIDEST != misalignment:
                return None
        else:
            y, dst = out, addresses.pop()
            for number, at in enumerate(addresses):
                if dst - at in clashes[number]:
                    return None
            arrays.mark_written(out)
        places = [src := addresses[0], dst]
        for at in addresses[1:]:
            places.append(at - src)
        launch(places, stream())
        return y
