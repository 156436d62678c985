"""Integer expressions and conditions, kept exactly as written, with Python's meaning.

Only constants are folded here: `(i % 7) % 8` must survive, because a map's shape is read off it.
Composed expressions share subtrees and grow deep, so every walk goes through `fold`.
"""

from __future__ import annotations

import keyword
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from layoutir.arith.expr.tables import Table
from layoutir.errors import LayoutError

T = TypeVar("T")

MAX_SHIFT = 256

ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "^": operator.xor,
    "&": operator.and_,
    "|": operator.or_,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "ceildiv": lambda a, b: -(-a // b),
    "min": min,
    "max": max,
}
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
DIVISIONS = ("//", "%", "ceildiv")
BITWISE = ("^", "&", "|")
SHIFTS = ("<<", ">>")
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_RIGHT_UNIT = {"+": 0, "-": 0, "*": 1, "//": 1, "ceildiv": 1, "<<": 0, ">>": 0, "^": 0, "|": 0}


class Expr:
    """One immutable node. `==` compares structure; `eq(a, b)` builds the condition.

    Leaves are `const`, `bool`, `index` (a loop or map variable) and `size` (a symbolic extent),
    with their value or name in `leaf`. A `lookup` has its table there.
    """

    __slots__ = ("_hash", "args", "leaf", "op")

    def __init__(self, op: str, args: tuple[Expr, ...] = (), leaf: Any = None) -> None:
        self.op, self.args, self.leaf = op, args, leaf
        self._hash = hash((op, args, leaf))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Expr):
            return NotImplemented
        if self is other or self._hash != other._hash:
            return self is other
        if not self.args:
            return self.op == other.op and self.leaf == other.leaf
        pending, seen = [(self, other)], set()
        while pending:
            a, b = pending.pop()
            if a is b or (id(a), id(b)) in seen:
                continue
            if a.op != b.op or a.leaf != b.leaf or len(a.args) != len(b.args):
                return False
            seen.add((id(a), id(b)))
            pending.extend(zip(a.args, b.args, strict=True))
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        # String hashes differ between processes, so the cached one must not travel.
        return Expr, (self.op, self.args, self.leaf)

    def __repr__(self) -> str:
        from layoutir.arith.expr.printing import to_text

        return to_text(self)

    def __bool__(self) -> bool:
        if self.op in ("const", "bool"):
            return bool(self.leaf)
        raise LayoutError(f"`{self}` is symbolic and has no truth value; give its sizes first")

    def _with(self, op: str, other: IntLike) -> Expr:
        """By NumPy's convention, `__array_ufunc__ = None` asks for `other`'s reflected operator.

        The indices that a map's lambda is called on do so, which makes `n - i` work.
        """
        if getattr(other, "__array_ufunc__", op) is None:
            return NotImplemented  # type: ignore[no-any-return]
        return binary(op, self, other)

    def __neg__(self) -> Expr:
        return binary("-", 0, self)

    def __add__(self, other: IntLike) -> Expr:
        return self._with("+", other)

    def __radd__(self, other: int) -> Expr:
        return binary("+", other, self)

    def __sub__(self, other: IntLike) -> Expr:
        return self._with("-", other)

    def __rsub__(self, other: int) -> Expr:
        return binary("-", other, self)

    def __mul__(self, other: IntLike) -> Expr:
        return self._with("*", other)

    def __rmul__(self, other: int) -> Expr:
        return binary("*", other, self)

    def __floordiv__(self, other: IntLike) -> Expr:
        return self._with("//", other)

    def __rfloordiv__(self, other: int) -> Expr:
        return binary("//", other, self)

    def __mod__(self, other: IntLike) -> Expr:
        return self._with("%", other)

    def __rmod__(self, other: int) -> Expr:
        return binary("%", other, self)

    def __xor__(self, other: IntLike) -> Expr:
        return self._with("^", other)


IntLike = Expr | int

TRUE = Expr("bool", leaf=True)
FALSE = Expr("bool", leaf=False)


def as_expr(value: IntLike) -> Expr:
    return value if isinstance(value, Expr) else Expr("const", leaf=operator.index(value))


def is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)


@lru_cache(maxsize=4096)
def index_var(name: str) -> Expr:
    return Expr("index", leaf=name)


def size_var(name: str) -> Expr:
    return Expr("size", leaf=name)


def binary(op: str, left: IntLike, right: IntLike) -> Expr:
    """`left op right`, for an operator of `ARITHMETIC`."""
    a, b = as_expr(left), as_expr(right)
    if b.op == "const":
        if op in DIVISIONS and b.leaf == 0:
            raise LayoutError(f"`{a}` is divided by zero; use a divisor other than 0")
        if op in SHIFTS and not 0 <= b.leaf <= MAX_SHIFT:
            raise LayoutError(f"`{a}` is shifted by {b.leaf}; shift by 0 to {MAX_SHIFT} bits")
        if a.op == "const":
            return as_expr(ARITHMETIC[op](a.leaf, b.leaf))
        if _RIGHT_UNIT.get(op) == b.leaf:
            return a
    elif a.op == "const" and (op, a.leaf) in (("+", 0), ("*", 1), ("^", 0)):
        return b
    return Expr(op, (a, b))


def minimum(a: IntLike, b: IntLike) -> Expr:
    return binary("min", a, b)


def maximum(a: IntLike, b: IntLike) -> Expr:
    return binary("max", a, b)


def ceildiv(a: IntLike, b: IntLike) -> Expr:
    return binary("ceildiv", a, b)


def lookup(table: Table, position: IntLike, limit: IntLike) -> Expr:
    """The table's value at a row-major position, as an index below `limit`."""
    a, b = as_expr(position), as_expr(limit)
    if table.values is not None and a.op == b.op == "const":
        return as_expr(table.in_range(table.stored(a.leaf), b.leaf))
    return Expr("lookup", (a, b), table)


def table_var(name: str) -> Expr:
    """The key under which a point may give some values of an unknown table, by position."""
    return Expr("table", leaf=name)


def compare(op: str, left: IntLike, right: IntLike) -> Expr:
    a, b = as_expr(left), as_expr(right)
    if a.op == b.op == "const":
        return TRUE if COMPARISONS[op](a.leaf, b.leaf) else FALSE
    if a == b:
        return TRUE if COMPARISONS[op](0, 0) else FALSE
    return Expr(op, (a, b))


def eq(a: IntLike, b: IntLike) -> Expr:
    return compare("==", a, b)


def le(a: IntLike, b: IntLike) -> Expr:
    return compare("<=", a, b)


def ge(a: IntLike, b: IntLike) -> Expr:
    return compare(">=", a, b)


def within(value: IntLike, start: IntLike, stop: IntLike) -> Expr:
    """`start <= value < stop`."""
    return all_of([ge(value, start), compare("<", value, stop)])


def inside(index: Sequence[IntLike], shape: Sequence[IntLike]) -> Expr:
    return all_of(within(i, 0, n) for i, n in zip(index, shape, strict=True))


def _junction(op: str, conditions: Iterable[Expr], unit: Expr, absorbing: Expr) -> Expr:
    parts: dict[Expr, None] = {}
    for condition in conditions:
        if condition == absorbing:
            return absorbing
        if condition != unit:
            parts.update(dict.fromkeys(condition.args if condition.op == op else (condition,)))
    return Expr(op, tuple(parts)) if len(parts) > 1 else next(iter(parts), unit)


def all_of(conditions: Iterable[Expr]) -> Expr:
    return _junction("and", conditions, TRUE, FALSE)


def any_of(conditions: Iterable[Expr]) -> Expr:
    return _junction("or", conditions, FALSE, TRUE)


def all_equal(left: Sequence[IntLike], right: Sequence[IntLike]) -> Expr:
    return all_of(eq(a, b) for a, b in zip(left, right, strict=True))


def negate(condition: Expr) -> Expr:
    """The opposite condition. Negation goes down to the comparisons, so there is no `not` node."""
    if condition.op == "bool":
        return FALSE if condition.leaf else TRUE
    if condition.op in _OPPOSITE:
        return Expr(_OPPOSITE[condition.op], condition.args)
    join = any_of if condition.op == "and" else all_of
    return join(negate(part) for part in condition.args)


def conjuncts(condition: Expr) -> tuple[Expr, ...]:
    if condition.op == "and":
        return condition.args
    return () if condition == TRUE else (condition,)


def is_condition(node: Expr) -> bool:
    return node.op in COMPARISONS or node.op in ("and", "or", "bool")


def walk(*roots: Expr) -> Iterator[Expr]:
    """Each distinct node under `roots`, operands first, without recursion."""
    seen: set[int] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            yield node
        elif id(node) not in seen:
            seen.add(id(node))
            if node.args:
                stack.append((node, True))
                stack.extend([(arg, False) for arg in reversed(node.args)])
            else:
                yield node


def fold(roots: Sequence[Expr], visit: Callable[[Expr, list[T]], T]) -> list[T]:
    """Compute `visit(node, results for its operands)` bottom-up, once per shared node."""
    results: dict[int, T] = {}
    for node in walk(*roots):
        results[id(node)] = visit(node, [results[id(arg)] for arg in node.args])
    return [results[id(root)] for root in roots]


def rebuild(node: Expr, args: Sequence[Expr]) -> Expr:
    """`node`'s operator on new operands."""
    if all(new is old for new, old in zip(args, node.args, strict=True)):
        return node
    if node.op in ARITHMETIC:
        return binary(node.op, *args)
    if node.op in COMPARISONS:
        return compare(node.op, *args)
    if node.op == "lookup":
        return lookup(node.leaf, *args)
    return all_of(args) if node.op == "and" else any_of(args)


def substitute_all(roots: Sequence[Expr], table: Mapping[Expr, IntLike]) -> tuple[Expr, ...]:
    """Replace variables, all at once."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        return rebuild(node, args) if args else as_expr(table.get(node, node))

    return tuple(fold(roots, visit))


def substitute(root: Expr, table: Mapping[Expr, IntLike]) -> Expr:
    return substitute_all([root], table)[0]


def at_sizes(roots: Sequence[Expr], values: Mapping[Expr, IntLike]) -> tuple[Expr, ...]:
    """As `substitute_all`, but a division by 0 is no error: it has the value of `evaluate`."""
    zero = as_expr(0)

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if not args:
            return as_expr(values.get(node, node))
        if node.op == "*" and zero in args:
            return zero
        if node.op in DIVISIONS and args[1] == zero:
            return args[0] if node.op == "%" else zero
        if node.op in SHIFTS and args[1].op == "const" and args[1].leaf < 0:
            return zero
        return rebuild(node, args)

    return tuple(fold(roots, visit))


def variables(*roots: IntLike, kind: str | None = None) -> tuple[Expr, ...]:
    """The variables in `roots` in order of appearance: all, or those of one kind."""
    kinds = (kind,) if kind else ("index", "size")
    nodes = walk(*(root for root in roots if isinstance(root, Expr)))
    return tuple(dict.fromkeys(node for node in nodes if node.op in kinds))


def lookups(*roots: IntLike, unknown: bool = False) -> tuple[Expr, ...]:
    """The lookups in `roots`, inner ones first: all, or those whose values come at the call."""
    nodes = walk(*(root for root in roots if isinstance(root, Expr)))
    found = (node for node in nodes if node.op == "lookup")
    return tuple(dict.fromkeys(x for x in found if not unknown or x.leaf.values is None))
