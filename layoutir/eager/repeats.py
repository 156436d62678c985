"""An elementwise call that is just like an earlier one skips every check that its key settles."""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from layoutir.eager.iteration import Iteration
from layoutir.ir.values import numpy_dtype
from layoutir.targets import arrays
from layoutir.targets.arrays import Cells, address_of
from layoutir.targets.cpu.loading import Entry


def key_of(values: Sequence[Any], stem: Any) -> tuple[tuple[Any, ...] | None, list[int]]:
    """All that matters about some arrays and numbers, and the arrays' addresses.

    There is a key only for plain NumPy arrays, plain PyTorch tensors and Python's own numbers.
    """
    key, addresses, tensor = [stem], [], getattr(sys.modules.get("torch"), "Tensor", None)
    for x in values:
        kind = type(x)
        if kind is np.ndarray:
            key.append((x.dtype, x.shape, x.strides))
            addresses.append(address_of(x))
        elif kind is float or kind is int:
            # 1 equals 1.0, and 0.0 equals -0.0.
            key.append((kind, x or repr(x)))
        elif kind is tensor and x.is_cpu and not (x.requires_grad or x.is_neg()):
            try:
                key.append((x.dtype, x.shape, x.stride()))
                addresses.append(x.data_ptr())
            except RuntimeError:
                # It is sparse or nested.
                return None, addresses
        else:
            return None, addresses
    return tuple(key) if all(addresses) else None, addresses


class Repeat(NamedTuple):
    entry: Entry
    pack: Callable[..., bytes]
    head: bytes
    tail: bytes
    lead: int
    allocate: Callable[[], tuple[Any, int]]
    clashes: tuple[range, ...]
    """For each operand, the distances to `out` at which they overlap."""
    shared: tuple[bool, ...]
    """Which operands were `out` itself."""

    @classmethod
    def of(
        cls,
        iteration: Iteration,
        entry: Entry,
        head: bytes,
        scalars: Sequence[int],
        cells: Sequence[Cells],
        out: Cells | None,
        like: Any,
    ) -> Repeat | None:
        if not iteration.kernel or any(iteration.offsets):
            return None
        tail = struct.pack(f"{len(scalars)}q", *scalars)
        pack = struct.Struct(f"={len(head)}s{len(cells)}q{len(tail)}s").pack
        clashes = tuple(arrays.clash(x, out) for x in cells if out)
        in_place = iteration.kernel.in_place
        shared = tuple(in_place and x[:4] == out[:4] for x in cells if out)
        allocate = allocator(like, iteration)
        return cls(entry, pack, head, tail, iteration.kernel.lead, allocate, clashes, shared)

    def run(self, addresses: list[int], out: Any) -> Any:
        """The result, or None if `out` needs a closer look. Its address is the last."""
        entry, pack, head, tail, lead, allocate, clashes, shared = self
        if out is None:
            out, dst = allocate()
        else:
            dst = addresses.pop()
            for src, clash, is_out in zip(addresses, clashes, shared, strict=True):
                if dst != src if is_out else dst - src in clash:
                    return None
            if type(out) is not np.ndarray:
                arrays.mark_written(out)
            elif not out.flags.writeable:
                return None
        entry(addresses[lead], dst, pack(head, *addresses, tail))
        return out


def allocator(like: Any, iteration: Iteration) -> Callable[[], tuple[Any, int]]:
    """Makes an output and gives its address: a tensor if `like` is one, or else a NumPy array."""
    order, dtype = iteration.output_order, numpy_dtype(iteration.dtype)
    shape, back = tuple(iteration.output_shape[k] for k in order), np.argsort(order).tolist()
    # An empty tensor stands in for `like`, which must not be kept alive.
    model = arrays.allocate_like(like, (0,), dtype)[0]
    is_numpy, is_row_major = isinstance(model, np.ndarray), back == sorted(back)

    def allocate() -> tuple[Any, int]:
        if is_numpy:
            y = arrays.allocate(shape, dtype, aligned=True)
            return y if is_row_major else y.transpose(back), address_of(y)
        try:
            tensor = model.new_empty(shape)
        except RuntimeError:
            tensor = arrays.allocate_like(model, shape, dtype)[0]
        return tensor if is_row_major else tensor.permute(back), tensor.data_ptr()

    return allocate
