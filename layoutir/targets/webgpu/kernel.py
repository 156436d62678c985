"""`WebGpuKernel`: run a chain on host arrays or on the device's tensors, and export its shader."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from layoutir.arith.expr import Expr
from layoutir.arith.expr.evaluate import evaluate
from layoutir.arith.sizes import size_values
from layoutir.caching import Cache
from layoutir.errors import LayoutError
from layoutir.files import replacing
from layoutir.ir.chain import Chain
from layoutir.ir.indices import as_integers
from layoutir.ir.signature import Signature, wrong_dtype
from layoutir.plan.in_place import check_in_place
from layoutir.runtime import arrays
from layoutir.runtime.arrangement import Arrangement
from layoutir.runtime.binder import Bound, are_in_range, check_indices, shortest_axes
from layoutir.runtime.chain_kernel import Call
from layoutir.runtime.kernel import NAME, Emulation
from layoutir.runtime.specialising import MOST_CALLS
from layoutir.targets import c_names
from layoutir.targets.gpu.kernel import GpuKernel
from layoutir.targets.gpu.program import THREADS
from layoutir.targets.webgpu import adapter
from layoutir.targets.webgpu.bindings import as_int32
from layoutir.targets.webgpu.code import WebGpuCode
from layoutir.targets.webgpu.embedding import embed_for
from layoutir.targets.webgpu.recording import CALLS, recorded
from layoutir.targets.webgpu.tensors import Tensor, tensor
from layoutir.targets.webgpu.wgsl import is_taken

if TYPE_CHECKING:
    from layoutir.runtime.embedding import Frame

_Sizes = Mapping[str, int] | None


def is_on_device(inputs: Sequence[Any], indices: Sequence[Any], outs: Sequence[Any]) -> bool:
    if not any(isinstance(x, Tensor) for x in (*inputs, *indices, *outs)):
        if CALLS.get() is not None:
            raise LayoutError("a call on host arrays cannot be recorded; use lir.webgpu.tensor(x)")
        return False
    if not all(isinstance(x, Tensor) for x in (*inputs, *(y for y in outs if y is not None))):
        raise LayoutError(
            "the inputs and `out` must all be on the device; use lir.webgpu.tensor(x)"
        )
    return True


def index_tensors(signature: Signature, indices: Sequence[Any]) -> list[Tensor]:
    tables = []
    for number, x in enumerate(signature.distinct(indices)):
        role = signature.role(number)
        tables.append(x if isinstance(x, Tensor) else tensor(as_int32(as_integers(x, role))))
        if tables[-1].dtype != "int32":
            raise LayoutError(f"{role} has dtype {x.dtype}; on the device, use int32")
    return tables


class WebGpuKernel(GpuKernel[WebGpuCode]):
    target = "WebGPU"

    def __init__(self, chain: Chain, verify: bool = False, lazy: bool = False) -> None:
        super().__init__(chain, verify, lazy)
        self._dispatches = Cache[Hashable, tuple[Bound, WebGpuCode, int]](MOST_CALLS)

    def __reduce__(self) -> tuple[Any, ...]:
        return WebGpuKernel, (self.chain, self.verified)

    def _like(self, chain: Chain) -> WebGpuKernel:
        return WebGpuKernel(chain, self.verified, lazy=True)

    def _build(self, arrangement: Arrangement) -> WebGpuCode:
        return WebGpuCode(arrangement, self.verified)

    @property
    def adapter(self) -> str:
        """The device that runs it, and through what."""
        return "{device} ({backend_type})".format_map(adapter.device().adapter.info)

    def _embed(self, frame: Frame, number: int) -> NoReturn:
        embed_for(frame, number, None)

    def _launch(self, bound: Bound) -> tuple[()]:
        """Host arrays are copied to the device, so their strides do not matter."""
        return ()

    def _goes_write_by_write(self, bound: Bound) -> bool:
        return False

    def _prepared(
        self, x: Any, more: Sequence[Any], out: Any, sizes: Any, emulation: Emulation
    ) -> Callable[[], Any]:
        inputs, indices = self.chain.signature.parted(x, more)
        if not is_on_device(inputs, indices, [out]):
            return super()._prepared(x, more, out, sizes, emulation)
        tables = index_tensors(self.chain.signature, indices)
        return partial(recorded, lambda y: self._checked_on_device(inputs, tables, sizes, y)(), out)

    def _run(self, call: Call, emulation: Emulation) -> Any:
        check_indices(self.chain.signature, call.tables, call.bound.values)
        sizes = {size.leaf: call.bound.values[size] for size in self.chain.sizes}
        tables = [tensor(as_int32(table)) for table in call.tables]
        with adapter.QUEUE_LOCK:
            result = self._checked_on_device(list(map(tensor, call.inputs)), tables, sizes, None)()
        y, out = result.numpy(), call.out
        if out is None:
            out = arrays.allocate_like(call.inputs[0], y.shape, self._dtype)[0]
        arrays.as_numpy(arrays.cells_of(out, "the output"))[...] = y
        arrays.mark_written(out)
        return arrays.as_kind_of(call.inputs[0], out) if call.out is None else out

    def _dispatch(
        self, shapes: Sequence[tuple[int, ...]], sizes: _Sizes, updated: int | None
    ) -> tuple[Bound, WebGpuCode, int]:
        values, _ = self._binder.sizes(shapes, sizes)
        bound = self._binder.bind_sizes({size.leaf: n for size, n in values.items()})
        # The usual shader has a route for sizes of 0 too.
        is_usual = updated is None and evaluate(self.chain.requirement, values)
        arrangement = self._binder.row_major if is_usual or 0 in bound.shape else bound.arrangement
        if updated is not None and 0 not in bound.shape:
            check_in_place(arrangement.chain, updated)
            arrangement = replace(arrangement, updated=updated)
        code = self._code(arrangement)
        return bound, code, 0 if 0 in bound.shape else code.blocks(values)

    def _check_indices(self, tables: Sequence[Tensor], values: Mapping[Expr, int]) -> None:
        """The cells come to the host only if they may be out of range."""
        for table, extent in zip(tables, shortest_axes(self.chain.signature, values), strict=True):
            if extent is not None and not are_in_range(table._extremes(), extent):
                self.chain.signature.check_ranges([x.numpy() for x in tables], values)

    def _checked_on_device(
        self, inputs: Sequence[Tensor], tables: Sequence[Tensor], sizes: _Sizes, out: Tensor | None
    ) -> Callable[[], Tensor]:
        """The caller holds the queue's lock until it has made the call."""
        roles = (*self.chain.signature.input_roles, "`out`")
        for x, dtype, role in zip(
            (*inputs, out), (*self._input_dtypes, self.chain.dtype), roles, strict=True
        ):
            if x is not None and x.dtype != dtype:
                raise wrong_dtype(x.dtype, dtype, role)
        same = [k for k, x in enumerate((*inputs, *tables)) if x is out]
        if same and (same[1:] or same[0] >= len(inputs) or not self.chain.operands):
            raise LayoutError(
                "`out` is a tensor that would be overwritten while it is read; use another"
            )
        shapes, updated = tuple(x.shape for x in (*inputs, *tables)), next(iter(same), None)
        key = shapes, frozenset(size_values(sizes).items()), updated
        bound, code, blocks = self._dispatches.built(
            key, lambda: self._dispatch(shapes, sizes, updated)
        )
        if updated is not None and shapes[updated] != bound.shape:
            raise LayoutError(f"`out` is an input, and has not the result's shape, {bound.shape}")
        self._check_indices(tables, bound.values)
        y = (
            Tensor(bound.shape, self.chain.dtype)
            if out is None
            else out.virtual_resize(bound.shape)
        )

        def run() -> Tensor:
            if blocks:
                y._known = None
                code.dispatch([*inputs, *tables, y], bound.values, blocks)
            return y

        return run

    def export(self, folder: str | os.PathLike[str], name: str = NAME) -> Path:
        """Write `kernel.wgsl`, or `name.wgsl`, and give its path. A `.json` lists its bindings."""
        usual, stem = self._usual, "kernel" if name == NAME else c_names.checked_name(name)
        if name != NAME and is_taken(name, usual.source):
            raise LayoutError(
                f"{name!r} cannot name the shader, since WGSL uses it; choose another"
            )
        description = {
            "version": 1,
            "entry_point": name,
            "workgroup_size": THREADS,
            "workgroups": None
            if self.chain.sizes
            else min(usual.blocks({}), adapter.MOST_WORKGROUPS),
            "requires": str(self.chain.requirement),
            "bindings": usual.bindings.described(),
        }
        path = Path(folder) / f"{stem}.wgsl"
        with (
            replacing(path, make_folder=True) as draft,
            replacing(path.with_suffix(".json")) as listing,
        ):
            draft.write_text(usual.source_named(name))
            listing.write_text(json.dumps(description, indent=1) + "\n")
        return path
