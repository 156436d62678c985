"""Turn fully scheduled TIR into machine code.

Only the passes that code generation needs are run. TVM's simplifier and its narrowing of indices
to 32 bits have nothing to add to finished loops, and could only change what they compute.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import tvm
from tvm import tirx

from layoutir.errors import LayoutError


def host_cpu() -> tuple[str, str, dict[str, bool]]:
    """This machine's triple, CPU name, and whether each feature that LLVM knows is usable."""
    triple, name, features = (
        tvm.get_global_func(f"tvm.codegen.llvm.{query}")()
        for query in ("GetProcessTriple", "GetHostCPUName", "GetHostCPUFeatures")
    )
    return str(triple), str(name), {str(key): bool(on) for key, on in features.items()}


def llvm_target(cpu: str, features: Collection[str] = (), triple: str | None = None) -> Any:
    description: dict[str, Any] = {"kind": "llvm", "mcpu": cpu}
    description |= {"mattr": list(features)} if features else {}
    description |= {"mtriple": triple} if triple else {}
    return tvm.target.Target(description)


def module_of(functions: Mapping[str, Any]) -> Any:
    return tvm.IRModule(dict(functions))


def build(module: Any, target: Any, entries: Collection[str]) -> Any:
    """`entries` get TVM's calling convention; the other functions keep C's."""
    # TVM leaves a function's signature alone if its target has no host.
    bound = {
        name: function.with_attr("target", target.with_host(target) if name.name_hint in entries else target)
        for name, function in module.functions_items()
    }
    lowered = tvm.IRModule(bound)
    passes = tirx.transform
    with tvm.transform.PassContext():
        for step in (passes.FlattenBuffer, passes.MakePackedAPI, passes.LowerTVMBuiltin, passes.LowerIntrin):
            lowered = step()(lowered)
        return tvm.get_global_func("target.build.llvm")(lowered, target)


def link(module: Any, path: Path) -> None:
    """Write a shared library, which takes a C++ compiler to link."""
    try:
        # Kernels loaded side by side have functions of the same names, and must each call their own.
        module.export_library(str(path), options=["-pthread", "-Wl,-Bsymbolic"] if sys.platform == "linux" else [])
    except (RuntimeError, ValueError) as error:
        raise LayoutError(f"cannot link the kernel; is g++ or clang++ installed? {error}") from None
