"""Named layouts: `get("nChw16c")` is the index map from the logical to the physical index."""

from __future__ import annotations

import difflib
import re
from typing import Any

from layoutir.arith import expr as ex
from layoutir.arith.sizes import to_shape
from layoutir.errors import LayoutError
from layoutir.ir.index_map import IndexMap
from layoutir.ir.values import dtype_name, numpy_dtype
from layoutir.layouts.catalog import CATALOG, Entry

__all__ = ["get", "names"]


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name)


def _spellings() -> dict[str, Entry]:
    table = {}
    for entry in CATALOG:
        for name in (entry.name, *entry.aliases):
            for vendor in ("", entry.vendor, *entry.vendor.split("/")):
                table[_key(vendor + name)] = entry
    return table


_BY_SPELLING = _spellings()
_BY_LOWER_CASE = {key.lower(): entry for key, entry in _BY_SPELLING.items()}


def names() -> list[str]:
    """The name of every layout."""
    return [entry.name for entry in CATALOG]


def _find(name: str) -> Entry:
    # A trailing remark, as in "OIhw4i16o4i (int8 VNNI)", is not part of the name.
    for key in (_key(name), _key(re.sub(r" \(.*|;.*", "", name))):
        entry = _BY_SPELLING.get(key)
        # In a oneDNN tag the case says which axes are blocked.
        loose = _BY_LOWER_CASE.get(key.lower())
        entry = entry or (loose if loose and loose.vendor != "oneDNN" else None)
        if entry:
            return entry
    lowered = {known.lower(): known for known in names()}
    nearest = [lowered[near] for near in difflib.get_close_matches(name.lower()[:100], lowered)]
    hint = f"did you mean {' or '.join(map(repr, nearest))}?" if nearest else "see layouts.names()"
    raise LayoutError(f"no layout is named {name!r}; {hint}")


def get(name: str, dtype: Any = None, shape: Any = None) -> IndexMap:
    """The index map of a named layout, with or without its vendor's name in front.

    Ascend's blocks hold 32 bytes, so they depend on `dtype` (float16 if not given). ExecuTorch's
    maps hold the channel count: it is read from `shape`, and is otherwise the symbolic size `C`.

    >>> get("nChw16c")
    IndexMap(lambda n, c, h, w: [n, c // 16, h, w, c % 16])
    """
    if not isinstance(name, str):
        raise LayoutError(f"a layout's name is a string such as 'nChw16c', not {name!r}")
    entry = _find(name)
    mapping = IndexMap(entry.index_map)
    itemsize = numpy_dtype(dtype_name("float16" if dtype is None else dtype)).itemsize
    values: dict[ex.Expr, ex.IntLike] = {ex.size_var("C0"): 32 // itemsize}
    if shape is not None:
        logical = to_shape(shape)
        if len(logical) != mapping.input_ndim:
            raise LayoutError(f"{entry.name} takes {mapping.input_ndim} axes, not shape {logical}")
        values[ex.size_var("C")] = logical[1]
    return mapping.with_sizes(values)
