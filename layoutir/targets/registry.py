"""The targets, by name. Each one's code is imported when it is first used."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from layoutir.errors import LayoutError
from layoutir.ir.chain import Chain
from layoutir.runtime.chain_kernel import ChainKernel
from layoutir.runtime.tuple_kernel import TupleKernel
from layoutir.targets.offload import Emulated


@dataclass(frozen=True)
class Target:
    """Its package has a `kernel` module with the class, and an `embedding` one with `embed_for`."""

    name: str
    kernel_class: str
    options: tuple[str, ...]
    """Those of `compile` that it takes."""
    tvm: Mapping[str, Any]
    """The TVM target that its name stands for."""
    tuple_class: str | None = None
    """In its `tuple_kernel` module, if it has tensors of its own."""

    def _module(self, name: str) -> Any:
        return import_module(f"layoutir.targets.{self.name}.{name}")

    def kernel(self, chain: Chain, verify: bool, **options: Any) -> ChainKernel[Any]:
        given = {name: value for name, value in options.items() if value is not None}
        for name in (x for x in given if x not in self.options):
            takers = " and ".join(x.name for x in TARGETS.values() if name in x.options)
            raise LayoutError(f"`{name}` is for {takers}; leave it out for {self.name}")
        kind = getattr(self._module("kernel"), self.kernel_class)
        kernel: ChainKernel[Any] = kind(chain, verify=verify, **given)
        return kernel

    def joined(self, parts: Sequence[ChainKernel[Any]]) -> TupleKernel:
        name = self.tuple_class
        return (getattr(self._module("tuple_kernel"), name) if name else TupleKernel)(parts)

    def embed(self, frame: Any, number: int, tvm_target: Any) -> None:
        self._module("embedding").embed_for(frame, number, tvm_target)

    def emulate(self, module: Any, arguments: Sequence[Any], sanitize: str | None) -> Emulated:
        """Run the module's `main`, as TVM compiles it. The package's `scheduled` module does so."""
        result: Emulated = self._module("scheduled").emulate(module, arguments, sanitize)
        return result


_HVX = {"mtriple": "hexagon", "mcpu": "hexagonv66", "mattr": ["+hvxv66", "+hvx-length128b"]}
TARGETS = {
    target.name: target
    for target in (
        Target("cpu", "CpuKernel", ("threads", "arch", "tune", "progress"), {"kind": "llvm"}),
        Target("cuda", "CudaKernel", ("arch",), {"kind": "cuda", "arch": "sm_80"}),
        Target("hexagon", "HexagonKernel", ("arch",), {"kind": "llvm", **_HVX}),
        Target("webgpu", "WebGpuKernel", (), {"kind": "webgpu"}, "WebGpuTupleKernel"),
    )
}


def target_named(name: str) -> Target:
    if not (isinstance(name, str) and name in TARGETS):
        raise LayoutError(f"there is no target {name!r}; they are {', '.join(TARGETS)}")
    return TARGETS[name]


def target_serving(tvm_target: Any) -> Target:
    """None stands for this machine."""
    if tvm_target is None:
        return TARGETS["cpu"]
    kind, triple = tvm_target.kind.name, str(tvm_target.attrs.get("mtriple", ""))
    # TVM reaches some processors through LLVM, and names them only in the triple.
    named = [x for x in TARGETS.values() if x.name == kind or x.name in triple]
    return named[0] if named else target_named("cpu" if kind == "llvm" else kind)
