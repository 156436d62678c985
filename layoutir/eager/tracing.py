"""Run an elementwise function on stand-ins, and note its steps with the types that NumPy gives."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from layoutir.errors import LayoutError
from layoutir.ir.computation import COMPARISONS, DTYPES, FLOATS, UFUNCS, Computation, Term
from layoutir.ir.values import dtype_name, numpy_dtype

MAX_TERMS = 2000
MAX_OPERANDS = 32
SCALARS = (bool, int, float, np.generic)
_BOOL = np.dtype(bool)


class Trace(NamedTuple):
    computation: Computation
    scalars: tuple[int, ...]
    """The bits of each, as a signed word."""
    captured: tuple[Any, ...]
    """Arrays that the function found elsewhere. They are the last operands."""


@lru_cache(maxsize=64)
def _name_of(dtype: Any) -> str:
    name = dtype_name(dtype)
    if name not in DTYPES:
        raise LayoutError(
            f"elementwise functions do not compute in {name}; use one of {', '.join(DTYPES)}"
        )
    return name


class Cell(NDArrayOperatorsMixin):
    """What a function gets in place of an array: any one of its cells."""

    __hash__ = object.__hash__

    def __init__(
        self, op: str, dtype: Any, args: tuple[Cell, ...] = (), source: Any = None
    ) -> None:
        self.op, self.args, self.source = op, args, source
        self.dtype: np.dtype[Any] = numpy_dtype(_name_of(dtype))

    def __repr__(self) -> str:
        return f"<a cell of {self.dtype}>"

    def astype(self, dtype: Any) -> Cell:
        """From a float to an integer this saturates, and NaN becomes 0."""
        return self if _name_of(dtype) == self.dtype.name else Cell("cast", dtype, (self,))

    def clip(self, min: Any = None, max: Any = None) -> Cell:
        return _clip(self, min, max)

    def round(self, decimals: int | None = 0) -> Cell:
        return _round(self, decimals or 0)

    def __floor__(self) -> Cell:
        return _apply(np.floor, self)

    def __ceil__(self) -> Cell:
        return _apply(np.ceil, self)

    def __trunc__(self) -> Cell:
        return _apply(np.trunc, self)

    __round__ = round

    def __bool__(self) -> NoReturn:
        raise LayoutError(
            "a function cannot branch on a cell; use where(condition, a, b), minimum or maximum, "
            "and & | ~ in place of and, or and not"
        )

    def __float__(self) -> NoReturn:
        raise LayoutError("a cell is no Python number; convert it with .astype(dtype)")

    __int__ = __index__ = __float__

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        self.__float__()

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Cell:
        # `a += b` names its own cell as the output.
        (out,) = options.pop("out", [None])
        if method != "__call__" or options or not (out is None or out is args[0] is self):
            raise LayoutError(f"call {ufunc.__name__} on cells alone, with no keywords")
        result = _apply(ufunc, *args)
        if out is not None and not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise LayoutError(f"{self.dtype} cannot take a result of {result.dtype} in place")
        return result if out is None else result.astype(self.dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Cell:
        known: dict[str, Callable[..., Cell]]
        known = {"where": _where, "clip": _clip, "round": _round, "around": _round}
        if function.__name__ not in known:
            raise _not_offered(function.__name__)
        return known[function.__name__](*args, **options)


def _not_offered(name: str) -> LayoutError:
    return LayoutError(
        f"`{name}` is not offered in an elementwise function; there are arithmetic, comparisons, "
        "bit operations, sqrt, where, minimum, maximum, clip, rounding and astype"
    )


def _known(x: Any) -> Any:
    """A cell, or a number whose type gives way to that of the others."""
    if isinstance(x, Cell) or type(x) in (int, float):
        return x
    if isinstance(x, bool | np.generic):
        return Cell("scalar", np.asarray(x).dtype, source=np.asarray(x))
    if isinstance(x, int | float):
        return int(x) if isinstance(x, int) else float(x)
    array = np.asarray(x) if isinstance(x, list | tuple) else x
    if not hasattr(array, "__dlpack__"):
        raise LayoutError(f"an elementwise function takes arrays and real numbers, not {x!r}")
    return Cell("captured", array.dtype, source=array)


def _as(x: Any, dtype: np.dtype[Any]) -> Cell:
    if isinstance(x, Cell):
        return x.astype(dtype)
    try:
        with np.errstate(all="ignore"):
            return Cell("scalar", dtype, source=np.array(x, dtype))
    except OverflowError:
        raise LayoutError(f"{dtype} cannot hold {x}; cast the other operand with astype") from None


def _common(*values: Any) -> np.dtype[Any]:
    return np.result_type(*(x.dtype if isinstance(x, Cell) else x for x in values))


@lru_cache(maxsize=1024)
def _loop(ufunc: Any, kinds: tuple[str | type, ...]) -> tuple[np.dtype[Any], ...]:
    """The dtypes that NumPy computes in. Kinds are names, as float64 would equal `float`."""
    try:
        given = (numpy_dtype(kind) if isinstance(kind, str) else kind for kind in kinds)
        return tuple(ufunc.resolve_dtypes((*given, None)))
    except TypeError:
        names = " and ".join(getattr(kind, "__name__", str(kind)) for kind in kinds)
        raise LayoutError(f"NumPy has no {ufunc.__name__} of {names}; cast with astype") from None


def _apply(ufunc: Any, *given: Any) -> Cell:
    name, args = ufunc.__name__, [_known(x) for x in given]
    if name in _DERIVED:
        return _DERIVED[name](*args)
    if name not in UFUNCS:
        raise _not_offered(name)
    if name in COMPARISONS and (special := _compare_integers(ufunc, *args)) is not None:
        return special
    kinds: Any = tuple(x.dtype.name if isinstance(x, Cell) else type(x) for x in args)
    *inputs, output = _loop(ufunc, kinds)
    if name == "power":
        return _power(_as(args[0], output), given[1])
    return Cell(name, output, tuple(map(_as, args, inputs)))


def _compare_integers(ufunc: Any, a: Any, b: Any) -> Cell | None:
    """Integers compare by value, even where no dtype holds both."""
    for x, y, order in ((a, b, 1), (b, a, -1)):
        if isinstance(x, Cell) and x.dtype.kind in "iub":
            span = np.iinfo(np.int64 if x.dtype == _BOOL else x.dtype)
            if type(y) is int and not span.min <= y <= span.max:
                return _as(ufunc(*(0, 1 if y > 0 else -1)[::order]).item(), _BOOL)
            if isinstance(y, Cell) and x.dtype.kind == "i" and y.dtype == np.uint64:
                unsigned = _apply(ufunc, *(x.astype(y.dtype), y)[::order])
                return _where(_apply(np.less, x, 0), ufunc(*(0, 1)[::order]), unsigned)
    return None


def _power(x: Cell, exponent: Any) -> Cell:
    is_number = isinstance(exponent, SCALARS)
    if x.dtype.name in FLOATS:
        shortcuts = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal, 1: np.positive}
        if is_number and float(exponent) in shortcuts:
            return _apply(shortcuts[float(exponent)], x)
        return Cell("power", x.dtype, (x, _as(_known(exponent), x.dtype)))
    if not is_number or exponent < 0:
        raise LayoutError("an integer's exponent must be a number of 0 or more; cast to a float")
    result = _as(1, x.dtype)
    for bit in f"{int(exponent):b}":
        result = result * result * x if bit == "1" else result * result
    return result


def _where(condition: Any, x: Any, y: Any) -> Cell:
    x, y = _known(x), _known(y)
    dtype = _common(x, y)
    return Cell("where", dtype, (_as(_known(condition), _BOOL), _as(x, dtype), _as(y, dtype)))


def _clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Cell:
    x = _known(a)
    x = x if isinstance(x, Cell) else _as(x, _common(x))
    bounds = {
        "maximum": min if a_min is None else a_min,
        "minimum": max if a_max is None else a_max,
    }
    bounds = {op: _known(bound) for op, bound in bounds.items() if bound is not None}
    if x.dtype.kind in "iu":
        span = np.iinfo(x.dtype)
        for op, is_idle, end in (
            ("maximum", operator.le, span.min),
            ("minimum", operator.ge, span.max),
        ):
            if type(bounds.get(op)) is int and is_idle(bounds[op], end):
                del bounds[op]
    dtype = _common(x, *bounds.values())
    # NumPy has no loop that clips bfloat16 on both sides.
    dtype = np.dtype("float32") if dtype.name == "bfloat16" and len(bounds) == 2 else dtype
    result = _as(x, dtype)
    for op, bound in bounds.items():
        result = Cell(op, dtype, (result, _as(bound, dtype)))
    return result


def _round(a: Cell, decimals: int = 0) -> Cell:
    if a.dtype.kind in "iu":
        return a if decimals >= 0 else _round(a.astype("float64"), decimals).astype(a.dtype)
    if not decimals:
        return _apply(np.rint, a)
    if a.dtype == _BOOL:
        raise LayoutError("a bool cannot be rounded to decimals; cast it with astype")
    scale = 10.0 ** min(abs(decimals), 308)
    result: Cell = np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    return result


def _on_truth(ufunc: Any) -> Callable[..., Cell]:
    return lambda *args: _apply(ufunc, *(_as(x, _BOOL) for x in args))


def _as_result_of(ufunc: Any, x: Cell) -> Cell:
    return x.astype(_loop(ufunc, (x.dtype.name,))[-1])


def _reciprocal(x: Cell) -> Cell:
    if x.dtype.name not in FLOATS:
        raise _not_offered("reciprocal of an integer")
    return _apply(np.divide, _as(1, x.dtype), x)


def _sign(x: Cell) -> Cell:
    one, zero = _as(1, _as_result_of(np.sign, x).dtype), _as(0, x.dtype)
    # Only bfloat16 keeps the sign of -0.0.
    rest = x if x.dtype.name == "bfloat16" else _where(x == zero, zero, x)
    return _where(x > zero, one, _where(x < zero, -one, rest))


_DERIVED: dict[str, Callable[..., Cell]] = {
    "positive": lambda x: _as_result_of(np.positive, x),
    "square": lambda x: _apply(np.multiply, *[_as_result_of(np.square, x)] * 2),
    "fabs": lambda x: _apply(np.absolute, _as_result_of(np.fabs, x)),
    "reciprocal": _reciprocal,
    "sign": _sign,
    "isnan": lambda x: _apply(np.not_equal, x, x),
    "isinf": lambda x: _apply(np.equal, abs(x), np.inf),
    "isfinite": lambda x: _apply(np.less, abs(x), np.inf),
    "logical_and": _on_truth(np.bitwise_and),
    "logical_or": _on_truth(np.bitwise_or),
    "logical_xor": _on_truth(np.bitwise_xor),
    "logical_not": _on_truth(np.invert),
}


def trace(function: Callable[..., Any], arguments: Sequence[Any], out_dtype: str | None) -> Trace:
    """Each argument is a number, or the name of an operand's dtype."""
    numbers = iter(range(len(arguments)))
    cells = [Cell("operand", x, source=next(numbers)) if type(x) is str else x for x in arguments]
    try:
        returned = function(*cells)
    except (TypeError, AttributeError) as error:
        raise LayoutError(f"the elementwise function failed on its operands: {error}") from error
    if returned is None or isinstance(returned, tuple | list):
        raise LayoutError("an elementwise function must return one value")
    result = _known(returned)
    result = _as(result, _common(result))
    if out_dtype and not np.can_cast(result.dtype, numpy_dtype(_name_of(out_dtype)), "same_kind"):
        raise LayoutError(
            f"the function gives {result.dtype}, but `out` has {out_dtype}; "
            f"end the function with .astype({out_dtype!r})"
        )
    return _listed(result.astype(out_dtype or result.dtype), sum(type(x) is str for x in arguments))


def _listed(result: Cell, operands: int) -> Trace:
    terms, numbers, scalars, captured = list[Term](), dict[int, int](), list[int](), list[Any]()
    pending = [result]
    while pending:
        cell = pending[-1]
        if missing := [arg for arg in cell.args if id(arg) not in numbers]:
            pending += missing
        elif id(pending.pop()) not in numbers:
            op, args = cell.op, tuple(numbers[id(arg)] for arg in cell.args)
            if op == "scalar":
                args = (len(scalars),)
                scalars.append(int.from_bytes(cell.source.tobytes(), "little", signed=True))
            elif op == "captured":
                captured += [] if any(x is cell.source for x in captured) else [cell.source]
                op, args = "operand", (operands + [id(x) for x in captured].index(id(cell.source)),)
            elif op == "operand":
                args = (cell.source,)
            numbers[id(cell)] = len(terms)
            terms.append(Term(op, cell.dtype.name, args))
    if len(terms) > MAX_TERMS or operands + len(captured) > MAX_OPERANDS:
        raise LayoutError(
            f"a function takes at most {MAX_OPERANDS} arrays and {MAX_TERMS} steps; split it"
        )
    return Trace(tuple(terms), tuple(scalars), tuple(captured))
