"""Write low-level TIR as a list of statements, with index arithmetic given as our own `Expr`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import tvm
from tvm import tirx

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.tir.expressions import all_to_tvm, int64, new_variable

POINTER = tvm.ir.PointerType(tvm.ir.PrimType("uint8"), "global")
# Kernels address memory in bytes from a raw pointer, so their buffers have no real extent.
_UNBOUNDED = 2**62


def _vector_type(unit: int, lanes: int) -> str:
    return f"uint{8 * unit}" + (f"x{lanes}" if lanes > 1 else "")


class FunctionBuilder:
    """Builds one function. Memory is a buffer of bytes, so no alignment is ever assumed."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._params: list[Any] = []
        self._blocks: list[list[Any]] = [[]]
        self._variables: dict[Expr, Any] = {}
        self._count = 0

    def _emit(self, statement: Any) -> None:
        self._blocks[-1].append(statement)

    def _named(self, value: Any, stem: str = "t") -> Any:
        self._count += 1
        variable = tirx.Var(f"{stem}{self._count}", value.ty)
        self._emit(tirx.Bind(variable, value))
        return variable

    def _held(self, value: Any) -> Any:
        """Keep a vector in a local slot, which LLVM turns into a register.

        TVM's analyzer expands bound names, which on a network of shuffles takes exponential time.
        """
        self._count += 1
        slot = tirx.decl_buffer(
            (1,), str(value.ty.dtype), f"v{self._count}", scope="local", layout=None
        )
        self._emit(tirx.AllocBuffer(slot))
        self._emit(tirx.BufferStore(slot, value, [0]))
        return tirx.BufferLoad(slot, [0])

    def _tir(self, value: Any) -> Any:
        if isinstance(value, Expr | int):
            return all_to_tvm([value], self._variables, self._named)[0]
        return value

    def _integer(self, variable: Any) -> Expr:
        index = ex.index_var(f"{variable.name}.{len(self._variables)}")
        self._variables[index] = variable
        return index

    def integer_param(self, name: str) -> Expr:
        self._params.append(new_variable(name))
        return self._integer(self._params[-1])

    def pointer_param(self, name: str) -> Any:
        self._params.append(tirx.Var(name, POINTER))
        return self._params[-1]

    def tensor_param(self, name: str, shape: Sequence[int], dtype: str) -> Any:
        """A row-major tensor whose shape and dtype TVM checks; gives its data pointer."""
        extents = [int64(extent) for extent in shape]
        self._params.append(tirx.decl_buffer(extents, dtype, name, data_alignment=1, layout=None))
        return self._params[-1].data

    def as_pointer(self, address: Expr) -> Any:
        return tirx.reinterpret(POINTER, tirx.Cast("uint64", self._tir(address)))

    def as_address(self, pointer: Any) -> Expr:
        return self.let(tirx.Cast("int64", tirx.reinterpret("uint64", pointer)), "address")

    def memory(self, pointer: Any, name: str) -> Any:
        buffer = tirx.decl_buffer(
            (int64(_UNBOUNDED),), "uint8", name, data_alignment=1, layout=None
        )
        self._emit(tirx.DeclBuffer(buffer, data=pointer))
        return buffer

    def address(self, memory: Any, offset: IntLike) -> Any:
        return tirx.address_of(tirx.BufferLoad(memory, [self._tir(offset)]))

    def let(self, value: Any, name: str) -> Expr:
        """Compute an integer once."""
        if isinstance(value, int) or (isinstance(value, Expr) and not value.args):
            return ex.as_expr(value)
        return self._integer(self._named(self._tir(value), name))

    def call(self, function: str, *args: Any, returns: str = "int32") -> Any:
        return tirx.call_extern(returns, function, *map(self._tir, args))

    def ask(self, function: str, *args: Any) -> Expr:
        """Call a function that gives an integer."""
        return self.let(self.call(function, *args, returns="int64"), "answer")

    def call_for_pointer(self, function: str, *args: Any) -> Any:
        return self._named(self.call(function, *args, returns=POINTER), "pointer")

    def run(self, function: str, *args: Any) -> None:
        self._emit(tirx.Evaluate(self.call(function, *args)))

    def leave(self) -> None:
        self._emit(tirx.Return(tirx.IntImm("int32", 0)))

    def check(self, condition: Expr, kind: str, message: str) -> None:
        # The condition goes first, although the Python signature names the kind first.
        self._emit(
            tirx.AssertStmt(
                self._tir(condition), tvm.ir.StringImm(kind), [tvm.ir.StringImm(message)]
            )
        )

    def _block(self) -> Any:
        statements = self._blocks.pop()
        return (
            tirx.SeqStmt(statements)
            if len(statements) > 1
            else (statements or [tirx.Evaluate(0)])[0]
        )

    @contextmanager
    def loop(self, name: str, count: IntLike) -> Iterator[Expr]:
        if count in (1, ex.as_expr(1)):
            yield ex.as_expr(0)
            return
        variable, extent = new_variable(name), self._tir(count)
        self._blocks.append([])
        yield self._integer(variable)
        body = self._block()
        self._emit(tirx.For(variable, int64(0), extent, tirx.ForKind.SERIAL, body))

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        if condition == ex.TRUE:
            yield
            return
        test = self._tir(condition)
        self._blocks.append([])
        yield
        body = self._block()
        self._emit(tirx.IfThenElse(test, body, None))

    def _bytes_at(self, offset: IntLike, count: int) -> Any:
        start = self._tir(offset)
        return tirx.Ramp(start, int64(1), count) if count > 1 else start

    def load(self, memory: Any, offset: IntLike, unit: int, lanes: int) -> Any:
        value = tirx.BufferLoad(memory, [self._bytes_at(offset, unit * lanes)])
        return self._held(tirx.reinterpret(_vector_type(unit, lanes), value))

    def as_bytes(self, value: Any) -> Any:
        dtype = value.ty.dtype
        return tirx.reinterpret(_vector_type(1, dtype.bits * dtype.lanes // 8), value)

    def store(self, memory: Any, offset: IntLike, value: Any) -> None:
        data = self.as_bytes(value)
        self._emit(tirx.BufferStore(memory, data, [self._bytes_at(offset, data.ty.dtype.lanes)]))

    def literal(self, lanes: Sequence[bytes]) -> Any:
        distinct = list(dict.fromkeys(lanes))
        kind = _vector_type(len(lanes[0]), 1)
        scalars = [tirx.const(int.from_bytes(lane, "little"), kind) for lane in distinct]
        if len(distinct) == 1:
            # Held, because TVM takes a reinterpreted constant 0 for a null pointer.
            return self._held(tirx.Broadcast(scalars[0], len(lanes)) if lanes[1:] else scalars[0])
        return self.shuffle(scalars, [distinct.index(lane) for lane in lanes])

    def shuffle(self, operands: Sequence[Any], picks: Sequence[int]) -> Any:
        # TVM wants at least as many lanes going in as coming out.
        copies = -(-len(picks) // sum(operand.ty.dtype.lanes for operand in operands))
        return self._held(tirx.Shuffle(list(operands) * copies, list(picks)))

    def finish(self, returns: str = "int32", llvm: str | None = None) -> Any:
        """The `PrimFunc`. Functions that `llvm` defines are inlined wherever they are called."""
        body = self._block()
        if llvm is not None:
            body = tirx.AttrStmt(0, "pragma_import_llvm", tvm.ir.StringImm(llvm), body)
        function = tirx.PrimFunc(self._params, body, tvm.ir.PrimType(returns) if returns else None)
        return function.with_attr("global_symbol", self.name)
