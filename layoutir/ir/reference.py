"""What each op does, in plain NumPy. It uses no Access and no inverse, so it can check them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import singledispatch
from typing import Any

import numpy as np

from layoutir.arith.evaluate import Evaluator, evaluate_on_grid
from layoutir.arith.sizes import Shape, constant_shape
from layoutir.ir import ops
from layoutir.ir.access import axes
from layoutir.ir.index_map import Formula, IndexMap
from layoutir.ir.region import Region
from layoutir.ir.values import Constant, Value

_CHUNK_CELLS = 1 << 22


def _ints(shape: Shape) -> tuple[int, ...]:
    return constant_shape(shape, "reference")


def _filled(shape: Shape, value: Value | None, like: np.ndarray) -> np.ndarray:
    """Undefined cells hold zero bytes."""
    result = np.zeros(_ints(shape), like.dtype)
    if isinstance(value, Constant) and any(value.data):
        result[...] = value.to_array()
    return result


@singledispatch
def apply(op: ops.Op, x: np.ndarray) -> np.ndarray:
    """`op` on `x`, which is left untouched; the result may be a view of it."""
    raise NotImplementedError(f"{op.name} has no reference")


@apply.register
def _pad(op: ops.Pad, x: np.ndarray) -> np.ndarray:
    amounts = [_ints(entry) for entry in op.paddings]
    if op.mode != "constant":
        if x.size == 0 or x.ndim == 0:
            return x.reshape(_ints(op.output_shape))
        mode: Any = op.mode
        return np.pad(x, [entry[:2] for entry in amounts], mode)
    result = _filled(op.output_shape, op.pad_value, x)
    spans = zip(amounts, result.shape, strict=True)
    key: Any = (*(slice(low, n - high, gap + 1) for (low, high, gap), n in spans), ...)
    result[key] = x
    return result


@apply.register
def _crop(op: ops.Crop, x: np.ndarray) -> np.ndarray:
    spans = zip(_ints(op.start_indices), _ints(op.slice_sizes), strict=True)
    key: Any = (*(slice(start, start + size) for start, size in spans), ...)
    return np.asarray(x[key])


@apply.register
def _reshape(op: ops.Reshape, x: np.ndarray) -> np.ndarray:
    return x.reshape(_ints(op.shape))


@apply.register
def _transpose(op: ops.Transpose, x: np.ndarray) -> np.ndarray:
    return x.transpose(op.axes)


@apply.register
def _flip(op: ops.Flip, x: np.ndarray) -> np.ndarray:
    return np.flip(x, op.axis) if op.axis else x


@apply.register
def _roll(op: ops.Roll, x: np.ndarray) -> np.ndarray:
    shifts = [shift % max(x.size, 1) for shift in _ints(op.shift)]
    return np.roll(x, shifts, op.axis) if shifts and x.size > 1 else x


@apply.register
def _broadcast(op: ops.BroadcastTo, x: np.ndarray) -> np.ndarray:
    return np.broadcast_to(x, _ints(op.shape))


@apply.register
def _slice(op: ops.Slice, x: np.ndarray) -> np.ndarray:
    key: Any = (*(slice(*entry) if isinstance(entry, ops.Span) else entry for entry in op.key), ...)
    return np.asarray(x[key])


@apply.register
def _transform(op: ops.Transform, x: np.ndarray) -> np.ndarray:
    return _forward(op.index_map, x, op.pad_value)


@apply.register
def _inverse_transform(op: ops.InverseTransform, x: np.ndarray) -> np.ndarray:
    return _backward(op.index_map, x, _ints(op.shape), None)


@apply.register
def _reindex(op: ops.Reindex, x: np.ndarray) -> np.ndarray:
    shape, mapping = _ints(op.shape), op.index_map
    result = np.empty(shape, x.dtype)
    grid = dict(zip(mapping.params, map(range, shape), strict=True))
    if result.size:
        places = zip(evaluate_on_grid(mapping.outputs, grid), x.shape, strict=True)
        result[...] = x[tuple(np.asarray(np.clip(i, 0, n - 1), np.int64) for i, n in places)]
    return result


@apply.register
def _fill(op: ops.Fill, x: np.ndarray) -> np.ndarray:
    result = np.array(x)
    np.copyto(result, _filled((), op.value, x), where=Region(x.shape, op.where).mask())
    return result


def _forward(index_map: IndexMap, x: np.ndarray, value: Value | None) -> np.ndarray:
    for stage in index_map.stages:
        if isinstance(stage, Formula):
            result = _filled(stage.shape_on(x.shape), value, x)
            for logical, physical in _chunks(stage, x.shape):
                result[None][physical] = x[None][logical]
            x = result
        else:
            x = _backward(stage.forward, x, _ints(stage.shape), value)
    return x


def _backward(
    index_map: IndexMap, x: np.ndarray, shape: tuple[int, ...], value: Value | None
) -> np.ndarray:
    shapes = [shape]
    for stage in index_map.stages[:-1]:
        shapes.append(_ints(stage.shape_on(shapes[-1])))
    for stage, target in zip(reversed(index_map.stages), reversed(shapes), strict=True):
        if isinstance(stage, Formula):
            result = np.empty(target, x.dtype)
            for logical, physical in _chunks(stage, target):
                result[None][logical] = x[None][physical]
            x = result
        else:
            x = _forward(stage.forward, x, value)
    return x


def _chunks(formula: Formula, shape: tuple[int, ...]) -> Iterator[tuple[Any, Any]]:
    """Matching logical and physical keys, a slab at a time to bound the index arrays' memory.

    Both keys start with an extra axis of 1, which spares rank 0 a case of its own.
    """
    cells = math.prod(shape)
    if cells == 0:
        return
    padded = (1, *shape)
    longest = padded.index(max(padded))
    rows = max(1, _CHUNK_CELLS * padded[longest] // cells)
    outputs = Evaluator(formula.outputs)
    for start in range(0, padded[longest], rows):
        spans = [slice(0, n) for n in padded]
        spans[longest] = slice(start, min(start + rows, padded[longest]))
        first, *grid = np.ix_(*(np.arange(span.start, span.stop) for span in spans))
        physical = outputs.over(dict(zip(axes(len(shape)), grid, strict=True)))
        slab = np.broadcast_to(first, [span.stop - span.start for span in spans])
        yield tuple(spans), (slab, *(np.asarray(p, np.int64) for p in physical))
