"""The CUDA code of one arrangement, in each form that is asked for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from layoutir.arith.expr import Expr
from layoutir.arith.expr.evaluate import Evaluator
from layoutir.caching import built_once
from layoutir.errors import LayoutError
from layoutir.runtime.arrangement import Arrangement
from layoutir.runtime.kernel import NAME
from layoutir.targets.cuda import compilers
from layoutir.targets.cuda.driver import Device
from layoutir.targets.cuda.emulator import CudaEmulator
from layoutir.targets.gpu.divisions import reciprocals
from layoutir.targets.gpu.kernel import GpuCode
from layoutir.targets.gpu.program import DST_ADDRESS, MOST_BLOCKS, SRC_ADDRESS, kernel_name
from layoutir.targets.gpu.schedule import make_routes
from layoutir.targets.offload import check_arithmetic


class CudaCode(GpuCode):
    def __init__(self, arrangement: Arrangement, verify: bool) -> None:
        super().__init__(arrangement, *make_routes(arrangement), verify)
        self._launch = Evaluator([x for route in self.routes for x in (route.when, route.blocks)])
        self.reciprocals = Evaluator(list(reciprocals(self.routes).values()))
        self._emulators: dict[str | None, CudaEmulator] = {}
        self._functions: dict[Device, list[Any]] = {}

    def source_named(self, name: str) -> str:
        from layoutir.targets.cuda.source import source_of

        return source_of(self.arrangement, self.routes, name)

    def choose(self, values: Mapping[Expr, int], src: int = 0, dst: int = 0) -> tuple[int, int]:
        """The number of the route that the launcher takes, and its blocks."""
        for plan in self.plans if self.arrangement.parameters else ():
            check_arithmetic(plan, values)
        if not self.routes:
            return 0, 0
        answers = self._launch.at({**values, SRC_ADDRESS: src, DST_ADDRESS: dst})
        if not any(answers[::2]):
            raise LayoutError(f"the output needs more than CUDA's {MOST_BLOCKS} blocks; split it")
        number = answers[::2].index(True)
        return number, answers[2 * number + 1]

    def emulator(self, sanitize: str | None) -> CudaEmulator:
        chain = self.arrangement.chain
        counts = len(chain.indices), len(self.arrangement.parameters)
        return built_once(
            self._emulators,
            sanitize,
            lambda: CudaEmulator(self.source, NAME, *counts, sanitize, len(chain.inputs)),
        )

    def functions(self, device: Device) -> list[Any]:
        def load() -> list[Any]:
            names = [kernel_name(NAME, number) for number in range(len(self.routes))]
            return device.load(
                compilers.compile_source(self.source, device.arch, device.cuda_version).image, names
            )

        return built_once(self._functions, device, load)
