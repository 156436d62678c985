"""Index formulas as WGSL, whose integers have 32 bits."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.expr.intervals import Interval, combine, node_intervals

# Python's meanings. A quotient by 0 is 0, and the remainder is then the dividend.
HELPERS = """\
fn floor_div(a: i32, b: i32) -> i32 {
  if (b == 0) { return 0; }
  let whole = i32(u32(abs(a)) / u32(abs(b)));
  return select(whole, -whole - i32(whole * abs(b) != abs(a)), (a < 0) != (b < 0));
}
fn floor_mod(a: i32, b: i32) -> i32 { return a - floor_div(a, b) * b; }
"""
_CALLS = {
    "//": "floor_div({}, {})",
    "%": "floor_mod({}, {})",
    "ceildiv": "-floor_div(-({}), {})",
    "min": "min({}, {})",
    "max": "max({}, {})",
    "<<": "({} << u32({}))",
    ">>": "({} >> u32({}))",
}
# These are right modulo 2^32 whatever their operands are.
_WRAPPING = ("+", "-", "*", *ex.BITWISE, "and", "or")


def fit(formulas: Sequence[Expr], ranges: Mapping[Expr, Interval]) -> bool:
    """Whether 32 bits give each formula's true value, wherever that itself fits."""
    found = node_intervals(formulas, ranges)
    for node in (node for node in ex.walk(*formulas) if node.args and node.op not in _WRAPPING):
        ends = [abs(end) for arg in node.args for end in found[id(arg)]]
        if max(ends) >= 2**31 or (node.op in ex.SHIFTS and max(ends[2:]) >= 32):
            return False
    return True


class Lines:
    """The body of a function. Each operator is computed once, for the rest of its block."""

    def __init__(
        self, tables: Mapping[str, tuple[str, int]], counts: Mapping[str, IntLike]
    ) -> None:
        self.lines, self._depth = list[str](), 1
        self._tables, self._counts = tables, counts
        self._known = ChainMap[Expr, tuple[str, Interval]]()

    def add(self, line: str) -> None:
        self.lines.append("  " * self._depth + line)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.add(f"{head} {{".strip())
        self._known, self._depth = self._known.new_child(), self._depth + 1
        yield
        self._known, self._depth = self._known.parents, self._depth - 1
        self.add("}")

    def named(self, text: str) -> str:
        self.add(f"let {(name := f't{len(self.lines)}')} = {text};")
        return name

    def define(self, variable: Expr, text: str, interval: Interval) -> None:
        self._known[variable] = self.named(text), interval

    def of(self, formula: IntLike) -> str:
        root = ex.as_expr(formula)
        for node in ex.walk(root):
            if node not in self._known:
                self._known[node] = self._computed(node)
        return self._known[root][0]

    def _computed(self, node: Expr) -> tuple[str, Interval]:
        if node.op == "bool":
            return str(node.leaf).lower(), (0, 1)
        if node.op == "const":
            return f"i32({(node.leaf + 2**31) % 2**32 - 2**31})", (node.leaf, node.leaf)
        texts, ranges = zip(*(self._known[arg] for arg in node.args), strict=True)
        if ex.is_condition(node):
            return self.named(
                {"and": " & ", "or": " | "}.get(node.op, f" {node.op} ").join(texts)
            ), (0, 1)
        if node.op == "lookup":
            text = self._looked_up(node, *texts)
        elif node.op in ("//", "%") and ranges[0][0] >= 0 < ranges[1][0]:
            text = f"i32(u32({texts[0]}) {node.op[0]} u32({texts[1]}))"
        else:
            text = _CALLS.get(node.op, f"{{}} {node.op} {{}}").format(*texts)
        return self.named(text), combine(node.op, *ranges)

    def _looked_up(self, node: Expr, position: str, limit: str) -> str:
        """Every buffer has a first cell, even that of an empty table."""
        (array, start), last = (
            self._tables[node.leaf.name],
            self.of(self._counts[node.leaf.name] - 1),
        )
        value = self.named(f"{array}[{start} + max(min({position}, {last}), 0)]")
        value = value if node.leaf.clamps else f"select({value}, {value} + {limit}, {value} < 0)"
        return f"max(min({value}, {limit} - 1), 0)"
