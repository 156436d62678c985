"""The backward pass of a chain. It is made of PyTorch ops, ours too, so it has one of its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from layoutir.arith.sizes import product
from layoutir.errors import LayoutError
from layoutir.ir import adjoints, ops
from layoutir.ir.chain import Chain
from layoutir.runtime.torch_programs import Values, worked_out


@dataclass
class Backward:
    run: Callable[[Chain, Sequence[Any]], Any]
    """Calls the op on a chain and its arrays."""
    values: Values
    tables: Mapping[str, Any]
    sums: dict[str, Any] = field(default_factory=dict)
    """The gradient of each input so far."""

    def add(self, chain: Chain, g: Any, pending: Chain | None = None) -> None:
        """`pending` has yet to move `g` to the gradient of the chain's result.

        All moves between two sums are one kernel.
        """
        if chain.works_on_bits:
            raise LayoutError("bitcast and xor have no gradient; detach the kernel's inputs")
        pending = pending or Chain(chain.shape, chain.dtype)
        for op in reversed(chain.ops):
            if (parts := adjoints.moved_back(op, pending)) is not None:
                pending, *others = parts
                for operand, other in zip(op.operands, others, strict=True):
                    self.add(operand, g, other)
            else:
                g, *rest = self._summed(op, self._run(pending, g))
                pending = Chain(op.input_shape, chain.dtype)
                for operand, own in zip(op.operands, rest, strict=True):
                    self.add(operand, own)
        g = self._run(pending, g)
        self.sums[chain.name] = self.sums[chain.name] + g if chain.name in self.sums else g

    def _run(self, chain: Chain, *inputs: Any) -> Any:
        arrays = [*inputs, *(self.tables[g.name] for g in chain.indices)]
        return self.run(chain, arrays) if chain.ops else inputs[0]

    def _summed(self, op: ops.Op, g: Any) -> list[Any]:
        """Move the number of each cell as the op moves the cell, and add up by those numbers."""
        if isinstance(op, ops.BroadcastTo):
            return [g.sum_to_size(worked_out(op.input_shape, self.values))]
        chain = adjoints.on_numbers(op)
        shapes = [worked_out(shape, self.values) for shape in chain.input_shapes.values()]
        # Number 0 takes the gradients of the cells that the op fills.
        counts = worked_out([1, *map(product, chain.input_shapes.values())], self.values)

        def parted(flat: Any) -> list[Any]:
            return list(map(torch.reshape, flat.split(counts)[1:], shapes))

        origins = self._run(chain, *parted(torch.arange(sum(counts), device=g.device)))
        return parted(g.new_zeros(sum(counts)).index_add(0, origins.flatten(), g.flatten()))
