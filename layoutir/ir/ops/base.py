"""What every op provides."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from layoutir.arith import expr as ex
from layoutir.arith.expr import FALSE, TRUE, Expr, IntLike
from layoutir.arith.normal.conditions import beyond_zero, simplify_condition
from layoutir.arith.normal.scope import Scope
from layoutir.arith.sizes import Shape, check_shape, divisors_are_valid, tidy_size, with_values
from layoutir.caching import cached_property
from layoutir.errors import LayoutError
from layoutir.ir.access import Access, Case, axes
from layoutir.ir.indices import Indices, Pick
from layoutir.ir.maps.index_map import IndexMap
from layoutir.ir.maps.placement import Side
from layoutir.ir.values import Constant

if TYPE_CHECKING:
    from layoutir.ir.chain import Chain


@dataclass(frozen=True)
class Op(ABC):
    """One step on a tensor of `input_shape`. The other fields are its `Chain` method's arguments.

    Constructing an op checks it: a condition that fails at every size from 1 is an error, and
    the others become its `requirement`. That, its shape and its Access all hold at size 0 too.
    """

    input_shape: Shape

    name: ClassVar[str]
    error: ClassVar[type[LayoutError]] = LayoutError

    def __post_init__(self) -> None:
        _ = self.requirement
        check_shape(self.output_shape, f"the result of {self.name}")

    @abstractmethod
    def _shape(self) -> Shape: ...

    @abstractmethod
    def _source(self, index: tuple[Expr, ...]) -> list[IntLike]:
        """The input cell that the output cell at `index` reads."""

    @abstractmethod
    def inverse(self) -> list[Op]:
        """Ops that undo this one; an error if it loses data."""

    def _conditions(self) -> Iterator[tuple[Expr, str]]:
        """What must hold for the op to be valid, each with the complaint if it does not."""
        return iter(())

    def _fills(self, index: tuple[Expr, ...]) -> list[Case]:
        return []

    def _destinations(self) -> Side | None:
        return None

    @cached_property
    def destinations(self) -> Side | None:
        """Which input cells survive and where each lands; None if one may land in many places."""
        return self._destinations()

    def _picks(self) -> list[Pick]:
        return []

    @cached_property
    def picks(self) -> tuple[Pick, ...]:
        """The op's uses of index arrays, in the order of its arguments."""
        return tuple(self._picks())

    @property
    def operands(self) -> tuple[Chain, ...]:
        """The other tensors that the op takes."""
        return ()

    def with_operands(self, change: Callable[[Chain], Chain]) -> Op:
        return self

    @property
    def index_arguments(self) -> list[Indices]:
        """The index arrays, as often as the op's call names them."""
        inner = [x for chain in self.operands for op in chain.ops for x in op.index_arguments]
        own = (x for x in _items(tuple(self.arguments().values())) if isinstance(x, Indices))
        return [*inner, *own]

    @property
    def promise(self) -> Constant | None:
        """The value that every cell which the op drops is promised to hold."""
        return None

    def promising(self, value: Constant | None) -> Op:
        """The same op with another promise or none, if it is one that can make a promise."""
        return self

    @cached_property
    def requirement(self) -> Expr:
        """The sizes at which the op is valid."""
        kept = [self._divisors_are_valid()]
        for condition, complaint in self._conditions():
            if condition != TRUE:
                kept.append(simplify_condition(Scope(), condition))
                if kept[-1] != TRUE and FALSE in (kept[-1], beyond_zero(condition)):
                    raise self.error(f"{self.name} on shape {self.input_shape}: {complaint}")
        return simplify_condition(Scope(), ex.all_of(kept))

    def _divisors_are_valid(self) -> Expr:
        return divisors_are_valid(*_exprs_in(tuple(self.arguments().values())))

    @property
    def is_exact(self) -> bool:
        """False if the op may also be valid at sizes that do not meet its requirement."""
        return True

    @cached_property
    def output_shape(self) -> Shape:
        return tuple(map(tidy_size, self._shape()))

    @cached_property
    def access(self) -> Access:
        index = axes(len(self.output_shape))
        source, fills = self._source(index), self._fills(index)
        return Access.reading(self.input_shape, self.output_shape, source, fills)

    def arguments(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self)[1:]}

    @cached_property
    def sizes(self) -> tuple[Expr, ...]:
        inner = (size for chain in self.operands for size in chain.sizes)
        return ex.variables(*inner, *_exprs_in(tuple(self.arguments().values())), kind="size")

    def on(self, input_shape: Shape, sizes: Mapping[Expr, IntLike] | None = None) -> Op:
        """The same call on another input, with `sizes` put into its arguments."""
        if input_shape == self.input_shape and not sizes:
            return self
        arguments = {name: _filled(x, sizes or {}) for name, x in self.arguments().items()}
        if self.operands:
            arguments["others"] = tuple(chain.with_sizes(sizes or {}) for chain in self.operands)
        return type(self)(input_shape, **arguments)

    def with_indices(self, arrays: Mapping[str, Indices]) -> Op:
        """The same call with placeholders replaced, by name."""
        if not self.picks:
            return self

        def replaced(item: Any) -> Any:
            return arrays.get(item.name, item) if isinstance(item, Indices) else item

        arguments = {name: _mapped(x, replaced) for name, x in self.arguments().items()}
        if self.operands:
            arguments["others"] = tuple(
                chain.with_indices({g.name: arrays.get(g.name, g) for g in chain.indices})
                for chain in self.operands
            )
        return type(self)(self.input_shape, **arguments)

    def with_constants(self, change: Callable[[Constant], Constant]) -> Op:
        """The same call with other fill values and promises."""
        arguments = self.arguments().items()
        changed: dict[str, Any] = {k: change(x) for k, x in arguments if isinstance(x, Constant)}
        return dataclasses.replace(self, **changed) if changed else self

    def _loses_data(self, fix: str) -> LayoutError:
        return LayoutError(
            f"{self.name} on shape {self.input_shape} loses data, so it has no inverse{fix}"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {"input_shape": self.input_shape, **self.arguments()}


class Permutation(Op):
    """An op that keeps every cell and adds none, so its inverse says where each lands."""

    def _destinations(self) -> Side:
        (undo,) = self.inverse()
        index = undo._source(axes(len(self.input_shape)))
        return Side(self.input_shape, TRUE, tuple(map(ex.as_expr, index)))


def _items(argument: Any) -> Iterator[Any]:
    if isinstance(argument, tuple):
        for item in argument:
            yield from _items(item)
    else:
        yield argument


def _exprs_in(argument: Any) -> Iterator[Expr]:
    for item in _items(argument):
        if isinstance(item, Expr):
            yield item
        elif isinstance(item, IndexMap):
            yield from item.sizes()
        elif isinstance(item, Indices):
            yield from _exprs_in(item.shape)


def _mapped(argument: Any, change: Callable[[Any], Any]) -> Any:
    if not isinstance(argument, tuple):
        return change(argument)
    items = [_mapped(item, change) for item in argument]
    return tuple(items) if type(argument) is tuple else type(argument)(*items)


def _filled(argument: Any, sizes: Mapping[Expr, IntLike]) -> Any:
    def filled(item: Any) -> Any:
        if isinstance(item, Expr):
            return ex.substitute(item, sizes) if ex.is_condition(item) else with_values(item, sizes)
        return item.with_sizes(sizes) if isinstance(item, IndexMap | Indices) else item

    return _mapped(argument, filled)
