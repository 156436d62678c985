"""A map as strides under a swizzle, which is what CuTe's and TVM's layouts can say."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from layoutir.aliases import MapLike, ShapeLike
from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr
from layoutir.arith.expr.evaluate import Evaluator
from layoutir.arith.sizes import constant_shape, dot
from layoutir.arith.solvers.domain import Domain
from layoutir.arith.solvers.search import find
from layoutir.errors import LayoutError
from layoutir.ir.maps.index_map import IndexMap
from layoutir.layouts.cute import Mode
from layoutir.layouts.digits import Swizzle, flat_index, low_digits_first
from layoutir.layouts.layout import Layout
from layoutir.layouts.lookup import placed
from layoutir.layouts.tvm_layouts import MEMORY, THREAD_AXES
from layoutir.toolchain import require_tvm

_SAMPLES, _LONGEST_DIGIT = 64, 1 << 14
_NO_SWIZZLE = Swizzle(0, 0, 0)
_AXES = {"block": "bx", "warp": "warpid", "lane": "laneid", "thread": "tx"}


@dataclass(frozen=True)
class Strided:
    modes: Sequence[Mode]
    start: int
    swizzle: Swizzle

    def offset(self, index: Sequence[Expr]) -> Any:
        pairs = zip(index, self.modes, strict=True)
        terms = (
            dot([s for _, s in mode], low_digits_first(i, [n for n, _ in mode]))
            for i, mode in pairs
        )
        return self.swizzle.of(sum(terms, ex.as_expr(self.start)))

    def as_cute(self, swizzle_name: str = "Sw") -> str:
        def side(k: int) -> str:
            texts = (",".join(str(leaf[k]) for leaf in mode) for mode in self.modes)
            return f"({','.join(f'({x})' if ',' in x else x for x in texts)})"

        outer = [f"{swizzle_name}{self.swizzle}"] * bool(self.swizzle.bits or self.start)
        return " o ".join([*outer, *[str(self.start)] * bool(self.start), f"{side(0)}:{side(1)}"])


def _mode(line: Callable[[np.ndarray], np.ndarray], extent: int) -> Mode:
    """A digit lasts as long as the line keeps its step. The last one is rounded up."""
    mode, base = Mode(), 1
    while (left := -(-extent // base)) > 1:
        steps = np.diff(line(np.arange(min(left, _LONGEST_DIGIT)) * base))
        mode.append(
            (
                int(np.argmax(steps != steps[0])) + 1 if (steps != steps[0]).any() else left,
                int(steps[0]),
            )
        )
        base *= mode[-1][0]
    return mode or [(1, 0)]


def _swizzles(bits: int) -> Iterator[Swizzle]:
    """Those within an offset of so many bits, the simplest first."""
    yield _NO_SWIZZLE
    for sign, count in itertools.product((1, -1), range(1, bits // 2 + 1)):
        for base, shift in itertools.product(range(bits), range(count, bits)):
            yield from [Swizzle(count, base, sign * shift)] * (count + base + shift <= bits)


def as_strided(offset: Expr, params: Sequence[Expr], shape: Sequence[int]) -> Strided | None:
    """It is guessed from some cells, and then proved on all."""
    evaluator, rng = Evaluator([offset]), np.random.default_rng(0)

    def at(index: Sequence[Any]) -> np.ndarray:
        (found,) = evaluator.over(dict(zip(params, index, strict=True)))
        return np.broadcast_to(found, np.broadcast_shapes(*map(np.shape, index)))

    sample = [np.append(rng.integers(n, size=_SAMPLES), [n - 1, 0]) for n in shape]
    alone = [at([i * (k == axis) for k, i in enumerate(sample)]) for axis in range(len(shape))]
    seen = at(sample) if shape else at([])[None]
    for swizzle in _swizzles(int(seen.max()).bit_length()):
        # A swizzle undoes itself, and what is then left must be a sum over the axes.
        start = int(swizzle.of(seen[-1]))
        if np.any(swizzle.of(seen) - start != sum(swizzle.of(x) - start for x in alone)):
            continue

        def line(axis: int, swizzle: Swizzle = swizzle) -> Callable[[np.ndarray], np.ndarray]:
            return lambda i: swizzle.of(at([i * (k == axis) for k in range(len(shape))]))

        guess = Strided([_mode(line(axis), n) for axis, n in enumerate(shape)], start, swizzle)
        formula = guess.offset(params)
        if np.any(Evaluator([formula]).over(dict(zip(params, sample, strict=True)))[0] != seen):
            continue
        if find(ex.compare("!=", formula, offset), Domain(tuple(params), tuple(shape))).is_empty:
            return guess
    return None


def _strided(
    mapping: IndexMap, shape: Sequence[int], physical: Sequence[int], notation: str
) -> Strided:
    found = None
    if 0 not in shape and not mapping.sizes():
        found = as_strided(ex.as_expr(flat_index(mapping.outputs, physical)), mapping.params, shape)
    if found is None:
        raise LayoutError(
            f"`{mapping}` on {tuple(shape)} is not strides under one swizzle, "
            f"so {notation} cannot say it"
        )
    return found


def _physical(mapping: IndexMap, shape: Sequence[int]) -> tuple[int, ...]:
    """A lone output is the offset, even if cells share it."""
    return (
        (1,) if mapping.output_ndim == 1 else constant_shape(mapping.map_shape(shape), "a layout")
    )


def to_cute(index_map: MapLike, shape: ShapeLike | None = None) -> str:
    """The offsets of `index_map` on `shape` as CuTe's layout, or an error if there is none.

    A ragged axis is rounded up to whole tiles.

    >>> to_cute("nChw8c", (1, 20, 2, 3))
    '(1,(8,3),2,3):(0,(1,48),24,8)'
    """
    mapping, logical = placed(index_map, shape)
    extents = constant_shape(logical, "to_cute")
    return _strided(mapping, extents, _physical(mapping, extents), "CuTe").as_cute()


def to_tvm(index_map: MapLike, shape: ShapeLike | None = None) -> Any:
    """The same for TVM: `index_map` on `shape` as a `TileLayout` or a `ComposeLayout`.

    >>> print(to_tvm("Sw<3,3,3> o (8,64):(64,1)"))
    T.ComposeLayout(3, 3, 3, T.TileLayout(T.S[(8, 64):(64, 1)]))
    """
    require_tvm()
    from tvm.tirx.layout import ComposeLayout, Iter, TileLayout

    mapping, logical = placed(index_map, shape)
    extents = constant_shape(logical, "to_tvm")
    holders = mapping.holders if isinstance(mapping, Layout) else None
    names, physical = [MEMORY], _physical(mapping, extents) if holders is None else (1,)
    if holders:
        # Each output gets bits of its own, so that a stride tells which it steps along.
        names = [
            _AXES.get(x, x if x in THREAD_AXES or x.istitle() else MEMORY) for x in holders.names
        ]
        mapping, physical = holders.of_copy or mapping, (_LONGEST_DIGIT,) * len(names)
        extents += (holders.copies,) * bool(holders.of_copy)
    found = _strided(mapping, extents, physical, "TVM")

    def on_axes(value: int) -> dict[str, int]:
        parts: Any = np.unravel_index(value, physical) if holders else [value]
        return {name: int(x) for name, x in zip(names, parts, strict=True) if x} or {MEMORY: 0}

    def iters(modes: Sequence[Mode]) -> list[Any]:
        leaves = [(n, on_axes(stride)) for mode in modes for n, stride in reversed(mode)]
        if any(len(steps) > 1 for _, steps in leaves):
            raise LayoutError(
                f"in `{mapping}` one index steps along two axes, which TVM cannot say"
            )
        return [Iter(n, stride, axis) for n, steps in leaves for axis, stride in steps.items()]

    own, copies = found.modes[: len(logical)], found.modes[len(logical) :]
    if (whole := tuple(math.prod(n for n, _ in mode) for mode in own))[1:] != logical[1:]:
        raise LayoutError(f"TVM's layouts have no ragged tiles; give the padded shape, {whole}")
    tile = TileLayout.from_iters(
        iters(own), iters(copies), on_axes(found.start) if found.start else {}
    )
    bits, base, shift = found.swizzle
    if bits and holders and found.swizzle.source + bits > _LONGEST_DIGIT.bit_length() - 1:
        raise LayoutError(f"`{mapping}` swizzles threads, which TVM cannot say")
    return ComposeLayout(base, bits, abs(shift), tile, shift > 0) if bits else tile
