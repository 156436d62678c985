"""Write a Hexagon function as TIR, with 128-byte HVX vectors and 32-bit addresses."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm import tirx

from layoutir.arith import expr as ex
from layoutir.arith.expr import TRUE, Expr, IntLike
from layoutir.arith.expr.intervals import Interval
from layoutir.plan.boxes import Field
from layoutir.plan.shuffles import Splice
from layoutir.tir.emit.builder import POINTER
from layoutir.tir.emit.narrow_builder import NarrowBuilder, cast
from layoutir.tir.emit.object_code import object_of
from layoutir.tir.emit.splices import byte_by_formula, spliced
from layoutir.tir.expressions import int64

MOST = 2**31 - 1
_LAYOUT = (
    'target datalayout = "e-m:e-p:32:32:32-a:0-n16:32-i64:64:64-i32:32:32-i16:16:16-i1:8:8-'
    'f32:32:32-f64:64:64-v32:32:32-v64:64:64-v512:512:512-v1024:1024:1024-v2048:2048:2048"\n'
    'target triple = "hexagon"\n'
)
_BYTES = 128
_FRACTION_BITS = tirx.const(31, "uint64")
_VECTOR, _PAIR = "int32x32", "int32x64"
# That pass widens unaligned loads, and then reads a vector past the end of an array.
_OPTIONS = ["-hexagon-vector-combine:bool=false"]
_WRAPPING = {"+": "hvx_add", "-": "hvx_sub", "*": "hvx_mul"}
_INTRINSICS = {"vshuff": "vshuffvdd", "vdeal": "vdealvdd", "valign": "valignb"}


def scalar_helpers(bits: int) -> str:
    text = Path(__file__).with_name("hvx_scalars.ll").read_text()
    return Template(text).substitute(int=f"i{bits}")


@cache
def _helpers(is_embedded: bool) -> str:
    vectors = Template(Path(__file__).with_name("hvx.ll").read_text())
    # Otherwise LLVM, with a user's options, may widen an unaligned load past the array's end.
    text = vectors.substitute(v="<32 x i32>", q="<128 x i1>", unaligned="volatile" * is_embedded)
    return _LAYOUT + text + "".join(map(scalar_helpers, (8, 16, 32, 64)))


def hexagon_target(arch: str, stock: bool = False) -> Any:
    features = [f"+hvx{arch}", "+hvx-length128b"]
    description = {"kind": "llvm", "mtriple": "hexagon", "mcpu": f"hexagon{arch}"}
    options = [] if stock else _OPTIONS
    return tvm.target.Target({**description, "mattr": features, "opt-level": 2, "cl-opt": options})


def object_of_llvm(text: str) -> bytes:
    """Compile LLVM IR for Hexagon."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "code.ll")).write_text(_LAYOUT + text)
        return object_of(tvm.get_global_func("ffi.Module.load_from_file.ll")(str(path), "ll"))


def _int32(value: int) -> Any:
    return tirx.IntImm("int32", (value + 2**31) % 2**32 - 2**31)


class Pointer(NamedTuple):
    base: Any
    offset: int = 0


class HvxBuilder(NarrowBuilder):
    def __init__(self, name: str, is_embedded: bool = False) -> None:
        super().__init__(name)
        self._is_embedded = is_embedded
        self._definitions: list[str] = []
        self._tiles, self._masks, self._predicates = 0, set[bytes](), 0

    def _named(self, value: Any, stem: str = "t") -> Any:
        return self.held(value)

    def word_param(self, size: Expr, name: str, interval: Interval) -> Any:
        self._params.append(tirx.Var(name, "int32"))
        self._known[size], self._ranges[size] = self._params[-1], interval
        return self._params[-1]

    def narrow(self, size: Expr, interval: Interval) -> None:
        """After a check has shown that a parameter lies in this interval."""
        self._ranges[size] = interval

    def constant_table(self, table: str, values: np.ndarray) -> None:
        name, kind = f"hvx_table{len(self._definitions)}", f"[{values.size} x i64]"
        cells = ", ".join(f"i64 {value}" for value in values.tolist())
        self._definitions.append(
            f"@{name}.cells = private constant {kind} [{cells}]\n"
            f"define i64 @{name}(i64 %k) {{\n"
            f"  %at = getelementptr i64, ptr @{name}.cells, i64 %k\n"
            "  %x = load i64, ptr %at\n  ret i64 %x\n}\n"
        )
        self.table_function(table, name, values.size)

    def require(self, condition: Any) -> None:
        """Otherwise the function returns -1."""
        if not (isinstance(condition, Expr) and condition == TRUE):
            self.check(condition, "ValueError", "")

    def require_success(self, function: str, *args: Any) -> None:
        self.require(self.is_zero(self.call(function, *args)))

    def _truncated(self, op: str, x: Any, y: Any) -> Any:
        dtype = str(x.ty.dtype)
        if isinstance(y, tirx.IntImm) and dtype.endswith("32"):
            return super()._truncated(op, x, y)
        natural, zero = f"u{dtype.removeprefix('u')}", tirx.const(0, dtype)
        x, y = self.held(x), self.held(y)
        a, b = (
            v if dtype == natural else cast(natural, tirx.Max(v, tirx.Sub(zero, v))) for v in (x, y)
        )
        whole = self.held(
            cast(dtype, self.call(f"hvx_divide_i{dtype[-2:]}", a, b, returns=natural))
        )
        if dtype != natural:
            differ = tirx.LT(tirx.BitwiseXor(x, y), zero)
            whole = self.held(tirx.Select(differ, tirx.Sub(zero, whole), whole))
        return whole if op == "//" else tirx.Sub(x, tirx.Mul(whole, y))

    def _word(self, value: IntLike) -> Any:
        """The low 32 bits, for which sums and products need no more than that."""

        def visit(node: Expr) -> Any:
            if node.op == "const":
                return _int32(node.leaf)
            if node.op in _WRAPPING and node not in self._known:
                return self.held(self.call(_WRAPPING[node.op], *map(visit, node.args)))
            return cast("int32", self.tir(node))

        return visit(ex.as_expr(value))

    def remember_now(self, *formulas: IntLike) -> None:
        for formula in formulas:
            self.tir(formula)

    def fraction_param(self, name: str) -> Any:
        self._params.append(tirx.Var(name, "uint32"))
        return self._params[-1]

    def fraction(self, k: IntLike, n: IntLike) -> Any:
        """k / n in units of 2^-31, rounded up, for k from 0 to n."""
        k, n = (cast("uint64", self.tir(x)) for x in (k, n))
        scaled = tirx.Add(tirx.LShift(k, _FRACTION_BITS), tirx.Sub(n, tirx.const(1, "uint64")))
        return self.held(cast("uint32", self._truncated("//", scaled, n)))

    @contextmanager
    def turns(self, name: str, count: IntLike, share: Sequence[Any] = ()) -> Iterator[Expr]:
        """A loop from 0 to `count`, which is at least 1; or its `share` between two fractions."""
        if count == 1:
            yield ex.as_expr(0)
            return
        first, stop = _int32(0), cast("int32", self.tir(count))
        if share:
            total = cast("uint64", cast("uint32", stop))
            ends = (tirx.RShift(tirx.Mul(total, cast("uint64", x)), _FRACTION_BITS) for x in share)
            first, stop = (self.held(cast("int32", end)) for end in ends)
        variable, extent = tirx.Var(name, "int32"), self.held(tirx.Sub(stop, first))
        most = max(min(self.range_of(count)[1], MOST), 1)
        self._open()
        yield self._index(self.held(tirx.Add(first, variable)), most)
        body = self._block()
        self._emit(tirx.For(variable, _int32(0), extent, tirx.ForKind.SERIAL, body))

    def moved(self, at: Pointer, *offsets: IntLike, hidden: bool = False) -> Pointer:
        """If `hidden`, LLVM cannot keep a register for each address that is derived from this."""
        for offset in map(ex.as_expr, offsets):
            if offset.op == "const" and not hidden:
                at = Pointer(at.base, at.offset + offset.leaf)
            else:
                step = self._word(offset)
                step = self.held(self.call("hvx_hidden", step)) if hidden else step
                at = Pointer(self._plus(at.base, step), at.offset)
        return at

    def _plus(self, base: Any, step: Any) -> Any:
        return super()._named(self.call("hvx_plus", base, step, returns=POINTER), "pointer")

    def _address(self, at: Pointer) -> Any:
        return self._plus(at.base, _int32(at.offset)) if at.offset else at.base

    def _number(self, at: Pointer) -> Any:
        return self.held(self.call("hvx_address", self._address(at)))

    def define_distance(self, size: Expr, start: Pointer, end: Pointer) -> None:
        """It wraps, as does the address that it is later added to."""
        distance = self.call("hvx_sub", self._number(end), self._number(start))
        self._known[size], self._ranges[size] = self.held(distance), (-MOST - 1, MOST)

    def misalignment(self, at: Pointer) -> Expr:
        return self._index(self.held(tirx.BitwiseAnd(self._number(at), _int32(127))), _BYTES)

    def _intrinsic(self, name: str, *args: Any, returns: str = _VECTOR) -> Any:
        return self.held(tirx.call_llvm_pure_intrin(returns, f"llvm.hexagon.V6.{name}.128B", *args))

    def _vector(self, function: str, *args: Any) -> Any:
        return self.held(self.call(function, *args, returns=_VECTOR))

    def constant(self, data: bytes) -> Any:
        words = [_int32(word) for word in np.frombuffer(data, "<i4").tolist()]
        if data == data[:4] * len(words):
            # LLVM cannot see through this, and so does not call `memset`.
            return self._intrinsic("lvsplatw", words[0])
        return self.held(tirx.Shuffle(words, list(range(len(words)))))

    def begin_tile(self, stores_parts: bool) -> None:
        """LLVM may end the process if it spills a predicate, so a tile gets at most four."""
        self._tiles, self._masks, self._predicates = (
            self._tiles + 1,
            set(),
            2 if stores_parts else 4,
        )

    def _has_predicates(self, masks: Sequence[bytes]) -> bool:
        if fits := len(self._masks.union(masks)) <= self._predicates:
            self._masks.update(masks)
        return fits

    @property
    def _tag(self) -> Any:
        """It differs from tile to tile, so that no predicate stays live between them."""
        digits = (self._tiles // 255**k % 255 + 1 for k in range(4))
        return _int32(int.from_bytes(bytes(digits), "little"))

    def permute(self, op: str, operands: Sequence[Any], control: int | bytes) -> Any:
        """Operands come low first. `vshuff` and `vdeal` give a pair."""
        last = self.constant(control) if isinstance(control, bytes) else _int32(control)
        if op == "vlut":
            return self._vector("hvx_vlut", *operands, last)
        if op == "vmux" and isinstance(control, bytes):
            if self._has_predicates([control]):
                return self._vector("hvx_vmux", *operands, last, self._tag)
            changes = self._intrinsic("vand", self._intrinsic("vxor", *operands), last)
            return self._intrinsic("vxor", operands[0], changes)
        returns = _PAIR if op in ("vshuff", "vdeal") else _VECTOR
        return self._intrinsic(_INTRINSICS.get(op, op), *operands[::-1], last, returns=returns)

    def splice(self, splice: Splice, operands: Sequence[Any]) -> Any:
        words = [tirx.reinterpret(f"u{_VECTOR}", operand) for operand in operands]
        return self.held(tirx.reinterpret(_VECTOR, spliced(splice, words)))

    def half(self, pair: Any, which: int) -> Any:
        return self._intrinsic("hi" if which else "lo", pair)

    def load_vector(self, at: Pointer, is_aligned: bool) -> Any:
        return self._vector("hvx_load" if is_aligned else "hvx_load_unaligned", self._address(at))

    def load_part(self, at: Pointer, size: IntLike, misalignment: int | None = None) -> Any:
        """A vector that starts with these bytes. Only aligned vectors that hold one are read."""
        if misalignment is not None and isinstance(size, int) and misalignment + size <= _BYTES:
            line = self.load_vector(self.moved(at, -misalignment), is_aligned=True)
            return self.permute("vror", [line], misalignment)
        low, high = (
            self._vector("hvx_load_around", self._address(end))
            for end in (at, self.moved(at, size - 1))
        )
        return self._intrinsic("valignb", high, low, self._number(at))

    def store_vector(self, at: Pointer, value: Any, is_aligned: bool) -> None:
        self.run("hvx_store" if is_aligned else "hvx_store_unaligned", self._address(at), value)

    def store_part(
        self, at: Pointer, value: Any, size: IntLike, misalignment: int | None = None
    ) -> None:
        """The first bytes of a vector, by predicated stores."""
        if misalignment is not None and isinstance(size, int):
            bits = (bytes(misalignment) + b"\xff" * size).ljust(2 * _BYTES, b"\0")
            masks = {k: bits[k : k + _BYTES] for k in range(0, misalignment + size, _BYTES)}
            if self._has_predicates(list(masks.values())):
                if misalignment:
                    value = self.permute("vror", [value], _BYTES - misalignment)
                for start, mask in masks.items():
                    line = self._address(self.moved(at, start - misalignment))
                    self.run("hvx_store_masked", line, value, self.constant(mask), self._tag)
                return
        self.run("hvx_store_part", self._address(at), value, self._word(size))

    def _pieces(self, size: int) -> list[tuple[int, int]]:
        return [(start, min(size, 8)) for start in range(0, size, 8)]

    def store_bytes(self, at: Pointer, data: bytes) -> None:
        for start, size in self._pieces(len(data)):
            value = int.from_bytes(data[start : start + size], "little", signed=True)
            place = self._address(self.moved(at, start))
            self.run(f"hvx_put_i{8 * size}", place, tirx.IntImm(f"int{8 * size}", value))

    def copy_cell(self, target: Pointer, source: Pointer, itemsize: int) -> None:
        for start, size in self._pieces(itemsize):
            to, at = (self._address(self.moved(end, start)) for end in (target, source))
            value = self.call(f"hvx_get_i{8 * size}", at, returns=f"int{8 * size}")
            self.run(f"hvx_put_i{8 * size}", to, value)

    def store_fields(self, target: Pointer, src: Pointer, fields: Sequence[Field]) -> None:
        def read(offset: Expr) -> Any:
            byte = self.call("hvx_get_i8", self._address(self.moved(src, offset)), returns="int8")
            return cast("uint8", byte)

        byte = cast("int8", byte_by_formula(self, fields, {}, read))
        self.run("hvx_put_i8", self._address(target), byte)

    def prefetch(self, at: Pointer, stride: IntLike, width: IntLike, height: IntLike) -> None:
        block = int64(0)
        for field in (stride, width, height):
            block = tirx.BitwiseOr(tirx.LShift(block, int64(16)), cast("int64", self.tir(field)))
        self.run("hvx_l2fetch", self._address(at), block)

    def function(self) -> Any:
        self.leave()
        llvm = _helpers(self._is_embedded) + "".join(self._definitions)
        return self.finish(llvm=[llvm]).with_attr("tirx.noalias", True)
