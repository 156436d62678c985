"""TVMScript files. Unlike a `.lir` file, one of these is a Python program, and is run."""

from __future__ import annotations

import re
import runpy
from pathlib import Path
from typing import Any

from tvm import IRModule, tirx

from layoutir.arith.convert import to_condition
from layoutir.errors import LayoutError
from layoutir.syntax.program import CLAIM_KINDS, Claim, Program
from layoutir.tir.lifting import lift_function

_CLAIM, _WHEN = "layoutir.claim", "layoutir.when"


def _functions(path: str) -> dict[str, Any]:
    if not Path(path).is_file():
        raise LayoutError(f"cannot read {path}: there is no such file")
    try:
        names = runpy.run_path(path, run_name="__layoutir__")
    except (Exception, SystemExit) as error:
        raise LayoutError(
            f"{path} failed when it was run: {type(error).__name__}: {error}"
        ) from None
    found = {name: x for name, x in names.items() if isinstance(x, tirx.PrimFunc)}
    for outer, module in ((name, x) for name, x in names.items() if isinstance(x, IRModule)):
        for inner, function in module.functions_items():
            name = str(inner.name_hint)
            if isinstance(function, tirx.PrimFunc):
                found[f"{outer}_{name}" if name in found else name] = function
    if not found:
        raise LayoutError(f"{path} defines no PrimFunc at its top level, or in a module there")
    return found


def _claim(name: str, function: Any, source: str) -> Claim:
    attributes = function.attrs or {}
    text, when = (str(attributes[key]) if key in attributes else None for key in (_CLAIM, _WHEN))
    kind, _, other = (text or "identity").partition(" ")
    if kind not in CLAIM_KINDS or CLAIM_KINDS[kind][0] != bool(other):
        raise LayoutError(
            f'`{name}`: a claim is "identity", "not_identity", "equals NAME" or "differs NAME"'
        )
    header = re.search(rf"\bdef {re.escape(name)}\b", source)
    line = source.count("\n", 0, header.start() if header else 0) + 1
    return Claim(kind, name, other or None, to_condition(when), line)


def load_script(path: str, only: str | None) -> Program:
    """The function named `only`, or those with a claim, or else all of them."""
    functions, source = _functions(path), Path(path).read_text(errors="replace")
    claiming = [name for name, f in functions.items() if f.attrs and _CLAIM in f.attrs]
    chosen = [only] if only else claiming or list(functions)
    claims = [_claim(name, functions[name], source) for name in chosen if name in functions]
    chains = {}
    for name in dict.fromkeys([*chosen, *(claim.other for claim in claims if claim.other)]):
        if name not in functions:
            raise LayoutError(
                f"{path} has no function `{name}`; name one of: {', '.join(functions)}"
            )
        try:
            chains[name] = lift_function(functions[name])
        except LayoutError as error:
            raise type(error)(f"{path}: {name}: {error}") from None
    return Program(path, chains, tuple(claims))
