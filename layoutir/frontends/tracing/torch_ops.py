"""PyTorch's basic ops on chains. Its own decompositions say the others in terms of these."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from layoutir.arith import expr as ex
from layoutir.arith.sizes import Shape, Size, is_natural, product, tidy_size
from layoutir.errors import LayoutError
from layoutir.frontends.tracing import constants, indexing, moves
from layoutir.frontends.tracing.branches import UntraceableError, current, holds, need
from layoutir.frontends.tracing.tensors import Result
from layoutir.ir import joins
from layoutir.ir.access import axes
from layoutir.ir.chain import Chain

_PAD_MODES = {"constant": "constant", "replicate": "edge", "reflect": "reflect", "circular": "wrap"}


def _expand(x: Chain, shape: Shape, implicit: bool = False) -> Chain:
    x = moves.at_least(x, len(shape))
    need(ex.eq(x.ndim, len(shape)), f"{x.shape} cannot be expanded to {tuple(shape)}")
    return x.broadcast_to(
        [old if new == -1 else new for old, new in zip(x.shape, shape, strict=True)]
    )


def _flatten(x: Chain, start: int = 0, end: int = -1) -> Chain:
    x = moves.at_least(x, 1)
    first, stop = moves.axis_of(x, start), moves.axis_of(x, end) + 1
    need(ex.compare("<", first, stop), "start_dim comes after end_dim")
    return x.reshape([*x.shape[:first], product(x.shape[first:stop]), *x.shape[stop:]])


def _unflatten(x: Chain, dim: int, sizes: Shape) -> Chain:
    n, stated = x.shape[axis := moves.axis_of(x, dim)], product(k for k in sizes if k != -1)
    need(ex.ge(stated, int(-1 in sizes)), "-1 is ambiguous beside an extent of 0")
    extents = [tidy_size(n // stated) if k == -1 else k for k in sizes]
    need(ex.eq(product(extents), n), f"{tuple(sizes)} does not fill an axis of {n}")
    return x.reshape(moves.replaced(x.shape, axis, *extents))


def _slice(x: Chain, dim: int = 0, start: Any = None, end: Any = None, step: Size = 1) -> Chain:
    return moves.along(x, dim, slice(start, end, step))


def _narrow(x: Chain, dim: int, start: Size, length: Size) -> Chain:
    n = x.shape[moves.axis_of(x, dim)]
    start = start if holds(ex.ge(start, 0)) else start + n
    need(ex.all_of([ex.ge(start, 0), ex.within(length, 0, n - start + 1)]), "this is out of range")
    return _slice(x, dim, start, start + length)


def _split(x: Chain, size: Any, dim: int = 0) -> tuple[Chain, ...]:
    if isinstance(size, list | tuple):
        return moves.in_parts(x, size, dim)
    n = x.shape[moves.axis_of(x, dim)]
    need(ex.any_of([ex.ge(size, 1), ex.eq(n, 0)]), "a part must have a cell")
    count = int(current().value(ex.maximum(ex.ceildiv(n, ex.maximum(size, 1)), 1)))
    holds(
        ex.all_of([ex.le(n, count * size), ex.compare("<", (count - 1) * size, n + (count == 1))])
    )
    return x.split([tidy_size(k * size) for k in range(1, count)], dim)


def _chunk(x: Chain, chunks: Size, dim: int = 0) -> tuple[Chain, ...]:
    n, count = x.shape[moves.axis_of(x, dim)], current().settled(chunks)
    need(ex.ge(count, 1), "there must be at least one chunk")
    size = tidy_size(ex.ceildiv(n, count))
    if holds(ex.any_of([ex.compare("<", (count - 1) * size, n), ex.eq(n, 0)])):
        return x.split([tidy_size(k * size) for k in range(1, count)], dim)
    return _split(x, size, dim)


def _tensor_split(x: Chain, cuts: Any, dim: int = 0) -> tuple[Chain, ...]:
    is_list = isinstance(cuts, list | tuple) or np.ndim(cuts) > 0
    return x.split(cuts, dim) if is_list else moves.in_near_parts(x, cuts, dim)


def _cat(parts: list[Any], dim: int = 0) -> Chain:
    # PyTorch lets an empty vector stand beside tensors of any rank.
    kept = [x for x in parts if tuple(x.shape) != (0,) or all(y.ndim == 1 for y in parts)]
    like = next(x for x in parts if isinstance(x, Chain))
    return moves.joined([constants.from_constant(x, like.dtype) for x in kept], dim)


def _pad(x: Chain, pad: Shape, mode: str = "constant", value: Any = None) -> Chain:
    if len(pad) % 2 or len(pad) > 2 * x.ndim or mode not in _PAD_MODES:
        raise LayoutError(f"a tensor of shape {x.shape} has no {mode} pad by {tuple(pad)}")
    # A chain crops only by an amount that is plainly negative.
    amounts = [n if holds(ex.ge(n, 0)) else tidy_size(ex.minimum(n, 0)) for n in pad]
    pairs = [*zip(amounts[::2], amounts[1::2], strict=True), *[(0, 0)] * x.ndim][: x.ndim][::-1]
    for n, pair in zip(x.shape, pairs, strict=True):
        if mode == "constant":
            need(ex.ge(n + sum(ex.minimum(k, 0) for k in pair), 0), "this crops more than there is")
        elif mode != "replicate" and pair != (0, 0):
            need(ex.le(ex.maximum(*pair), n - (mode == "reflect")), "the pad is too wide")
    if mode in ("constant", "circular"):
        return x.pad(pairs, 0 if value is None else value, _PAD_MODES[mode])
    # These two take their border from the whole axis, and crop afterwards.
    grown = [[0 if is_natural(-k) else k for k in pair] for pair in pairs]
    cut = [[k if is_natural(-k) else 0 for k in pair] for pair in pairs]
    y = x.pad(grown, mode=_PAD_MODES[mode])
    y = y.pad(cut) if any(k != 0 for pair in cut for k in pair) else y
    _need_cells(*x.shape[-1 - len(pad) // 2 :], *y.shape[-(len(pad) // 2) :])
    return y


def _need_cells(*extents: Size) -> None:
    need(ex.all_of(ex.ge(n, 1) for n in extents), "only the batch may be empty here")


def _roll(x: Chain, shifts: Any, dims: Any = ()) -> Chain:
    return x.roll(shifts, dims or None)


def _repeat_interleave(x: Chain, repeats: Any, dim: Any = None, output_size: Any = None) -> Chain:
    return moves.repeated_cells(x, repeats, dim)


def _index(x: Chain, indices: list[Any]) -> Chain:
    return indexing.indexed(x, key_of(indices), "torch")


def key_of(indices: list[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _gather(x: Chain, dim: int, index: Any, sparse_grad: bool = False) -> Chain:
    return indexing.taken_along(x, index, dim, tuple(index.shape))


def _take_along_dim(x: Chain, index: Any, dim: Any = None) -> Chain:
    if dim is None:
        return indexing.taken(x.reshape(-1), index.reshape(-1), 0)
    return indexing.taken_along(x, index, dim, x.shape)


def _index_select(x: Chain, dim: int, index: Any) -> Chain:
    return indexing.taken(x, index if index.ndim else index[None], dim)


def _embedding(weight: Chain, index: Any, *_: Any) -> Chain:
    return indexing.taken(weight, index, 0)


def _diag_embed(x: Chain, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Chain:
    return moves.moved(moves.on_diagonal(x, offset), [-2, -1], [dim1, dim2])


def _as_strided(x: Chain, size: Shape, stride: Shape, storage_offset: Any = None) -> Chain:
    return moves.strided(x, size, stride, 0 if storage_offset is None else storage_offset)


def _pixels(is_shuffle: bool, x: Chain, factor: int) -> Chain:
    need(ex.ge(x.ndim, 3), "this needs channels, rows and columns")
    (*batch, c, h, w), k, r = x.shape, x.ndim - 3, factor
    divides = [c % (r * r)] if is_shuffle else [h % r, w % r]
    need(ex.all_of(ex.eq(rest, 0) for rest in divides), f"{r} does not divide {x.shape}")
    if not is_shuffle and not holds(ex.all_of(ex.ge(n, 1) for n in x.shape)):
        raise UntraceableError("PyTorch gives an empty tensor a wrong shape here")
    split: Shape
    if is_shuffle:
        split, order, shape = (
            (c // (r * r), r, r, h, w),
            (0, 3, 1, 4, 2),
            (c // (r * r), h * r, w * r),
        )
    else:
        split, order, shape = (
            (c, h // r, r, w // r, r),
            (0, 2, 4, 1, 3),
            (c * r * r, h // r, w // r),
        )
    y = x.reshape([*batch, *split]).transpose([*range(k), *(k + axis for axis in order)])
    return y.reshape([*batch, *shape])


def _im2col(x: Chain, kernel: Shape, dilation: Shape, padding: Shape, stride: Shape) -> Chain:
    _need_cells(*x.shape[-3:])
    y = x.pad([*[(0, 0)] * (x.ndim - 2), *((n, n) for n in padding)])
    (*batch, c), counts = x.shape[:-2], list[Size]()
    for n, k, d, s in zip(y.shape[-2:], kernel, dilation, stride, strict=True):
        need(ex.ge(n, d * (k - 1) + 1), "the window does not fit in the padded image")
        counts.append((n - d * (k - 1) - 1) // s + 1)
    *outer, a, b, i, j = axes(x.ndim + 2)
    source = [*outer, i * stride[0] + a * dilation[0], j * stride[1] + b * dilation[1]]
    columns = moves.reindexed(y, (*batch, c, *kernel, *counts), source)
    return columns.reshape([*batch, product([c, *kernel]), product(counts)])


def _nearest(x: Chain, size: Any, factors: Any) -> Chain:
    _need_cells(*x.shape[1:])
    pairs = zip(size or (), x.shape[2:], strict=False)
    counts = factors or [tidy_size(new // old) for new, old in pairs]
    if not all(type(k) in (int, float) and k >= 1 and k % 1 == 0 for k in counts):
        raise UntraceableError("only a whole factor is known to repeat cells at every size")
    y = moves.repeated(x, [1, 1, *map(int, counts)], is_whole=False)
    if size and not holds(ex.all_equal(size, y.shape[2:])):
        raise UntraceableError("only a whole factor is known to repeat cells at every size")
    return y


def _clamp(x: Chain, low: Any = None, high: Any = None) -> Chain:
    for op, bound in (("max", low), ("min", high)):
        x = x if bound is None else constants.computed(op, "clamp", [x, bound])
    return x


def _masked_fill(x: Chain, mask: Any, value: Any) -> Chain:
    fill = constants.converted(constants.from_constant(value, x.dtype), x.dtype)
    return moves.chosen(mask, fill, x)


_VIEWS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["alias", "detach", "lift_fresh"], lambda x: x),
    **dict.fromkeys(["view", "_unsafe_view"], lambda x, shape: x.reshape(shape)),
    **dict.fromkeys(["split", "split_with_sizes", "unsafe_split"], _split),
    "permute": lambda x, dims: x.transpose(dims),
    "transpose": lambda x, a, b: moves.swapped(x, a, b) if x.ndim else x,
    "t": lambda x: x.T,
    "expand": _expand,
    "unsqueeze": moves.with_new_axes,
    "squeeze": lambda x, dims=None: moves.squeezed(x, dims) if x.ndim else x,
    "unflatten": _unflatten,
    "slice": _slice,
    "narrow": _narrow,
    "select": lambda x, dim, index: moves.along(x, dim, index),
    "chunk": _chunk,
    "tensor_split": _tensor_split,
    "unbind": moves.unstacked,
    "diagonal": moves.diagonal,
    "unfold": moves.windows,
    "as_strided": _as_strided,
}
_COPIES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["index", "_unsafe_index"], _index),
    **{f"reflection_pad{k}d": partial(_pad, mode="reflect") for k in (1, 2, 3)},
    **{f"replication_pad{k}d": partial(_pad, mode="replicate") for k in (1, 2, 3)},
    **{f"upsample_nearest{k}d.vec": _nearest for k in (1, 2, 3)},
    "pad": _pad,
    "constant_pad_nd": lambda x, pad, value=0: _pad(x, pad, value=value),
    "cat": _cat,
    "stack": lambda parts, dim=0: moves.joined(parts, dim, joins.stack),
    "flip": lambda x, dims: x.flip(dims) if x.ndim else x,
    "roll": _roll,
    "repeat": moves.tiled,
    "repeat_interleave.self_int": _repeat_interleave,
    "repeat_interleave.self_Tensor": _repeat_interleave,
    "gather": _gather,
    "take_along_dim": _take_along_dim,
    "index_select": _index_select,
    "embedding": _embedding,
    "triu": lambda x, diagonal=0: moves.triangle(x, diagonal, True),
    "tril": lambda x, diagonal=0: moves.triangle(x, diagonal, False),
    "diag_embed": _diag_embed,
    "pixel_shuffle": partial(_pixels, True),
    "pixel_unshuffle": partial(_pixels, False),
    "im2col": _im2col,
    "clamp": _clamp,
    "masked_fill": _masked_fill,
    **{f"where.{kind}": moves.chosen for kind in ("self", "ScalarSelf", "ScalarOther")},
}
OPS: dict[str, tuple[Result, Callable[..., Any]]] = {
    "reshape": (Result.RESHAPED, lambda x, shape: x.reshape(shape)),
    "flatten": (Result.RESHAPED, _flatten),
    "ravel": (Result.CONTIGUOUS, lambda x: x.reshape(-1)),
    **{name: (Result.VIEW, move) for name, move in _VIEWS.items()},
    **{name: (Result.COPY, move) for name, move in _COPIES.items()},
}
OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "floor_divide": "//",
    "remainder": "%",
    "neg": "neg",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
    "bitwise_not": "not",
    **dict.fromkeys(["bitwise_left_shift", "__lshift__"], "<<"),
    **dict.fromkeys(["bitwise_right_shift", "__rshift__"], ">>"),
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
    "minimum": "min",
    "maximum": "max",
    "abs": "abs",
}
IN_PLACE = {f"{name}_": op for name, op in OPERATORS.items() if name.startswith(("bitwise", "add"))}
IN_PLACE |= {"__ilshift__": "<<", "__irshift__": ">>"}
