"""Match a chain's symbolic sizes and dtype to a real array."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr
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
        raise LayoutError(
            f"{role} has dtype {x.dtype}, but the chain's is {dtype}; "
            f"convert it with astype({dtype!r}), or build the chain for its dtype"
        )


def bind_sizes(
    declared: Shape, actual: Sequence[int], needed: Sequence[Expr], sizes: Mapping[str, int] | None
) -> dict[Expr, int]:
    """Values for `needed`: those in `sizes`, and those that the input's shape determines."""
    values = size_values(sizes)
    for size in values:
        if size not in needed:
            known = ", ".join(map(str, needed)) or "none"
            raise LayoutError(f"the chain has no size `{size}`; its sizes are: {known}")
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
