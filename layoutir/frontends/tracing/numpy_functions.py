"""NumPy's functions on chains, with NumPy's names for their parameters."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from layoutir.arith import expr as ex
from layoutir.arith.sizes import product, to_list, to_sizes
from layoutir.errors import LayoutError
from layoutir.frontends.tracing import bitwise, constants, indexing, moves
from layoutir.frontends.tracing.branches import UntraceableError, current, need
from layoutir.frontends.tracing.numbers import SIZE_UFUNCS
from layoutir.frontends.tracing.tensors import Result
from layoutir.ir import joins
from layoutir.ir.arguments import to_axes
from layoutir.ir.chain import Chain
from layoutir.ir.dtypes import DType
from layoutir.ir.scalar_ops import COMPARISON_SIGNS
from layoutir.ir.values import undef


def _only(name: str, given: Any, *allowed: Any) -> None:
    if given not in allowed:
        raise UntraceableError(f"{name}={given!r} cannot be traced; use {allowed[0]!r}")


def _reshape(a: Chain, shape: Any = None, order: str = "C", newshape: Any = None) -> Chain:
    _only("order", order, "C", "F")
    shape = to_sizes(newshape if shape is None else shape, "the new shape")
    return a.reshape(shape) if order == "C" else a.T.reshape(shape[::-1]).T


def _ravel(a: Chain, order: str = "C") -> Chain:
    return _reshape(a, -1, order)


def _squeeze(a: Chain, axis: Any = None) -> Chain:
    for k in () if axis is None else to_axes(axis, a.ndim):
        need(ex.eq(a.shape[k], 1), f"axis {k} has extent {a.shape[k]}, so it cannot be squeezed")
    return moves.squeezed(a, axis)


def _rollaxis(a: Chain, axis: int, start: int = 0) -> Chain:
    axis, start = moves.axis_of(a, axis), start + a.ndim * (start < 0)
    return moves.moved(a, axis, start - (axis < start))


def _rot90(m: Chain, k: Any = 1, axes: Any = (0, 1)) -> Chain:
    for _ in range(current().settled(k % 4)):
        m = moves.swapped(m.flip(axes[1]), *axes)
    return m


def _atleast_3d(a: Chain) -> Chain:
    return moves.at_least(a, 2)[..., None] if a.ndim < 3 else a


def _pairs(given: Any, rank: int) -> list[tuple[Any, ...]]:
    if isinstance(given, dict):
        named = dict(zip(to_axes(list(given), rank), given.values(), strict=True))
        return [_pairs(named.get(k, 0), 1)[0] for k in range(rank)]
    try:
        return list(map(tuple, np.broadcast_to(np.array(given, object), (rank, 2))))
    except ValueError:
        raise LayoutError(f"give one pair for each of the {rank} axes, not {given!r}") from None


def _pad(
    array: Chain,
    pad_width: Any,
    mode: str = "constant",
    constant_values: Any = 0,
    reflect_type: str = "even",
) -> Chain:
    _only("mode", mode, "constant", "edge", "reflect", "symmetric", "wrap", "empty")
    _only("reflect_type", reflect_type, "even")
    widths = [to_sizes(pair, "pad_width") for pair in _pairs(pad_width, array.ndim)]
    need(ex.all_of(ex.ge(n, 0) for pair in widths for n in pair), "a width is negative")
    if mode == "symmetric":
        return moves.mirrored(array, widths)
    if mode != "constant":
        return array.pad(widths, undef, "constant" if mode == "empty" else mode)
    values = _pairs(constant_values, array.ndim)
    if len({repr(value) for pair in values for value in pair}) == 1:
        return array.pad(widths, values[0][0])
    for axis, ((low, high), pair) in enumerate(zip(widths, values, strict=True)):
        for side, value in zip([(low, 0), (0, high)], pair, strict=True):
            array = array.pad(moves.replaced([(0, 0)] * array.ndim, axis, side), value)
    return array


def _chains(arrays: Any) -> list[Chain]:
    if isinstance(arrays, Chain):
        return list(moves.unstacked(arrays))
    dtype = next(x.dtype for x in arrays if isinstance(x, Chain))
    return [
        x if isinstance(x, Chain) else constants.from_constant(np.asarray(x), dtype) for x in arrays
    ]


def _concatenate(arrays: Any, axis: Any = 0) -> Chain:
    parts = [x.reshape(-1) if axis is None else x for x in _chains(arrays)]
    return moves.joined(parts, axis or 0)


def _hstack(tup: Any) -> Chain:
    parts = [moves.at_least(x, 1) for x in _chains(tup)]
    return moves.joined(parts, int(parts[0].ndim > 1))


def _block(arrays: Any) -> Chain:
    def depth(item: Any) -> int:
        return 1 + depth(item[0]) if isinstance(item, list) else 0

    def rank(item: Any) -> int:
        return max(map(rank, item)) if isinstance(item, list) else int(np.ndim(item))

    def built(item: Any) -> Chain:
        if isinstance(item, list):
            return moves.joined(list(map(built, item)), -depth(item))
        leaf = item if isinstance(item, Chain) else constants.from_constant(np.asarray(item), "")
        return moves.at_least(leaf, max(depth(arrays), rank(arrays)))

    return built(arrays)


def _split(ary: Chain, indices_or_sections: Any, axis: int = 0, *, is_even: bool = True) -> Any:
    if is_even or np.ndim(indices_or_sections):
        return list(ary.split(indices_or_sections, axis))
    return list(moves.in_near_parts(ary, indices_or_sections, axis))


def _take(a: Chain, indices: Any, axis: Any = None, mode: str = "raise") -> Chain:
    _only("mode", mode, "raise")
    return indexing.taken(a.reshape(-1) if axis is None else a, indices, axis or 0)


def _take_along_axis(arr: Chain, indices: Any, axis: Any = -1) -> Chain:
    arr = arr.reshape(-1) if axis is None else arr
    return indexing.taken_along(arr, indices, axis or 0, arr.shape)


def _delete(arr: Chain, obj: Any, axis: Any = None) -> Chain:
    arr, axis = arr.reshape(-1) if axis is None else arr, axis or 0
    n = arr.shape[moves.axis_of(arr, axis)]
    if not isinstance(obj, int):
        return indexing.taken(arr, np.delete(np.arange(current().settled(n)), obj), axis)
    need(ex.within(obj, -n, n), f"index {obj} is out of range on an axis of {n}")
    ends = slice(obj), slice(obj + 1 or n, None)
    return joins.concat([moves.along(arr, axis, end) for end in ends], axis)


def _windows(x: Chain, window_shape: Any, axis: Any = None, writeable: bool = False) -> Chain:
    chosen = range(x.ndim) if axis is None else to_axes(axis, x.ndim)
    sizes = to_sizes(window_shape, "window_shape")
    need(ex.eq(len(sizes), len(chosen)), "give one extent of the window for each axis")
    for k, size in zip(chosen, sizes, strict=True):
        x = moves.windows(x, k, size)
    return x


def _triangle(is_upper: bool, m: Chain, k: Any = 0) -> Chain:
    return moves.triangle(m.broadcast_to(m.shape * 2) if m.ndim == 1 else m, k, is_upper)


def _diag(v: Chain, k: Any = 0) -> Chain:
    need(ex.within(v.ndim, 1, 3), "diag takes a vector or a matrix")
    return moves.on_diagonal(v, k) if v.ndim == 1 else moves.diagonal(v, k)


def _einsum(subscripts: Any, *operands: Chain, optimize: Any = False) -> Chain:
    old, arrow, new = str(subscripts).replace(" ", "").partition("->")
    is_turn = arrow and old.isalpha() and sorted(set(old)) == sorted(old) == sorted(new)
    if not is_turn or len(operands) != 1:
        raise constants.arithmetic("einsum")
    return operands[0].transpose(list(map(old.index, new)))


def _fftshift(sign: int, x: Chain, axes: Any = None) -> Chain:
    chosen = range(x.ndim) if axes is None else to_axes(axes, x.ndim)
    return x.roll([sign * (x.shape[k] // 2) for k in chosen], list(chosen))


def _full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Chain:
    _only("order", order, "C", "K")
    if not isinstance(fill_value, Chain):
        return constants.filled(shape, fill_value, DType(dtype or np.asarray(fill_value).dtype))
    return constants.converted(fill_value, dtype).broadcast_to(shape)


def _fresh(value: Any, shape: Any, dtype: Any = None, order: str = "C") -> Chain:
    return _full(shape, value, dtype or "float64", order)


def _full_like(
    a: Chain, fill_value: Any, dtype: Any = None, order: str = "K", shape: Any = None
) -> Chain:
    return _full(a.shape if shape is None else shape, fill_value, dtype or a.dtype, order)


def _like(value: Any) -> Callable[..., Chain]:
    return lambda a, *rest, **options: _full_like(a, value, *rest, **options)


def _arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Chain:
    bounds: Any = to_sizes([0, start, step] if stop is None else [start, stop, step], "arange")
    return constants.converted(constants.arange(*bounds), dtype)


def _array(a: Any, dtype: Any = None, order: Any = None) -> Chain:
    _only("order", order, None, "C", "K")
    if isinstance(a, list | tuple):
        a = moves.joined(
            [_array(x) if isinstance(x, list | tuple) else x for x in a], 0, joins.stack
        )
    return bitwise.converted(a, dtype)


_VIEWS: dict[str, Callable[..., Any]] = {
    "transpose": lambda a, axes=None: a.transpose(axes),
    "matrix_transpose": lambda x: moves.swapped(x, -2, -1),
    "swapaxes": lambda a, axis1, axis2: moves.swapped(a, axis1, axis2),
    "moveaxis": lambda a, source, destination: moves.moved(a, source, destination),
    "rollaxis": _rollaxis,
    "expand_dims": lambda a, axis: moves.with_new_axes(a, axis),
    "squeeze": _squeeze,
    "atleast_1d": lambda a: moves.at_least(a, 1),
    "atleast_2d": lambda a: moves.at_least(a, 2),
    "atleast_3d": _atleast_3d,
    "broadcast_to": lambda array, shape: array.broadcast_to(shape),
    "flip": lambda m, axis=None: m.flip(axis),
    "flipud": lambda m: m.flip(0),
    "fliplr": lambda m: m.flip(1),
    "rot90": _rot90,
    "einsum": _einsum,
    "split": _split,
    "array_split": partial(_split, is_even=False),
    "hsplit": lambda ary, indices_or_sections: _split(ary, indices_or_sections, int(ary.ndim > 1)),
    "vsplit": partial(_split, axis=0),
    "dsplit": partial(_split, axis=2),
    "unstack": moves.unstacked,
    "diagonal": lambda a, offset=0, axis1=0, axis2=1: moves.diagonal(a, offset, axis1, axis2),
    "sliding_window_view": _windows,
}
_COPIES: dict[str, Callable[..., Any]] = {
    "pad": _pad,
    "roll": lambda a, shift, axis=None: a.roll(shift, axis),
    "tile": lambda A, reps: moves.tiled(A, reps),
    "repeat": lambda a, repeats, axis=None: moves.repeated_cells(a, repeats, axis),
    "concatenate": _concatenate,
    "append": lambda arr, values, axis=None: _concatenate([arr, values], axis),
    "stack": lambda arrays, axis=0: moves.joined(_chains(arrays), axis, joins.stack),
    "hstack": _hstack,
    "vstack": lambda tup: moves.joined([moves.at_least(x, 2) for x in _chains(tup)], 0),
    "dstack": lambda tup: moves.joined(list(map(_atleast_3d, _chains(tup))), 2),
    "column_stack": lambda tup: _hstack(
        [moves.at_least(x, 2).T if x.ndim < 2 else x for x in _chains(tup)]
    ),
    "block": _block,
    "fftshift": partial(_fftshift, 1),
    "ifftshift": partial(_fftshift, -1),
    "take": _take,
    "take_along_axis": _take_along_axis,
    "delete": _delete,
    "triu": partial(_triangle, True),
    "tril": partial(_triangle, False),
    "diagflat": lambda v, k=0: moves.on_diagonal(v.reshape(-1), k),
    "where": moves.chosen,
}
_CLONES: dict[str, Callable[..., Any]] = {
    "copy": lambda a, order="K": _array(a, None, order),
    "array": _array,
    "astype": bitwise.converted,
    "zeros_like": _like(0),
    "ones_like": _like(1),
    "empty_like": _like(undef),
    "full_like": _full_like,
}
MAKERS: dict[str, Callable[..., Any]] = {
    "zeros": partial(_fresh, 0),
    "ones": partial(_fresh, 1),
    "empty": partial(_fresh, undef),
    "full": _full,
    "arange": _arange,
}
FUNCTIONS: dict[str, tuple[Result, Callable[..., Any]]] = {
    "reshape": (Result.RESHAPED, _reshape),
    "ravel": (Result.CONTIGUOUS, _ravel),
    "ascontiguousarray": (Result.CONTIGUOUS, lambda a: moves.at_least(a, 1)),
    "diag": (Result.VIEW, _diag),
    "shape": (Result.VIEW, lambda a: a.shape),
    "ndim": (Result.VIEW, lambda a: a.ndim),
    "size": (
        Result.VIEW,
        lambda a, axis=None: product(
            a.shape[k]
            for k in (range(a.ndim) if axis is None else to_axes(to_list(axis, "axis"), a.ndim))
        ),
    ),
    **{name: (Result.VIEW, function) for name, function in _VIEWS.items()},
    **{name: (Result.COPY, function) for name, function in _COPIES.items()},
    **{name: (Result.CLONE, function) for name, function in _CLONES.items()},
    **{name: (Result.FRESH, function) for name, function in MAKERS.items()},
}
UFUNCS = {
    **SIZE_UFUNCS,
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
    "invert": "not",
    "left_shift": "<<",
    "right_shift": ">>",
    "negative": "neg",
    "absolute": "abs",
    **COMPARISON_SIGNS,
}
