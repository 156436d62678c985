"""A kernel as a `PrimFunc` of a user's module: its parameters, and the checks of its sizes."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tvm import tirx

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.sizes import Shape
from layoutir.ir.chain import Chain, inputs_of, signature_of
from layoutir.ir.signature import size_formulas
from layoutir.tir.emit.builder import FunctionBuilder
from layoutir.tir.statements import with_root

_OPAQUE = 8
_CPU_ONLY = "this_kernel_is_for_the_CPU__give_SimplifyLayouts_or_compile_your_target"
# TVM's passes cannot take a pointer that TIR turns into an integer.
_ADDRESS_OF = "define i64 @address_of(ptr %p) {\n  %x = ptrtoint ptr %p to i64\n  ret i64 %x\n}\n"


class _Builder(FunctionBuilder):
    """TVM's passes would move a "local" slot to the heap."""

    slot_scope = "global"

    def held(self, value: Any) -> Any:
        return self._named(value)

    def misfit_for_gpus(self, name: str) -> None:
        """Device code that LLVM compiles, and that CUDA's generator refuses by this name.

        It is a tensor-core fragment with no shape. The parallel loop keeps it from being hoisted.
        """
        fragment = tirx.decl_buffer((1,), "int32", name, scope="wmma.accumulator", layout=None)
        with self.loop("unused", 2, is_parallel=True):
            self._emit(tirx.AllocBuffer(fragment))
            self._emit(tirx.Evaluate(tirx.call_extern("int64", "address_of", fragment.data)))
        region = self._blocks[-1].pop()
        for key, value in (("device_id", 0), ("device_type", 1), ("device_scope", 0)):
            region = tirx.AttrStmt(0, key, value, region)
        self._emit(region)


class Pointers(NamedTuple):
    """The tensors of one chain."""

    inputs: list[Any]
    indices: list[Any]
    output: Any


class Frame:
    """A function of (inputs, index arrays, `sizes`, outputs), as `call_tir` passes them."""

    def __init__(self, chains: Sequence[Chain]) -> None:
        self.chains, signature = chains, signature_of(chains)
        self.builder = _Builder("relayout")
        self.llvm, self.target = [_ADDRESS_OF], None
        """Code that the function calls, and the TVM target that it is bound to."""
        self._declared, self._actual = list[IntLike](), list[IntLike]()
        self._data = {
            x.name: self._tensor(f"x{k}_", x.shape, x.dtype.in_tvm)[0]
            for k, x in enumerate(inputs_of(chains))
        }
        for k, array in enumerate(signature.placeholders):
            self._data[array.name] = self._tensor(f"index{k}_", array.shape, "int64")[0]
        declared = (*self._declared, *(n for chain in chains for n in chain.output_shape))
        slots = [ex.size_var(f"extent.{k}") for k in range(len(declared))]
        self.sizes = tuple(
            sorted(set(signature.sizes) - set(size_formulas(declared, slots)), key=str)
        )
        """Those that no shape gives."""
        f = self.builder
        f.define({size: f.integer_param(f"size{k}") for k, size in enumerate(self.sizes)})
        self._outputs = [
            self._tensor(f"y{k}_", c.output_shape, c.dtype.in_tvm) for k, c in enumerate(chains)
        ]
        found = size_formulas(declared, self._actual, self.sizes)
        f.define({size: value for size, value in found.items() if size not in self.sizes})
        self._check_sizes(signature.sizes)

    def _tensor(self, name: str, shape: Shape, dtype: str) -> tuple[Any, Expr]:
        """Its data, and the condition for it to have cells."""
        data, extents, _ = self.builder.tensor_param(name, shape, dtype, False)
        self._declared += shape
        self._actual += extents
        return data, ex.all_of(ex.ge(n, 1) for n in extents)

    def _check_sizes(self, sizes: Sequence[Expr]) -> None:
        """A call with nothing to write may have any."""
        requirements = (chain.requirement for chain in self.chains)
        fit = ex.all_equal(self._declared, self._actual)
        is_valid = ex.all_of([*(ex.ge(size, 0) for size in sizes), *requirements, fit])
        if is_valid != ex.TRUE:
            with self.builder.when(ex.any_of(has_cells for _, has_cells in self._outputs)):
                message = "a kernel of layoutir needs sizes that fit its tensors and its ops"
                self.builder.check(is_valid, "ValueError", message)

    def write(self, number: int, body: Callable[[Chain, Pointers], None]) -> None:
        """`body` writes the code for that chain, which runs only if its result has cells."""
        chain, (output, has_cells) = self.chains[number], self._outputs[number]
        inputs = [self._data[name] for name in chain.inputs]
        if has_cells != ex.FALSE:
            with self.builder.when(has_cells):
                body(chain, Pointers(inputs, [self._data[g.name] for g in chain.indices], output))

    def link(self, built: Any) -> None:
        """Let the function call those of a built LLVM module."""
        # TVM would compile the user's whole module for the first target that it finds by this key.
        self.llvm.append(str(built.inspect_source("ll")).replace('!"tvm_target"', '!"built_for"'))

    def address_of(self, pointer: Any) -> Expr:
        return self.builder.ask("address_of", pointer)

    def refuse_other_devices(self, pointer: Any) -> None:
        """TVM's own check misses a CPU kernel in a GPU's program. This branch is never taken."""
        with self.builder.when(ex.eq(self.address_of(pointer), -1)):
            self.builder.misfit_for_gpus(_CPU_ONLY)

    def finish(self) -> Any:
        function = self.builder.finish("", list(dict.fromkeys(self.llvm)))
        about = "; ".join(", ".join(op.name for op in chain.ops) for chain in self.chains)
        return with_root(function.without_attr("global_symbol")).with_attr(
            {
                "s_tir": True,
                "op_pattern": _OPAQUE,
                "tirx.is_scheduled": True,
                # One function without this takes it from all the others in its module.
                "tirx.noalias": True,
                "layoutir.moves": about,
            }
            | ({} if self.target is None else {"target": self.target})
        )


def unique_name(chains: Sequence[Chain], *options: object) -> str:
    """For a kernel's functions, which are linked with those of any others in the module."""
    texts = [(chain, chain.requirement) for chain in chains]
    return f"layoutir_{hashlib.sha256(repr((texts, options)).encode()).hexdigest()[:16]}"
