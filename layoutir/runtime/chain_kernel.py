"""The kernel of one chain: every target's way from a call's arrays to the code that suits them."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from layoutir.aliases import ShapeLike
from layoutir.arith.sizes import constant_shape, size_values, to_shape
from layoutir.caching import Cache, built_property, cached_property
from layoutir.ir.chain import Chain
from layoutir.ir.dtypes import DType
from layoutir.ir.signature import without_sizes, wrong_dtype
from layoutir.runtime import arrays, overlaps
from layoutir.runtime.arrangement import Arrangement
from layoutir.runtime.arrays import Cells, Gpu
from layoutir.runtime.binder import Binder, Bound, check_apart, check_indices, check_out
from layoutir.runtime.indexed_writes import IndexedWrites, indexed_writes
from layoutir.runtime.kernel import Emulation, Kernel
from layoutir.runtime.specialising import MOST_CALLS, MOST_CODES

Code = TypeVar("Code")


class Call(NamedTuple):
    """The arrays of one call, as they were given and as cells."""

    inputs: Sequence[Any]
    tables: Sequence[Any]
    out: Any
    sources: Sequence[Cells]
    target: Cells | None
    gpu: Gpu | None
    sizes: Mapping[str, int] | None
    bound: Bound
    launch: Any
    """What the target's `_launch` made of `bound`. None if the call goes write by write."""


class ChainKernel(Kernel, Generic[Code]):
    """A `lazy` one compiles nothing until it is called."""

    _shortest_row = 0

    def __init__(self, chain: Chain, verify: bool, lazy: bool) -> None:
        self.chain, self.inputs, self.verified = chain, chain.inputs, bool(verify)
        self._binder, self._dtype = Binder(chain, self._shortest_row), chain.dtype.numpy
        self._input_dtypes = [tensor.dtype for tensor in chain.tensors]
        self._codes = Cache[Arrangement, Code](MOST_CODES)
        self._launches = Cache[Hashable, tuple[Bound, Any]](MOST_CALLS)
        if not lazy:
            self._code(self._binder.row_major)

    @abstractmethod
    def _build(self, arrangement: Arrangement) -> Code: ...

    @abstractmethod
    def _launch(self, bound: Bound) -> Any:
        """What is worth keeping for all calls with these shapes, strides and sizes."""

    @abstractmethod
    def _run(self, call: Call, emulation: Emulation) -> Any: ...

    @abstractmethod
    def _like(self, chain: Chain) -> ChainKernel[Code]:
        """A lazy kernel with the same options."""

    def _gpu(self, x: Any) -> Gpu | None:
        """Where a real call's arrays must lie; an error if there can be no such call."""
        return None

    def _cells(self, x: Any, role: str, dtype: DType, gpu: Gpu | None) -> Cells:
        cells = arrays.cells_of(x, role, gpu)
        if cells.dtype != dtype:
            raise wrong_dtype(cells.dtype, dtype, role)
        return cells

    def _code(self, arrangement: Arrangement) -> Code:
        return self._codes.built(arrangement, lambda: self._build(arrangement))

    @built_property
    def _usual(self) -> Code:
        return self._code(self._binder.row_major)

    def __repr__(self) -> str:
        return f"<{self.target} kernel: {self.chain.types_text('->')}>"

    def output_shape(
        self,
        input_shape: ShapeLike,
        *index_shapes: ShapeLike,
        sizes: Mapping[str, int] | None = None,
    ) -> tuple[int, ...]:
        index_shapes, sizes = without_sizes(index_shapes, sizes)
        shapes = [constant_shape(to_shape(s), "output_shape") for s in (input_shape, *index_shapes)]
        return self._binder.sizes(shapes, sizes)[1]

    def _checked(self, x: Any, more: Sequence[Any], out: Any, sizes: Any, gpu: Gpu | None) -> Call:
        signature, roles = self.chain.signature, self.chain.signature.input_roles
        inputs, tables, lookups = [x], list[Any](), list[Cells]()
        if more or self._takes_more:
            inputs, given = signature.parted(x, more)
            for number, indices in enumerate(signature.distinct(given)):
                tables.append(arrays.as_indices(indices, signature.role(number), x, gpu))
                lookups.append(arrays.cells_of(tables[-1], "an index array", gpu))
        sources = [
            self._cells(*x, gpu) for x in zip(inputs, roles, self._input_dtypes, strict=True)
        ]
        target = None if out is None else self._cells(out, "`out`", self.chain.dtype, gpu)
        updated = None
        if target and self.chain.operands:
            same = (k for k, cells in enumerate(sources) if overlaps.are_same_cells(cells, target))
            updated = next(same, None)
        key = (
            *[cells[2:4] for cells in (*sources, *lookups)],
            (target and target[2:4], updated),
            None if sizes is None else frozenset(size_values(sizes).items()),
        )
        if (known := self._launches[key]) is None:
            bound = self._binder.bind(sources, lookups, target, sizes, updated)
            known = bound, None if self._goes_write_by_write(bound) else self._launch(bound)
            if not bound.is_provisional:
                self._launches.keep(key, known)
        if target:
            if not target.writable:
                check_out(target)
            near = [
                (roles[k], cells)
                for k, cells in enumerate(sources)
                if k != updated and target.address - cells.address in known[0].clashes[k]
            ]
            check_apart(target, [*near, *[("an index array", cells) for cells in lookups]])
        return Call(inputs, tables, out, sources, target, gpu, sizes, *known)

    @cached_property
    def _takes_more(self) -> bool:
        return bool(self.chain.indices or self.chain.operands)

    def _prepared(
        self, x: Any, more: Sequence[Any], out: Any, sizes: Any, emulation: Emulation
    ) -> Callable[[], Any]:
        call = self._checked(x, more, out, sizes, self._gpu(x) if emulation is None else None)
        if call.launch is None:
            return self._write_by_write(call, emulation)
        return partial(self._run, call, emulation)

    def _as_op(self, x: Any, more: Sequence[Any], out: Any, sizes: Any) -> Any:
        from layoutir.runtime import torch_op

        return torch_op.call(self, (x, *more), None if out is None else [out], sizes or {})[0]

    @cached_property
    def _writes(self) -> tuple[IndexedWrites, ChainKernel[Code]] | None:
        writes = indexed_writes(self.chain)
        return (writes, self._like(writes.chain)) if writes else None

    def _goes_write_by_write(self, bound: Bound) -> bool:
        if bound.arrangement.updated is None or self._writes is None:
            return False
        size = math.prod(bound.shape) * self._dtype.itemsize
        return self._writes[0].suit(self.inputs[bound.arrangement.updated], size)

    def _write_by_write(self, call: Call, emulation: Emulation) -> Callable[[], Any]:
        assert self._writes
        (writes, kernel), values = self._writes, call.bound.values
        check_indices(self.chain.signature, call.tables, values)
        tables = {g.name: x for g, x in zip(self.chain.indices, call.tables, strict=True)}
        x, *more = (*call.inputs, *(tables[g.name] for g in kernel.chain.indices))
        places = writes.sizes(values, tables)
        steps = [kernel._prepared(x, more, call.out, sizes, emulation) for sizes in places]

        def run() -> Any:
            for step in steps:
                step()
            return call.out

        return run
