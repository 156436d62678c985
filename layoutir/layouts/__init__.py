"""Named layouts: `get("nChw16c")` is the index map from the logical to the physical index."""

from layoutir.layouts.conversion import convert, prove_same
from layoutir.layouts.cute import fragment
from layoutir.layouts.layout import Layout
from layoutir.layouts.lookup import get, names
from layoutir.layouts.mma import fragments
from layoutir.layouts.notations import swizzle
from layoutir.layouts.strided import to_cute, to_tvm
from layoutir.layouts.triton import linear

__all__ = [
    "Layout",
    "convert",
    "fragment",
    "fragments",
    "get",
    "linear",
    "names",
    "prove_same",
    "swizzle",
    "to_cute",
    "to_tvm",
]
