"""The WebGPU code of one arrangement: its shader, and the pipeline that runs it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from layoutir.arith import expr as ex
from layoutir.arith.expr import FALSE, TRUE, Expr
from layoutir.arith.expr.evaluate import Evaluator, evaluate
from layoutir.arith.sizes import product
from layoutir.caching import built_property
from layoutir.errors import LayoutError
from layoutir.runtime.arrangement import Arrangement
from layoutir.runtime.kernel import NAME
from layoutir.targets.gpu.kernel import GpuCode
from layoutir.targets.gpu.program import (
    block_digits,
)
from layoutir.targets.gpu.schedule import make_routes
from layoutir.targets.webgpu import adapter, formulas
from layoutir.targets.webgpu.bindings import Binding, Bindings
from layoutir.targets.webgpu.tensors import Tensor, write_integers
from layoutir.targets.webgpu.wgsl import shader_of


class WebGpuCode(GpuCode):
    def __init__(self, arrangement: Arrangement, verify: bool) -> None:
        self.bindings = Bindings(arrangement)
        plans, routes = make_routes(arrangement, adapter.MOST_SHARED_BYTES)
        # Every buffer is aligned, so some routes are never taken.
        needs = [ex.substitute(route.when, self.bindings.addresses) for route in routes]
        reached = needs[: len(list(takewhile(lambda when: when != TRUE, needs))) + 1]
        taken = [x for x, when in zip(routes, reached, strict=False) if when != FALSE]
        super().__init__(arrangement, plans, taken, verify)
        self._choice = [x for route in self.routes for x in (route.when, route.blocks)]
        if not arrangement.parameters:
            self.blocks({})

    def source_named(self, name: str) -> str:
        return shader_of(self.arrangement, self.routes, self.bindings, name)

    def blocks(self, sizes: Mapping[Expr, int]) -> int:
        """How many the shader takes at these sizes. It is an error if 32 bits are too few."""
        chain, values = self.arrangement.chain, {**sizes, **self.bindings.addresses}
        if not self.routes or any(evaluate(ex.as_expr(n), values) == 0 for n in chain.output_shape):
            return 0
        answers, ranges = Evaluator(self._choice).at(values), {x: (n, n) for x, n in values.items()}
        fits = (
            any(answers[::2])
            and formulas.fit(self._choice, ranges)
            and max(sizes.values(), default=0) < 2**31
        )
        number = answers[::2].index(True) if fits else 0
        for part in self.routes[number].parts:
            grid = [evaluate(ex.as_expr(n), values) for n in part.grid]
            counts = part.local_counts | dict(zip(block_digits(len(grid)), grid, strict=True))
            own = ranges | {index: (0, count - 1) for index, count in counts.items()}
            fits = fits and (min(grid) < 1 or formulas.fit(part.formulas, own))
        rooms = [
            *[min(1 << self.bindings.input_bits, adapter.MOST_BYTES)] * len(chain.tensors),
            adapter.MOST_BYTES,
        ]
        for tensor, room in zip((*chain.tensors, chain), rooms, strict=True):
            fits = (
                fits
                and evaluate(ex.as_expr(product([tensor.dtype.itemsize, *tensor.shape])), values)
                <= room
            )
        if not fits:
            raise LayoutError(
                "at these sizes the chain's offsets may overflow WebGPU's 32 bits; split it"
            )
        return int(answers[2 * number + 1])

    @built_property
    def _pipeline(self) -> tuple[Any, Any, dict[str, Any]]:
        """With its layout of bindings, and the buffers that it has for itself."""
        device, bindings, own = adapter.device(), self.bindings, {}
        entries = [
            {"binding": k, "visibility": "COMPUTE", "buffer": {"type": x.type}}
            for k, x in enumerate(bindings.all)
        ]
        layout = device.create_bind_group_layout(entries=entries)
        pipeline = device.create_compute_pipeline(
            layout=device.create_pipeline_layout(bind_group_layouts=[layout]),
            compute={"module": device.create_shader_module(code=self.source), "entry_point": NAME},
        )
        if bindings.other_sizes:
            own["sizes"] = adapter.new_buffer(4 * len(bindings.other_sizes), "UNIFORM")
        if self.arrangement.tables.constants:
            own["constants"] = adapter.new_buffer(bindings.constants.nbytes, "STORAGE")
            write_integers(own["constants"], bindings.constants)
        return pipeline, layout, own

    def dispatch(self, tensors: Sequence[Tensor], sizes: Mapping[Expr, int], blocks: int) -> None:
        """On the inputs, the index arrays and the output. This does not wait."""
        device, (pipeline, layout, own) = adapter.device(), self._pipeline

        def buffer_of(binding: Binding) -> Any:
            if binding.tensor is None:
                return own[binding.holds]
            return (
                tensors[binding.tensor].sizes_buffer
                if binding.count
                else tensors[binding.tensor].buffer
            )

        entries = [
            {"binding": k, "resource": {"buffer": buffer_of(x)}}
            for k, x in enumerate(self.bindings.all)
        ]
        write_integers(own.get("sizes"), [sizes[size] for size in self.bindings.other_sizes])
        commands = device.create_command_encoder()
        compute = commands.begin_compute_pass()
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, device.create_bind_group(layout=layout, entries=entries))
        compute.dispatch_workgroups(min(blocks, adapter.MOST_WORKGROUPS))
        compute.end()
        device.queue.submit([commands.finish()])
