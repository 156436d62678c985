"""Put one script to z3. A fresh context and a resource limit make the answer repeat."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from layoutir.arith.evaluate import evaluate
from layoutir.arith.expr import Expr, table_var
from layoutir.arith.smt import symbol


def check(
    text: str, variables: Sequence[Expr], effort: int, lookups: Sequence[Expr] = ()
) -> tuple[str, dict[Expr, int]]:
    """`sat` with the variables' values, `unsat` or `unknown`, within `effort` resource units."""
    import z3

    context = z3.Context()
    bit_vectors = text.startswith("(set-logic QF_BV)")
    solver = z3.SolverFor("QF_BV", ctx=context) if bit_vectors else z3.SimpleSolver(ctx=context)
    solver.set(rlimit=effort, ctrl_c=False)
    solver.from_string(text)
    answer = _check_interruptibly(solver)
    if answer != "sat":
        return answer, {}
    model = solver.model()
    values = {declaration.name(): model[declaration] for declaration in model.decls()}
    point: dict[Expr, Any] = {
        v: values[symbol(v)].as_long() if symbol(v) in values else 0 for v in variables
    }
    functions = {declaration.name(): declaration for declaration in model.decls()}
    for node in lookups:
        table, position = table_var(node.leaf.name), evaluate(node.args[0], point)
        function, cells = functions.get(symbol(table)), point.setdefault(table, {})
        cells[position] = 0 if function is None else model.eval(function(position), True).as_long()
    return answer, point


def _check_interruptibly(solver: Any) -> str:
    """Python sees Ctrl-C only between bytecodes, so the caller waits while a helper solves.

    z3 could catch the signal itself, but would then swallow it and replace the program's handler.
    """
    answer: Future[str] = Future()

    def solve() -> None:
        try:
            answer.set_result(str(solver.check()))
        except Exception:
            answer.set_result("unknown")

    helper = threading.Thread(target=solve, name="layoutir-z3")
    try:
        helper.start()
        while helper.is_alive():
            # The signal may reach another thread, and is noticed only when this one wakes.
            helper.join(0.05)
    finally:
        while helper.ident is not None and not answer.done():
            solver.ctx.interrupt()
            time.sleep(0.005)
    return answer.result()
