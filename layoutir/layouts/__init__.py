"""Named layouts: `get("nChw16c")` is the index map from the logical to the physical index."""

from layoutir.layouts.conversion import convert
from layoutir.layouts.layout import Layout
from layoutir.layouts.lookup import get, names
from layoutir.layouts.notations import swizzle

__all__ = ["Layout", "convert", "get", "names", "swizzle"]
