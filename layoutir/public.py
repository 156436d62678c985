"""Every name of the top-level package."""

# Inside an elementwise function, NumPy's own functions work on cells.
from numpy import ceil, clip, floor, maximum, minimum, rint, round, sqrt, trunc, where

from layoutir import layouts, webgpu
from layoutir.api import compile, lift, lower, minimize, prove_equivalent, prove_identity, relayout
from layoutir.arith.expr.tracing import ceildiv
from layoutir.diagrams import draw, explore
from layoutir.eager.gathers import getitem, xla_gather
from layoutir.eager.pointwise import cast, elementwise
from layoutir.errors import (
    IndexingError,
    IndexRangeError,
    LayoutError,
    LiftError,
    ParseError,
    PlanError,
    PromiseError,
    RefusedError,
    UndecidedError,
    ZeroSizeWarning,
)
from layoutir.frontends import compile_model
from layoutir.frontends.tracing import trace
from layoutir.ir.chain import Chain
from layoutir.ir.indices import Indices
from layoutir.ir.joins import concat, stack
from layoutir.ir.maps.index_map import IndexMap
from layoutir.ir.values import bits, undef
from layoutir.layouts.banks import WarpAccess, bank_conflicts
from layoutir.layouts.swizzles import find_swizzle
from layoutir.runtime.kernel import Kernel
from layoutir.simplify.minimize.gathers import decompose_indexing
from layoutir.simplify.minimize.padded_forms import fuse_transforms, split_transforms
from layoutir.simplify.prove.verdict import Counterexample, Verdict
from layoutir.syntax.reader import load, parse

__all__ = [
    "Chain",
    "Counterexample",
    "IndexMap",
    "IndexRangeError",
    "IndexingError",
    "Indices",
    "Kernel",
    "LayoutError",
    "LiftError",
    "ParseError",
    "PlanError",
    "PromiseError",
    "RefusedError",
    "UndecidedError",
    "Verdict",
    "WarpAccess",
    "ZeroSizeWarning",
    "bank_conflicts",
    "bits",
    "cast",
    "ceil",
    "ceildiv",
    "clip",
    "compile",
    "compile_model",
    "concat",
    "decompose_indexing",
    "draw",
    "elementwise",
    "explore",
    "find_swizzle",
    "floor",
    "fuse_transforms",
    "getitem",
    "layouts",
    "lift",
    "load",
    "lower",
    "maximum",
    "minimize",
    "minimum",
    "parse",
    "prove_equivalent",
    "prove_identity",
    "relayout",
    "rint",
    "round",
    "split_transforms",
    "sqrt",
    "stack",
    "trace",
    "trunc",
    "undef",
    "webgpu",
    "where",
    "xla_gather",
]
