"""Cells split into pieces of one width, so that `bitcast` and `xor` become plain movement.

A tensor of wider cells gains an axis for its pieces, and a bitcast is then a reshape. If there is
an XOR, every tensor also gains an axis of variants: its pieces with each of some masks applied. An
XOR then only picks another variant.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.normal.conditions import normal_test
from layoutir.arith.sizes import Shape
from layoutir.ir import ops
from layoutir.ir.access import Access, Case, at, axes, cells_of
from layoutir.ir.chain import Chain, dtype_after
from layoutir.ir.dtypes import DType
from layoutir.ir.indices import Indices, Pick
from layoutir.ir.maps.placement import Side
from layoutir.ir.ops import Op
from layoutir.ir.ops.base import Permutation
from layoutir.ir.ops.joining import Patch
from layoutir.ir.promises import Assumption, Step, promise_of
from layoutir.ir.region import Region
from layoutir.ir.values import Constant, Value

_WIDEST, _WIDEST_WITH_XOR, _MOST_VARIANTS = 64, 8, 16


def _all_ops(chain: Chain) -> Iterator[Op]:
    for op in chain.ops:
        yield op
        for operand in op.operands:
            yield from _all_ops(operand)


def _pieces(value: Constant, bits: int) -> list[int]:
    return [value.bits >> k & (1 << bits) - 1 for k in range(0, DType(value.dtype).bits, bits)]


@dataclass(frozen=True)
class Grain:
    bits: int
    masks: tuple[int, ...] = (0,)
    """That of each variant. The mask of variant `a ^ b` is the XOR of theirs.

    With only one, XORs are left out, as in a picture of where the pieces go.
    """
    zeroes_undef: bool = False
    """Whether an undefined cell is one of zeros, as in a kernel. An XOR shows the difference."""

    @classmethod
    def of(cls, chains: Sequence[Chain]) -> Grain:
        """The widest that serves all of these."""
        found = [op for chain in chains for op in _all_ops(chain)]
        dtypes = [tensor.dtype for chain in chains for tensor in chain.tensors]
        dtypes += [DType(op.dtype) for op in found if isinstance(op, ops.Bitcast)]
        values = [op.value for op in found if isinstance(op, ops.Xor)]
        bits = min(_WIDEST_WITH_XOR if values else _WIDEST, *(dtype.bits for dtype in dtypes))
        while True:
            masks = [0]
            for piece in (piece for value in values for piece in _pieces(value, bits)):
                masks += [] if piece in masks else [mask ^ piece for mask in masks]
            if len(masks) <= _MOST_VARIANTS:
                return cls(bits, tuple(masks))
            bits //= 2

    @property
    def dtype(self) -> DType:
        return DType(f"uint{self.bits}")

    def added_axes(self, dtype: str) -> tuple[int, ...]:
        """The extents of the pieces and of the variants, less any that is 1."""
        return tuple(n for n in (DType(dtype).bits // self.bits, len(self.masks)) if n > 1)

    def parted(self, index: Sequence[Any], dtype: str) -> tuple[tuple[Any, ...], Any, Any]:
        """The cell, the first bit and the variant of the piece at `index`."""
        rank = len(index) - len(self.added_axes(dtype))
        first = index[rank] * self.bits if DType(dtype).bits > self.bits else 0
        return tuple(index[:rank]), first, index[-1] if self.masks[1:] else 0

    def mask(self, variant: IntLike) -> Expr:
        found, variant = ex.as_expr(0), ex.as_expr(variant)
        for weight in (1 << bit for bit in range(len(self.masks).bit_length() - 1)):
            term = (variant // weight % 2 if self.masks[2:] else variant) * self.masks[weight]
            found = ex.binary("^", found, term) if weight > 1 else term
        return found

    def by_piece(self, access: Access, dtype: str) -> Iterator[tuple[int, Access]]:
        """From a split chain's Access: the first bit of each piece of a cell, and what it holds."""
        shape = access.output_shape[: len(access.output_shape) - len(self.added_axes(dtype))]
        count = DType(dtype).bits // self.bits
        for k in range(count):
            place = at([*axes(len(shape)), *[k] * (count > 1), *[0] * bool(self.masks[1:])])
            cases = (case.substituted(place) for case in access.cases)
            kept = tuple(case for case in cases if case.guard != ex.FALSE)
            yield k * self.bits, Access(access.input_shape, shape, kept)

    def spread(self, value: Value, dtype: str, rank: int) -> dict[Value, Expr]:
        """Where each piece of a value goes, along the axes that are added after `rank` others."""
        if not isinstance(value, Constant):
            if not self.zeroes_undef:
                return {value: ex.TRUE}
            value = Constant.from_bits(0, dtype)
        added = axes(rank + len(self.added_axes(dtype)))[rank:]
        pieces, places = _pieces(value, self.bits), dict[int, list[Expr]]()
        is_even = len(set(pieces)) == 1
        for (k, piece), (variant, mask) in itertools.product(
            enumerate(pieces[:1] if is_even else pieces), enumerate(self.masks)
        ):
            tests = [] if is_even else [ex.eq(added[0], k)]
            tests += [ex.eq(added[-1], variant)] if self.masks[1:] else []
            places.setdefault(piece ^ mask, []).append(ex.all_of(tests))
        return {Constant.from_bits(x, self.dtype): ex.any_of(own) for x, own in places.items()}

    def as_written(self, fact: Assumption, dtype: DType) -> Assumption | None:
        """What an assumption about pieces says of a tensor of `dtype`, if anything."""
        shape, cells = fact.region.shape, fact.region.condition
        if self.masks[1:]:
            shape, cells = shape[:-1], ex.substitute(cells, {axes(len(shape))[-1]: 0})
            cells = normal_test(cells_of(shape).scope(), cells).to_expr()
        if cells == ex.FALSE:
            return None
        if dtype.bits > self.bits:
            return replace(fact, region=Region(shape, cells), bitcast_to=self.dtype)
        return Assumption(Region(shape, cells), Constant(dtype, fact.value.data), fact.source)

    def split(self, chain: Chain) -> Chain:
        """The same chain on pieces, op for op."""
        return _split(self, chain)

    def _steps(self, step: Step, dtype: DType) -> Iterator[Step]:
        added = self.added_axes(dtype)
        is_plain = isinstance(step, Op) and not added and not isinstance(step, ops.OnBits)
        if not is_plain and (promise := promise_of(step)):
            shape, cells = promise.region.shape, promise.region.condition
            for value, where in self.spread(promise.value, dtype, len(shape)).items():
                assert isinstance(value, Constant)
                yield Assumption(Region((*shape, *added), ex.all_of([cells, where])), value)
        if not isinstance(step, Op):
            return
        shape, others = (*step.input_shape, *added), tuple(map(self.split, step.operands))
        if isinstance(step, ops.Bitcast):
            yield _Regrouping(shape, (*step.output_shape, *self.added_axes(step.dtype)))
        elif isinstance(step, ops.Xor):
            variants = tuple(
                map(self.masks.index, _pieces(step.value, self.bits) if self.masks[1:] else ())
            )
            yield _OtherVariant(shape, variants)
        elif is_plain:
            op = step.with_constants(lambda value: Constant.from_bits(value.bits, self.dtype))
            yield op.with_operands(self.split)
        else:
            # Only the shapes of the op's own operands matter, and their names tell them apart.
            names = (f"operand{k}" for k in itertools.count())
            op = step.with_operands(lambda x: Chain(x.output_shape, dtype, next(names)))
            yield OnPieces(shape, others, op, self, dtype)


@lru_cache(maxsize=64)
def _split(grain: Grain, chain: Chain) -> Chain:
    dtype, steps = chain.input_dtype, list[Step]()
    start = Chain((*chain.input_shape, *grain.added_axes(dtype)), grain.dtype, chain.name)
    for step in chain.steps:
        steps += grain._steps(step, dtype)
        dtype = dtype_after(step, dtype)
    # A reshape takes any last axis that has as many cells in all, and a bitcast does not.
    casts = (op.requirement for op in chain.ops if isinstance(op, ops.Bitcast))
    return start.extended(steps, ex.all_of([chain.stated_requirement, *casts]))


class _Regrouping(ops.Reshape):
    name = "bitcast"


@dataclass(frozen=True)
class _OtherVariant(Permutation):
    variants: tuple[int, ...]
    """For each piece, the number that its variant's is XORed with."""

    name = "xor"

    def _shape(self) -> Shape:
        return self.input_shape

    def _source(self, index: tuple[Expr, ...]) -> list[IntLike]:
        if not any(self.variants):
            return list(index)
        count, variant = len(self.variants), ex.as_expr(0)
        for weight in (
            1 << bit for bit in range(ex.as_expr(self.input_shape[-1]).leaf.bit_length() - 1)
        ):
            flips = [number // weight % 2 for number in self.variants]
            # The quotient is 1 from piece k on, and solvers find sums easier than XORs.
            changes = ((index[-2] + count - k) // count for k in range(1, count))
            pairs = zip(itertools.pairwise(flips), changes, strict=True)
            flip = sum((change for (a, b), change in pairs if a != b), ex.as_expr(flips[0]))
            variant += (index[-1] // weight + flip) % 2 * weight
        return [*index[:-1], variant]

    def inverse(self) -> list[Op]:
        return [self]


@dataclass(frozen=True)
class OnPieces(ops.Joining):
    """An `op` on cells of `dtype`, as it acts on their pieces. `others` are its operands, split."""

    op: Op
    grain: Grain
    dtype: str

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.op.name

    @property
    def _added(self) -> tuple[int, ...]:
        return self.grain.added_axes(self.dtype)

    def _conditions(self) -> Iterator[tuple[Expr, str]]:
        yield from super()._conditions()
        yield self.op.requirement, "no size suits it"

    @property
    def is_exact(self) -> bool:
        return super().is_exact and self.op.is_exact

    def _picks(self) -> list[Pick]:
        return [*super()._picks(), *self.op.picks]

    @property
    def index_arguments(self) -> list[Indices]:
        return [*super().index_arguments, *self.op.index_arguments]

    @property
    def sizes(self) -> tuple[Expr, ...]:
        inner = (size for chain in self.others for size in chain.sizes)
        return ex.variables(*inner, *self.op.sizes)

    def _shape(self) -> Shape:
        return (*self.op.output_shape, *self._added)

    def _source(self, index: tuple[Expr, ...]) -> list[IntLike]:
        rank = len(self.op.output_shape)
        return [*self.op._source(index[:rank]), *index[rank:]]

    def _patches(self, index: tuple[Expr, ...]) -> list[Patch]:
        rank, op = len(self.op.output_shape), self.op
        return [
            (guard, self.others[op.operands.index(chain)], [*cell, *index[rank:]])
            for guard, chain, cell in (
                op._patches(index[:rank]) if isinstance(op, ops.Joining) else ()
            )
        ]

    def _fills(self, index: tuple[Expr, ...]) -> list[Case]:
        if self.others:
            return super()._fills(index)
        rank, cases = len(self.op.output_shape), list[Case]()
        for case in self.op._fills(index[:rank]):
            assert isinstance(case.result, Value)
            pieces = self.grain.spread(case.result, self.dtype, rank).items()
            cases += [Case(ex.all_of([case.guard, where]), value) for value, where in pieces]
        return cases

    def _destinations(self) -> Side | None:
        if (side := self.op.destinations) is None:
            return None
        added = axes(len(self.input_shape))[len(side.shape) :]
        return Side(self.input_shape, side.paired, (*side.partner, *added))

    def _changed(self, op: Op, change: Callable[[Chain], Chain]) -> Op:
        shape = (*op.input_shape, *self._added)
        return replace(self, input_shape=shape, others=tuple(map(change, self.others)), op=op)

    def on(self, input_shape: Shape, sizes: Mapping[Expr, IntLike] | None = None) -> Op:
        if input_shape == self.input_shape and not sizes:
            return self
        op = self.op.on(input_shape[: len(self.op.input_shape)], sizes)
        return self._changed(op, lambda chain: chain.with_sizes(sizes or {}))

    def with_indices(self, arrays: Mapping[str, Indices]) -> Op:
        return self._changed(
            self.op.with_indices(arrays),
            lambda x: x.with_indices({g.name: arrays.get(g.name, g) for g in x.indices}),
        )

    def inverse(self) -> list[Op]:
        raise self._loses_data("")
