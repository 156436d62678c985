"""What the kernels and the code of every GPU share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeVar

from layoutir.aliases import IRModule
from layoutir.caching import built_property, cached_property
from layoutir.plan import Plan
from layoutir.runtime.arrangement import Arrangement
from layoutir.runtime.chain_kernel import ChainKernel
from layoutir.runtime.kernel import NAME
from layoutir.targets.gpu.program import GpuRoute


class GpuCode(ABC):
    def __init__(
        self,
        arrangement: Arrangement,
        plans: Sequence[Plan],
        routes: Sequence[GpuRoute],
        verify: bool,
    ) -> None:
        self.arrangement, self.plans, self.routes = arrangement, plans, routes
        for plan in plans if verify else ():
            arrangement.verify(plan)

    @abstractmethod
    def source_named(self, name: str) -> str: ...

    @built_property
    def source(self) -> str:
        return self.source_named(NAME)


Code = TypeVar("Code", bound=GpuCode)


class GpuKernel(ChainKernel[Code]):
    @property
    def plan(self) -> Plan:
        return self._usual.plans[-1]

    @cached_property
    def tir(self) -> IRModule:
        """An `IRModule` with a device function for each route, on row-major arrays."""
        from layoutir.targets.gpu.codegen import module_of

        return module_of(self._binder.row_major, self._usual.routes, NAME)

    @property
    def source(self) -> str:
        return self._usual.source
