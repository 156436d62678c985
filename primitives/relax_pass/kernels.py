"""Which back end a module's movement is scheduled for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tvm

from layoutir.arith.expr import Expr
from layoutir.errors import LayoutError
from layoutir.ir.chain import Chain
from layoutir.simplify.graphs.paths import access_of
from layoutir.targets.cpu import embedding as cpu


def target_of(given: Any, module: Any) -> Any:
    """The one given, or the current one, or the module's. None stands for this machine."""
    devices = list(module.global_infos.get("vdevice", ())) if module.global_infos else []
    stated = [(module.attrs or {}).get("target"), *(device.target for device in devices)]
    options = (given, tvm.target.Target.current(allow_none=True), *stated)
    target = next((option for option in options if option is not None), None)
    try:
        return target if target is None else tvm.target.Target(_NAMES.get(str(target), target))
    except (RuntimeError, ValueError, TypeError) as error:
        raise LayoutError(f"{target!r} is not a TVM target: {error}") from None


_NAMES = {
    "cpu": "llvm",
    "cuda": {"kind": "cuda", "arch": "sm_80"},
    "hexagon": {
        "kind": "llvm",
        "mtriple": "hexagon",
        "mcpu": "hexagonv66",
        "mattr": ["+hvxv66", "+hvx-length128b"],
    },
}


class Kernels:
    def __init__(self, target: Any) -> None:
        self._target = target
        self._functions: dict[tuple[Chain, ...], tuple[Any, tuple[Expr, ...]]] = {}

    def function(self, chains: Sequence[Chain]) -> tuple[Any, tuple[Expr, ...]]:
        """A `PrimFunc` of (each input, each of these sizes, the output), or a `LayoutError`."""
        if (key := tuple(chains)) not in self._functions:
            self._functions[key] = self._scheduled(key)
        return self._functions[key]

    def _scheduled(self, chains: tuple[Chain, ...]) -> tuple[Any, tuple[Expr, ...]]:
        target = self._target
        kind = "llvm" if target is None else target.kind.name
        triple = "" if target is None else str(target.attrs.get("mtriple", ""))
        if kind == "llvm" and "hexagon" not in triple:
            return cpu.embedded(chains, access_of(chains), target)
        if chains[1:] or not (kind in ("cuda", "hexagon") or "hexagon" in triple):
            raise LayoutError("no back end serves this movement")
        if kind == "cuda":
            from layoutir.targets.cuda import embedding as cuda

            return cuda.embedded(chains[0], target)
        from layoutir.targets.hexagon import embedding as hexagon

        return hexagon.embedded(chains[0], target)
