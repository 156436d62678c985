"""Functions that make an array, such as `zeros` and `asarray`, have no protocol.

So while any thread traces, NumPy's names for them, and those in the traced function's module, stand
for wrappers. These act only for that thread's own code.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any

import numpy as np
from numpy.lib import stride_tricks

from layoutir.frontends.tracing import constants, moves, numbers
from layoutir.frontends.tracing.branches import UntraceableError, running
from layoutir.frontends.tracing.calls import leaves, mapped
from layoutir.frontends.tracing.names import globals_of, replacing
from layoutir.frontends.tracing.numpy_arrays import NUMPY, Array, call, traced
from layoutir.frontends.tracing.numpy_functions import MAKERS
from layoutir.frontends.tracing.tensors import Result
from layoutir.ir.dtypes import DType

_CONVERTERS = ("array", "asarray", "asanyarray", "ascontiguousarray")


@contextmanager
def tracing(function: Any) -> Iterator[None]:
    def wrappers_for(names: dict[str, Any]) -> dict[str, Any]:
        return {name: _WRAPPERS[id(x)] for name, x in list(names.items()) if id(x) in _WRAPPERS}

    with ExitStack() as stack:
        for names in (vars(np), vars(stride_tricks), globals_of(function)):
            stack.enter_context(replacing(names, partial(wrappers_for, names)))
        yield


def _converted(name: str, a: Any, dtype: Any = None, **options: Any) -> Any:
    copies = options.pop("copy", name == "array") or type(a) is not Array
    if copies or (dtype is not None and DType(dtype) != a.tensor.chain.dtype):
        return traced("array", [a, dtype], options)
    if name == "ascontiguousarray" or options.get("order") == "C":
        return traced("ascontiguousarray", [a], {})
    return traced("array", [a], options) if any(options.values()) else a


def _is_for_cells(name: str, args: Sequence[Any], options: Mapping[str, Any]) -> bool:
    """Whether a new array has the arguments' dtype, so that cells may be written into it."""
    place = {"arange": None, "full": 2}.get(name, 1)
    if place is None:
        return False
    dtype = options.get("dtype", args[place] if args[place:] else None)
    if dtype is None and name == "full":
        dtype = np.asarray(options.get("fill_value", args[-1] if args else 0)).dtype
    return constants.may_hold_cells(str(np.dtype(dtype)))


def _as_strided(x: Array, shape: Any, strides: Any, writeable: bool = True) -> Any:
    if not x.tensor.is_row_major() or any(n % x.itemsize for n in strides):
        raise UntraceableError("as_strided needs a row-major array, and strides of whole cells")
    steps = [n // x.itemsize for n in strides]
    return NUMPY.called(Result.VIEW, moves.strided, [x, shape, steps, 0], {})


def _wrapper(original: Any) -> Callable[..., Any]:
    name = original.__name__

    @wraps(original)
    def wrapper(*args: Any, **options: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        if (branch := running()) is None or caller in ("numpy", "layoutir"):
            return original(*args, **options)
        kinds = {Array, numbers.Size} & set(map(type, leaves((args, options))))
        with branch.step():
            if name in MAKERS and (kinds or _is_for_cells(name, args, options)):
                options.pop("like", None)
                return call(original, args, options)
            if Array in kinds:
                special: Any = partial(_converted, name) if name in _CONVERTERS else _as_strided
                return special(*args, **options)
        return original(*(mapped(args, numbers.plain) if kinds else args), **options)

    return wrapper


_ORIGINALS = [*(getattr(np, name) for name in (*MAKERS, *_CONVERTERS)), stride_tricks.as_strided]
_WRAPPERS = {id(original): _wrapper(original) for original in _ORIGINALS}
