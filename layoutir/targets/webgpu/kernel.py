"""`WebGpuKernel`: run a chain on host arrays or on the device's tensors, and export its shader."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from layoutir.aliases import IRModule
from layoutir.arith.expr import Expr
from layoutir.arith.expr.evaluate import evaluate
from layoutir.arith.sizes import size_values
from layoutir.caching import Cache, cached_property
from layoutir.errors import LayoutError
from layoutir.files import replacing
from layoutir.ir.chain import Chain
from layoutir.ir.indices import as_integers
from layoutir.ir.signature import wrong_dtype
from layoutir.plan import Plan
from layoutir.plan.in_place import check_in_place
from layoutir.runtime import arrays
from layoutir.runtime.arrangement import Arrangement
from layoutir.runtime.binder import Bound, are_in_range, check_indices
from layoutir.runtime.chain_kernel import Call, ChainKernel
from layoutir.runtime.kernel import NAME, Emulation
from layoutir.runtime.specialising import MOST_CALLS
from layoutir.targets import c_names
from layoutir.targets.gpu.program import THREADS
from layoutir.targets.webgpu import adapter
from layoutir.targets.webgpu.bindings import as_int32
from layoutir.targets.webgpu.code import WebGpuCode
from layoutir.targets.webgpu.embedding import embed_for
from layoutir.targets.webgpu.recording import CALLS
from layoutir.targets.webgpu.tensors import Tensor, tensor
from layoutir.targets.webgpu.wgsl import is_taken

if TYPE_CHECKING:
    from layoutir.runtime.embedding import Frame

_Sizes = Mapping[str, int] | None


class WebGpuKernel(ChainKernel[WebGpuCode]):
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

    @property
    def plan(self) -> Plan:
        return self._usual.plans[-1]

    @cached_property
    def tir(self) -> IRModule:
        """The shader's routes, each as a device function."""
        from layoutir.targets.gpu.codegen import module_of

        return module_of(self._binder.row_major, self._usual.routes, NAME)

    @property
    def source(self) -> str:
        return self._usual.source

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
        if not any(isinstance(y, Tensor) for y in (*inputs, *indices, out)):
            if CALLS.get() is not None:
                raise LayoutError(
                    "a call on host arrays cannot be recorded; use lir.webgpu.tensor(x)"
                )
            return super()._prepared(x, more, out, sizes, emulation)
        if not all(isinstance(y, Tensor) for y in (*inputs, x if out is None else out)):
            raise LayoutError(
                "the inputs and `out` must all be on the device; use lir.webgpu.tensor(x)"
            )
        return partial(self._recorded, inputs, self.chain.signature.distinct(indices), out, sizes)

    def _run(self, call: Call, emulation: Emulation) -> Any:
        check_indices(self.chain.signature, call.tables, call.bound.values)
        sizes = {size.leaf: call.bound.values[size] for size in self.chain.sizes}
        tables = [tensor(as_int32(table)) for table in call.tables]
        y = self._on_device(list(map(tensor, call.inputs)), tables, None, sizes).numpy()
        out = call.out
        if out is None:
            out = arrays.allocate_like(call.inputs[0], y.shape, self._dtype)[0]
        arrays.as_numpy(arrays.cells_of(out, "the output"))[...] = y
        arrays.mark_written(out)
        return arrays.as_kind_of(call.inputs[0], out) if call.out is None else out

    def _recorded(
        self, inputs: Sequence[Tensor], indices: Sequence[Any], out: Tensor | None, sizes: _Sizes
    ) -> Tensor:
        role, tables = self.chain.signature.role, []
        for k, x in enumerate(indices):
            tables.append(x if isinstance(x, Tensor) else tensor(as_int32(as_integers(x, role(k)))))
            if tables[-1].dtype != "int32":
                raise LayoutError(f"{role(k)} has dtype {x.dtype}; on the device, use int32")
        out = self._on_device(inputs, tables, out, sizes)
        if (calls := CALLS.get()) is not None:
            calls.append(partial(self._on_device, inputs, tables, out, sizes))
        return out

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
        for table, limits in zip(tables, self.chain.signature.limits.values(), strict=True):
            if limits and not are_in_range(table._extremes(), limits, values):
                self.chain.signature.check_ranges([x.numpy() for x in tables], values)

    def _on_device(
        self, inputs: Sequence[Tensor], tables: Sequence[Tensor], out: Tensor | None, sizes: _Sizes
    ) -> Tensor:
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
        with adapter.QUEUE_LOCK:
            shapes, updated = tuple(x.shape for x in (*inputs, *tables)), next(iter(same), None)
            key = shapes, frozenset(size_values(sizes).items()), updated
            bound, code, blocks = self._dispatches.built(
                key, lambda: self._dispatch(shapes, sizes, updated)
            )
            if updated is not None and shapes[updated] != bound.shape:
                raise LayoutError(
                    f"`out` is an input, and has not the result's shape, {bound.shape}"
                )
            self._check_indices(tables, bound.values)
            out = (
                Tensor(bound.shape, self.chain.dtype)
                if out is None
                else out.virtual_resize(bound.shape)
            )
            if blocks:
                out._known = None
                code.dispatch([*inputs, *tables, out], bound.values, blocks)
        return out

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
