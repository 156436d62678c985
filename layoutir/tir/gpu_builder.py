"""Write a GPU kernel as TIR. An index is 32 bits wide only where its range is proved to fit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import tvm
from tvm import tirx

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.intervals import Interval, combine
from layoutir.tir.builder import FunctionBuilder
from layoutir.tir.expressions import NODES, in_range, integer

_BY_SIZE = {1: "uint8", 2: "uint16", 4: "uint32", 8: "uint32x2", 16: "uint32x4"}
_WORD = 4
_THREAD_INDEX = 1
_DEVICE_KERNEL = 2


def _cast(dtype: str, value: Any) -> Any:
    if isinstance(value, tirx.IntImm):
        return tirx.const(int(value), dtype)
    return value if str(value.ty.dtype) == dtype else tirx.Cast(dtype, value)


def _width(*ranges: Interval) -> str:
    return "int32" if all(low > -(2**31) and high < 2**31 for low, high in ranges) else "int64"


def _word(value: int) -> Any:
    return tirx.const(value, "uint32")


class GpuBuilder(FunctionBuilder):
    def __init__(self, name: str, threads: int, most_blocks: int) -> None:
        super().__init__(name)
        self._ranges: dict[Expr, Interval] = {}
        self._launch = {"blockIdx.x": most_blocks, "threadIdx.x": threads}
        self._indices = [tirx.Var(tag.replace(".", "_"), "int32") for tag in self._launch]
        self._spaces: dict[str, dict[int, Any]] = {}
        self._registers: Any = None
        self.block, self.thread = (
            self._index(var, count)
            for var, count in zip(self._indices, self._launch.values(), strict=True)
        )

    def _index(self, variable: Any, count: int) -> Expr:
        index = self._integer(variable)
        self._ranges[index] = (0, count - 1)
        return index

    def size_param(self, size: Expr, name: str, interval: Interval) -> None:
        self._known[size], self._ranges[size] = self.tir(self.integer_param(name)), interval

    def name_index(self, index: Expr, value: IntLike, most: Any) -> None:
        """From here on `index` stands for `value`, which is from 0 to `most`."""
        self._ranges[index] = (0, most)
        self._known[index] = self._named(_cast(_width((0, most)), self.tir(value)))

    def range_of(self, value: IntLike) -> Interval:
        """An interval for a formula that has been computed."""
        node = ex.as_expr(value)
        return (node.leaf, node.leaf) if node.op == "const" else self._ranges[node]

    def _compute(self, node: Expr, args: list[Any]) -> Any:
        if not args:
            is_number = node.op == "const"
            return (
                integer(node.leaf, _width(self.range_of(node)))
                if is_number
                else super()._compute(node, args)
            )
        if node.op in ("and", "or"):
            return super()._compute(node, args)
        a, b = map(self.range_of, node.args)
        if node.op in ex.COMPARISONS:
            return NODES[node.op](*(_cast(_width(a, b), x) for x in args))
        self._ranges[node] = result = combine(node.op, a, b)
        dtype = _width(a, b, result)
        x, y = (_cast(dtype, arg) for arg in args)
        if node.op == "lookup":
            value = self._looked_up(node, x, y)
        elif node.op in ex.DIVISIONS:
            value = self._divided(node.op, x, y, a, b)
        else:
            value = NODES[node.op](x, y)
        return self._named(_cast(_width(result), value))

    def _looked_up(self, node: Expr, position: Any, limit: Any) -> Any:
        read, count = self._tables[node.leaf.name]
        last, position = (_cast("int64", x) for x in (self.tir(count - 1), position))
        # An empty table is never read, even where a guard would discard the value.
        place = tirx.Max(tirx.Min(position, last), integer(0, "int64"))
        value = tirx.if_then_else(
            tirx.GE(last, integer(0, "int64")), read(place), integer(0, "int64")
        )
        return in_range(node, self._named(value), _cast("int64", limit))

    def _divided(self, op: str, x: Any, y: Any, a: Interval, b: Interval) -> Any:
        dtype = str(x.ty.dtype)
        zero, one = integer(0, dtype), integer(1, dtype)
        if op == "ceildiv":
            return tirx.Sub(
                zero, self._divided("//", self._named(tirx.Sub(zero, x)), y, (-a[1], -a[0]), b)
            )
        if b[0] == b[1] > 0 and b[0] & (b[0] - 1) == 0:
            shift, mask = integer(b[0].bit_length() - 1, dtype), integer(b[0] - 1, dtype)
            return tirx.RShift(x, shift) if op == "//" else tirx.BitwiseAnd(x, mask)
        if a[0] >= 0 and b[0] > 0:
            return (tirx.Div if op == "//" else tirx.Mod)(*(_cast(f"u{dtype}", v) for v in (x, y)))
        safe = y if b[0] > 0 else self._named(tirx.Select(tirx.EQ(y, zero), one, y))
        rest = self._named(tirx.Mod(x, safe))
        rounded_up = tirx.And(tirx.NE(rest, zero), tirx.LT(tirx.BitwiseXor(rest, safe), zero))
        whole = self._named(tirx.Sub(tirx.Div(x, safe), tirx.Select(rounded_up, one, zero)))
        if b[0] <= 0:
            whole = tirx.Select(tirx.EQ(y, zero), zero, whole)
        return (
            whole
            if op == "//"
            else tirx.Select(tirx.EQ(y, zero), x, tirx.Select(rounded_up, tirx.Add(rest, y), rest))
        )

    def table_param(self, table: str, name: str, count: IntLike) -> None:
        words = self.words(self.pointer_param(name), f"{name}_words")
        self._tables[table] = lambda place: tirx.BufferLoad(words, [place]), count

    def table_function(self, table: str, function: str, count: int) -> None:
        self._tables[table] = lambda place: tirx.call_pure_extern("int64", function, place), count

    def _add_space(self, space: str, pointer: Any, scope: str) -> None:
        self._spaces[space] = {
            n: self.memory(pointer, f"{space}{n}", t, scope) for n, t in _BY_SIZE.items()
        }

    def global_param(self, space: str) -> None:
        self._add_space(space, self.pointer_param(space), "global")

    def allocate(self, shared_bytes: int, register_bytes: int) -> None:
        if shared_bytes:
            tile = tirx.decl_buffer(
                (-(-shared_bytes // 16),), _BY_SIZE[16], "tile", scope="shared", layout=None
            )
            self._emit(tirx.AllocBuffer(tile))
            self._add_space("shared", tile.data, "shared")
        self._registers = self._slot("uint32", register_bytes // _WORD)
        with self.unrolled(index := ex.index_var("register"), register_bytes // _WORD):
            self._emit(tirx.BufferStore(self._registers, _word(0), [self.tir(index)]))

    @contextmanager
    def unrolled(self, index: Expr, count: int) -> Iterator[None]:
        variable = tirx.Var(index.leaf, "int32")
        self._open()
        self._known[index], self._ranges[index] = variable, (0, count - 1)
        yield
        body = self._block()
        self._emit(tirx.For(variable, 0, count, tirx.ForKind.UNROLLED, body))

    def barrier(self) -> None:
        self._emit(
            tirx.Evaluate(
                tirx.call_intrin("int32", "tirx.tvm_storage_sync", tvm.ir.StringImm("shared"))
            )
        )

    def _cell(self, space: str, offset: IntLike, size: int) -> tuple[Any, list[Any]]:
        return self._spaces[space][size], [self.tir(ex.as_expr(offset) // size)]

    def read(self, space: str, offset: IntLike, size: int) -> list[Any]:
        """As words; fewer bytes than one fill its low end."""
        value = self._named(tirx.BufferLoad(*self._cell(space, offset, size)))
        if size <= _WORD:
            return [_cast("uint32", value)]
        return [tirx.Shuffle([value], [k]) for k in range(size // _WORD)]

    def write(self, space: str, offset: IntLike, size: int, words: Sequence[Any]) -> None:
        value = (
            tirx.Shuffle(list(words), list(range(len(words))))
            if words[1:]
            else _cast(_BY_SIZE[size], words[0])
        )
        memory, index = self._cell(space, offset, size)
        self._emit(tirx.BufferStore(memory, value, index))

    def constant(self, data: bytes) -> list[Any]:
        return [
            _word(int.from_bytes(data[k : k + _WORD], "little")) for k in range(0, len(data), _WORD)
        ]

    def recall(self, offset: IntLike, byte: int, size: int) -> list[Any]:
        """Bytes of the registers. `offset` is a multiple of a word."""
        first = offset // _WORD + byte // _WORD
        words = [
            tirx.BufferLoad(self._registers, [self.tir(first + k)])
            for k in range(-(-size // _WORD))
        ]
        return [tirx.RShift(words[0], _word(8 * (byte % _WORD)))] if byte % _WORD else words

    def keep(self, offset: IntLike, byte: int, size: int, words: Sequence[Any]) -> None:
        first, shift = offset // _WORD + byte // _WORD, 8 * (byte % _WORD)
        if size < _WORD:
            others = _word(0xFFFFFFFF ^ ((1 << 8 * size) - 1 << shift))
            old = tirx.BitwiseAnd(tirx.BufferLoad(self._registers, [self.tir(first)]), others)
            words = [tirx.BitwiseOr(old, tirx.LShift(words[0], _word(shift)))]
        for k, word in enumerate(words):
            self._emit(tirx.BufferStore(self._registers, word, [self.tir(first + k)]))

    def kernel(self, blocks: IntLike) -> Any:
        """The device `PrimFunc`. A grid that depends on sizes is named `blocks`."""
        body = self._block()
        grid = blocks if isinstance(blocks, int) else tirx.Var("blocks", "int32")
        extents = grid, self._launch["threadIdx.x"]
        for tag, variable, extent in reversed(
            list(zip(self._launch, self._indices, extents, strict=True))
        ):
            body = tirx.AttrStmt(
                tirx.IterVar(None, variable, _THREAD_INDEX, tag), "thread_extent", extent, body
            )
        attributes: Mapping[str, Any] = {
            "global_symbol": self.name,
            "calling_conv": _DEVICE_KERNEL,
            "tirx.noalias": True,
            "tirx.kernel_launch_params": list(self._launch),
        }
        return tirx.PrimFunc(self._params, body).with_attr(attributes)


def cuda_source(module: Any) -> str:
    """The kernels' definitions, without the headers that TVM puts before them."""
    target = tvm.target.Target({"kind": "cuda", "arch": "sm_80"})
    bound = tvm.IRModule(
        {name: f.with_attr("target", target) for name, f in module.functions_items()}
    )
    text = str(tvm.get_global_func("target.build.cuda")(bound, target).inspect_source())
    return text[text.index('extern "C" __global__') :]
