"""Arguments of `Chain` methods as users write them, turned into the fields of ops."""

from __future__ import annotations

from typing import Any

import numpy as np

from layoutir.arith.sizes import Shape, Size, to_list, to_size, to_sizes
from layoutir.errors import LayoutError
from layoutir.ir.ops.slicing import WHOLE, Key, Span


def to_axes(values: Any, rank: int) -> tuple[int, ...]:
    """Axis numbers, counted from the front."""
    numbers = []
    for axis in to_sizes(values, "the axes"):
        if not isinstance(axis, int) or not -rank <= axis < rank:
            raise LayoutError(f"a tensor of rank {rank} has no axis {axis}")
        numbers.append(axis % rank)
    return tuple(numbers)


def to_paddings(paddings: Any) -> tuple[tuple[Size, Size, Size], ...]:
    result = []
    for entry in to_list(paddings, "paddings"):
        amounts = to_sizes(entry, "a padding")
        if len(amounts) not in (2, 3):
            raise LayoutError(
                "paddings has one (low, high) or (low, high, interior) for each axis, "
                f"as in [(0, 3)], but one entry is {entry!r}"
            )
        result.append((amounts[0], amounts[1], amounts[2] if amounts[2:] else 0))
    return tuple(result)


def to_roll(shift: Any, axis: Any, rank: int) -> tuple[Shape, tuple[int, ...] | None]:
    """Shifts and axes, broadcast against each other as `numpy.roll` does."""
    shifts = to_sizes(shift, "the shift")
    if axis is None:
        return (sum(shifts),), None
    axes = to_axes(axis, rank)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise LayoutError(f"roll got {len(shifts)} shifts for {len(axes)} axes; give one for each")
    count = len(axes) if len(shifts) == 1 else len(shifts)
    return (shifts * count)[:count], (axes * count)[:count]


def _to_span(entry: slice) -> Span:
    start, stop, step = (
        None if part is None else to_size(part, "a slice bound")
        for part in (entry.start, entry.stop, entry.step)
    )
    step = 1 if step is None else step
    if not isinstance(step, int) or step == 0:
        raise LayoutError(f"a slice's step must be a constant other than 0, not {step}")
    return Span(start, stop, step)


def to_key(key: Any, rank: int) -> Key:
    """A NumPy key with `...` and the trailing axes written out."""
    entries = list(key) if isinstance(key, tuple) else [key]
    if any(isinstance(e, list | tuple | bool | np.bool_) or getattr(e, "ndim", 0) for e in entries):
        raise LayoutError("a key may hold integers, slices, None and `...`, but no arrays or masks")
    ellipses = [position for position, entry in enumerate(entries) if entry is Ellipsis]
    used = sum(entry is not None and entry is not Ellipsis for entry in entries)
    if len(ellipses) > 1:
        raise LayoutError("a key can hold only one `...`")
    if used > rank:
        raise LayoutError(f"the key has {used} indices, but the tensor has only {rank} axes")
    result: list[Size | Span | None] = []
    for entry in entries if ellipses else [*entries, Ellipsis]:
        if entry is Ellipsis:
            result += [WHOLE] * (rank - used)
        elif isinstance(entry, slice):
            result.append(_to_span(entry))
        else:
            result.append(None if entry is None else to_size(entry, "an index"))
    return tuple(result)
