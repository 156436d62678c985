"""Prove that chains of pad, crop and layout transforms cancel, and run what is left."""

from layoutir import layouts
from layoutir.api import compile, lift, lower, minimize, prove_equivalent, prove_identity, relayout
from layoutir.arith.tracing import ceildiv
from layoutir.errors import (
    LayoutError,
    LiftError,
    ParseError,
    PlanError,
    PromiseError,
    RefusedError,
    UndecidedError,
)
from layoutir.ir.chain import Chain
from layoutir.ir.index_map import IndexMap
from layoutir.ir.values import undef
from layoutir.simplify import Counterexample, Verdict, fuse_transforms, split_transforms
from layoutir.syntax.reader import load, parse

__version__ = "0.1.0"

__all__ = [
    "Chain",
    "Counterexample",
    "IndexMap",
    "LayoutError",
    "LiftError",
    "ParseError",
    "PlanError",
    "PromiseError",
    "RefusedError",
    "UndecidedError",
    "Verdict",
    "ceildiv",
    "compile",
    "fuse_transforms",
    "layouts",
    "lift",
    "load",
    "lower",
    "minimize",
    "parse",
    "prove_equivalent",
    "prove_identity",
    "relayout",
    "split_transforms",
    "undef",
]
