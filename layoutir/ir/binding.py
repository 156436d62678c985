"""Match a chain's symbolic sizes and dtype to a real array."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.normal import Scope
from layoutir.arith.sizes import Shape, size_values, with_values
from layoutir.errors import LayoutError
from layoutir.ir.values import numpy_dtype


def check_array(x: Any, dtype: str, role: str) -> None:
    if not isinstance(x, np.ndarray):
        raise LayoutError(
            f"{role} must be a NumPy array, not {type(x).__name__}; use numpy.asarray"
        )
    if x.dtype != numpy_dtype(dtype):
        raise wrong_dtype(str(x.dtype), dtype, role)


def wrong_dtype(found: str, wanted: str, role: str) -> LayoutError:
    return LayoutError(
        f"{role} has dtype {found}, but the chain's is {wanted}; "
        f"convert it with astype({wanted!r}), or build the chain for its dtype"
    )


def size_formulas(
    declared: Shape, actual: Sequence[IntLike], known: Collection[Expr] = ()
) -> dict[Expr, Expr]:
    """Each size that an extent gives by a linear equation, in terms of `actual` and `known`."""
    found = {size: size for size in known}
    for _ in declared:
        for extent, n in zip(declared, actual, strict=True):
            unknown = [size for size in ex.variables(extent) if size not in found]
            if len(unknown) == 1:
                rest = ex.substitute(ex.as_expr(extent), {unknown[0]: 0})
                term = Scope().form(extent - rest)
                if term.const == 0 and [atom.expr for atom in term.terms] == unknown:
                    weight = term.terms[term.leading()]
                    found[unknown[0]] = (n - ex.substitute(rest, found)) // weight
    return found


def known_sizes(named: Sequence[Expr], sizes: Mapping[str, int] | None) -> dict[Expr, int]:
    """A user's `sizes`, each of which must be one that the chain has `named`."""
    values = size_values(sizes)
    for size in values:
        if size not in named:
            known = ", ".join(map(str, named)) or "none"
            raise LayoutError(f"the chain has no size `{size}`; its sizes are: {known}")
    return values


def bind_sizes(
    declared: Shape, actual: Sequence[int], needed: Sequence[Expr], sizes: Mapping[str, int] | None
) -> dict[Expr, int]:
    """Values for `needed`: those in `sizes`, and those that the input's shape determines."""
    values = known_sizes(needed, sizes)
    mismatch = LayoutError(f"the input has shape {tuple(actual)}, but the chain takes {declared}")
    if len(declared) != len(actual):
        raise mismatch
    for _ in declared:
        for extent, n in zip(declared, actual, strict=True):
            form = Scope().form(with_values(extent, values))
            if len(form.terms) == 1 and form.leading().op == "size":
                values[form.leading().expr] = max((n - form.const) // form.terms[form.leading()], 0)
    for size in needed:
        if size not in values:
            raise LayoutError(
                f"the size `{size}` cannot be read off the input's shape; "
                f"pass sizes={{{size.leaf!r}: ...}}, or --size {size}=... on the command line"
            )
    if any(
        ex.eq(with_values(e, values), n) != ex.TRUE for e, n in zip(declared, actual, strict=True)
    ):
        raise mismatch
    return values
