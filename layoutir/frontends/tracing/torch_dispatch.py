"""PyTorch's dispatcher hands us each op on a stand-in, before any decomposition."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from layoutir.frontends.tracing import bitwise, constants, indexing
from layoutir.frontends.tracing.branches import UntraceableError, current
from layoutir.frontends.tracing.calls import leaves, mapped, unknown
from layoutir.frontends.tracing.tensors import Result, fresh
from layoutir.frontends.tracing.torch_ops import IN_PLACE, OPERATORS, OPS, key_of
from layoutir.frontends.tracing.torch_tensors import (
    ORDERS,
    SYMBOLIC,
    TORCH,
    StandIn,
    dtype_of,
    write,
)
from layoutir.ir.chain import Chain
from layoutir.ir.values import undef

_FILLS = {"zeros": 0, "ones": 1, "empty": undef, "full": None}
_DEEPEST = 16


@contextmanager
def tracing(function: object) -> Iterator[None]:
    # Autograd would split `reshape` and its kin by strides that a stand-in does not have.
    with torch._C._AutoDispatchBelowADInplaceOrView(), _Mode():
        yield


def _made(name: str, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """`zeros`, `new_zeros`, `zeros_like` and so on."""
    kind, rest = name.removeprefix("new_").removesuffix("_like"), list(args)
    like: Any = rest.pop(0) if kind != name else None
    shape = like.shape if name.endswith("_like") else rest.pop(0)
    value: Any = rest[0] if kind == "full" else _FILLS[kind]
    usual = torch.get_default_dtype()
    if kind == "full" and like is None:
        usual = (
            torch.int64
            if isinstance(value, torch.SymInt)
            else torch.full((), value, device="meta").dtype
        )
    dtype = dtype_of(options.get("dtype") or (usual if like is None else like.dtype))
    if (
        not constants.may_hold_cells(dtype)
        and not any(map(_is_symbolic, shape))
        and value is not undef
    ):
        return TORCH.real(np.full(shape, TORCH.plain(value)).astype(dtype.numpy))
    keeps_order = name.endswith("_like") and options.get("memory_format") != torch.contiguous_format
    is_plain = not keeps_order or (
        like.tensor.is_row_major() if isinstance(like, StandIn) else like.is_contiguous()
    )
    chain = constants.filled(TORCH.chains(shape), TORCH.chains(value), dtype)
    return TORCH.stand_in(fresh(chain, is_plain and options.get("memory_format") in ORDERS))


def _is_symbolic(value: Any) -> bool:
    return isinstance(value, (StandIn, *SYMBOLIC))


def _copied(args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    x, order = args[0], options.get("memory_format")
    if torch.device(options.get("device") or "cpu").type != "cpu":
        raise UntraceableError("this moves a tensor to another device; trace it on the CPU")
    dtype = dtype_of(options.get("dtype") or x.dtype)
    kinds = {None: Result.CLONE, torch.preserve_format: Result.CLONE, ORDERS[1]: Result.FRESH}
    return TORCH.called(kinds.get(order, Result.COPY), bitwise.converted, [x, dtype], {})


def _arange(args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    bounds = TORCH.chains([*[0] * (len(args) == 1), *args, 1][:3])
    if options.get("dtype") not in (None, torch.int64) or float in map(type, bounds):
        raise UntraceableError("a range of symbolic length must be int64")
    return TORCH.stand_in(fresh(constants.arange(*bounds)))


def _scattered(x: StandIn, dim: int, index: Any, source: Any) -> Any:
    if not isinstance(source, int | float):
        source = TORCH.called(
            Result.VIEW, Chain.getitem, [source, tuple(map(slice, index.shape))], {}
        )
    whole, array, extents = TORCH.chains((x, index, index.shape))
    return write(x, source, indexing.key_along(whole, array, dim, extents))


class _Mode(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._depth = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, options = func.overloadpacket.__name__, kwargs or {}
        is_maker = name.removeprefix("new_").removesuffix("_like") in _FILLS
        is_traced = any(map(_is_symbolic, leaves((args, options))))
        if not is_traced and not (is_maker and _makes_cells(name, args, options)):
            return func(*args, **options)
        traced = partial(self._traced, func, name, is_maker, args, options)
        is_view = any(result.alias_info for result in func._schema.returns)
        with current().step():
            if func._schema.is_mutable or (
                is_view and isinstance(args[0], StandIn) and name != "to"
            ):
                return traced()
            return TORCH.on_constants(traced, func, args, options)

    def _traced(self, func: Any, name: str, is_maker: bool, args: Any, options: Any) -> Any:
        entry = OPS.get(func.__name__) or OPS.get(name)
        if name.startswith("upsample") and not any(
            map(_is_symbolic, getattr(args[0], "shape", ()))
        ):
            # At constant sizes PyTorch's own indices serve any factor.
            entry = entry if entry and args[2] and all(k % 1 == 0 for k in args[2]) else None
        if func.__name__ == "view.dtype" and isinstance(args[0], StandIn):
            return TORCH.stand_in(args[0].tensor.as_other_dtype(dtype_of(args[1])))
        if func.namespace != "aten" or "out" in options:
            return self._decomposed(func, name, args, options)
        if is_maker:
            return _made(name, args, options)
        if name == "arange":
            return _arange(args, options)
        if name in ("copy_", "fill_", "zero_"):
            return write(args[0], args[1] if args[1:] else 0)
        if name == "index_put_" and not any(args[3:]):
            return write(args[0], args[2], key_of(args[1]))
        if name == "index_put" and not any(args[3:]):
            return write(_copied(args[:1], {}), args[2], key_of(args[1]))
        if name in ("_local_scalar_dense", "item", "is_nonzero", "nonzero", "equal"):
            raise constants.reads_values()
        if name == "div" and options == {"rounding_mode": "floor"}:
            name, options = "floor_divide", {}
        if name == "rsub" and not args[2:]:
            name, args = "sub", args[::-1]
        if name.startswith("logical_") and all(x.dtype == torch.bool for x in args):
            name = name.replace("logical", "bitwise")
        if name in OPERATORS and not options and not args[2:]:
            move = partial(bitwise.computed, OPERATORS[name], name)
            return TORCH.called(Result.COPY, move, [args], {})
        if name in IN_PLACE and not options and not args[2:]:
            move = partial(bitwise.computed, IN_PLACE[name], name)
            return write(args[0], TORCH.called(Result.COPY, move, [args], {}))
        if not any(isinstance(x, StandIn) for x in leaves((args, options))):
            if name != "expand":
                raise unknown(name)
            args = (
                TORCH.stand_in(fresh(constants.from_constant(TORCH.behind(args[0]), ""))),
                *args[1:],
            )
        if name in ("clone", "_to_copy"):
            return _copied(args, options)
        if name in ("slice_scatter", "select_scatter", "diagonal_scatter"):
            copy, view = _copied(args[:1], {}), OPS[name.removesuffix("_scatter")]
            write(TORCH.called(*view, [copy, *args[2:]], options), args[1])
            return copy
        if name in ("scatter", "scatter_") and len(args) == 4 and not options:
            return _scattered(_copied(args[:1], {}) if name == "scatter" else args[0], *args[1:])
        if entry and name not in ("cat", "stack", "where") and not isinstance(args[0], StandIn):
            raise UntraceableError(
                "this reads a tensor that is not among the arguments; pass it as one"
            )
        if entry:
            return TORCH.called(*entry, args, options)
        if name.endswith("_") and (pure := OPS.get(name[:-1])) and pure[0] is Result.COPY:
            return write(args[0], TORCH.called(*pure, args, options))
        return self._decomposed(func, name, args, options)

    def _decomposed(self, func: Any, name: str, args: Any, options: Any) -> Any:
        if {torch.Tag.pointwise, torch.Tag.reduction} & set(func.tags):
            raise constants.arithmetic(name)
        rule = None if torch.Tag.inplace_view in func.tags else decomposition_table.get(func)
        is_composite = func._can_decompose()
        rule = func.decompose if is_composite else rule or getattr(func, "impl_aten", None)
        if (
            rule is None
            or self._depth > _DEEPEST
            or (torch.Tag.nondeterministic_seeded in func.tags and not is_composite)
        ):
            raise unknown(name)
        self._depth += 1
        try:
            with self:
                y = rule(*args, **options)
        except UntraceableError as error:
            raise UntraceableError(f"in `{name}`, {error}") if self._depth == 1 else error from None
        finally:
            self._depth -= 1
        if is_composite or any(result.alias_info for result in func._schema.returns):
            return y
        # A decomposition may give a view, where the op itself gives a copy.
        return mapped(
            y,
            lambda x: (
                TORCH.called(Result.COPY, lambda c: c, [x], {}) if isinstance(x, StandIn) else x
            ),
        )


def _makes_cells(name: str, args: Sequence[Any], options: Mapping[str, Any]) -> bool:
    """Whether a new tensor may have the arguments' dtype, so that cells may be written into it."""
    like = args[0].dtype if isinstance(args[0], torch.Tensor) else torch.get_default_dtype()
    is_here = torch.device(options.get("device") or "cpu").type == "cpu"
    dtype = str(options.get("dtype") or like).removeprefix("torch.")
    return is_here and (name == "full" or constants.may_hold_cells(dtype))
