"""The public functions. Those that need TVM import it only when they are called."""

from __future__ import annotations

from typing import Any

from layoutir.eager import relayout
from layoutir.errors import LayoutError
from layoutir.ir.chain import Chain
from layoutir.simplify import minimize, prove_equivalent, prove_identity
from layoutir.simplify.prover import check_chain
from layoutir.targets.cpu.kernel import CpuKernel

__all__ = ["compile", "lower", "minimize", "prove_equivalent", "prove_identity", "relayout"]


def lower(chain: Chain) -> Any:
    """The whole chain as a schedulable `PrimFunc` with one loop nest and one block, `relayout`."""
    check_chain(chain, "lower")
    from layoutir.tir.lowering import lower_chain

    return lower_chain(chain)


def compile(
    chain: Chain, target: str = "cpu", threads: int | None = None, verify: bool = False
) -> CpuKernel:
    """A kernel that runs the whole chain in one pass over memory.

    `threads` is the most threads that a call may use; by default, every core open to the caller.
    With `verify`, each piece of code is built from a Plan that is proved to equal the chain.
    """
    check_chain(chain, "compile")
    if target != "cpu":
        raise LayoutError(f"there is no target {target!r}; the only one is 'cpu'")
    return CpuKernel(chain, threads, verify=verify)
