"""Find a layout by its name in the catalog, or by what its name spells."""

from __future__ import annotations

import difflib
import re
from typing import Any

from layoutir.aliases import DTypeLike, ShapeLike
from layoutir.arith import expr as ex
from layoutir.arith.sizes import Shape, to_shape
from layoutir.errors import LayoutError, ParseError
from layoutir.ir.dtypes import DType
from layoutir.ir.maps.index_map import IndexMap, by_name, is_layout_object
from layoutir.layouts.catalog import CATALOG, VENDORS, CatalogEntry
from layoutir.layouts.cute import from_cute, is_cute
from layoutir.layouts.layout import Layout
from layoutir.layouts.mlir import from_mlir, is_mlir
from layoutir.layouts.mma import fragment_named, fragments
from layoutir.layouts.notations import from_tag
from layoutir.layouts.packed_formats import FORMATS, PROJECTS
from layoutir.layouts.triton import from_linear, is_linear
from layoutir.layouts.tvm_layouts import from_tvm_layout, is_tvm_layout
from layoutir.layouts.xla import from_xla

_ENTRIES, _ORIGINS = (*CATALOG, *FORMATS), VENDORS | PROJECTS
_IN_BYTES = "CUTLASS/TMA"
_LONGEST = 4000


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
    for key in () if len(name) > _LONGEST else (_key(name), _key(re.sub(r" \(.*|;.*", "", name))):
        entry = _BY_SPELLING.get(key)
        # In a oneDNN tag the case says which axes are blocked.
        loose = _BY_LOWER_CASE.get(key.lower())
        entry = entry or (loose if loose and loose.vendor != "oneDNN" else None)
        if entry:
            return entry
    return None


def _spelt(name: str, shape: Shape | None) -> Layout:
    if len(name := name.strip()) > _LONGEST:
        raise ParseError(f"a layout's text has at most {_LONGEST} characters")
    if is_tvm_layout(name):
        return from_tvm_layout(name, shape)
    for recognises, read in ((is_linear, from_linear), (is_mlir, from_mlir), (is_cute, from_cute)):
        if recognises(name):
            return read(name)
    text = re.sub(r"^(oneDNN|TVM|XLA|dnnl_)|\s+", "", name)
    if found := fragment_named(text) or from_xla(text, shape):
        return found
    if tag := from_tag(text):
        return Layout(tag[1], text, *VENDORS[tag[0]])
    lowered = {known.lower(): known for known in (*names(), *fragments())}
    nearest = [lowered[near] for near in difflib.get_close_matches(name.lower()[:100], lowered)]
    hint = f"did you mean {' or '.join(map(repr, nearest))}?" if nearest else "see layouts.names()"
    if re.search(r"//|%|^\s*\[|^[\w\s,]+:", name):
        hint = "an index map is a lambda, such as `lambda i: [i // 8, i % 8]`"
    raise ParseError(f"no layout is named {name[:200]!r}; {hint}")


def get(name: str, dtype: DTypeLike | None = None, shape: ShapeLike | None = None) -> Layout:
    """The index map of a named layout, with or without its vendor's name in front.

    A layout in the notation of oneDNN, TVM, XLA, CuTe, Triton or MLIR is a name too.

    Ascend's blocks hold 32 bytes, so they depend on `dtype` (float16 if not given). The maps of
    ExecuTorch and ONNX hold the extent of axis 1: that of `shape`, or else the symbolic size `C`.

    >>> print(get("nChw16c"))
    lambda n, c, h, w: [n, c // 16, h, w, c % 16]
    """
    name = str(name) if is_layout_object(name) else name
    if not isinstance(name, str):
        raise LayoutError(f"a layout's name is a string such as 'nChw16c', not {name!r}")
    entry, logical = _find(name), None if shape is None else to_shape(shape)
    rank = None if logical is None else len(logical)
    if entry is None or (entry.vendor == "XLA" and rank not in (None, 2)):
        layout = _spelt(entry.name if entry else name, logical)
    else:
        about = entry.origin or _ORIGINS[entry.vendor]
        usual = {"Ascend": "float16", _IN_BYTES: "uint8"}.get(entry.vendor)
        layout = Layout(entry.index_map, entry.name, *about, entry.codes, dtype=usual)
    itemsize = DType("float16" if dtype is None else dtype).itemsize
    values: dict[ex.Expr, ex.IntLike] = {ex.size_var("C0"): 32 // itemsize}
    if logical is not None:
        if rank != layout.input_ndim:
            raise LayoutError(f"{layout.name} takes {layout.input_ndim} axes, not shape {logical}")
        values |= {ex.size_var("C"): n for n in logical[1:2]}
    return layout.with_map(layout.with_sizes(values)) if entry else layout


def placed(given: Any, shape: Any, dtype: Any = None) -> tuple[IndexMap, Shape]:
    """A map, and the logical shape: the one that is given, or else the one that it states."""
    mapping, stated = by_name(given, dtype, shape), shape
    if isinstance(mapping, Layout) and shape is None:
        stated = mapping.shape
    if stated is None:
        raise LayoutError("this map states no shape; give one")
    logical = to_shape(stated)
    mapping = mapping if isinstance(mapping, IndexMap) else IndexMap(mapping, len(logical))
    if mapping.input_ndim != len(logical):
        raise LayoutError(f"`{mapping}` takes {mapping.input_ndim} indices, not shape {logical}")
    return mapping, logical


def on_cells(mapping: IndexMap, dtype: DTypeLike) -> IndexMap:
    """The same layout on cells of `dtype`. Only the named swizzles differ: they count bytes."""
    entry, size = _find(getattr(mapping, "name", "")), DType(dtype).itemsize
    if not (isinstance(mapping, Layout) and entry and entry.vendor == _IN_BYTES and size > 1):
        return mapping
    text = re.sub(r"\bb\b", "c", re.sub(r"\b16\b", str(16 // size), entry.index_map))
    return mapping.with_map(text)
