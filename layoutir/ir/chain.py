"""`Chain`: an immutable list of data-movement ops. The methods that add one are in `op_methods`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar, overload, runtime_checkable

import numpy as np

from layoutir import hooks
from layoutir.aliases import DTypeLike, IndexArray, IndicesLike, ShapeLike
from layoutir.arith import expr as ex
from layoutir.arith.expr import FALSE, TRUE, Expr, IntLike
from layoutir.arith.normal.conditions import beyond_zero, simplify_condition
from layoutir.arith.normal.scope import Scope
from layoutir.arith.sizes import (
    Shape,
    divisors_are_valid,
    same_shape,
    size_values,
    to_shape,
    with_values,
)
from layoutir.arith.solvers.domain import Domain
from layoutir.arith.solvers.search import find
from layoutir.caching import cached_property
from layoutir.errors import LayoutError
from layoutir.ir import reference
from layoutir.ir.access import Access
from layoutir.ir.dtypes import DType
from layoutir.ir.indices import Indices, to_indices
from layoutir.ir.not_an_array import NotAnArray
from layoutir.ir.op_methods import OpMethods
from layoutir.ir.ops import Bitcast, OnBits, Op
from layoutir.ir.ops.formulas import at_sizes
from layoutir.ir.promises import Assumption, Step
from layoutir.ir.region import Region
from layoutir.ir.signature import Signature, check_array, placeholders_of, without_sizes

MAX_OPS = 10_000
UNNAMED = "x"

T = TypeVar("T", covariant=True)


@runtime_checkable
class Follower(Protocol[T]):
    def after(self, chain: Chain) -> T: ...


def _binding(requirement: Expr) -> Expr:
    """Less the parts that only rule out sizes of 0."""
    return ex.all_of(part for part in ex.conjuncts(requirement) if beyond_zero(part) != TRUE)


def _as_stated(condition: Expr) -> Expr:
    """As it was written, unless it is simpler for sizes from 1."""
    simpler = beyond_zero(condition)
    return condition if simpler in (TRUE, simplify_condition(Scope(), condition)) else simpler


def dtype_after(step: Step, dtype: DType) -> DType:
    """The dtype of its result, if it receives `dtype`."""
    taken = [step.source] if isinstance(step, Bitcast) else []
    taken += [chain.dtype for chain in step.operands] if isinstance(step, Op) else []
    for other in (other for other in taken if other != dtype):
        raise LayoutError(f"the chains have dtypes {dtype} and {other}; give them one, by bitcast")
    return DType(step.dtype) if isinstance(step, Bitcast) else dtype


def inputs_of(chains: Sequence[Chain]) -> list[Chain]:
    """The tensors that they take, in the order of first use. Each name must mean one tensor."""
    found: dict[str, Chain] = {}
    for tensor in (tensor for chain in chains for tensor in chain.tensors):
        first, name = found.setdefault(tensor.name, tensor), tensor.name
        if first.dtype != tensor.dtype:
            raise LayoutError(
                f"the tensor `{name}` has dtypes {first.dtype} and {tensor.dtype}; give it one"
            )
        if not same_shape(first.input_shape, tensor.input_shape):
            raise LayoutError(
                f"the tensor `{name}` has shapes {first.input_shape} and {tensor.input_shape}; "
                'give each tensor its own name, as in Chain(shape, name="a")'
            )
    return list(found.values())


def shapes_of_inputs(chains: Sequence[Chain]) -> dict[str, Shape]:
    return {tensor.name: tensor.input_shape for tensor in inputs_of(chains)}


def signature_of(chains: Sequence[Chain]) -> Signature:
    """What a call takes that gives the results of all these chains."""
    sizes = ex.variables(*(size for chain in chains for size in chain.sizes))
    signature = Signature(shapes_of_inputs(chains), [op for c in chains for op in c.ops], sizes)
    for name in (array.name for array in signature.placeholders if array.name in signature.inputs):
        raise LayoutError(f"`{name}` names a tensor and an index array; rename one")
    return signature


def check_chain(chain: Any, function: str) -> None:
    if not isinstance(chain, Chain):
        raise LayoutError(f"{function} takes a Chain, not {type(chain).__name__}")


class Chain(OpMethods, hooks.Drawn, NotAnArray):
    """Ops on an input with this `shape`, `dtype` and `name`. Printing gives `.lir` text.

    Each method returns a new chain. An extent may be a symbolic size, such as "n".

    >>> pack = Chain((25,), "float32").transform_layout(lambda i: [i // 7, (i % 7) % 8], 0)
    >>> pack.output_shape
    (4, 8)
    >>> pack.inverse().assumptions
    (the input is 0 where j == 7 or 7*i + j >= 25,)
    """

    name: str
    input_shape: Shape
    input_dtype: DType
    """The name, shape and dtype of the first input, on which the first op works."""
    output_shape: Shape
    dtype: DType
    """The result's. Only `bitcast` changes it."""
    steps: tuple[Step, ...]
    """The ops, with stated assumptions between them."""
    stated_requirement: Expr

    __iter__ = None

    def __init__(self, shape: ShapeLike, dtype: DTypeLike = "float32", name: str = UNNAMED) -> None:
        input_shape = to_shape(shape, "the input's shape")
        if not (isinstance(name, str) and ex.is_name(name)):
            raise LayoutError(f"{name!r} cannot name a tensor; use an identifier")
        self.__dict__.update(
            name=name,
            input_shape=input_shape,
            input_dtype=DType(dtype),
            output_shape=input_shape,
            dtype=DType(dtype),
            steps=(),
            stated_requirement=TRUE,
        )

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a Chain is immutable; its methods return new chains")

    def __getstate__(self) -> dict[str, Any]:
        names = ("name", "input_shape", "output_shape", "dtype", "steps", "stated_requirement")
        return {name: getattr(self, name) for name in (*names, "input_dtype")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        dtypes = {key: DType(state.get(key, state["dtype"])) for key in ("dtype", "input_dtype")}
        self.__dict__.update({"name": UNNAMED} | state | dtypes)
        if self.sizes:
            # The stored shapes may be formulas that hold only for sizes from 1.
            self.__dict__.update(self.with_steps(self.steps).__getstate__())

    @property
    def start(self) -> Chain:
        """The first input, with no ops."""
        return Chain(self.input_shape, self.input_dtype, self.name)

    def with_steps(self, steps: Iterable[Step]) -> Chain:
        """Other `steps` on the same input, under the same stated requirement.

        >>> chain = Chain((2, 3)).transpose().flip()
        >>> chain.with_steps(chain.steps[:1]) == Chain((2, 3)).transpose()
        True
        """
        return self.start.extended(steps, self.stated_requirement)

    def without_promises(self) -> Chain:
        """The same ops, with nothing assumed about any cell.

        >>> Chain((4,)).crop([0], [3], cropped_value=0).without_promises().assumptions
        ()
        """
        return self.with_steps(op.promising(None) for op in self.ops)

    def extended(self, steps: Iterable[Step], requirement: Expr = TRUE) -> Chain:
        """This chain with ready-made `steps` and a `requirement` added.

        >>> Chain((2, 3)).extended(Chain((4, 5)).transpose().steps).output_shape
        (3, 2)
        """
        shape, dtype, added = self.output_shape, self.dtype, list[Step]()
        for step in steps:
            if isinstance(step, Op):
                dtype = dtype_after(step, dtype)
                added.append(step := step.on(shape))
                shape = step.output_shape
            else:
                added.append(Assumption(Region(shape, step.region.condition), step.value))
        if len(self.steps) + len(added) > MAX_OPS:
            raise LayoutError(f"a chain holds at most {MAX_OPS} ops; split it")
        chain = Chain.__new__(Chain)
        chain.__dict__.update(
            self.__getstate__(),
            output_shape=shape,
            dtype=dtype,
            steps=(*self.steps, *added),
            stated_requirement=ex.all_of([self.stated_requirement, requirement]),
        )
        if any(isinstance(step, Op) and (step.picks or step.operands) for step in added):
            chain._check_arguments()
        return chain

    def _check_arguments(self) -> None:
        if self.op_count > MAX_OPS:
            raise LayoutError(f"a chain holds at most {MAX_OPS} ops, with its operands'; split it")
        taken = {*self.input_shapes, *(size.leaf for size in self.sizes)}
        for name in (array.name for array in self.indices if array.name in taken):
            other = "a tensor" if name in self.inputs else "a size"
            raise LayoutError(f"`{name}` names {other} and an index array; rename one")

    @cached_property
    def operands(self) -> tuple[Chain, ...]:
        """The other chains that its ops take."""
        return tuple(chain for op in self.ops for chain in op.operands)

    @cached_property
    def op_count(self) -> int:
        """With those of its operands, which count 1 more each."""
        return len(self.steps) + sum(1 + chain.op_count for chain in self.operands)

    @cached_property
    def works_on_bits(self) -> bool:
        """Whether it, or an operand, has a `bitcast` or an `xor`."""
        own = any(isinstance(op, OnBits) for op in self.ops)
        return own or any(chain.works_on_bits for chain in self.operands)

    @cached_property
    def tensors(self) -> tuple[Chain, ...]:
        """Each input as a chain with no ops, in the order of first use."""
        return tuple(inputs_of([self.start, *self.operands])) if self.operands else (self.start,)

    @cached_property
    def input_shapes(self) -> dict[str, Shape]:
        """By name, in the order of first use."""
        if not self.operands:
            return {self.name: self.input_shape}
        return {tensor.name: tensor.input_shape for tensor in self.tensors}

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the tensors that a call takes, in the order of their first use."""
        return tuple(self.input_shapes)

    def types_text(self, arrow: str) -> str:
        """The dtypes and shapes on both sides of an `arrow`. A dtype is said where it changes.

        >>> Chain((4,), "int8").bitcast("int4").types_text("->")
        'int8 (4,) -> int4 (4, 2)'
        """
        sides = (*self.tensors, self)
        *taken, given = (
            f"{x.dtype} " * (x.dtype != before) + str(x.shape)
            for x, before in zip(sides, (None, *(x.dtype for x in sides)), strict=False)
        )
        return f"{', '.join(taken)} {arrow} {given}"

    def with_inputs(self, given: Mapping[str, Chain]) -> Chain:
        """The chain with inputs replaced, all at once, by the results of chains `given` by name.

        >>> Chain((3,), name="a").flip().with_inputs({"a": Chain((5,), name="b")[:3]}).inputs
        ('b',)
        """
        first = given.get(self.name, self.start)
        fits = FALSE
        if len(first.output_shape) == len(self.input_shape):
            fits = simplify_condition(Scope(), ex.all_equal(first.output_shape, self.input_shape))
        if beyond_zero(fits) == FALSE or first.dtype != self.input_dtype:
            raise LayoutError(
                f"the first chain gives {first.dtype} of shape {first.output_shape}, "
                f"but the second takes {self.input_dtype} of shape {self.input_shape}"
            )
        steps = (
            step.with_operands(lambda x: x.with_inputs(given)) if isinstance(step, Op) else step
            for step in self.steps
        )
        return first.extended(steps, ex.all_of([_binding(fits), self.stated_requirement]))

    def named(self, name: str) -> Chain:
        """The chain with another `name` for its first input.

        >>> Chain((3,)).named("keys").inputs
        ('keys',)
        """
        if name == self.name:
            return self
        return self.with_inputs({self.name: Chain(self.input_shape, self.input_dtype, name)})

    @overload
    def then(self, other: Chain) -> Chain: ...

    @overload
    def then(self, other: Follower[T]) -> T: ...

    def then(self, other: Chain | Follower[Any]) -> Any:
        """This chain, as the first input of an `other` one or of an elementwise function.

        >>> Chain((2, 3)).transpose().then(Chain((3, 2)).reshape(6)).output_shape
        (6,)
        """
        if isinstance(other, Follower):
            return other.after(self)
        if not isinstance(other, Chain):
            raise LayoutError(f"`then` takes a Chain, not {type(other).__name__}")
        return other.with_inputs({other.name: self})

    def inverse(self) -> Chain:
        """The chain that undoes this one; an error if an op loses data.

        >>> Chain((5,)).pad([(1, 2)]).inverse().output_shape
        (5,)
        """
        undone: list[Step] = []
        for step in reversed(self.steps):
            undone += step.inverse() if isinstance(step, Op) else [step]
        back = (
            Chain(self.output_shape, self.dtype, self.name).extended(undone).restricted_like(self)
        )
        # An op may lose data at size 0 alone, as a broadcast does.
        returns = simplify_condition(Scope(), ex.all_equal(back.output_shape, self.input_shape))
        is_lost = not find(ex.negate(returns), Domain(given=self.requirement)).is_empty
        return back.restricted_to(returns) if is_lost else back

    def restricted_to(self, requirement: Expr) -> Chain:
        """This chain, stating those parts of `requirement` that it does not have already.

        >>> even = Chain(("n",)).require("n % 2 == 0")
        >>> Chain(("n",)).restricted_to(even.requirement) == even
        True
        """
        own = ex.conjuncts(self.requirement)
        return self.extended([], ex.all_of(c for c in ex.conjuncts(requirement) if c not in own))

    def restricted_like(self, other: Chain) -> Chain:
        """This chain with the requirements of an `other`, so that it can stand for that one.

        Where the other is invalid only because a size is 0, as a tile is, this one may be valid.

        >>> Chain(("n",)).restricted_like(Chain(("n",)).crop([0], [4])).requirements
        (n >= 4,)
        """
        required = other.requirement if not other.is_exact else _binding(other.requirement)
        return self.restricted_to(ex.all_of([other.stated_requirement, required]))

    @cached_property
    def ops(self) -> tuple[Op, ...]:
        return tuple(step for step in self.steps if isinstance(step, Op))

    @cached_property
    def indices(self) -> tuple[Indices, ...]:
        """The placeholders, in the order in which a call gives their arrays."""
        return placeholders_of(self.ops)

    def with_indices(self, arrays: Mapping[str, IndicesLike]) -> Chain:
        """The chain with placeholders replaced, by name, with `arrays` or other placeholders.

        >>> Chain((5,))[Indices((2,), "rows")].with_indices({"rows": [4, 0]}).indices
        ()
        """
        known, new = {array.name: array for array in self.indices}, {}
        for name, array in arrays.items():
            new[name] = to_indices(array, f"`{name}`")
            if name not in known or not same_shape(known[name].shape, new[name].shape):
                raise LayoutError(
                    f"the chain has no placeholder `{name}` of shape {new[name].shape}"
                )
        steps = [step.with_indices(new) if isinstance(step, Op) else step for step in self.steps]
        return self.with_steps(steps)

    @cached_property
    def requirement(self) -> Expr:
        """The sizes, from 0 up, at which every op is valid."""
        of_ops = (op.requirement for op in self.ops)
        return ex.all_of([self._input_exists, self.stated_requirement, *of_ops])

    @property
    def _input_exists(self) -> Expr:
        extents = [divisors_are_valid(*self.input_shape), *(ex.ge(n, 0) for n in self.input_shape)]
        return simplify_condition(Scope(), ex.all_of(extents))

    @property
    def is_exact(self) -> bool:
        """False if the chain may also be valid at sizes that do not meet its `requirement`."""
        return all(op.is_exact for op in self.ops)

    @cached_property
    def requirements(self) -> tuple[Expr, ...]:
        """The conditions under which every op is valid, for sizes from 1."""
        stated = (_as_stated(part) for part in ex.conjuncts(self.stated_requirement))
        of_ops = (beyond_zero(op.requirement) for op in self.ops)
        return ex.conjuncts(ex.all_of([beyond_zero(self._input_exists), *stated, *of_ops]))

    @cached_property
    def assumptions(self) -> tuple[Assumption, ...]:
        """What the chain's promises say about its input."""
        found: tuple[Assumption, ...] = hooks.call("chain_assumptions", self)
        return found

    @cached_property
    def access(self) -> Access:
        """The whole chain as one Access, not simplified."""
        access = Access.identity(self.output_shape)
        for op in reversed(self.ops):
            access = access.after(op.access)
        return access

    @cached_property
    def sizes(self) -> tuple[Expr, ...]:
        """The symbolic sizes that the chain names."""
        roots = [*self.input_shape, self.stated_requirement]
        for step in self.steps:
            roots += step.sizes if isinstance(step, Op) else [step.region.condition]
        return ex.variables(*roots, kind="size")

    def specialize(self, sizes: Mapping[Any, int]) -> Chain:
        """The chain at given `sizes`; an error if a requirement fails there.

        >>> Chain(("n", "m")).specialize({"n": 3}).output_shape
        (3, m)
        """
        return self.with_sizes(size_values(sizes))

    def with_sizes(self, values: Mapping[Expr, IntLike]) -> Chain:
        """The chain with size variables replaced by `values`: numbers, or formulas of other sizes.

        >>> (n,) = Chain(("n",)).sizes
        >>> Chain(("n",)).with_sizes({n: 2 * n}).output_shape
        (2*n,)
        """
        if not any(size in values for size in self.sizes):
            return self
        try:
            shape = tuple(with_values(extent, values) for extent in self.input_shape)
            chain = Chain(shape, self.input_dtype, self.name)
            (requirement,) = ex.at_sizes([self.stated_requirement], values)
            if requirement == FALSE:
                raise LayoutError(f"the chain requires {self.stated_requirement}")
            shape, steps = chain.input_shape, list[Step]()
            for step in self.steps:
                if isinstance(step, Op):
                    steps.append(op := at_sizes(step, shape, values))
                    shape = op.output_shape
                else:
                    steps.append(Assumption(step.region.with_sizes(values), step.value))
            return chain.extended(steps, requirement)
        except LayoutError as error:
            where = ", ".join(f"{size} = {value}" for size, value in values.items())
            raise type(error)(f"at {where}: {error}") from error

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.input_shapes, self.ops, self.sizes)

    def for_input(
        self,
        shape: tuple[int, ...],
        sizes: Mapping[str, int] | None = None,
        index_shapes: Sequence[tuple[int, ...]] = (),
    ) -> Chain:
        """The chain with constant sizes for an input of `shape`, and arrays of `index_shapes`.

        `sizes` gives those that the shapes do not.

        >>> Chain(("n",)).pad([(0, "p")]).for_input((5,), {"p": 3}).output_shape
        (8,)
        """
        return self.specialize(self.signature.bind(shape, index_shapes, sizes))

    def reference(
        self, x: np.ndarray, *indices: IndexArray, sizes: Mapping[str, int] | None = None
    ) -> np.ndarray:
        """Run the chain op by op in plain NumPy, into fresh memory. Promises are not checked.

        After `x`, `indices` are any further inputs and then the index arrays. `sizes` gives those
        that the shapes do not.

        >>> Chain(("n",), "int64").flip().reference(np.arange(3))
        array([2, 1, 0])
        """
        indices, sizes = without_sizes(indices, sizes)
        given, arrays = self.signature.arguments(x, indices)
        tensors = [np.asarray(t) if isinstance(t, np.generic) else t for t in given]
        for role, own, array in zip(self.signature.input_roles, self.tensors, tensors, strict=True):
            check_array(array, own.dtype, role)
        chain = self.for_input(tensors[0].shape, sizes, [g.shape for g in (*tensors[1:], *arrays)])
        chain.signature.check_ranges(arrays, {})
        if arrays:
            chain = chain.with_indices(
                {g.name: a for g, a in zip(self.indices, arrays, strict=True)}
            )
        result = chain._evaluated(dict(zip(self.inputs, tensors, strict=True)))
        is_fresh = result.flags.owndata and not any(result is tensor for tensor in tensors)
        return result if is_fresh and result.flags.c_contiguous else np.array(result, order="C")

    def _evaluated(self, tensors: Mapping[str, np.ndarray]) -> np.ndarray:
        result = np.asarray(tensors[self.name])
        for op in self.ops:
            others = (chain._evaluated(tensors) for chain in op.operands)
            result = np.asarray(reference.apply(op, result, *others))
        return result

    def _identity(self) -> tuple[Any, ...]:
        return self.name, self.input_shape, self.input_dtype, self.steps, self.stated_requirement

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Chain) and self._identity() == other._identity()

    @cached_property
    def _hash(self) -> int:
        return hash(self._identity())

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        text: str = hooks.call("print_chain", self)
        return text
