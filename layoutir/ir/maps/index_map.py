"""`IndexMap`: where each logical index lies in a physical layout.

A map is a run of stages. Each is a formula, or the inverse of a map on a stated shape; `then`
keeps them apart because the shape of a composition is not the shape of the composed formula.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from layoutir import hooks
from layoutir.aliases import IndexArray, MapLike, ShapeLike
from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.expr.convert import comes_from
from layoutir.arith.expr.printing import axis_names, lambda_text
from layoutir.arith.expr.progressions import formula_for
from layoutir.arith.expr.reader import read_index_map
from layoutir.arith.expr.tracing import trace
from layoutir.arith.normal.conditions import beyond_zero
from layoutir.arith.sizes import (
    MAX_RANK,
    Shape,
    Size,
    same_shape,
    size_values,
    to_shape,
    to_size,
    to_sizes,
    with_values,
)
from layoutir.errors import LayoutError
from layoutir.ir.access import at, axes
from layoutir.ir.indices import as_integers
from layoutir.ir.maps.placement import Placement, analyse, place
from layoutir.ir.not_an_array import NotAnArray
from layoutir.ir.region import Region

MAX_STAGES = 10_000
T = TypeVar("T")


def shape_source(shape: Sequence[Size]) -> str:
    """A shape as `.lir` text, with symbolic sizes quoted."""
    texts = [str(n) if isinstance(n, int) else f'"{n}"' for n in shape]
    return f"({', '.join(texts)}{',' if len(texts) == 1 else ''})"


@dataclass(frozen=True)
class Formula:
    """`outputs` over `axes`; the user's `params` only name them."""

    rank: int
    outputs: tuple[Expr, ...]
    params: tuple[Expr, ...] = field(compare=False)

    def _on(self, shape: Shape, work: Callable[[tuple[Expr, ...], Shape], T]) -> T:
        try:
            if len(shape) != self.rank:
                raise LayoutError(f"it takes {self.rank} indices, but the rank is {len(shape)}")
            return work(self.outputs, shape)
        except LayoutError as error:
            raise type(error)(f"the map `{self.source()}` on shape {shape}: {error}") from None

    def shape_on(self, shape: Shape) -> Shape:
        return self._on(shape, analyse)[0]

    def placed_on(self, shape: Shape) -> Placement:
        return self._on(shape, place)

    def with_sizes(self, values: Mapping[Expr, IntLike]) -> Formula:
        try:
            return Formula(self.rank, ex.substitute_all(self.outputs, values), self.params)
        except LayoutError:
            raise LayoutError(
                f"the map `{self.source()}` divides by 0, or shifts by too much or under 0"
            ) from None

    def source(self) -> str:
        return lambda_text(self.params, ex.substitute_all(self.outputs, at(self.params)))


@dataclass(frozen=True)
class Inverse:
    """From the physical cells of `forward` back to the logical `shape`."""

    forward: IndexMap
    shape: Shape

    @property
    def rank(self) -> int:
        return self.forward.output_ndim

    @property
    def params(self) -> tuple[Expr, ...]:
        return axis_names(self.rank, letters="abcdefgh")

    @property
    def outputs(self) -> tuple[Expr, ...]:
        return self.forward.placed_on(self.shape).physical.partner

    def shape_on(self, shape: Shape) -> Shape:
        return self.placed_on(shape).physical.shape

    def placed_on(self, shape: Shape) -> Placement:
        placement = self.forward.placed_on(self.shape).inverse()
        if same_shape(taken := placement.logical.shape, shape):
            return placement
        if len(taken) != len(shape) or beyond_zero(fits := ex.all_equal(taken, shape)) != ex.TRUE:
            raise LayoutError(
                f"the inverse of `{self.forward}` on {self.shape} takes shape {taken}, not {shape}"
            )
        return replace(placement, requirement=ex.all_of([placement.requirement, fits]))

    def with_sizes(self, values: Mapping[Expr, IntLike]) -> Inverse:
        shape = tuple(with_values(extent, values) for extent in self.shape)
        return Inverse(self.forward.with_sizes(values), shape)

    def source(self) -> str:
        return f"IndexMap({self.forward.source()}).inverse({shape_source(self.shape)})"


def _formula(params: Sequence[Expr], outputs: Sequence[Expr]) -> Formula:
    if max(len(params), len(outputs)) > MAX_RANK:
        raise LayoutError(f"an index map has at most {MAX_RANK} indices and outputs")
    for node in ex.walk(*outputs):
        if node.op in (*ex.DIVISIONS, *ex.SHIFTS) and ex.variables(node.args[1], kind="index"):
            raise LayoutError(f"in `{node}`, divide or shift by a constant or a size, not an index")
    renamed = ex.substitute_all(outputs, dict(zip(params, axes(len(params)), strict=True)))
    return Formula(len(params), renamed, tuple(params))


def is_layout_object(given: Any) -> bool:
    """One of TVM's `TileLayout` and `ComposeLayout`, whose text says all of it."""
    return comes_from(given, "tvm") and type(given).__name__.endswith("Layout")


def by_name(given: Any, dtype: Any = None, shape: Any = None) -> Any:
    """The map that a layout's name stands for on such a tensor. Anything else is given back."""
    if not (is_layout_object(given) or (isinstance(given, str) and "lambda" not in given)):
        return given
    return hooks.call("named_layout", given, dtype, shape)


class IndexMap(hooks.Drawn, NotAnArray):
    """A layout: the physical index of each logical one. Immutable and hashable.

    `mapping` is a lambda, its text, a layout's name, or a TVM `IndexMap`. `ndim` says how many
    indices a lambda with `*args` takes.

    >>> m = IndexMap(lambda i: [i // 7, (i % 7) % 8])
    >>> m.map_shape((25,)), m.map_indices((9,))
    ((4, 8), (1, 2))
    >>> print(m.inverse((25,)))
    lambda a, b: [7*a + b]
    >>> m.padding_predicate((25,))
    j == 7 or 7*i + j >= 25
    """

    __slots__ = ("_stages",)
    _stages: tuple[Formula | Inverse, ...]

    def __init__(self, mapping: MapLike, ndim: int | None = None) -> None:
        mapping = by_name(mapping)
        if isinstance(mapping, IndexMap):
            self._stages = mapping._stages
        elif isinstance(mapping, str):
            self._stages = (_formula(*read_index_map(mapping)),)
        elif comes_from(mapping, "tvm"):
            self._stages = (_formula(*hooks.call("map_from_tvm", mapping)),)
        elif callable(mapping):
            self._stages = (_formula(*trace(mapping, ndim)),)
        else:
            raise LayoutError(
                f"an index map is a lambda such as `lambda i: [i // 8, i % 8]`, not {mapping!r}"
            )

    @classmethod
    def from_exprs(cls, params: Sequence[Expr], outputs: Sequence[Expr]) -> IndexMap:
        """The map from the index variables `params` to the formulas `outputs`.

        >>> i, j = IndexMap(lambda i, j: [i, j]).params
        >>> IndexMap.from_exprs([i, j], [j, i])
        IndexMap(lambda i, j: [j, i])
        """
        return cls._from_stages((_formula(params, outputs),))

    @classmethod
    def from_table(cls, offsets: IndexArray) -> IndexMap:
        """The map with one output that sends each cell of an array to its value in `offsets`.

        It finds tiles, interleaves and XORs, and checks its formula on every cell.

        >>> IndexMap.from_table([[0, 2, 4], [1, 3, 5]])
        IndexMap(lambda i, j: [i + 2*j])
        """
        table = as_integers(offsets, "the table")
        if not table.size or table.min() < 0 or np.unique(table).size < table.size:
            raise LayoutError("the table must give each cell an offset of its own, of 0 or more")
        names = axis_names(table.ndim)
        formula = formula_for(table, names, int(table.max()) + 1, is_thorough=True)
        if formula is None:
            raise LayoutError(
                "the table follows no formula of tiles, interleaves and XORs; "
                "index a chain with it instead, as in chain[table]"
            )
        return cls.from_exprs(names, [formula])

    @classmethod
    def _from_stages(cls, stages: tuple[Formula | Inverse, ...]) -> IndexMap:
        if len(stages) > MAX_STAGES:
            raise LayoutError(f"a map joins at most {MAX_STAGES} maps; use several transforms")
        result = cls.__new__(cls)
        result._stages = stages
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return IndexMap._from_stages, (self._stages,)

    @property
    def stages(self) -> tuple[Formula | Inverse, ...]:
        return self._stages

    @property
    def input_ndim(self) -> int:
        return self._stages[0].rank

    @property
    def output_ndim(self) -> int:
        return len(self._stages[-1].outputs)

    @property
    def params(self) -> tuple[Expr, ...]:
        return self._stages[0].params

    @property
    def outputs(self) -> tuple[Expr, ...]:
        """The physical index in terms of `params`."""
        return self._apply(self.params)

    def _apply(self, index: Sequence[IntLike]) -> tuple[Expr, ...]:
        result = tuple(map(ex.as_expr, index))
        for stage in self._stages:
            result = ex.substitute_all(stage.outputs, at(result))
        return result

    def sizes(self) -> tuple[Expr, ...]:
        """The symbolic sizes that the map names.

        >>> IndexMap("lambda i: [i // t, i % t]").sizes()
        (t,)
        """
        roots: list[IntLike] = []
        for stage in self._stages:
            roots += (
                stage.outputs
                if isinstance(stage, Formula)
                else (*stage.forward.sizes(), *stage.shape)
            )
        return ex.variables(*roots, kind="size")

    def with_sizes(self, values: Mapping[Expr, IntLike]) -> IndexMap:
        """The map with size variables replaced by `values`.

        >>> tiled = IndexMap("lambda i: [i // t, i % t]")
        >>> tiled.with_sizes({tiled.sizes()[0]: 4})
        IndexMap(lambda i: [i // 4, i % 4])
        """
        return IndexMap._from_stages(tuple(stage.with_sizes(values) for stage in self._stages))

    def map_indices(self, indices: ShapeLike, sizes: Mapping[str, int] | None = None) -> Shape:
        """The physical index of the logical `indices`, with the values of any `sizes`.

        >>> IndexMap("lambda i: [i // t, i % t]").map_indices((9,), {"t": 4})
        (2, 1)
        """
        index = to_sizes(indices, "the index")
        if len(index) != self.input_ndim:
            raise LayoutError(f"the map `{self}` takes {self.input_ndim} indices, not {index}")
        outputs = ex.substitute_all(self._apply(index), size_values(sizes))
        return tuple(to_size(output, "an index") for output in outputs)

    def map_shape(self, shape: ShapeLike) -> Shape:
        """The physical form of `shape`. An error if an output is negative or two indices meet.

        >>> IndexMap(lambda i: [i // 4, i % 4]).map_shape((14,))
        (4, 4)
        """
        return reduce(lambda s, stage: stage.shape_on(s), self._stages, to_shape(shape))

    def placed_on(self, shape: Shape) -> Placement:
        """Which cells of the logical `shape` and of the physical one are paired, and with which.

        >>> IndexMap(lambda i: [i // 4, i % 4]).placed_on((14,)).physical.shape
        (4, 4)
        """
        placement = self._stages[0].placed_on(shape)
        for stage in self._stages[1:]:
            placement = placement.then(stage.placed_on(placement.physical.shape))
        return placement

    def symbolic_shape(self) -> Shape:
        """Extents that are named after the indices: `I` for `i`.

        >>> IndexMap(lambda h, w: [w, h]).symbolic_shape()
        (H, W)
        """
        names = [param.leaf.upper() for param in self.params]
        is_plain = len(set(names) - {size.leaf for size in self.sizes()}) == len(names)
        return to_shape(names if is_plain else [f"{param.leaf}_extent" for param in self.params])

    def padding_predicate(self, shape: ShapeLike | None = None) -> Region:
        """The physical cells that no index of `shape` reaches: print it, or call it on an index.

        With no shape, it is that of `symbolic_shape`.

        >>> IndexMap(lambda i: [i // 4, i % 4]).padding_predicate((14,))
        4*i + j >= 14
        """
        shape = self.symbolic_shape() if shape is None else shape
        physical = self.placed_on(to_shape(shape)).physical
        return Region(physical.shape, ex.negate(physical.paired))

    def padding_mask(self, shape: ShapeLike) -> np.ndarray:
        """A bool array of the physical form of `shape` that is True on padding.

        >>> IndexMap(lambda i: [i // 2, i % 2]).padding_mask((3,)).tolist()
        [[False, False], [False, True]]
        """
        return self.padding_predicate(to_shape(shape)).mask()

    def inverse(self, shape: ShapeLike) -> IndexMap:
        """The map back to the logical `shape`, defined on every cell that is not padding.

        >>> print(IndexMap(lambda i: [i // 4, i % 4]).inverse((14,)))
        lambda a, b: [4*a + b]
        """
        logical = to_shape(shape)
        self.placed_on(logical)
        first = self._stages[0]
        if len(self._stages) == 1 and isinstance(first, Inverse):
            return first.forward
        return IndexMap._from_stages((Inverse(self, logical),))

    def then(self, other: MapLike) -> IndexMap:
        """This map, followed by `other`.

        >>> print(IndexMap(lambda i: [i // 4, i % 4]).then(lambda a, b: [b, a]))
        lambda i: [i % 4, i // 4]
        """
        following = IndexMap(other, self.output_ndim)
        if following.input_ndim != self.output_ndim:
            raise LayoutError(
                f"`{self}` gives {self.output_ndim} indices, "
                f"but `{following}` takes {following.input_ndim}"
            )
        return IndexMap._from_stages(self._stages + following._stages)

    def to_tvm(self) -> Any:
        """The same formula as a `tvm.tirx.IndexMap`.

        >>> len(IndexMap(lambda i: [i // 4, i % 4]).to_tvm().final_indices)
        2
        """
        return hooks.call("map_to_tvm", self)

    def source(self) -> str:
        """`.lir` text that reads back as this map.

        >>> IndexMap(lambda i, j: [j, i]).source()
        'lambda i, j: [j, i]'
        """
        first, *rest = self._stages
        text = (
            f"IndexMap({first.source()})" if rest and isinstance(first, Formula) else first.source()
        )
        return text + "".join(f".then({stage.source()})" for stage in rest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IndexMap) and self._stages == other._stages

    def __hash__(self) -> int:
        return hash(self._stages)

    def __str__(self) -> str:
        return lambda_text(self.params, self.outputs)

    def __repr__(self) -> str:
        if len(self._stages) == 1 and isinstance(self._stages[0], Formula):
            return f"IndexMap({self})"
        return f"<{self}, from {self.source()}>"
