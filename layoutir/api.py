"""The public functions. Those that need TVM import it only when they are called."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias, overload

from layoutir.aliases import Condition, PrimFunc
from layoutir.arith.expr.convert import comes_from
from layoutir.arith.solvers.search import Budget
from layoutir.eager.relayouts import relayout
from layoutir.errors import LayoutError
from layoutir.ir.chain import Chain, check_chain, inputs_of
from layoutir.runtime.kernel import Kernel
from layoutir.simplify.minimize import minimizer
from layoutir.simplify.prove import prover
from layoutir.simplify.prove.coverage import AllowZero
from layoutir.simplify.prove.prover import prove_parts
from layoutir.simplify.prove.verdict import Verdict
from layoutir.targets.registry import target_named

__all__ = ["compile", "lift", "lower", "minimize", "prove_equivalent", "prove_identity", "relayout"]

Provable: TypeAlias = Chain | PrimFunc | tuple[Chain, ...]
"""A tuple stands for a program with several results."""


def lift(prim_func: PrimFunc) -> Chain:
    """The chain that `prim_func` computes, if it only moves data into one buffer.

    >>> lift(lower(Chain((2, 3)).transpose())).output_shape
    (3, 2)
    """
    from layoutir.tir.analyze.lifting import lift_function

    return lift_function(prim_func)


def _as_chain(value: Any) -> Any:
    return lift(value) if comes_from(value, "tvm") else value


def _as_pair(a: Any, b: Any) -> tuple[Any, Any]:
    """A function's parameters are told by their places, and a chain's are its `inputs`."""
    is_function = [comes_from(x, "tvm") for x in (a, b)]
    if not any(is_function) or not all(
        comes_from(x, "tvm") or isinstance(x, Chain) for x in (a, b)
    ):
        return _as_chain(a), _as_chain(b)
    from layoutir.tir.analyze.lifting import Lifted, lift_with_tensors, pairs_by_place

    left, right = (
        lift_with_tensors(x) if lifts else Lifted(x, tuple(inputs_of([x])))
        for x, lifts in zip((a, b), is_function, strict=True)
    )
    if not pairs_by_place([left, right]):
        return left.alone, right.alone
    if len(left.tensors) != len(right.tensors):
        counts = f"{len(left.tensors)} and {len(right.tensors)}"
        raise LayoutError(f"the two take {counts} tensors; use `lift`, and name the inputs alike")
    pairs = zip(left.tensors, right.tensors, strict=True)
    return left.chain, right.chain.with_inputs({y.name: y.named(x.name) for x, y in pairs})


def prove_identity(
    chain: Provable,
    when: Condition | None = None,
    allow_zero: AllowZero = False,
    *,
    budget: int | Budget | None = None,
) -> Verdict:
    """Decide whether a `chain` or `PrimFunc` gives back its input, at sizes that meet `when`.

    A size is at least 1, unless `allow_zero` is True or lists it, or `when` says as `p >= 0` does.
    `budget` limits the solvers' work; past it the verdict is "unknown".

    >>> chain = Chain(("n",)).pad([(0, "p")])[:"-p"]
    >>> prove_identity(chain).status, prove_identity(chain, allow_zero=["p"]).status
    ('proved', 'refuted')
    """
    if comes_from(chain, "tvm"):
        from layoutir.tir.analyze.lifting import lift_with_tensors

        function = lift_with_tensors(chain)
        if function.chain.inputs[1:]:
            return prove_parts([function.chain], function.tensors, when, allow_zero, budget, True)
        chain = function.alone
    return prover.prove_identity(chain, when, allow_zero, budget=budget)


def prove_equivalent(
    a: Provable,
    b: Provable,
    when: Condition | None = None,
    allow_zero: AllowZero = False,
    *,
    budget: int | Budget | None = None,
) -> Verdict:
    """Decide whether `a` and `b` give the same, with `undef` in the same cells.

    Each is a chain, a `PrimFunc` or a tuple of chains. `when`, `allow_zero` and `budget` are as in
    `prove_identity`.

    >>> x = Chain(("n",))
    >>> prove_equivalent(x.flip(), x[::-1]).status
    'proved'
    """
    return prover.prove_equivalent(*_as_pair(a, b), when, allow_zero, budget=budget)


@overload
def minimize(
    chain: tuple[Chain, ...], when: Condition | None = None, *, budget: int | Budget | None = None
) -> tuple[Chain, ...]: ...


@overload
def minimize(
    chain: Chain | PrimFunc, when: Condition | None = None, *, budget: int | Budget | None = None
) -> Chain: ...


def minimize(
    chain: Provable, when: Condition | None = None, *, budget: int | Budget | None = None
) -> Chain | tuple[Chain, ...]:
    """The shortest `Chain` found that equals a `chain` or `PrimFunc`; no ops for an identity.

    A tuple gives a tuple. An input that no cell comes from may be dropped. The result holds at the
    sizes that meet `when`. `budget` limits the solvers' work.

    >>> [op.name for op in minimize(Chain((4,)).pad([(1, 0)]).pad([(1, 2)])).ops]
    ['pad']
    """
    if isinstance(chain, tuple):
        return tuple(minimize(part, when, budget=budget) for part in chain)
    return minimizer.minimize(_as_chain(chain), when, budget=budget)


def lower(chain: Chain) -> PrimFunc:
    """The whole `chain` as a schedulable `PrimFunc`: one loop nest and one block, `relayout`.

    >>> [buffer.name for buffer in lower(Chain((2, 3)).transpose()).params]
    ['x', 'relayout']
    """
    check_chain(chain, "lower")
    from layoutir.tir.emit.lowering import lower_chain

    return lower_chain(chain)


def compile(
    chain: Chain | PrimFunc | tuple[Chain, ...],
    target: str = "cpu",
    threads: int | None = None,
    verify: bool = False,
    *,
    arch: str | None = None,
    tune: bool | Mapping[str, int] = False,
    progress: bool | None = None,
) -> Kernel:
    """A kernel that runs a `chain` or `PrimFunc` in one pass. A tuple gives a tuple of results.

    The `target` is "cpu", "cuda", "hexagon" or "webgpu". `arch` names a processor: "x86-64-v3",
    "sm_90" and "v73" do. `threads` is the most that a CPU call may use; by default, all of the
    caller's cores. With `verify`, all code is built from Plans that are proved to equal the chain.
    `tune` times other CPU schedules for a few seconds, at usual sizes or at those that it gives,
    and keeps the fastest. It shows its `progress`; by default, on a terminal.

    >>> import numpy as np
    >>> compile(Chain(("n",), "int64").pad([(1, 0)], 9))(np.arange(2))
    array([9, 0, 1])
    """
    parts = [_as_chain(x) for x in (chain if isinstance(chain, tuple) and chain else [chain])]
    for part in parts:
        check_chain(part, "compile")
    tuning = {} if tune is False else {"tune": tune, "progress": progress}
    kernels = [
        target_named(target).kernel(x, verify, threads=threads, arch=arch, **tuning) for x in parts
    ]
    return target_named(target).joined(kernels) if isinstance(chain, tuple) else kernels[0]
