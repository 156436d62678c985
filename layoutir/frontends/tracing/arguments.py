"""The arguments of a traced function: their chains, their names and their library."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr
from layoutir.arith.expr.convert import to_condition
from layoutir.errors import LayoutError
from layoutir.frontends.tracing.calls import Library
from layoutir.frontends.tracing.constants import emptied
from layoutir.ir import joins
from layoutir.ir.chain import UNNAMED, Chain, inputs_of, shapes_of_inputs, signature_of
from layoutir.ir.indices import Indices

# Gives the context in which a function runs on stand-ins.
Tracing = Callable[[Any], AbstractContextManager[object]]


def _library(name: Any) -> tuple[Library, Tracing]:
    if name == "numpy":
        from layoutir.frontends.tracing import numpy_arrays, numpy_wrappers

        return numpy_arrays.NUMPY, numpy_wrappers.tracing
    if name != "torch":
        raise LayoutError(f'library is "numpy" or "torch", not {name!r}')
    try:
        from layoutir.frontends.tracing import torch_dispatch, torch_tensors
    except ModuleNotFoundError as error:
        raise LayoutError(f"tracing needs {error.name}; run `pip install torch`") from error
    return torch_tensors.TORCH, torch_dispatch.tracing


@dataclass(frozen=True)
class Arguments:
    each: tuple[Chain | Indices, ...]
    library: Library
    tracing: Tracing
    when: Expr

    @classmethod
    def of(cls, given: Sequence[Any], library: Any, when: Any) -> Arguments:
        """A shape is float32. It and a bare chain with no name are named by their place."""
        made: dict[int, Chain | Indices] = {}
        each = []
        for place, x in enumerate(given):
            name = f"{UNNAMED}{place or ''}"
            if isinstance(x, Chain):
                x = made.setdefault(id(x), x.named(name) if x.name == UNNAMED and not x.ops else x)
            elif hasattr(x, "__dlpack__"):
                raise LayoutError(
                    f"give the shape of argument {place + 1}, or a Chain, not a tensor"
                )
            each.append(x if isinstance(x, Chain | Indices) else Chain(x, name=name))
        found = cls(tuple(each), *_library(library), to_condition(when))
        if not found.tensors:
            raise LayoutError("give a shape or a Chain for each argument, as in trace(f, ('n', 4))")
        signature_of(found.tensors)
        return found

    @property
    def tensors(self) -> list[Chain]:
        return [x for x in self.each if isinstance(x, Chain)]

    @property
    def sizes(self) -> tuple[Expr, ...]:
        named = (n for x in self.each for n in (x.sizes if isinstance(x, Chain) else x.shape))
        return ex.variables(*named, self.when)

    def in_order(self, results: Sequence[Chain]) -> tuple[Chain, ...]:
        """With all the inputs, in the order of the arguments.

        A chain takes its inputs in the order of their first use, so it may have to start with an
        empty part of each.
        """
        (first, *others), shapes = results, shapes_of_inputs(self.tensors)
        if list(shapes_of_inputs(results)) == list(shapes):
            return tuple(results)
        body = first if first.ndim else first[None]
        parts = (
            emptied(x, first.dtype).reshape([0, *body.shape[1:]]) for x in inputs_of(self.tensors)
        )
        whole = joins.concat([*parts, body])
        return whole if first.ndim else whole[0], *others
