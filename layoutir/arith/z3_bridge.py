"""Put one script to z3. A fresh context and a resource limit make the answer repeat."""

from __future__ import annotations

import threading
from collections.abc import Sequence

from layoutir.arith.expr import Expr
from layoutir.arith.smt import symbol


def check(text: str, variables: Sequence[Expr], effort: int) -> tuple[str, dict[Expr, int]]:
    """`sat` with the variables' values, `unsat` or `unknown`, within `effort` resource units."""
    import z3

    context = z3.Context()
    bit_vectors = text.startswith("(set-logic QF_BV)")
    solver = z3.SolverFor("QF_BV", ctx=context) if bit_vectors else z3.SimpleSolver(ctx=context)
    # z3 takes over SIGINT while it runs, which only the main thread may let it do.
    solver.set(rlimit=effort, ctrl_c=threading.current_thread() is threading.main_thread())
    solver.from_string(text)
    answer = str(solver.check())
    if answer == "unknown" and "keyboard" in solver.reason_unknown():
        raise KeyboardInterrupt
    if answer != "sat":
        return answer, {}
    model = solver.model()
    values = {declaration.name(): model[declaration] for declaration in model.decls()}
    return answer, {v: values[symbol(v)].as_long() if symbol(v) in values else 0 for v in variables}
