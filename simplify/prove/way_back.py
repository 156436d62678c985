"""The chains that give several inputs back from several results, and the proof that they do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from layoutir.arith.sizes import tidy_size
from layoutir.errors import LayoutError, UndecidedError
from layoutir.ir import ops
from layoutir.ir.chain import Chain
from layoutir.ir.values import undef
from layoutir.simplify.prove.prover import prove_equivalent


def _key(op: ops.Op) -> tuple[Any, ...] | None:
    """That which takes the same part of a tensor as the op, if it only takes a part."""
    if isinstance(op, ops.Crop):
        return tuple(slice(k, k + n) for k, n in zip(op.start_indices, op.slice_sizes, strict=True))
    if isinstance(op, ops.Slice):
        return tuple(slice(*x) if isinstance(x, ops.Span) else x for x in op.key)
    return None


class _Search:
    """Each tensor on the way is known by the chain that makes it from the inputs."""

    def __init__(self) -> None:
        self.found: dict[Chain, Chain] = {}
        self.parts: dict[Chain, list[tuple[tuple[Any, ...], Chain]]] = {}
        self.losses: list[str] = []

    def note(self, made: Chain, held: Chain) -> None:
        """That `held`, a chain on the results, gives the tensor of `made`."""
        while (made := made.start.extended(made.ops)) not in self.found:
            self.found[made] = held
            if not made.ops:
                return
            op, made = made.ops[-1], made.start.extended(made.ops[:-1])
            if isinstance(op, ops.Concat):
                lengths = [x.shape[op.axis] for x in (made, *op.others)]
                cuts = [tidy_size(sum(lengths[:k])) for k in range(1, len(lengths))]
                held, *others = held.split(cuts, op.axis)
                for pair in zip(op.others, others, strict=True):
                    self.note(*pair)
                continue
            try:
                held = held.extended(op.inverse())
            except LayoutError as error:
                if (key := _key(op)) is None:
                    self.losses.append(str(error))
                else:
                    self.parts.setdefault(made, []).append((key, held))
                return

    def join_parts(self) -> None:
        """The latest tensors go first, since each may be a part of an earlier one."""
        while self.parts:
            parts = self.parts.pop(made := max(self.parts, key=lambda x: len(x.ops)))
            whole = parts[0][1].reshape(-1)[:0].pad([(0, made.size)], undef).reshape(made.shape)
            for key, part in parts:
                whole = whole.scatter(key, part)
            self.note(made, whole)


def way_back(results: Sequence[Chain], inputs: Sequence[Chain]) -> tuple[Chain, ...]:
    """A chain for each input, on the results as `y0`, `y1` and so on. An error unless it is proved.

    The proof relies on whatever the results promise about the inputs.
    """
    search, named = _Search(), {f"y{k}": result for k, result in enumerate(results)}
    for name, result in named.items():
        search.note(result, Chain(result.shape, result.dtype, name))
    search.join_parts()
    back = []
    for tensor in inputs:
        if tensor not in search.found:
            unused = f"no result holds the tensor `{tensor.name}`, so it loses data"
            raise LayoutError(next(iter(search.losses), unused))
        back.append(search.found[tensor].without_promises())
        verdict = prove_equivalent(back[-1].with_inputs(named), tensor)
        if verdict.status == "unknown":
            raise UndecidedError(f"its way back is not proved: {verdict.headline}")
        if failure := verdict.counterexample:
            raise LayoutError(
                f"it loses data: cell {failure.index} of `{tensor.name}` does not come back"
            )
    return tuple(back)
