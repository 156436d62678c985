"""Have cvc5, which shares no code with the prover or with z3, confirm the steps of a proof."""

from __future__ import annotations

from typing import Any

from layoutir.errors import LayoutError

_EFFORT = 400_000


def require_cvc5() -> Any:
    try:
        import cvc5
    except ImportError:
        raise LayoutError("rechecking needs cvc5; install it with `pip install cvc5`") from None
    return cvc5


def cvc5_answer(script: str, effort: int = _EFFORT) -> str:
    """`unsat`, `sat` or `unknown`, within `effort` of cvc5's resource units."""
    cvc5 = require_cvc5()
    solver = cvc5.Solver(cvc5.TermManager())
    solver.setOption("rlimit-per", str(effort))
    parser = cvc5.InputParser(solver)
    parser.setStringInput(cvc5.InputLanguage.SMT_LIB_2_6, script, "certificate")
    answer = ""
    while not (command := parser.nextCommand()).isNull():
        answer = command.invoke(solver, parser.getSymbolManager())
    return next((word for word in ("unsat", "sat") if answer.startswith(word)), "unknown")
