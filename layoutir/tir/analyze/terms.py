"""Read TIR expressions as indices, conditions and terms."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tvm
from tvm import tirx

from layoutir.arith import expr as ex
from layoutir.arith.expr import FALSE, TRUE, Expr
from layoutir.errors import LayoutError
from layoutir.ir.dtypes import tvm_dtype
from layoutir.ir.scalar_ops import FROM_TIR, converted
from layoutir.ir.values import Constant, to_value, undef
from layoutir.tir.analyze.effects import Apply, Choice, Load, Tensor, Term
from layoutir.tir.analyze.widths import Widths
from layoutir.tir.expressions import NODES, UNDEFINED_ZERO
from layoutir.tir.statements import called, choice_parts, dtype_of, found_in, handle

# An integer, as the value that it has under each of some conditions that exclude one another.
Pieces = list[tuple[Expr, Expr]]
Names = Mapping[int, Any]

_MOST_PIECES = 64
_OPS = {node: op for op, node in NODES.items()}
_INDEX_TYPES = ("int32", "int64")


class NotAnIndex(Exception):
    """The expression depends on data, or on an operator that indices do not have."""


def identifier(text: str, taken: Callable[[str], bool]) -> str:
    stem = re.sub(r"\W", "_", text, flags=re.ASCII)
    stem = stem if ex.is_name(stem) else f"v{stem}"
    names = itertools.chain([stem], (f"{stem}_{k}" for k in itertools.count(1)))
    return next(name for name in names if not taken(name))


def _truncated(a: Expr, b: Expr) -> Expr:
    if b.op != "const" or b.leaf <= 0:
        raise NotAnIndex
    return ex.maximum(a, 0) // b - ex.maximum(-a, 0) // b


def _combined(node: Any, a: Expr, b: Expr) -> Expr:
    if isinstance(node, tirx.Div | tirx.Mod):
        return _truncated(a, b) if isinstance(node, tirx.Div) else a - _truncated(a, b) * b
    op = _OPS[type(node)]
    if op in (*ex.DIVISIONS, *ex.SHIFTS) and ex.variables(b, kind="index"):
        raise NotAnIndex
    return ex.compare(op, a, b) if op in ex.COMPARISONS else ex.binary(op, a, b)


class TermReader:
    """`names` gives each variable's meaning: `Pieces`, a condition or a term."""

    def __init__(
        self,
        names: Names,
        tensor: Callable[[Any], Tensor],
        escape: Callable[[Any], None],
        widths: Widths | None = None,
    ) -> None:
        self.names, self._tensor, self._escape, self._widths = names, tensor, escape, widths

    def binding(self, names: Names) -> TermReader:
        return TermReader({**self.names, **names}, self._tensor, self._escape, self._widths)

    def _named(self, node: Any) -> Any:
        """The meaning of a variable, or of a local scalar, which TVMScript keeps in a buffer."""
        name = node.source if isinstance(node, tvm.ir.TensorLoad) else node
        return self.names.get(handle(name)) if isinstance(name, tirx.Var) else None

    def meaning(self, node: Any) -> Any:
        try:
            return self.condition(node) if dtype_of(node) == "bool" else self.pieces(node)
        except NotAnIndex:
            return self.term(node)

    def integer(self, node: Any) -> Expr:
        pieces = self.pieces(node)
        if len(pieces) != 1:
            raise NotAnIndex
        return pieces[0][1]

    def pieces(self, node: Any) -> Pieces:
        if isinstance(node, tirx.IntImm):
            return [(TRUE, ex.as_expr(int(node.value)))]
        if dtype_of(node) not in _INDEX_TYPES:
            raise NotAnIndex
        if isinstance(known := self._named(node), list):
            return known
        if isinstance(node, tirx.Let):
            return self.binding({handle(node.var): self.pieces(node.value)}).pieces(node.body)
        if isinstance(node, tirx.Cast) and dtype_of(node.value) == "bool":
            test = self.condition(node.value)
            return [(test, ex.as_expr(1)), (ex.negate(test), ex.as_expr(0))]
        if isinstance(node, tirx.Cast):
            inner = self.pieces(node.value)
            return self._fitting(node, inner) if dtype_of(node) < dtype_of(node.value) else inner
        if isinstance(node, tirx.BitwiseNot):
            return [(when, -1 - x) for when, x in self.pieces(node.a)]
        if arms := choice_parts(node):
            test = self.condition(arms[0])
            sides = ((test, arms[1]), (ex.negate(test), arms[2]))
            return [(ex.all_of([c, when]), x) for c, arm in sides for when, x in self.pieces(arm)]
        if type(node) in _OPS or isinstance(node, tirx.Div | tirx.Mod):
            return self._fitting(node, self._binary(node))
        raise NotAnIndex

    def _fitting(self, node: Any, pieces: Pieces) -> Pieces:
        dtype, is_cast, widths = dtype_of(node), isinstance(node, tirx.Cast), self._widths
        if widths and not all(widths.fits(x, when, dtype, is_cast) for when, x in pieces):
            widths.wraps.append(f"`{node}` may not fit in {dtype}")
            raise NotAnIndex
        return pieces

    def _binary(self, node: Any) -> Pieces:
        try:
            return [(when, _combined(node, *pair)) for when, pair in self.cases([node.a, node.b])]
        except LayoutError:
            raise NotAnIndex from None

    def cases(self, nodes: Any) -> list[tuple[Expr, tuple[Expr, ...]]]:
        found: list[tuple[Expr, tuple[Expr, ...]]] = [(TRUE, ())]
        for pieces in map(self.pieces, nodes):
            found = [(ex.all_of([c, d]), (*xs, x)) for c, xs in found for d, x in pieces]
            if len(found) > _MOST_PIECES:
                raise NotAnIndex
        return found

    def condition(self, node: Any) -> Expr:
        if isinstance(node, tirx.IntImm):
            return TRUE if node.value else FALSE
        if isinstance(known := self._named(node), Expr):
            return known
        if isinstance(node, tirx.Not):
            return ex.negate(self.condition(node.a))
        if isinstance(node, tirx.And | tirx.BitwiseAnd | tirx.Or | tirx.BitwiseOr):
            join = ex.all_of if isinstance(node, tirx.And | tirx.BitwiseAnd) else ex.any_of
            return join([self.condition(node.a), self.condition(node.b)])
        if called(node) == "likely":
            return self.condition(node.args[0])
        if arms := choice_parts(node):
            test, then, otherwise = map(self.condition, arms)
            return ex.any_of([ex.all_of([test, then]), ex.all_of([ex.negate(test), otherwise])])
        if _OPS.get(type(node)) in ex.COMPARISONS:
            return ex.any_of(ex.all_of(pair) for pair in self._binary(node))
        raise NotAnIndex

    def cells(self, buffer: Any, indices: Any, node: Any = None) -> list[tuple[Expr, Load]]:
        tensor = self._tensor(buffer)
        try:
            return [(when, Load(tensor, index, (), node)) for when, index in self.cases(indices)]
        except NotAnIndex:
            return [(TRUE, Load(tensor, None, tuple(map(self.term, indices)), node))]

    def term(self, node: Any) -> Term:
        dtype = dtype_of(node)
        if (constant := constant_of(node)) is not None:
            return constant
        known = self._named(node)
        if isinstance(known, Term):
            return known
        if isinstance(known, list | Expr):
            return Apply(f"an index@{known}", dtype)
        if isinstance(node, tvm.ir.TensorLoad):
            *others, (_, last) = self.cells(node.source, node.indices, node)
            result: Term = last
            for when, load in reversed(others):
                result = Choice(when, load, result)
            return result
        if isinstance(node, tirx.Var):
            if tirx.is_buffer_var(node):
                self._escape(node)
            return Apply(f"{node.name}@{handle(node)}", dtype)
        if isinstance(node, tirx.Let) and node.var.name == UNDEFINED_ZERO:
            return undef
        if isinstance(node, tirx.Let):
            return self.binding({handle(node.var): self.meaning(node.value)}).term(node.body)
        if isinstance(node, tirx.Cast) and dtype_of(node.value) == dtype:
            return self.term(node.value)
        if called(node) == "undef" or (
            isinstance(node, tirx.Cast) and called(node.value) == "undef"
        ):
            return undef
        if (arms := choice_parts(node)) and isinstance(test := self.meaning(arms[0]), Expr):
            lazy = not isinstance(node, tirx.Select)
            return Choice(test, self.term(arms[1]), self.term(arms[2]), lazy, node)
        return self._applied(node, dtype)

    def _applied(self, node: Any, dtype: str) -> Apply:
        if isinstance(node, tvm.ir.Call):
            op, operands = called(node), list(node.args)
            is_operator = isinstance(node.op, tvm.ir.Op)
            effect = node.op.get_attr("TCallEffectKind") if is_operator else None
            if effect is None or int(effect) > tirx.CallEffectKind.Pure.value or op == "address_of":
                self._escape(node)
        else:
            op = _OPS.get(type(node), type(node).__name__.lower())
            fields = ("a", "b", "value", "condition", "true_value", "false_value")
            operands = [
                x
                for x in (getattr(node, name, None) for name in fields)
                if isinstance(x, tvm.ir.Expr)
            ]
            if isinstance(node, tvm.ir.StringImm | tirx.IntImm | tirx.FloatImm):
                op = str(node)
            elif not operands:
                self._escape(node)
        op = FROM_TIR[op].name if op in FROM_TIR else op
        return Apply(op, dtype, tuple(self.term(x) for x in operands if isinstance(x, tvm.ir.Expr)))

    def facts(self, node: Any, guard: Expr = TRUE) -> Iterator[tuple[Expr, Load, Constant]]:
        """What an assumption says of the cells of buffers. What it says otherwise is not used."""
        if isinstance(node, tirx.And):
            yield from self.facts(node.a, guard)
            yield from self.facts(node.b, guard)
        elif isinstance(node, tirx.Or):
            for excuse, rest in ((node.a, node.b), (node.b, node.a)):
                if isinstance(test := self.meaning(excuse), Expr):
                    yield from self.facts(rest, ex.all_of([guard, ex.negate(test)]))
        elif (arms := choice_parts(node)) and isinstance(test := self.meaning(arms[0]), Expr):
            yield from self.facts(arms[1], ex.all_of([guard, test]))
            yield from self.facts(arms[2], ex.all_of([guard, ex.negate(test)]))
        elif isinstance(node, tirx.Not) and isinstance(node.a, tirx.NE):
            yield from self.facts(tirx.EQ(node.a.a, node.a.b), guard)
        elif isinstance(node, tirx.EQ):
            for cell, value in ((node.a, constant_of(node.b)), (node.b, constant_of(node.a))):
                cell = cell.args[0] if called(cell) == "reinterpret" else cell
                if value and isinstance(cell, tvm.ir.TensorLoad):
                    for when, load in self.cells(cell.source, cell.indices, cell):
                        yield (
                            ex.all_of([guard, when]),
                            load,
                            Constant(load.tensor.dtype, value.data),
                        )


def index_reader(names: Names) -> TermReader:
    """A reader for integers and conditions, which never meets a buffer."""

    def refuse(_: Any) -> Any:
        raise NotAnIndex

    return TermReader(names, refuse, refuse)


def read_indices(indices: Sequence[Any]) -> tuple[list[Expr], dict[Expr, Any]]:
    """Integers as formulas in whatever variables they name, and TVM's form of each of those."""
    found = (x for index in indices for x in found_in(index, tirx.Var))
    nodes = {handle(x): x for x in found if not tirx.is_buffer_var(x)}
    names = {key: ex.index_var(f"v{k}") for k, key in enumerate(nodes)}
    reader = index_reader({key: [(TRUE, name)] for key, name in names.items()})
    return list(map(reader.integer, indices)), {names[key]: x for key, x in nodes.items()}


def constant_of(node: Any) -> Constant | None:
    try:
        if isinstance(node, tirx.IntImm | tirx.FloatImm):
            value = to_value(node.value, tvm_dtype(dtype_of(node)))
            return value if isinstance(value, Constant) else None
        if called(node) == "large_uint_imm":
            low, high = (int(half.value) for half in node.args)
            return Constant.from_bits(high << 32 | low, tvm_dtype(dtype_of(node)))
        if called(node) == "reinterpret" and (bits := constant_of(node.args[0])):
            return Constant(tvm_dtype(dtype_of(node)), bits.data)
        if isinstance(node, tirx.Cast) and (inner := constant_of(node.value)):
            return converted(inner, tvm_dtype(dtype_of(node)))
    except LayoutError:
        pass
    return None
