"""Hold a trace to the real function, on inputs whose cells are numbered."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from layoutir.arith import expr as ex
from layoutir.arith.expr.evaluate import evaluate
from layoutir.errors import LayoutError
from layoutir.frontends.tracing.arguments import Arguments
from layoutir.frontends.tracing.branches import Point, point_where, primes_for, text_of
from layoutir.frontends.tracing.calls import leaves
from layoutir.frontends.tracing.runs import Run, located
from layoutir.ir.chain import Chain, inputs_of, signature_of
from layoutir.ir.dtypes import DType
from layoutir.ir.grain import Grain
from layoutir.ir.values import undef

MOST_CELLS, _FEW_CELLS = 1 << 28, 1 << 18
# By the bytes of a cell: a prime below which a dtype of that width tells most integers apart.
_LABELS = {1: 13, 2: 251}
_MOST_LABELS = 16_777_213


def _constant(shape: Sequence[Any], point: Point) -> tuple[int, ...]:
    return tuple(int(evaluate(ex.as_expr(n), point)) for n in shape)


def cells_at(chains: Sequence[Chain], point: Point) -> int:
    shapes = (shape for x in chains for shape in (*x.input_shapes.values(), x.shape))
    return max(math.prod(_constant(shape, point)) for shape in shapes)


def _random_bits(rng: np.random.Generator, shape: tuple[int, ...], dtype: DType) -> np.ndarray:
    data = rng.integers(1 << min(dtype.bits, 8), size=(*shape, dtype.itemsize), dtype=np.uint8)
    if dtype.kind in ("float", "complex"):
        # A library may change a NaN as it moves it.
        data[..., 1::2] &= 0xBF
    return data.view(dtype.numpy)[..., 0]


def labelled(given: Arguments, chains: Sequence[Chain], point: Point) -> dict[str, np.ndarray]:
    """An array for each input and placeholder, by name. No number is 0, which padding often is."""
    rng, arrays, first = np.random.default_rng(0), {}, 0
    for tensor in inputs_of(given.tensors):
        name, dtype = tensor.name, tensor.dtype.numpy
        cells, count = (
            math.prod(shape := _constant(tensor.shape, point)),
            _LABELS.get(dtype.itemsize, _MOST_LABELS),
        )
        if tensor.dtype.bits < 8 or (dtype.kind != "b" and any(x.works_on_bits for x in chains)):
            arrays[name] = _random_bits(rng, shape, tensor.dtype)
            continue
        numbers = np.arange(first, first + cells, dtype=np.uint32)
        if first + cells > count or dtype.kind == "b":
            numbers = rng.integers(2 if dtype.kind == "b" else count, size=cells, dtype=np.uint32)
        numbers += dtype.kind != "b"
        arrays[name], first = numbers.astype(dtype).reshape(shape), first + cells
    signature = signature_of([*given.tensors, *chains])
    for g in (*signature.placeholders, *(x for x in given.each if not isinstance(x, Chain))):
        limit = min(_constant(signature.limits.get(g.name, ()), point), default=1)
        arrays[g.name] = rng.integers(max(limit, 1), size=_constant(g.shape, point))
    return arrays


def evaluated(chain: Chain, arrays: Mapping[str, np.ndarray], point: Point) -> np.ndarray:
    names = (*chain.inputs, *(g.name for g in chain.indices))
    sizes = {size.leaf: point[size] for size in chain.sizes}
    return chain.reference(*(arrays[name] for name in names), sizes=sizes)


def really(
    function: Callable[..., Any], given: Arguments, arrays: Mapping[str, np.ndarray], point: Point
) -> list[np.ndarray]:
    real = {
        id(x): given.library.real(
            evaluated(x, arrays, point) if isinstance(x, Chain) else arrays[x.name].copy()
        )
        for x in given.each
    }
    results = function(*(real[id(x)] for x in given.each))
    return [np.asarray(given.library.behind(y)) for y in leaves(results)]


def differences(found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The cells whose bits differ."""
    a, b = (np.ascontiguousarray(x).reshape(-1, 1).view(np.uint8) for x in (found, wanted))
    return np.asarray((a != b).any(axis=1)).reshape(found.shape)


def _points(chains: Sequence[Chain], given: Arguments, run: Run) -> list[Point]:
    """Usual sizes, the smallest, and each at 0."""
    valid = ex.all_of([given.when, run.condition, *(x.requirement for x in chains)])
    sizes = list(run.point)

    def small(points: Iterable[Point | None]) -> list[Point]:
        kept = (x for x in points if x is not None and evaluate(valid, x))
        return [x for x in kept if cells_at(chains, x) <= _FEW_CELLS]

    least = [point_where(valid, sizes, bounds) or run.point for bounds in ((2, 1, 0), (1, 0))]
    usual = small([run.point, *(primes_for(sizes, start) for start in (11, 5, 3))])
    points = [*usual[:1], *small(least)] or [min(least, key=partial(cells_at, chains))]
    if cells_at(chains, points[0]) > MOST_CELLS:
        raise LayoutError(
            f"a trace is checked on real tensors, of at most {MOST_CELLS} cells; use symbolic sizes"
        )
    points += small({**points[-1], size: 0} for size in sizes)
    return [x for k, x in enumerate(points) if x not in points[:k]]


def _fault(chain: Chain, found: np.ndarray, wanted: np.ndarray) -> str | None:
    if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
        return f"{wanted.dtype} of shape {wanted.shape}, not {found.dtype} of shape {found.shape}"
    differs = differences(found, wanted)
    pieces = Grain.of([chain]).split(chain) if chain.works_on_bits else chain
    if differs.any() and any(case.result is undef for case in pieces.access.cases):
        differs &= differences(found, np.zeros_like(found))
    cells = map(tuple, np.argwhere(differs)[:1].tolist())
    return next((f"{wanted[cell]} in cell {cell}, not {found[cell]}" for cell in cells), None)


def check(
    function: Callable[..., Any], chains: Sequence[Chain], given: Arguments, run: Run
) -> None:
    for point in _points(chains, given, run):
        arrays, where = labelled(given, chains, point), f"with {text_of(point)}, " * bool(point)
        try:
            wanted = really(function, given, arrays, point)
        except Exception as error:
            # Libraries refuse some empty tensors that a chain takes.
            if point and 0 in point.values():
                continue
            raise LayoutError(
                f"{where}the function fails on real tensors: {located(error)}"
            ) from error
        faults = [
            _fault(x, evaluated(x, arrays, point), y) for x, y in zip(chains, wanted, strict=False)
        ]
        for fault in filter(
            None, [f"{len(wanted)} results" * (len(wanted) != len(chains)), *faults]
        ):
            raise LayoutError(
                f"{where}the real function gives {fault} as its trace does; it must not be random, "
                "keep state, or tell a stand-in from a tensor"
            )
