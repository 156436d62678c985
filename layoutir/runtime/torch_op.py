"""Kernels as one PyTorch op, `torch.ops.layoutir.move`. Importing this module registers it.

The op takes its chains as `.lir` text, so a saved program needs nothing else.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch

from layoutir.errors import LayoutError
from layoutir.ir.chain import Chain, inputs_of
from layoutir.ir.signature import wrong_dtype
from layoutir.runtime.arrays import torch_dtype
from layoutir.runtime.torch_gradients import Backward
from layoutir.runtime.torch_programs import Program, Values, keep, program_of, worked_out
from layoutir.simplify.minimize.batching import BATCH, batched


@torch.library.custom_op("layoutir::move", mutates_args=())
def move(arrays: list[torch.Tensor], text: str, sizes: list[int], names: str) -> list[torch.Tensor]:
    """The inputs and then the index arrays; the values of the sizes with these `names`."""
    given = dict(zip(names.split(), sizes, strict=True)) or None
    results = program_of(text).kernel._unseen(*arrays, sizes=given)
    return list(results) if isinstance(results, tuple) else [results]


@move.register_fake
def _empty_results(arrays: list[Any], text: str, sizes: list[Any], names: str) -> list[Any]:
    program = program_of(text)
    roles = program.signature.input_roles
    for x, own, role in zip(arrays, inputs_of(program.chains), roles, strict=False):
        if (dtype := str(x.dtype).removeprefix("torch.")) != own.dtype:
            raise wrong_dtype(dtype, own.dtype, role)
    values = program.values([x.shape for x in arrays], sizes, names)
    return [_empty(arrays[0], worked_out(x.shape, values), x) for x in program.chains]


def _empty(like: Any, shape: Sequence[Any], chain: Chain) -> Any:
    return like.new_empty(shape, dtype=torch_dtype(chain.dtype.numpy))


def _remember(ctx: Any, inputs: Any, output: Any) -> None:
    arrays, text, sizes, names = inputs
    ctx.program, ctx.has_sizes = program_of(text), bool(sizes)
    ctx.values = ctx.program.values([x.shape for x in arrays], sizes, names)
    ctx.save_for_backward(*arrays[len(ctx.program.signature.inputs) :])


def _backward(ctx: Any, gradients: Sequence[Any]) -> Any:
    names = ctx.program.names
    tables = dict(zip(reversed(names), reversed(ctx.saved_tensors), strict=False))
    backward = Backward(partial(_run, _dispatch, ctx.program, ctx.values), ctx.values, tables)
    for chain, g in zip(ctx.program.chains, gradients, strict=True):
        backward.add(chain, g)
    # PyTorch takes an empty list for one of tensors.
    return list(map(backward.sums.get, names)), None, None if ctx.has_sizes else [], None


move.register_autograd(_backward, setup_context=_remember)


class _Transformed(torch.autograd.Function):
    """`torch.func.grad` and its kin do not take an op's own backward pass."""

    generate_vmap_rule = True

    @staticmethod
    def forward(text: str, sizes: Sequence[Any], names: str, *arrays: Any) -> Any:
        return tuple(move(list(arrays), text, list(sizes), names))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        _remember(ctx, (inputs[3:], *inputs[:3]), output)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return None, None, None, *_backward(ctx, gradients)[0]


def _dispatch(arrays: list[Any], text: str, sizes: list[Any], names: str) -> list[Any]:
    if not torch.compiler.is_dynamo_compiling() and torch._C._are_functorch_transforms_active():
        return list(_Transformed.apply(text, sizes, names, *arrays))  # type: ignore[no-untyped-call]
    return list(move(arrays, text, sizes, names))


def _run(op: Any, program: Program, values: Values, chain: Chain, arrays: Sequence[Any]) -> Any:
    sizes, names = [values[x] for x in chain.sizes], " ".join(map(str, chain.sizes))
    return op(list(arrays), keep(program.like(chain)), sizes, names)[0]


@move.register_vmap
def _for_each(
    info: Any, dims: Any, arrays: list[Any], text: str, sizes: list[Any], names: str
) -> Any:
    program, count = program_of(text), info.batch_size
    stacks = {
        name: x.expand(count, *x.shape) if axis is None else x.movedim(axis, 0)
        for name, x, axis in zip(program.names, arrays, dims[0], strict=True)
    }
    values = program.values([x.shape[1:] for x in stacks.values()], sizes, names)

    def result(chain: Chain) -> Any:
        own = [stacks[name] for name in (*chain.inputs, *(g.name for g in chain.indices))]
        if whole := batched(chain):
            return _run(move, program, {**values, BATCH: count}, whole, own)
        each = [_run(move, program, values, chain, [x[k] for x in own]) for k in range(count)]
        shape = (0, *worked_out(chain.shape, values))
        return torch.stack(each) if each else _empty(own[0], shape, chain)

    return list(map(result, program.chains)), [0] * len(program.chains)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _introduce(kernel: Any) -> bool:
    """Dynamo runs this as it is. It then guards on the text that this leaves on the kernel."""
    if "_op_text" not in vars(kernel):
        header = f"# {kernel.target} {getattr(kernel.parts[0], 'threads', None) or 0}"
        kernel._op_program = program = Program(tuple(x.chain for x in kernel.parts), header)
        vars(program)["kernel"], kernel._op_text = kernel, program.text
    keep(kernel._op_program)
    return True


def call(kernel: Any, arrays: Sequence[Any], outs: Any, sizes: Mapping[str, Any]) -> list[Any]:
    """A result for each of the kernel's parts, in its array of `outs` unless that is None."""
    _introduce(kernel)
    tensors = [x if isinstance(x, torch.Tensor) else torch.as_tensor(x) for x in arrays]
    results = _dispatch(tensors, kernel._op_text, list(sizes.values()), " ".join(sizes))
    if outs is None:
        return results
    # `copy_` would broadcast and cast, where a plain call refuses.
    if [(x.shape, x.dtype) for x in outs] != [(y.shape, y.dtype) for y in results]:
        raise LayoutError("`out` must have the shape and the dtype of the result")
    return [x.copy_(y) for x, y in zip(outs, results, strict=True)]
