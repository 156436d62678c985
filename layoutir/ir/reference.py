"""What each op does, in plain NumPy. It uses no Access and no inverse, so it can check them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import singledispatch
from typing import Any

import numpy as np

from layoutir.arith.expr import as_expr
from layoutir.arith.expr.evaluate import Evaluator, evaluate_on_grid
from layoutir.arith.sizes import Shape, constant_shape
from layoutir.ir import ops
from layoutir.ir.access import axes
from layoutir.ir.dtypes import DType
from layoutir.ir.indices import Indices
from layoutir.ir.keys import Flag, axes_taken
from layoutir.ir.maps.index_map import Formula, IndexMap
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
def apply(op: ops.Op, x: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """`op` on `x` and its operands, which are left untouched; the result may be a view of it."""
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


def _bytes_of(x: np.ndarray) -> np.ndarray:
    """Along a new last axis, less any bits that are no part of the cell."""
    return x[..., None].copy().view(np.uint8) & min((1 << DType(x.dtype).bits) - 1, 255)


@apply.register
def _bitcast(op: ops.Bitcast, x: np.ndarray) -> np.ndarray:
    old, new, data = DType(op.source).bits, DType(op.dtype).bits, _bytes_of(x).ravel()
    narrow, wide = sorted((min(old, 8), min(new, 8)))
    shifts = np.arange(0, wide, narrow, dtype=np.uint8)
    if min(new, 8) < min(old, 8):
        data = data[:, None] >> shifts & (1 << narrow) - 1
    else:
        data = np.bitwise_or.reduce(data.reshape(-1, shifts.size) << shifts, axis=1)
    return np.reshape(data.ravel().view(DType(op.dtype).numpy), _ints(op.output_shape))


@apply.register
def _xor(op: ops.Xor, x: np.ndarray) -> np.ndarray:
    data: np.ndarray = _bytes_of(x) ^ np.frombuffer(op.value.data, np.uint8)
    return data.view(x.dtype)[..., 0]


def _values(array: Indices) -> np.ndarray:
    assert array.values is not None, "placeholders are filled in before an op is run"
    return array.values


@apply.register(ops.Index)
def _index(op: ops.Index | ops.Scatter, x: np.ndarray) -> np.ndarray:
    def entry(e: Any) -> Any:
        if isinstance(e, Indices):
            return _values(e) if e.shape else int(_values(e))
        return slice(*e) if isinstance(e, ops.Span) else e.value if isinstance(e, Flag) else e

    key = [entry(e) for e in op.key]
    if op.semantics == "torch":
        integers = (
            e if type(e) is int else slice(None)
            for e in key
            if axes_taken(e) and type(e) is not bool
        )
        x, key = x[(*integers, ...)], [e for e in key if type(e) is not int]
    return np.asarray(x[tuple(key)])


@apply.register
def _concat(op: ops.Concat, x: np.ndarray, *others: np.ndarray) -> np.ndarray:
    return np.concatenate([x, *others], op.axis)


@apply.register
def _update_slice(op: ops.UpdateSlice, x: np.ndarray, update: np.ndarray) -> np.ndarray:
    starts = _values(op.starts).tolist() if isinstance(op.starts, Indices) else _ints(op.starts)
    room = np.subtract(x.shape, update.shape).tolist()
    clamped = (min(max(start, 0), n) for start, n in zip(starts, room, strict=True))
    key: Any = (*(slice(k, k + n) for k, n in zip(clamped, update.shape, strict=True)), ...)
    result = x.copy()
    result[key] = update
    return result


@apply.register
def _scatter(op: ops.Scatter, x: np.ndarray, update: np.ndarray) -> np.ndarray:
    """NumPy does not say which of two writes to a cell wins, so the last one is picked here."""
    numbers = np.arange(x.size).reshape(x.shape)
    targets, backwards = np.unique(_index(op, numbers).ravel()[::-1], return_index=True)
    result = np.array(x, order="C")
    result.reshape(-1)[targets] = update.ravel()[::-1][backwards]
    return result


@apply.register
def _instead(op: ops.Instead, x: np.ndarray, other: np.ndarray) -> np.ndarray:
    return other


@apply.register
def _beside(op: ops.Beside, x: np.ndarray, *others: np.ndarray) -> np.ndarray:
    return x


@apply.register
def _gather_nd(op: ops.GatherND, x: np.ndarray) -> np.ndarray:
    if isinstance(op.indices, Indices):
        return np.asarray(x[tuple(np.moveaxis(_values(op.indices), -1, 0))])
    return np.asarray(x[tuple(map(_values, op.indices))])


@apply.register
def _xla_gather(op: ops.XlaGather, x: np.ndarray) -> np.ndarray:
    shape, index = _ints(op.output_shape), _values(op.index)
    if 0 in shape:
        return np.empty(shape, x.dtype)
    grid = np.indices(shape, sparse=True)
    others = [line for k, line in enumerate(grid) if k not in op.offset_dims]
    batch: dict[int, Any] = dict(zip(op.batch_axes, others, strict=True))
    place: list[Any] = [0] * x.ndim
    for entry, k in enumerate(op.start_index_map):
        starts = index[tuple(batch.get(axis, entry) for axis in range(index.ndim))]
        place[k] = np.clip(starts, 0, x.shape[k] - max(_ints(op.slice_sizes)[k], 1))
    for k, axis in zip(op.operand_batching_dims, op.start_indices_batching_dims, strict=True):
        place[k] = batch[axis]
    for k, axis in zip(op.block_axes, op.offset_dims, strict=True):
        place[k] = place[k] + grid[axis]
    return np.broadcast_to(x[tuple(place)], shape)


@apply.register
def _gather(op: ops.Gather, x: np.ndarray) -> np.ndarray:
    shape = _ints(op.shape)
    if 0 in shape:
        return np.empty(shape, x.dtype)
    index, picked = op.variables(len(op.uses))
    known: dict[Any, Any] = dict(zip(index, np.indices(shape, sparse=True), strict=True))

    def read(array: np.ndarray, cell: Any) -> Any:
        places = zip(Evaluator([as_expr(i) for i in cell]).over(known), array.shape, strict=True)
        return array[tuple(np.asarray(np.clip(i, 0, n - 1), np.int64) for i, n in places)]

    for name, pick in reversed(list(zip(picked, op.uses, strict=True))):
        values, (n,) = read(_values(pick.indices), pick.cell), _ints((pick.extent,))
        known[name] = np.clip(values, 0, n - 1) if pick.clamps else values % n
    result = np.array(np.broadcast_to(read(x, op.index), shape or (1,)))
    np.copyto(result, _filled((), op.value, x), where=Evaluator([op.where]).over(known)[0])
    return result.reshape(shape)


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
