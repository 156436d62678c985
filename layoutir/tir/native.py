"""Turn fully scheduled TIR into machine code.

Only the passes that code generation needs are run. TVM's simplifier and its narrowing of indices
to 32 bits have nothing to add to finished loops, and could only change what they compute.
"""

from __future__ import annotations

import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import tvm
from tvm import tirx

from layoutir.errors import LayoutError
from layoutir.toolchain import shared_library


def host_cpu() -> tuple[str, str, dict[str, bool]]:
    """This machine's triple, CPU name, and whether each feature that LLVM knows is usable."""
    triple, name, features = (
        tvm.get_global_func(f"tvm.codegen.llvm.{query}")()
        for query in ("GetProcessTriple", "GetHostCPUName", "GetHostCPUFeatures")
    )
    return str(triple), str(name), {str(key): bool(on) for key, on in features.items()}


def llvm_target(
    cpu: str, features: Collection[str] = (), triple: str | None = None, level: int = 1
) -> Any:
    # The loops are already as they should be, and higher levels only take twice as long.
    description: dict[str, Any] = {"kind": "llvm", "mcpu": cpu, "opt-level": level}
    description |= {"mattr": list(features)} if features else {}
    description |= {"mtriple": triple} if triple else {}
    return tvm.target.Target(description)


def vector_features(target: Any) -> tuple[str, ...]:
    """Those of a target's features that decide how wide its vectors are."""
    has = tvm.get_global_func("target.target_has_feature")
    is_x86 = str(target.attrs.get("mtriple") or host_cpu()[0]).startswith("x86")
    return tuple(f"+{name}" for name in ("avx2", "avx512bw") if is_x86 and has(name, target))


def module_of(functions: Iterable[Any]) -> Any:
    return tvm.IRModule({str(f.attrs["global_symbol"]): f for f in functions})


def build(module: Any, target: Any, entry: str | None = None) -> Any:
    """`entry` gets TVM's calling convention and checks; the other functions keep C's."""
    passes = tirx.transform
    with tvm.transform.PassContext():
        lowered = tvm.IRModule()
        if entry is not None:
            lowered[entry] = module[entry].with_attr("target", target.with_host(target))
            lowered = passes.LowerTVMBuiltin()(passes.MakePackedAPI()(lowered))
        for name, function in module.functions_items():
            if name.name_hint != entry:
                lowered[name] = function.with_attr("target", target)
        return tvm.get_global_func("target.build.llvm")(passes.LowerIntrin()(lowered), target)


def object_of(module: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        module.write_to_file(str(path := Path(folder, "kernel.o")), "o")
        return path.read_bytes()


def link(module: Any) -> bytes:
    """A built module as a shared library."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            module.write_to_file(str(code := Path(folder, "kernel.o")), "o")
            return shared_library(code)
    except (OSError, RuntimeError) as error:
        raise LayoutError(f"cannot link the kernel: {error}") from None
