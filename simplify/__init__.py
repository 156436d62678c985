"""Proofs that chains cancel, and `minimize`."""

from layoutir.simplify.forms import fuse_transforms, split_transforms
from layoutir.simplify.gathers import decompose_indexing
from layoutir.simplify.minimizer import minimize
from layoutir.simplify.prover import prove_equivalent, prove_identity
from layoutir.simplify.verdict import Counterexample, Verdict

__all__ = [
    "Counterexample",
    "Verdict",
    "decompose_indexing",
    "fuse_transforms",
    "minimize",
    "prove_equivalent",
    "prove_identity",
    "split_transforms",
]
