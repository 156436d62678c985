"""Write low-level TIR as a list of statements, with index arithmetic given as our own `Expr`."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import tvm
from tvm import tirx

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.plan.choices import Alternative, choice_among
from layoutir.tir.expressions import int64, looked_up, new_variable, node_to_tvm

POINTER = tvm.ir.PointerType(tvm.ir.PrimType("uint8"), "global")
# Kernels address memory in bytes from a raw pointer, so their buffers have no real extent.
_UNBOUNDED = 2**62
THREAD_INDEX = 1


def _vector_type(unit: int, lanes: int) -> str:
    return f"uint{8 * unit}" + (f"x{lanes}" if lanes > 1 else "")


# TVM tells LLVM that no pointer reaches a local slot, so once a callee is inlined, the two would
# miss each other's stores. No access moves past these two.
_SHARED_WORDS = """
define i32 @share_words(ptr %words) {
  call void asm sideeffect "", "r,~{memory}"(ptr %words)
  ret i32 0
}
define i64 @word_at(ptr %words, i64 %k) {
  %p = getelementptr i64, ptr %words, i64 %k
  %x = load i64, ptr %p
  ret i64 %x
}
"""


def llvm_constant(name: str, data: bytes) -> str:
    """Bytes as part of the code, and a function `name` that gives their address."""
    text = "\\" + data.hex("\\") if data else ""
    return (
        f'@{name}.data = private constant [{len(data)} x i8] c"{text}", align 8\n'
        f"define i64 @{name}() {{\n  ret i64 ptrtoint (ptr @{name}.data to i64)\n}}\n"
    )


class FunctionBuilder:
    """Builds one function. Memory is a buffer of bytes, so no alignment is ever assumed."""

    slot_scope = "local"

    def __init__(self, name: str) -> None:
        self.name = name
        self._params: list[Any] = []
        self._blocks: list[list[Any]] = [[]]
        self._known = ChainMap[Expr, Any]()
        self._naturals = set[Expr]()
        self._tables: dict[str, tuple[Any, IntLike]] = {}
        self._count, self._shares_words = 0, False
        self._constants: dict[bytes, str] = {}

    def _emit(self, statement: Any) -> None:
        self._blocks[-1].append(statement)

    def _named(self, value: Any, stem: str = "t") -> Any:
        self._count += 1
        variable = tirx.Var(f"{stem}{self._count}", value.ty)
        self._emit(tirx.Bind(variable, value))
        return variable

    def _slot(self, dtype: str, count: int = 1) -> Any:
        self._count += 1
        slot = tirx.decl_buffer(
            (count,), dtype, f"v{self._count}", scope=self.slot_scope, layout=None
        )
        self._emit(tirx.AllocBuffer(slot))
        return slot

    def held(self, value: Any) -> Any:
        """Keep a value in a local slot, which LLVM turns into a register.

        TVM's analyzer expands bound names, which on values that build on one another takes
        exponential time.
        """
        slot = self._slot(str(value.ty.dtype))
        self._emit(tirx.BufferStore(slot, value, [0]))
        return tirx.BufferLoad(slot, [0])

    def tir(self, value: Any) -> Any:
        """TVM's form of a value. Each operator is computed once, for the rest of this block."""
        if not isinstance(value, Expr | int):
            return value
        root, known = ex.as_expr(value), self._known
        pending = [root]
        while pending:
            node = pending[-1]
            if node in known:
                pending.pop()
            elif missing := [arg for arg in node.args if arg not in known]:
                pending += missing
            else:
                known[node] = self._compute(node, [known[arg] for arg in node.args])
                if self._is_natural(node):
                    self._naturals.add(node)
        return known[root]

    def _is_natural(self, node: Expr) -> bool:
        if node.op == "lookup":
            return True
        signs = [arg in self._naturals for arg in node.args]
        if node.op in ("const", "max"):
            return any(signs) if signs else bool(node.leaf >= 0)
        return node.op in ("+", "*", "min", *ex.DIVISIONS) and all(signs)

    def _compute(self, node: Expr, args: list[Any]) -> Any:
        if node.op in ("index", "size"):
            raise AssertionError(f"`{node}` has no value here")
        if not args or ex.is_condition(node):
            return node_to_tvm(node, args)
        if node.op == "lookup":
            memory, count = self._tables[node.leaf.name]
            return self.held(
                looked_up(node, args, memory, self.tir(ex.maximum(count - 1, 0)), self.held)
            )
        if node.op in ex.DIVISIONS and self._naturals.issuperset(node.args):
            return self.held(self._divide_naturals(node.op, *args))
        if node.op in ex.DIVISIONS and node.args[1].op != "const":
            # Formulas are also computed where they are not used, so 0 must not trap.
            zero = tirx.EQ(args[1], int64(0))
            value = node_to_tvm(node, [args[0], self.held(tirx.Select(zero, int64(1), args[1]))])
            return self.held(tirx.Select(zero, args[0] if node.op == "%" else int64(0), value))
        return self.held(node_to_tvm(node, args))

    def _divide_naturals(self, op: str, a: Any, b: Any) -> Any:
        """Unsigned division takes a fraction of the code, and so of the time to compile."""
        positive = tirx.Max(b, int64(1))
        dividend = tirx.Sub(tirx.Add(a, positive), int64(1)) if op == "ceildiv" else a
        operands = (tirx.Cast("uint64", x) for x in (dividend, positive))
        value = tirx.Cast("int64", (tirx.Mod if op == "%" else tirx.Div)(*operands))
        return tirx.Select(tirx.EQ(b, int64(0)), a if op == "%" else int64(0), value)

    def remember(self, *formulas: IntLike) -> None:
        """Compute now, outside later loops, the parts of `formulas` that depend on sizes alone."""

        def visit(node: Expr, args: list[bool]) -> bool:
            fixed = node.op != "index" and all(args)
            if fixed and args and not ex.is_condition(node):
                self.tir(node)
            return fixed

        ex.fold([ex.as_expr(formula) for formula in formulas], visit)

    def define(self, sizes: Mapping[Expr, Any], natural: Iterable[Expr] = ()) -> None:
        """Give sizes their values. Those that are `natural` are never negative."""
        self._known.update({size: self.tir(value) for size, value in sizes.items()})
        self._naturals.update(natural)

    def define_table(self, name: str, pointer: Any, count: IntLike) -> None:
        """Say where an index array lies. Even an empty one must have a cell to read."""
        self._tables[name] = self.words(pointer, f"table{len(self._tables)}"), count
        self.tir(ex.maximum(count - 1, 0))

    def _integer(self, value: Any) -> Expr:
        self._count += 1
        index = ex.index_var(f"value.{self._count}")
        self._known[index] = value
        return index

    def integer_param(self, name: str) -> Expr:
        self._params.append(new_variable(name))
        return self._integer(self._params[-1])

    def pointer_param(self, name: str) -> Any:
        self._params.append(tirx.Var(name, POINTER))
        return self._params[-1]

    def tensor_param(
        self, name: str, shape: Sequence[IntLike], dtype: str, strided: bool
    ) -> tuple[Any, list[IntLike], list[Expr]]:
        """A tensor's data, extents and strides. TVM checks its dtype and constant extents, and
        that it is row-major unless `strided`.
        """
        extents = [
            int64(n) if isinstance(n, int) else new_variable(f"{name}{k}")
            for k, n in enumerate(shape)
        ]
        # Libraries disagree on the strides of an empty tensor, and TVM would check them.
        strided = strided or 0 in shape
        strides = [new_variable(f"{name}_stride{k}") for k in range(len(shape) * strided)]
        buffer = tirx.decl_buffer(
            extents, dtype, name, strides=strides, data_alignment=1, layout=None
        )
        self._params.append(buffer)
        pairs = zip(shape, extents, strict=True)
        found = [n if isinstance(n, int) else self._integer(extent) for n, extent in pairs]
        return buffer.data, found, list(map(self._integer, strides))

    def as_pointer(self, address: Expr) -> Any:
        return tirx.reinterpret(POINTER, tirx.Cast("uint64", self.tir(address)))

    def as_address(self, pointer: Any) -> Expr:
        return self.let(tirx.Cast("int64", tirx.reinterpret("uint64", pointer)))

    def memory(self, pointer: Any, name: str, dtype: str = "uint8", scope: str = "global") -> Any:
        extent = (int64(_UNBOUNDED),)
        buffer = tirx.decl_buffer(extent, dtype, name, scope=scope, data_alignment=1, layout=None)
        self._emit(tirx.DeclBuffer(buffer, data=pointer))
        return buffer

    def words(self, pointer: Any, name: str) -> Any:
        return self.memory(pointer, name, "int64")

    def local_words(self, values: Sequence[IntLike]) -> Any:
        """A pointer to these words, on the stack, for another function to read or change."""
        words, self._shares_words = self._slot("int64", len(values)), True
        for k, value in enumerate(values):
            self.set_word(words, k, value)
        self.run("share_words", self.address(words, 0))
        return self.address(words, 0)

    def word_at(self, local_words: Any, k: int = 0) -> Expr:
        return self.ask("word_at", local_words, k)

    def constant(self, data: bytes) -> Any:
        """A pointer to these bytes, which become part of the code."""
        name = self._constants.setdefault(data, f"{self.name}_constant{len(self._constants)}")
        return self.as_pointer(self.ask(name))

    def select(self, condition: Any, then: IntLike, otherwise: IntLike) -> Expr:
        return self.let(tirx.Select(*map(self.tir, (condition, then, otherwise))))

    def word(self, words: Any, k: IntLike) -> Expr:
        return self.let(tirx.BufferLoad(words, [self.tir(k)]))

    def set_word(self, words: Any, k: IntLike, value: IntLike) -> None:
        self._emit(tirx.BufferStore(words, self.tir(value), [self.tir(k)]))

    def variable(self) -> Any:
        """One word that may change."""
        return self._slot("int64")

    def address(self, memory: Any, offset: IntLike) -> Any:
        return tirx.address_of(tirx.BufferLoad(memory, [self.tir(offset)]))

    def let(self, value: Any) -> Expr:
        """Compute an integer here."""
        if isinstance(value, Expr | int):
            self.tir(value)
            return ex.as_expr(value)
        return self._integer(self.held(value))

    def quotient(self, a: IntLike, b: IntLike) -> Expr:
        """`a // b` for `a >= 0` and `b > 0`, which is cheaper."""
        return self._unsigned("//", tirx.Div, a, b)

    def remainder(self, a: IntLike, b: IntLike) -> Expr:
        return self._unsigned("%", tirx.Mod, a, b)

    def _unsigned(self, op: str, node: Any, a: IntLike, b: IntLike) -> Expr:
        if not (plain := ex.binary(op, a, b)).args:
            return plain
        operands = (tirx.Cast("uint64", self.tir(x)) for x in (a, b))
        return self.let(tirx.Cast("int64", node(*operands)))

    def call(self, function: str, *args: Any, returns: str = "int32") -> Any:
        return tirx.call_extern(returns, function, *map(self.tir, args))

    def ask(self, function: str, *args: Any) -> Expr:
        """Call a function that gives an integer."""
        return self.let(self.call(function, *args, returns="int64"))

    def call_for_pointer(self, function: str, *args: Any) -> Any:
        return self._named(self.call(function, *args, returns=POINTER), "pointer")

    def call_for_vector(self, function: str, args: Sequence[Any], unit: int, lanes: int) -> Any:
        """Call a function that gives bytes."""
        data = self.call(function, *args, returns=_vector_type(1, unit * lanes))
        return self.held(tirx.reinterpret(_vector_type(unit, lanes), self.held(data)))

    def run(self, function: str, *args: Any) -> None:
        self._emit(tirx.Evaluate(self.call(function, *args)))

    def leave(self) -> None:
        self._emit(tirx.Return(tirx.IntImm("int32", 0)))

    def narrowed(self, value: IntLike) -> Any:
        return tirx.Cast("int32", self.tir(value))

    def is_zero(self, status: Any) -> Any:
        return tirx.EQ(self.held(status), tirx.IntImm("int32", 0))

    def negation(self, condition: Any) -> Any:
        return tirx.Not(self.tir(condition))

    def check(self, condition: Any, kind: str, message: str) -> None:
        # The condition goes first, although the Python signature names the kind first.
        self._emit(
            tirx.AssertStmt(
                self.tir(condition), tvm.ir.StringImm(kind), [tvm.ir.StringImm(message)]
            )
        )

    def _open(self) -> None:
        self._blocks.append([])
        self._known = self._known.new_child()

    def _block(self) -> Any:
        statements, self._known = self._blocks.pop(), self._known.parents
        return (
            tirx.SeqStmt(statements)
            if len(statements) > 1
            else (statements or [tirx.Evaluate(0)])[0]
        )

    @contextmanager
    def loop(self, name: str, count: IntLike, is_parallel: bool = False) -> Iterator[Expr]:
        if count in (1, ex.as_expr(1)):
            yield ex.as_expr(0)
            return
        variable, extent = new_variable(name), self.tir(count)
        self._open()
        yield self._integer(variable)
        body = self._block()
        kind = tirx.ForKind.PARALLEL if is_parallel else tirx.ForKind.SERIAL
        self._emit(tirx.For(variable, int64(0), extent, kind, body))

    @contextmanager
    def when(self, condition: Any) -> Iterator[None]:
        test = self.tir(condition)
        self._open()
        yield
        body = self._block()
        self._emit(tirx.IfThenElse(test, body, None))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The other branch of the `when` that has just ended."""
        branch = self._blocks[-1].pop()
        self._open()
        yield
        body = self._block()
        self._emit(tirx.IfThenElse(branch.condition, branch.then_case, body))

    def first_of(self, cases: Sequence[tuple[Expr, Callable[[], None]]]) -> None:
        """Write each case under its condition, for when no earlier one holds."""
        self._choose(choice_among(cases, lambda: None))

    def chosen(self, dtype: str, cases: Sequence[tuple[Expr, Callable[[], Any]]]) -> Any:
        """The value of the first case whose condition holds. No other one is computed."""
        slot = self._slot(dtype)

        def keep(make: Callable[[], Any]) -> None:
            self._emit(tirx.BufferStore(slot, make(), [0]))

        self.first_of([(condition, partial(keep, make)) for condition, make in cases])
        return tirx.BufferLoad(slot, [0])

    def _choose(self, tree: Alternative[Callable[[], None]] | Callable[[], None]) -> None:
        if not isinstance(tree, Alternative):
            tree()
            return
        with self.when(tree.condition):
            self._choose(tree.then)
        with self.otherwise():
            self._choose(tree.otherwise)

    def launch(
        self, source: str, function: str, args: Sequence[Any], blocks: IntLike, threads: int
    ) -> None:
        """Have each thread of a GPU call a function of `source`, with its thread and block last."""
        extents = {"threadIdx.x": threads, "blockIdx.x": self._named(self.narrowed(blocks))}
        indices = [tirx.Var(tag.replace(".", "_"), "int32") for tag in extents]
        body = tirx.Evaluate(self.call(function, *args, *indices))
        body = tirx.AttrStmt(0, "pragma_import_c", tvm.ir.StringImm(source), body)
        for (tag, extent), index in zip(extents.items(), indices, strict=True):
            axis = tirx.IterVar(None, index, THREAD_INDEX, tag)
            body = tirx.AttrStmt(axis, "thread_extent", extent, body)
        self._emit(body)

    def _bytes_at(self, offset: IntLike, count: int) -> Any:
        start = self.tir(offset)
        return tirx.Ramp(start, int64(1), count) if count > 1 else start

    def load(self, memory: Any, offset: IntLike, unit: int, lanes: int) -> Any:
        value = tirx.BufferLoad(memory, [self._bytes_at(offset, unit * lanes)])
        return self.held(tirx.reinterpret(_vector_type(unit, lanes), value))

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
            return self.held(tirx.Broadcast(scalars[0], len(lanes)) if lanes[1:] else scalars[0])
        return self.shuffle(scalars, [distinct.index(lane) for lane in lanes])

    def shuffle(self, operands: Sequence[Any], picks: Sequence[int]) -> Any:
        # TVM wants at least as many lanes going in as coming out.
        copies = -(-len(picks) // sum(operand.ty.dtype.lanes for operand in operands))
        return self.held(tirx.Shuffle(list(operands) * copies, list(picks)))

    def finish(self, returns: str = "int32", llvm: Sequence[str] = ()) -> Any:
        """The `PrimFunc`. Functions that the modules of `llvm` define are inlined where called."""
        body = self._block()
        constants = "".join(llvm_constant(name, data) for data, name in self._constants.items())
        for module in filter(None, (*llvm, constants, _SHARED_WORDS * self._shares_words)):
            body = tirx.AttrStmt(0, "pragma_import_llvm", tvm.ir.StringImm(module), body)
        function = tirx.PrimFunc(self._params, body, tvm.ir.PrimType(returns) if returns else None)
        return function.with_attr("global_symbol", self.name)
