"""Write a GPU kernel as TIR."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import tvm
from tvm import tirx

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.expr.intervals import combine
from layoutir.plan.shuffles import Splice
from layoutir.tir.emit.builder import THREAD_INDEX
from layoutir.tir.emit.narrow_builder import NarrowBuilder, cast
from layoutir.tir.emit.splices import field_bits, spliced

_BY_SIZE = {1: "uint8", 2: "uint16", 4: "uint32", 8: "uint32x2", 16: "uint32x4"}
_WORD, _MOST = 4, 2**31 - 1
_DEVICE_KERNEL = 2


def _word(value: int) -> Any:
    return tirx.const(value, "uint32")


class GpuBuilder(NarrowBuilder):
    def __init__(self, name: str, threads: int, most_blocks: int) -> None:
        super().__init__(name)
        self._launch = {"blockIdx.x": most_blocks, "threadIdx.x": threads}
        self._indices = [tirx.Var(tag.replace(".", "_"), "int32") for tag in self._launch]
        self._spaces: dict[str, dict[int, Any]] = {}
        self._registers: Any = None
        self._reciprocals: dict[Expr, Any] = {}
        self.block, self.thread = (
            self._index(var, count)
            for var, count in zip(self._indices, self._launch.values(), strict=True)
        )

    def _add_space(self, space: str, pointer: Any, scope: str) -> None:
        self._spaces[space] = {
            n: self.memory(pointer, f"{space}{n}", t, scope) for n, t in _BY_SIZE.items()
        }

    def global_param(self, space: str) -> None:
        self._add_space(space, self.pointer_param(space), "global")

    def reciprocal_param(self, divisor: Expr) -> None:
        """The host gives `f | s << 32`, such that `x // divisor` is `x * f >> 31 + s`."""
        self._reciprocals[divisor] = self.tir(
            self.integer_param(f"reciprocal{len(self._reciprocals)}")
        )

    def _compute(self, node: Expr, args: list[Any]) -> Any:
        if node.op in ex.COMPARISONS and not ex.variables(node.args[1], kind="index"):
            # A bound on sizes is cut to 32 bits once, so that each test against it is short.
            (low, high), bound = self.range_of(node.args[0]), node.args[1]
            if max(-low, high) < _MOST and self.range_of(bound)[1] > _MOST:
                return self.tir(
                    ex.compare(node.op, node.args[0], ex.maximum(ex.minimum(bound, _MOST), -_MOST))
                )
        if node.op not in ("//", "%") or node.args[1] not in self._reciprocals:
            return super()._compute(node, args)
        a, b = map(self.range_of, node.args)
        if not (a[0] >= -(2**31) and a[1] < 2**31 and b[0] >= 1):
            return super()._compute(node, args)
        self._ranges[node], x = combine(node.op, a, b), cast("int32", args[0])
        if node.op == "%":
            # A divisor that 32 bits do not hold has a quotient of 0, or -1 for a negative x.
            dtype = "int32" if self._ranges[node][1] <= _MOST else "int64"
            whole, y = (cast(dtype, v) for v in (self.tir(node.args[0] // node.args[1]), args[1]))
            return self._named(self._less_product(cast(dtype, x), whole, y, a[0] < 0))
        if a[0] >= 0:
            return self._named(self._quotient(x, node.args[1]))
        # Rounding down, x // y is ~(~x // y).
        sign = self._named(tirx.RShift(x, tirx.const(31, "int32")))
        whole = self._quotient(tirx.BitwiseXor(x, sign), node.args[1])
        return self._named(tirx.BitwiseXor(whole, sign))

    def _less_product(self, x: Any, whole: Any, y: Any, may_wrap: bool) -> Any:
        dtype = str(x.ty.dtype)
        x, whole, y = (cast(f"u{dtype}", v) if may_wrap else v for v in (x, whole, y))
        return cast(dtype, tirx.Sub(x, tirx.Mul(whole, y)))

    def _quotient(self, x: Any, divisor: Expr) -> Any:
        """For an x of 31 bits."""
        both, x = self._reciprocals[divisor], cast("uint32", x)
        factor, shift = (
            cast("uint32", v) for v in (both, tirx.RShift(both, tirx.const(32, "int64")))
        )
        # Only a divisor of 1 has no shift to take the odd bit from.
        is_more = self.range_of(divisor)[0] > 1
        x, shift = (x, tirx.Sub(shift, _word(1))) if is_more else (tirx.Add(x, x), shift)
        top = tirx.call_pure_extern("uint32", "__umulhi", x, factor)
        return cast("int32", tirx.RShift(top, shift))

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
        at = ex.as_expr(offset)
        is_scaled = at.op == "*" and at.args[1] == ex.as_expr(size)
        return self._spaces[space][size], [self.tir(at.args[0] if is_scaled else at // size)]

    def read(self, space: str, offset: IntLike, size: int) -> list[Any]:
        """As words; fewer bytes than one fill its low end."""
        value = self._named(tirx.BufferLoad(*self._cell(space, offset, size)))
        if size <= _WORD:
            return [cast("uint32", value)]
        return [tirx.Shuffle([value], [k]) for k in range(size // _WORD)]

    def write(self, space: str, offset: IntLike, size: int, words: Sequence[Any]) -> None:
        value = (
            tirx.Shuffle(list(words), list(range(len(words))))
            if words[1:]
            else cast(_BY_SIZE[size], words[0])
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

    def _word_at(self, place: int) -> Any:
        return self.recall(0, place - place % _WORD, _WORD)[0]

    def permute(self, target: int, picks: Sequence[int]) -> None:
        """The word at `target` of the registers gets their bytes at `picks`."""
        first, *others = dict.fromkeys(pick - pick % _WORD for pick in picks)
        word, in_order = self._word_at(first), list(range(_WORD))
        lanes = [pick % _WORD for pick in picks]
        for other in others or [first] * (lanes != in_order):
            # Lanes 4 to 7 are those of the other word. Later steps put in those of later words.
            own = [
                _WORD + x - other if 0 <= x - other < _WORD else k
                for x, k in zip(picks, lanes, strict=True)
            ]
            selector = _word(sum(lane << 4 * k for k, lane in enumerate(own)))
            word = tirx.call_pure_extern(
                "uint32", "__byte_perm", word, self._word_at(other), selector
            )
            lanes = in_order
        self.keep(target, 0, _WORD, [word])

    def splice(self, target: int, splice: Splice) -> None:
        self.keep(target, 0, _WORD, [spliced(splice, list(map(self._word_at, splice.operands)))])

    def put_field(
        self, target: int, at: int, source: int, width: int, place: IntLike, flip: IntLike
    ) -> None:
        bits = tirx.LShift(field_bits(self, self._word_at(source), width, place, flip), _word(at))
        self.keep(target, 0, _WORD, [tirx.BitwiseOr(self._word_at(target), bits) if at else bits])

    def device_function(self) -> Any:
        """For a kernel to call, with its thread and its block as the last arguments."""
        function = tirx.PrimFunc([*self._params, *reversed(self._indices)], self._block())
        return function.with_attr({"global_symbol": self.name, "tirx.noalias": True})

    def kernel(self, blocks: IntLike) -> Any:
        """The device `PrimFunc`. A grid that depends on sizes is named `blocks`."""
        body = self._block()
        grid = blocks if isinstance(blocks, int) else tirx.Var("blocks", "int32")
        extents = grid, self._launch["threadIdx.x"]
        for tag, variable, extent in reversed(
            list(zip(self._launch, self._indices, extents, strict=True))
        ):
            body = tirx.AttrStmt(
                tirx.IterVar(None, variable, THREAD_INDEX, tag), "thread_extent", extent, body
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
    return text[text.index('extern "C" __') :]
