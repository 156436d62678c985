"""Proofs that chains cancel, and `minimize`."""

from layoutir.simplify.minimizer import minimize
from layoutir.simplify.prover import prove_equivalent, prove_identity
from layoutir.simplify.verdict import Counterexample, Verdict

__all__ = ["Counterexample", "Verdict", "minimize", "prove_equivalent", "prove_identity"]
