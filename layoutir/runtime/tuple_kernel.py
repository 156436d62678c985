"""The kernel of a tuple of chains: one call, with a result for each."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from layoutir.aliases import Array, IndexArray, ShapeLike
from layoutir.arith.sizes import constant_shape, to_shape
from layoutir.errors import LayoutError
from layoutir.ir.chain import signature_of
from layoutir.ir.signature import Signature
from layoutir.runtime import arrays
from layoutir.runtime.binder import check_apart, check_indices
from layoutir.runtime.chain_kernel import ChainKernel
from layoutir.runtime.kernel import NAME, Emulation, Kernel

if TYPE_CHECKING:
    from layoutir.runtime.embedding import Frame


class TupleKernel(Kernel):
    """`q, k, v = kernel(x)`, or `kernel(x, out=(q, k, v))`. Its parts run one after another."""

    chain: Any

    def __init__(self, parts: Sequence[ChainKernel[Any]]) -> None:
        self._parts, self.chain = tuple(parts), tuple(part.chain for part in parts)
        self._signature = signature_of(self.chain)
        self.inputs = tuple(self._signature.inputs)
        self.target, self.verified = parts[0].target, parts[0].verified

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._parts,)

    def __repr__(self) -> str:
        shapes = ", ".join(str(chain.output_shape) for chain in self.chain)
        return f"<{self.target} kernel: {', '.join(self.inputs)} -> {shapes}>"

    @property
    def parts(self) -> Sequence[ChainKernel[Any]]:
        return self._parts

    @property
    def plan(self) -> Any:
        return tuple(part.plan for part in self.parts)

    @property
    def tir(self) -> Any:
        return tuple(part.tir for part in self.parts)

    @property
    def source(self) -> str:
        return "\n".join(part.source for part in self.parts)

    def emulate(
        self,
        x: Array,
        *indices: Array | IndexArray,
        out: Array | None = None,
        sizes: Mapping[str, int] | None = None,
        **options: Any,
    ) -> Any:
        return self._prepared(x, indices, out, sizes, options)()

    def output_shape(
        self,
        input_shape: ShapeLike,
        *index_shapes: ShapeLike,
        sizes: Mapping[str, int] | None = None,
    ) -> tuple[Any, ...]:
        shapes = [constant_shape(to_shape(s), "output_shape") for s in (input_shape, *index_shapes)]
        values = self._signature.bind(shapes[0], shapes[1:], sizes)
        return tuple(chain.with_sizes(values).output_shape for chain in self.chain)

    def export(self, folder: str | os.PathLike[str], name: str = NAME) -> Path:
        """Each part goes into files of its own, `name_0` and so on. This gives the folder."""
        for number, part in enumerate(self.parts):
            part.export(folder, f"{name}_{number}")
        return Path(folder)

    def _embed(self, frame: Frame, number: int) -> None:
        self.parts[number]._embed(frame, number)

    def _as_op(self, x: Any, more: Sequence[Any], out: Any, sizes: Any) -> Any:
        from layoutir.runtime import torch_op

        return tuple(torch_op.call(self, (x, *more), out, sizes or {}))

    def _outs(self, out: Any) -> Sequence[Any]:
        count = len(self.parts)
        if out is not None and not (isinstance(out, tuple | list) and len(out) == count):
            raise LayoutError(f"`out` must be a tuple of {count} arrays, one for each result")
        return out or [None] * count

    def _arguments(self, given: Sequence[Any]) -> list[list[Any]]:
        """Each part's share of the inputs and index arrays."""
        named = dict(zip(_names(self._signature), given, strict=True))
        return [[named[name] for name in _names(chain.signature)] for chain in self.chain]

    def _prepared(
        self, x: Any, more: Sequence[Any], out: Any, sizes: Any, emulation: Emulation
    ) -> Callable[[], Any]:
        signature, outs = self._signature, self._outs(out)
        gpu = self.parts[0]._gpu(x) if emulation is None else None
        inputs, indices = signature.parted(x, more)
        roles = [*signature.input_roles, *map(signature.role, range(len(signature.placeholders)))]
        pairs = zip(signature.distinct(indices), roles[len(inputs) :], strict=True)
        tables = [arrays.as_indices(g, role, x, gpu) for g, role in pairs]
        given = [*inputs, *tables]
        read = [(role, arrays.cells_of(y, role, gpu)) for y, role in zip(given, roles, strict=True)]
        first, *shapes = (cells.shape for _, cells in read)
        values = signature.bind(first, shapes, sizes)
        check_indices(signature, tables, values)
        written = {k: arrays.cells_of(y, "`out`", gpu) for k, y in enumerate(outs) if y is not None}
        runs, reads, arguments = [], self._arguments(read), self._arguments(given)
        for k, part in enumerate(self.parts):
            if k in written:
                # A part itself tells whether it may write what it alone reads.
                others = [y for j, own in enumerate(reads) if j != k for y in own]
                others += [("another array of `out`", y) for j, y in written.items() if j < k]
                check_apart(written[k], others)
            first, *rest = arguments[k]
            own = {size.leaf: values[size] for size in part.chain.sizes} or None
            runs.append(part._prepared(first, rest, outs[k], own, emulation))
        return lambda: tuple([run() for run in runs])


def _names(signature: Signature) -> list[str]:
    return [*signature.inputs, *(array.name for array in signature.placeholders)]
