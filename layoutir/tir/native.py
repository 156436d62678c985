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


def build(module: Any, target: Any, entry: str) -> Any:
    """`entry` gets TVM's calling convention and checks; the other functions keep C's."""
    passes = tirx.transform
    with tvm.transform.PassContext():
        packed = tvm.IRModule({entry: module[entry].with_attr("target", target.with_host(target))})
        lowered = passes.LowerTVMBuiltin()(passes.MakePackedAPI()(packed))
        for name, function in module.functions_items():
            if name.name_hint != entry:
                lowered[name] = function.with_attr("target", target)
        return tvm.get_global_func("target.build.llvm")(passes.LowerIntrin()(lowered), target)


def link(module: Any, path: Path) -> None:
    """Write a shared library, which takes a C++ compiler to link."""
    try:
        # Kernels loaded side by side share function names, and must each call their own.
        module.export_library(
            str(path), options=["-pthread", "-Wl,-Bsymbolic"] if sys.platform == "linux" else []
        )
    except (RuntimeError, ValueError) as error:
        raise LayoutError(f"cannot link the kernel; is g++ or clang++ installed? {error}") from None
