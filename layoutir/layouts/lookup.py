"""Find a layout by its name in the catalog, or by what its name spells."""

from __future__ import annotations

import difflib
import re

from layoutir.aliases import DTypeLike, ShapeLike
from layoutir.arith import expr as ex
from layoutir.arith.sizes import to_shape
from layoutir.errors import LayoutError, ParseError
from layoutir.ir.dtypes import DType
from layoutir.layouts.catalog import CATALOG, VENDORS, CatalogEntry
from layoutir.layouts.layout import Layout
from layoutir.layouts.notations import from_tag, from_tiles
from layoutir.layouts.packed_formats import FORMATS, PROJECTS

_ENTRIES, _ORIGINS = (*CATALOG, *FORMATS), VENDORS | PROJECTS


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name)


def _spellings() -> dict[str, CatalogEntry]:
    table = {}
    for entry in _ENTRIES:
        for name in (entry.name, *entry.aliases):
            for vendor in ("", entry.vendor, *entry.vendor.split("/")):
                table[_key(vendor + name)] = entry
    return table


_BY_SPELLING = _spellings()
_BY_LOWER_CASE = {key.lower(): entry for key, entry in _BY_SPELLING.items()}


def names() -> list[str]:
    """The name of every layout.

    >>> "nChw16c" in names()
    True
    """
    return [entry.name for entry in _ENTRIES]


def _find(name: str) -> CatalogEntry | None:
    # A trailing remark, as in "OIhw4i16o4i (int8 VNNI)", is not part of the name.
    for key in (_key(name), _key(re.sub(r" \(.*|;.*", "", name))):
        entry = _BY_SPELLING.get(key)
        # In a oneDNN tag the case says which axes are blocked.
        loose = _BY_LOWER_CASE.get(key.lower())
        entry = entry or (loose if loose and loose.vendor != "oneDNN" else None)
        if entry:
            return entry
    return None


def _spelt(name: str, rank: int | None) -> Layout:
    text = re.sub(r"^(oneDNN|TVM|XLA|dnnl_)|\s+", "", name.strip())
    if tiles := from_tiles(text, rank):
        return Layout(tiles, text, *VENDORS["XLA"])
    if tag := from_tag(text):
        return Layout(tag[1], text, *VENDORS[tag[0]])
    lowered = {known.lower(): known for known in names()}
    nearest = [lowered[near] for near in difflib.get_close_matches(name.lower()[:100], lowered)]
    hint = f"did you mean {' or '.join(map(repr, nearest))}?" if nearest else "see layouts.names()"
    if re.search(r"//|%|^\s*\[|^[\w\s,]+:", name):
        hint = "an index map is a lambda, such as `lambda i: [i // 8, i % 8]`"
    raise ParseError(f"no layout is named {name[:200]!r}; {hint}")


def get(name: str, dtype: DTypeLike | None = None, shape: ShapeLike | None = None) -> Layout:
    """The index map of a named layout, with or without its vendor's name in front.

    Any oneDNN tag, TVM layout string or XLA tiling is a name too.

    Ascend's blocks hold 32 bytes, so they depend on `dtype` (float16 if not given). The maps of
    ExecuTorch and ONNX hold the extent of axis 1: that of `shape`, or else the symbolic size `C`.

    >>> print(get("nChw16c"))
    lambda n, c, h, w: [n, c // 16, h, w, c % 16]
    """
    if not isinstance(name, str):
        raise LayoutError(f"a layout's name is a string such as 'nChw16c', not {name!r}")
    entry, logical = _find(name), None if shape is None else to_shape(shape)
    rank = None if logical is None else len(logical)
    if entry is None or (entry.vendor == "XLA" and rank not in (None, 2)):
        layout = _spelt(entry.name if entry else name, rank)
    else:
        layout = Layout(
            entry.index_map, entry.name, *(entry.origin or _ORIGINS[entry.vendor]), entry.codes
        )
    itemsize = DType("float16" if dtype is None else dtype).itemsize
    values: dict[ex.Expr, ex.IntLike] = {ex.size_var("C0"): 32 // itemsize}
    if logical is not None:
        if rank != layout.input_ndim:
            raise LayoutError(f"{layout.name} takes {layout.input_ndim} axes, not shape {logical}")
        values |= {ex.size_var("C"): n for n in logical[1:2]}
    return Layout(
        layout.with_sizes(values), layout.name, layout.origin, layout.padding, layout.codes
    )
