"""A call that is like an earlier one is only checked for overlaps and the range of its indices.

Calls are alike if they have the same `sizes`, update the same input or none, and their arrays have
the same shapes, strides, dtypes, GPU and alignment.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from layoutir.caching import Cache
from layoutir.ir.signature import Signature
from layoutir.runtime import arrays, overlaps, pytorch
from layoutir.runtime.binder import are_in_range, shortest_axes
from layoutir.runtime.chain_kernel import Call
from layoutir.runtime.specialising import MOST_CALLS
from layoutir.targets.cuda.driver import Device, Launcher

# No access of a kernel is wider, so no route asks for more alignment.
WIDEST = 16


class _Repeat(NamedTuple):
    launch: Launcher
    stream: Callable[[], int]
    allocate: Callable[[], Any]
    address: Callable[[Any], int]
    misalignment: int
    """The output's."""
    others: int
    """How many inputs follow the first."""
    clashes: Sequence[tuple[int, range]]
    """An argument's number, and the distances from it at which `out` may overlap it."""
    limits: Sequence[tuple[int, int]]
    """An argument's number, and the shortest axis that it indexes."""
    device: Device


def _kind(given: Sequence[Any], out: Any, sizes: Any) -> tuple[Hashable, list[int]]:
    """What decides the launch, and each address. The first is None unless all are plain memory."""
    kinds: list[Hashable] = []
    plain, addresses = pytorch.unwatched_type(), []
    for x in given if out is None else (*given, out):
        if type(x) is plain:
            try:
                at = x.data_ptr()
                kinds.append((x.shape, x.stride(), x.dtype, x.is_cuda, x.get_device(), at % WIDEST))
            except RuntimeError:
                # It is sparse or nested.
                return None, []
            if not at or x.requires_grad or x.is_neg() or x.is_conj():
                return None, []
        elif type(x) is getattr(sys.modules.get("cupy"), "ndarray", None):
            at = x.data.ptr
            kinds.append((x.shape, x.strides, x.dtype, x.data.device_id, at % WIDEST))
        else:
            return None, []
        addresses.append(at)
    if out is not None:
        kinds.append(addresses.index(at))
    if sizes is not None:
        if type(sizes) is not dict:
            return None, []
        for size in sizes.items():
            # 1.0 equals 1, but is refused.
            if type(size[0]) is not str or type(size[1]) is not int:
                return None, []
            kinds.append(size)
    return tuple(kinds), addresses


class Repeats(Cache[Hashable, _Repeat]):
    def __init__(self, signature: Signature) -> None:
        super().__init__(MOST_CALLS)
        self._signature = signature

    def remember(self, call: Call, y: Any, launch: Launcher, device: Device) -> None:
        """`y` is the result."""
        given, inputs = [*call.inputs, *call.tables], len(call.inputs)
        kind, addresses = _kind(given, call.out, call.sizes)
        if kind is None or call.bound.is_provisional or self[kind] is not None:
            return
        updated = call.bound.arrangement.updated
        # An empty input may have the address of the one that is updated.
        if updated not in (None, addresses.index(addresses[-1])):
            return
        if is_torch := type(y) is pytorch.unwatched_type():
            allocate = partial(y.new_empty(0).new_empty, *y.shape or [()])
        else:
            allocate = partial(arrays.cupy_empty, y.device, y.shape, y.dtype)
        address = type(y).data_ptr if is_torch else attrgetter("data.ptr")
        clashes = [*call.bound.clashes]
        if call.target:
            tables = (arrays.cells_of(x, "an index array", call.gpu) for x in call.tables)
            clashes += [overlaps.clash(table, call.target) for table in tables]
        limits = shortest_axes(self._signature, call.bound.values)
        repeat = _Repeat(
            launch,
            arrays.stream_finder(y),
            allocate,
            address,
            address(y) % WIDEST,
            inputs - 1,
            [x for x in enumerate(clashes) if x[0] != updated],
            [(number, n) for number, n in enumerate(limits, inputs) if n is not None],
            device,
        )
        self.keep(kind, repeat)

    def run(self, given: Sequence[Any], out: Any, sizes: Any) -> Any:
        """The result, or None if the call must go through all the checks."""
        kind, addresses = _kind(given, out, sizes)
        if (known := self[kind]) is None:
            return None
        launch, find_stream, allocate, address, misalignment, others, clashes, limits, device = (
            known
        )
        stream = find_stream()
        if limits and not device.is_capturing(stream):
            for number, limit in limits:
                if not are_in_range(given[number], limit):
                    return None
        if out is None:
            dst = address(y := allocate())
            if not dst or dst % WIDEST != misalignment:
                return None
        else:
            y, dst = out, addresses.pop()
            for number, distances in clashes:
                if dst - addresses[number] in distances:
                    return None
            arrays.mark_written(out)
        # A launch takes the first input, the index arrays, the output and the others' distances.
        addresses.append(dst)
        while others:
            addresses.append(addresses.pop(1) - addresses[0])
            others -= 1
        launch(addresses, stream)
        return y
