"""An estimate of the instructions that a thread issues, once its loops are unrolled."""

from __future__ import annotations

from functools import lru_cache

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr
from layoutir.targets.gpu.program import WORD, Branch, Computation, Statement, Transfer

# An H100 issues about this many, for each byte that its memory can move in that time.
MOST_PER_BYTE = 11


def _own_cost(node: Expr) -> float:
    """A product goes with the sum that takes it, and a junction with its comparison."""
    if node.op in ex.DIVISIONS:
        divisor = node.args[1].leaf if node.args[1].op == "const" else None
        return 2 if divisor is None else 1 if divisor & (divisor - 1) == 0 else 2.5
    return {"*": 0, "and": 0, "or": 0, "lookup": 8}.get(node.op, 1)


@lru_cache(maxsize=1024)
def costs_of(formula: Expr, turn: Expr | None) -> tuple[dict[Expr, float], dict[Expr, float]]:
    """The operators that are computed once, and those that are computed in each turn.

    What a turn adds to a sum is a constant, which is free until the sum is divided or compared.
    A sum with sizes takes two words, and so twice the work.
    """
    once, each, kinds = dict[Expr, float](), dict[Expr, float](), dict[Expr, set[str]]()
    for node in ex.walk(formula):
        own = {"turn"} if node == turn else {node.op} & {"index", "size"}
        kind = kinds[node] = own.union(*(kinds[arg] for arg in node.args))
        if node.args and "index" in kind:
            kind |= {"each"} if "turn" in kind and node.op not in ("+", "-", "*") else set()
            is_long = "size" in kind and node.op in ("+", "-")
            (each if "each" in kind else once)[node] = _own_cost(node) * (1 + is_long)
    return once, each


def own_instructions(statement: Statement) -> float:
    """Apart from its formulas."""
    if isinstance(statement, Transfer):
        spaces = {statement.target.space, getattr(statement.source, "space", None)}
        # A global address has two words, and a narrow cell must be put into its own.
        return 1 + 2 * bool(spaces & {"src", "dst"}) + (statement.size < WORD)
    is_test = isinstance(statement, Branch) and statement.condition != ex.TRUE
    return 2 * (is_test or isinstance(statement, Computation))
