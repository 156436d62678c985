"""Stand-ins for NumPy's arrays, through its protocols."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from layoutir.arith.expr import TRUE, Expr
from layoutir.arith.sizes import dense_strides
from layoutir.frontends.tracing import bitwise, constants, indexing, numbers
from layoutir.frontends.tracing.branches import Branch, UntraceableError, current
from layoutir.frontends.tracing.calls import Library, leaves, mapped, unknown
from layoutir.frontends.tracing.numpy_functions import FUNCTIONS, UFUNCS
from layoutir.frontends.tracing.tensors import Result, Tensor, fresh
from layoutir.ir.chain import Chain
from layoutir.ir.plain_arrays import check_plain

_HOMES = ("numpy", "numpy.lib.stride_tricks", "numpy.fft")


class _NumPy(Library):
    def stand_in(self, value: Tensor | Expr) -> Any:
        return Array(value) if isinstance(value, Tensor) else numbers.standing_for(value)

    def behind(self, value: Any) -> Any:
        if type(value) is Array:
            return value.tensor
        if isinstance(value, np.ndarray):
            check_plain(value, "an array in the function")
        return value.formula if type(value) is numbers.Size else numbers.plain(value)

    def real(self, array: np.ndarray) -> Any:
        return array

    def plain(self, value: Any) -> Any:
        return numbers.plain(value)


NUMPY = _NumPy()


def traced(name: str, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    if name not in FUNCTIONS:
        raise unknown(f"numpy.{name}")
    result, move = FUNCTIONS[name]
    try:
        inspect.signature(move).bind(*args, **options)
    except TypeError as error:
        raise UntraceableError(f"this call of `numpy.{name}` cannot be traced: {error}") from None
    return NUMPY.called(result, move, args, options)


def _name_of(function: Any) -> str:
    home, name = function.__module__, function.__name__
    return str(name if home in _HOMES else f"{home}.{name}".removeprefix("numpy."))


def call(function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    name = _name_of(function)
    with current().step():
        return NUMPY.on_constants(partial(traced, name, args, options), function, args, options)


def _method(function: Any) -> Callable[..., Any]:
    return lambda *args, **options: call(function, args, options)


def _spread(function: Any) -> Callable[..., Any]:
    """For a method that also takes a tuple's entries one by one."""
    return lambda x, *args, **options: call(
        function, [x, args] if args[1:] else [x, *args], options
    )


class Array(NDArrayOperatorsMixin):
    """It passes `isinstance(x, numpy.ndarray)`, so that a function goes the way it usually does."""

    __class__ = np.ndarray  # type: ignore[assignment]
    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    shape, ndim, size = (property(_method(f)) for f in (np.shape, np.ndim, np.size))
    T, mT = property(_method(np.transpose)), property(_method(np.matrix_transpose))
    reshape, transpose = _spread(np.reshape), _spread(np.transpose)
    swapaxes, squeeze, ravel, repeat, take, diagonal = map(
        _method, (np.swapaxes, np.squeeze, np.ravel, np.repeat, np.take, np.diagonal)
    )

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.tensor.chain.dtype.numpy

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def copy(self, order: str = "C") -> Any:
        with current().step():
            copy = traced("copy", [self, order], {})
            return Array(fresh(copy.tensor.chain)) if order == "C" else copy

    def flatten(self, order: str = "C") -> Any:
        return self.ravel(order).copy()

    def astype(self, dtype: Any, *, copy: bool = True) -> Any:
        if not copy and np.dtype(dtype) == self.dtype:
            return self
        with current().step():
            attempt = partial(traced, "astype", [self, dtype], {})
            return NUMPY.on_constants(attempt, np.astype, [self, dtype], {})

    def view(self, dtype: Any = None) -> Any:
        if dtype is None or np.dtype(dtype) == self.dtype:
            return self[...]
        with current().step():
            return Array(self.tensor.as_other_dtype(dtype))

    def fill(self, value: Any) -> None:
        self[...] = value

    def __getitem__(self, key: Any) -> Any:
        with current().step():
            y = NUMPY.called(Result.KEYED, indexing.indexed, [self, key], {})
        # One cell is a scalar, which no later write changes.
        return y if y.ndim or any(x is Ellipsis for x in leaves(key)) else y.copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        with current().step():
            x, key, value = NUMPY.chains((self, key, value))
            self.tensor.write(value, indexing.indexed(x, key).ops[-1:])

    def __len__(self) -> int:
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.copyto and type(args[0]) is Array and len(args) == 2 and not options:
            return args[0].fill(args[1])
        if function is np.fill_diagonal and len(args) == 2 and not options and args[0].ndim == 2:
            return args[0].diagonal().fill(args[1])
        return call(function, args, options)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        def attempt() -> Any:
            name, (out,) = ufunc.__name__, options.get("out", [None])[:1]
            if method != "__call__" or name not in UFUNCS or options.keys() - {"out"}:
                raise constants.arithmetic(name)
            move = partial(bitwise.computed, UFUNCS[name], name)
            y = NUMPY.called(Result.COPY, move, [inputs], {})
            if out is not None:
                out[...] = y
            return y if out is None else out

        with current().step():
            return NUMPY.on_constants(attempt, getattr(ufunc, method), inputs, options)

    def _values(self) -> np.ndarray:
        with current().step():
            if (array := constants.as_array(self.tensor.chain)) is None:
                raise constants.reads_values()
        array.flags.writeable = False
        return array

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if constants.as_array(self.tensor.chain) is not None:
            return self._values()
        with current().step():
            raise UntraceableError(
                "this puts traced cells into a real array; make a buffer inside the function, "
                f"with `numpy.zeros(shape, {self.dtype.name!r})` or `numpy.zeros_like`"
            )

    def __bool__(self) -> bool:
        return bool(self._values())

    def __float__(self) -> float:
        return float(self._values())

    def __int__(self) -> int:
        return int(self._values())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        with current().step():
            if name == "strides" and self.tensor.is_row_major():
                strides = dense_strides(self.tensor.chain.shape, self.itemsize)
                return tuple(map(numbers.standing_for, strides))
            if constants.as_array(self.tensor.chain) is None:
                raise unknown(f"ndarray.{name}")
        return getattr(self._values(), name)

    def __repr__(self) -> str:
        return f"<traced {self.dtype} array of shape {self.shape}>"


def on_chains(function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """One of NumPy's functions, with chains for arrays. What it tests of sizes is then required."""
    first = next(x for x in leaves((args, dict(options))) if isinstance(x, Chain))
    branch = Branch(first.start, TRUE, TRUE, {})

    def finished(y: Any) -> Any:
        if type(y) is not Array:
            return NUMPY.behind(y)
        return constants.of_arguments(y.tensor.chain).restricted_to(branch.known)

    with branch.running():
        given = mapped(
            (args, dict(options)), lambda x: Array(fresh(x)) if isinstance(x, Chain) else x
        )
        try:
            return mapped(traced(_name_of(function), *given), finished)
        except UntraceableError as error:
            raise TypeError(f"on a Chain, which has no values: {error}") from None
