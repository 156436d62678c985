"""A tuple of chains on the device's tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from layoutir.errors import LayoutError
from layoutir.runtime.kernel import Emulation
from layoutir.runtime.tuple_kernel import TupleKernel
from layoutir.targets.webgpu.kernel import index_tensors, is_on_device
from layoutir.targets.webgpu.recording import recorded
from layoutir.targets.webgpu.tensors import Tensor


class WebGpuTupleKernel(TupleKernel):
    _parts: Any

    def _prepared(
        self, x: Any, more: Sequence[Any], out: Any, sizes: Any, emulation: Emulation
    ) -> Callable[[], Any]:
        (inputs, indices), outs = self._signature.parted(x, more), self._outs(out)
        if not is_on_device(inputs, indices, outs):
            return super()._prepared(x, more, out, sizes, emulation)
        tensors = [*inputs, *index_tensors(self._signature, indices)]
        return partial(recorded, partial(self._on_device, tensors, sizes), outs)

    def _on_device(
        self, tensors: Sequence[Tensor], sizes: Any, outs: Sequence[Tensor | None]
    ) -> tuple[Tensor, ...]:
        values = self._signature.bind(tensors[0].shape, [x.shape for x in tensors[1:]], sizes)
        reads, runs = self._arguments(tensors), []
        for k, (part, out) in enumerate(zip(self._parts, outs, strict=True)):
            others = [x for j, own in enumerate(reads) if j != k for x in (*own, outs[j])]
            if out is not None and any(x is out for x in others):
                raise LayoutError("a tensor of `out` is used by another result too; use another")
            own_sizes = {size.leaf: values[size] for size in part.chain.sizes}
            inputs, tables = reads[k][: len(part.inputs)], reads[k][len(part.inputs) :]
            runs.append(part._checked_on_device(inputs, tables, own_sizes, out))
        return tuple([run() for run in runs])
