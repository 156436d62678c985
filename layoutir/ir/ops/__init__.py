"""The ops of a chain. Each is one small class that gives its shape, its Access and its inverse."""

from layoutir.ir.ops.base import Op
from layoutir.ir.ops.bits import Bitcast, OnBits, Xor
from layoutir.ir.ops.formulas import Fill, Reindex
from layoutir.ir.ops.gathers import Gather, Gathering, GatherND
from layoutir.ir.ops.indexing import Index
from layoutir.ir.ops.joining import Beside, Concat, Instead, Joining, UpdateSlice
from layoutir.ir.ops.padding import Crop, Pad
from layoutir.ir.ops.scatter import Scatter
from layoutir.ir.ops.slicing import Slice
from layoutir.ir.ops.transforms import InverseTransform, Transform
from layoutir.ir.ops.views import BroadcastTo, Flip, Reshape, Roll, Transpose
from layoutir.ir.ops.xla import XlaGather
from layoutir.ir.spans import Span

__all__ = [
    "Beside",
    "Bitcast",
    "BroadcastTo",
    "Concat",
    "Crop",
    "Fill",
    "Flip",
    "Gather",
    "GatherND",
    "Gathering",
    "Index",
    "Instead",
    "InverseTransform",
    "Joining",
    "OnBits",
    "Op",
    "Pad",
    "Reindex",
    "Reshape",
    "Roll",
    "Scatter",
    "Slice",
    "Span",
    "Transform",
    "Transpose",
    "UpdateSlice",
    "XlaGather",
    "Xor",
]
