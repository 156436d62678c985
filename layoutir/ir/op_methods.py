"""The methods of a Chain that add a step. Each is also a function of `.lir` files."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex

from layoutir import hooks
from layoutir.aliases import (
    Axes,
    CellsLike,
    Chain,
    Condition,
    DTypeLike,
    IndicesLike,
    Key,
    MapLike,
    Paddings,
    ShapeLike,
    SizeLike,
    ValueLike,
)
from layoutir.arith.expr import FALSE, TRUE, Expr
from layoutir.arith.expr.convert import to_condition
from layoutir.arith.sizes import (
    Shape,
    Size,
    product,
    same_shape,
    to_shape,
    to_sizes,
)
from layoutir.errors import LayoutError
from layoutir.ir import arguments, ops
from layoutir.ir.dtypes import DType
from layoutir.ir.indices import Indices, to_indices
from layoutir.ir.maps.index_map import IndexMap, by_name
from layoutir.ir.ops import Op
from layoutir.ir.ops.indexing import indexing_op
from layoutir.ir.ops.xla import to_dims
from layoutir.ir.promises import Assumption, Step
from layoutir.ir.region import Region
from layoutir.ir.values import ZERO, Constant, to_optional_value, to_value


def _check_update(update: object, method: str) -> None:
    if not isinstance(update, OpMethods):
        raise LayoutError(f"{method} takes a Chain, not {type(update).__name__}")


class OpMethods(ABC):
    output_shape: Shape
    dtype: DType

    @abstractmethod
    def extended(self, steps: Iterable[Step], requirement: Expr = TRUE) -> Chain: ...

    @abstractmethod
    def restricted_to(self, requirement: Expr) -> Chain: ...

    @property
    def shape(self) -> Shape:
        """The result's, as of an array. A chain also has `ndim`, `size` and `T`."""
        return self.output_shape

    @property
    def ndim(self) -> int:
        return len(self.output_shape)

    @property
    def size(self) -> Size:
        return product(self.output_shape)

    @property
    def T(self) -> Chain:
        return self.transpose()

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return hooks.call("numpy_on_chains", function, args, options)

    def _with(self, op: type[Op], *fields: Any) -> Chain:
        return self.extended([op(self.output_shape, *fields)])

    def pad(
        self, paddings: Paddings, pad_value: ValueLike | None = ZERO, mode: str = "constant"
    ) -> Chain:
        """Add cells that hold `pad_value`: by `paddings`, (low, high[, interior]) on each axis.

        The `mode` is constant, edge, reflect or wrap, as in `numpy.pad`. An amount that is
        negative, as -2 and "-p" are, crops; any other must be 0 or more.

        >>> Chain((4,), "int64").pad([(-1, 2)], 9).reference(np.arange(4)).tolist()
        [1, 2, 3, 9, 9]
        """
        value = to_optional_value(pad_value, self.dtype) if mode == "constant" else None
        added, cut = arguments.to_paddings(paddings)
        if not cut:
            return self._with(ops.Pad, added, value, mode)
        # As in XLA, a constant is padded first. As in PyTorch, other modes see only what is kept.
        padded = self._with(ops.Pad, added, value, mode)
        whole = padded if mode == "constant" else self.extended([])
        sizes = [n - low - high for n, (low, high) in zip(whole.output_shape, cut, strict=True)]
        kept = whole.crop([low for low, _ in cut], sizes)
        return kept if mode == "constant" else kept.pad(added, mode=mode)

    def crop(
        self,
        start_indices: ShapeLike,
        slice_sizes: ShapeLike,
        cropped_value: ValueLike | None = None,
    ) -> Chain:
        """Keep the box of `slice_sizes` cells that begins at `start_indices`.

        `cropped_value` promises what every dropped cell holds.

        >>> Chain((5,), "int64").crop([1], [2]).reference(np.arange(5)).tolist()
        [1, 2]
        """
        start, sizes = (
            to_sizes(start_indices, "start_indices"),
            to_sizes(slice_sizes, "slice_sizes"),
        )
        return self._with(ops.Crop, start, sizes, to_optional_value(cropped_value, self.dtype))

    def transform_layout(self, index_map: MapLike, pad_value: ValueLike | None = None) -> Chain:
        """Move each cell to where `index_map` says. `pad_value` fills the rest.

        >>> Chain(("n",)).transform_layout(lambda i: [i // 8, i % 8], 0).output_shape
        (ceildiv(n, 8), 8)
        """
        shape = self.output_shape
        mapping = IndexMap(by_name(index_map, self.dtype, shape), len(shape))
        return self._with(ops.Transform, mapping, to_optional_value(pad_value, self.dtype))

    def inv_transform_layout(
        self, index_map: MapLike, shape: ShapeLike, pad_value: ValueLike | None = None
    ) -> Chain:
        """Undo `index_map`, back to the logical `shape`. `pad_value` promises what is dropped.

        >>> Chain((2, 8)).inv_transform_layout(lambda i: [i // 8, i % 8], (13,)).output_shape
        (13,)
        """
        logical = to_shape(shape, "the logical shape")
        mapping = IndexMap(by_name(index_map, self.dtype, logical), len(logical))
        value = to_optional_value(pad_value, self.dtype)
        return self._with(ops.InverseTransform, mapping, logical, value)

    def reshape(self, shape: ShapeLike, *more: SizeLike) -> Chain:
        """The same cells in row-major order, in a new `shape`. One extent may be -1.

        As in NumPy, the extents may also come one by one, as `shape` and `more`.

        >>> Chain(("n", 6)).reshape(-1, 2).output_shape
        (3*n, 2)
        """
        return self._with(ops.Reshape, to_sizes((shape, *more) if more else shape, "the new shape"))

    def transpose(self, axes: Axes | None = None, *more: SupportsIndex) -> Chain:
        """Put the axes in the order of `axes`, and of any `more`; by default, in reverse.

        >>> Chain((2, 3, 4)).transpose([2, 0, 1]).output_shape
        (4, 2, 3)
        """
        rank = len(self.output_shape)
        order = range(rank)[::-1] if axes is None else (axes, *more) if more else axes
        return self._with(ops.Transpose, arguments.to_axes(order, rank))

    def flip(self, axis: Axes | None = None) -> Chain:
        """Reverse the cells along one `axis` or several; by default, along all.

        >>> Chain((3,), "int64").flip(0).reference(np.arange(3)).tolist()
        [2, 1, 0]
        """
        rank = len(self.output_shape)
        return self._with(ops.Flip, arguments.to_axes(range(rank) if axis is None else axis, rank))

    def roll(self, shift: ShapeLike, axis: Axes | None = None) -> Chain:
        """Move cells `shift` places on along `axis`, wrapping round, as `numpy.roll` does.

        >>> Chain((4,), "int64").roll(1, 0).reference(np.arange(4)).tolist()
        [3, 0, 1, 2]
        """
        return self._with(ops.Roll, *arguments.to_roll(shift, axis, len(self.output_shape)))

    def broadcast_to(self, shape: ShapeLike) -> Chain:
        """Repeat the tensor along new leading axes of `shape`, and along its own axes of 1.

        >>> Chain((3, 1)).broadcast_to(("n", 3, 5)).output_shape
        (n, 3, 5)
        """
        return self._with(ops.BroadcastTo, to_shape(shape, "the new shape"))

    def __getitem__(self, key: Key) -> Chain:
        return self.getitem(key)

    def getitem(self, key: Key, semantics: str = "numpy") -> Chain:
        """`chain[key]`. With `semantics="torch"`, the arrays' axes go where PyTorch puts them.

        >>> Chain((5, 8)).getitem((slice(None, None, 2), [0, 7])).output_shape
        (3, 2)
        """
        op, requirement = indexing_op(self.output_shape, key, semantics)
        return self.extended([op], requirement)

    def gather_nd(self, indices: IndicesLike) -> Chain:
        """Index the leading axes by `indices`: vectors along its last axis, or a tuple of arrays.

        >>> Chain((5, 8, 3)).gather_nd([[0, 1], [4, 7]]).output_shape
        (2, 3)
        """
        if type(indices) is tuple:
            return self._with(ops.GatherND, tuple(to_indices(g, "an index array") for g in indices))
        return self._with(ops.GatherND, to_indices(indices, "the index array"))

    def xla_gather(
        self,
        index: IndicesLike,
        slice_sizes: ShapeLike,
        offset_dims: Axes,
        collapsed_slice_dims: Axes,
        start_index_map: Axes,
        indices_are_sorted: bool = False,
        *,
        index_vector_dim: int | None = None,
        operand_batching_dims: Axes = (),
        start_indices_batching_dims: Axes = (),
    ) -> Chain:
        """StableHLO's `gather`: a block of `slice_sizes` cells for each vector of `index`.

        The vectors lie along `index_vector_dim`, by default the last axis. Entry k starts the block
        on axis `start_index_map[k]`. A block loses its `collapsed_slice_dims`, and its other axes
        become the result's `offset_dims`. Each of `operand_batching_dims` runs in step with one of
        the index's `start_indices_batching_dims`. `indices_are_sorted` changes nothing.

        >>> Chain((4, 5)).xla_gather([[1], [3]], (1, 5), (1,), (0,), (0,)).output_shape
        (2, 5)
        """
        array = to_indices(index, "the index")
        vector = max(len(array.shape) - 1, 0) if index_vector_dim is None else index_vector_dim
        return self._with(
            ops.XlaGather,
            array,
            to_sizes(slice_sizes, "slice_sizes"),
            to_dims(offset_dims, "offset_dims"),
            to_dims(collapsed_slice_dims, "collapsed_slice_dims"),
            to_dims(start_index_map, "start_index_map"),
            to_dims([vector], "index_vector_dim")[0],
            to_dims(operand_batching_dims, "operand_batching_dims"),
            to_dims(start_indices_batching_dims, "start_indices_batching_dims"),
        )

    def gather(
        self,
        index_map: MapLike,
        shape: ShapeLike,
        picks: Sequence[Sequence[Any]],
        where: CellsLike | None = None,
        value: ValueLike | None = None,
    ) -> Chain:
        """`reindex` to `shape`, by an `index_map` of the output's index and the value of each pick.

        Each of `picks` is (array, map to a cell of it, extent of the axis that it indexes). The
        cells `where` a lambda holds get `value`. All the lambdas take the same arguments.

        >>> rows = ([2, 0], lambda i, a: [i], 3)
        >>> Chain((3,), "int64").gather(lambda i, a: [a], (2,), [rows]).reference(np.arange(3))
        array([2, 0])
        """
        target = to_shape(shape, "the new shape")
        uses = arguments.to_picks(picks, len(target))
        count = len(target) + len(uses)
        cells = FALSE if where is None else arguments.to_cells(where, count, "gather")
        filled = None if cells == FALSE else to_optional_value(value, self.dtype)
        index = arguments.to_formulas(index_map, count)
        return self._with(ops.Gather, index, target, uses, cells, filled)

    def split(self, indices_or_sections: ShapeLike, axis: int = 0) -> tuple[Chain, ...]:
        """As `numpy.split` along `axis`. `indices_or_sections` lists cuts, or counts equal parts.

        >>> [part.output_shape for part in Chain(("n + m", 4)).split(["n"])]
        [(n, 4), (m, 4)]
        """
        (axis,), whole = arguments.to_axes([axis], len(self.output_shape)), self.extended([])
        is_array = getattr(indices_or_sections, "ndim", 0) > 0
        if is_array or isinstance(indices_or_sections, list | tuple | range):
            cuts = to_sizes(indices_or_sections, "the indices of split")
        else:
            cuts, is_even = arguments.to_sections(indices_or_sections, self.output_shape[axis])
            whole = self.restricted_to(is_even)
        spans = itertools.pairwise((None, *cuts, None))
        return tuple(whole[(*[slice(None)] * axis, slice(*span))] for span in spans)

    def update_slice(self, update: Chain, starts: ShapeLike | Indices) -> Chain:
        """A copy with `update` written from `starts`: a size for each axis, or an `Indices`.

        As in XLA's dynamic_update_slice, the starts are clamped so that the update lies inside.

        >>> cache, row = Chain((3, 2), "int64", name="cache"), Chain((1, 2), "int64", name="row")
        >>> x = np.zeros((3, 2), "int64")
        >>> cache.update_slice(row, ["s", 0]).reference(x, x[:1] + 7, sizes={"s": 9}).tolist()
        [[0, 0], [0, 0], [7, 7]]
        """
        _check_update(update, "update_slice")
        given = starts if isinstance(starts, Indices) else to_sizes(starts, "the starts")
        return self._with(ops.UpdateSlice, (update,), given)

    def scatter(self, key: Key, update: Chain, semantics: str = "numpy") -> Chain:
        """A copy after `copy[key] = update`. Where the key names a cell twice, the last write wins.

        `semantics` is as in `getitem`.

        >>> a, b = Chain((4,), "int64", name="a"), Chain((3,), "int64", name="b")
        >>> a.scatter([0, 2, 0], b).reference(np.zeros(4, "int64"), np.array([7, 8, 9])).tolist()
        [9, 0, 8, 0]
        """
        _check_update(update, "scatter")
        selection, requirement = indexing_op(self.output_shape, key, semantics)
        shape = selection.output_shape
        while len(update.output_shape) > len(shape) and update.output_shape[0] == 1:
            update = update[0]
        if not same_shape(update.output_shape, shape):
            update = update.broadcast_to(shape)
        return self.extended(
            [ops.Scatter(self.output_shape, (update,), **selection.arguments())], requirement
        )

    def reindex(self, index_map: MapLike, shape: ShapeLike) -> Chain:
        """Each cell of `shape` reads the cell that `index_map` gives, clipped to the input's edges.

        >>> Chain((3,), "int64").reindex(lambda i: [2 * i], (3,)).reference(np.arange(3)).tolist()
        [0, 2, 2]
        """
        target = to_shape(shape, "the new shape")
        return self._with(ops.Reindex, IndexMap(index_map, len(target)), target)

    def fill(self, where: CellsLike, value: ValueLike) -> Chain:
        """Put `value` in the cells `where` a lambda, or its text, holds.

        >>> Chain((3,), "int64").fill(lambda i: i > 1, 9).reference(np.arange(3)).tolist()
        [0, 1, 9]
        """
        cells = arguments.to_cells(where, len(self.output_shape), "fill")
        return self._with(ops.Fill, cells, to_value(value, self.dtype))

    def bitcast(self, dtype: DTypeLike) -> Chain:
        """The same bits as cells of another `dtype`, low bits first, as in XLA.

        Narrower cells lie along a new last axis, and wider ones take that axis away.

        >>> Chain((1,), "uint8").bitcast("uint4").reference(np.array([0x21], "uint8")).tolist()
        [[1, 2]]
        """
        return self._with(ops.Bitcast, DType(dtype), self.dtype)

    def xor(self, value: ValueLike) -> Chain:
        """Flip, in every cell, the bits that are set in `value`.

        >>> Chain((2,), "uint8").xor(8).reference(np.array([1, 9], "uint8")).tolist()
        [9, 1]
        """
        mask = to_value(value, self.dtype)
        if not isinstance(mask, Constant) or self.dtype == "bool":
            raise LayoutError("xor takes a number, and cells that are not bool")
        return self._with(ops.Xor, mask)

    def assume(self, where: CellsLike, value: ValueLike) -> Chain:
        """Promise that the cells `where` a lambda holds have `value`. Proofs may rely on it.

        >>> Chain((8,)).assume(lambda i: i == 7, 0).assumptions
        (the input is 0 where i == 7,)
        """
        cells = arguments.to_cells(where, len(self.output_shape), "assume")
        promised = to_value(value, self.dtype)
        if not isinstance(promised, Constant):
            raise LayoutError("assume needs a number, not undef")
        return self.extended([Assumption(Region(self.output_shape, cells), promised)])

    def require(self, condition: Condition) -> Chain:
        """Restrict the chain to the sizes that meet `condition`.

        >>> Chain(("n",)).require("n % 7 == 0").requirements
        (n % 7 == 0,)
        """
        requirement = to_condition(condition)
        if requirement == FALSE:
            raise LayoutError(f"no size meets the requirement {condition!r}")
        return self.extended([], requirement)
