"""From the effects of a function that only moves data to a `Chain`, one buffer at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple

from tvm import IRModule, s_tir, tirx

from layoutir.arith import expr as ex
from layoutir.arith.expr import FALSE, TRUE, Expr
from layoutir.arith.normal.conditions import assume, normal_test, simplify_condition
from layoutir.arith.sizes import Shape
from layoutir.arith.solvers.domain import Domain
from layoutir.arith.solvers.search import find
from layoutir.errors import LayoutError, LiftError, UndecidedError
from layoutir.ir.access import Read, at, cells_of
from layoutir.ir.chain import UNNAMED, Chain
from layoutir.ir.dtypes import tvm_dtype
from layoutir.ir.maps.inversion import indicator
from layoutir.ir.maps.reached_cells import image, reached_cells
from layoutir.ir.promises import Assumption
from layoutir.ir.region import Region
from layoutir.ir.values import Constant, Value, undef
from layoutir.simplify.minimize.recognition import Stage, plain_ops, with_known_promises
from layoutir.simplify.prove.simplest_access import simplest_access
from layoutir.tir.analyze import effects as fx
from layoutir.tir.analyze.effects import (
    Apply,
    Choice,
    Effect,
    Load,
    Model,
    Subscripts,
    Tensor,
    Term,
)
from layoutir.tir.analyze.lift_checks import (
    check_movement,
    check_order,
    refuse,
    rule_out,
    sizes_in_bounds,
)
from layoutir.tir.analyze.lift_joins import GuardedSource, joined, with_promises
from layoutir.tir.analyze.reading import read_function


def to_function(value: Any) -> Any:
    """A `PrimFunc`, or the only one in a module or a schedule; None for anything else."""
    module = value.mod if isinstance(value, s_tir.Schedule) else value
    if isinstance(module, IRModule):
        functions = [f for f in module.functions.values() if isinstance(f, tirx.PrimFunc)]
        if len(functions) != 1:
            raise LayoutError(
                f'the module has {len(functions)} functions; pass one, as mod["main"]'
            )
        return functions[0]
    return value if isinstance(value, tirx.PrimFunc) else None


class Lifted(NamedTuple):
    """The inputs are named after the function's parameters."""

    chain: Chain
    tensors: tuple[Chain, ...]
    """Those parameters in order, whether they are read or not."""

    @property
    def alone(self) -> Chain:
        """With the usual name for its input, if it has only one."""
        return self.chain if self.chain.inputs[1:] else self.chain.named(UNNAMED)


def pairs_by_place(functions: Sequence[Lifted]) -> bool:
    """Whether a claim must say which parameter is which. Otherwise each reads its one input."""
    signatures = {tuple(x.input_shape for x in f.tensors) for f in functions}
    return any(f.chain.inputs[1:] for f in functions) or len(signatures) == 1 < len(functions)


def lift_function(value: Any) -> Chain:
    return lift_with_tensors(value).alone


def lift_with_tensors(value: Any) -> Lifted:
    function = to_function(value)
    if function is None:
        raise LayoutError(f"lift takes a PrimFunc, not {type(value).__name__}")
    model = read_function(function, scalars_are_sizes=True)
    for wrap in model.wraps:
        raise LiftError(
            f"cannot lift the function: {wrap}; use int64, or bound the sizes with T.assume"
        )
    for reason, *_ in model.escapes:
        raise LiftError(f"cannot lift the function: {reason}")
    outputs = [tensor for tensor in model.params if model.stores_to(tensor)]
    others = [tensor for tensor in model.params if tensor not in outputs]
    inputs = [tensor for tensor in others if model.readers_of(tensor)] or others[:1]
    for effect in model.effects:
        check_movement(effect)
    if not inputs:
        raise LiftError("cannot lift the function: a chain has an input, and it has none")
    if len(outputs) != 1:
        places = ", ".join(dict.fromkeys(e.place for t in outputs for e in model.stores_to(t)))
        names = ", ".join(f"`{tensor.name}`" for tensor in outputs)
        has = f"{names}, in {places}" if outputs else "none"
        raise LiftError(f"cannot lift the function: a chain has one output, and it has {has}")
    if len({tensor.dtype for tensor in inputs}) > 1:
        dtypes = ", ".join(f"`{tensor.name}` is {tensor.dtype}" for tensor in inputs)
        raise LiftError(f"cannot lift the function: a chain has one dtype, but {dtypes}")
    tensors = _named([tensor for tensor in others if tensor.dtype == inputs[0].dtype])
    by_blocks = read_function(function, scalars_are_sizes=True, by_blocks=True)
    starts = {tensor: tensors[tensor] for tensor in inputs}
    chain = _lifted(model, by_blocks, model.effects, starts, outputs[0])
    return Lifted(chain, tuple(tensors.values()))


def _named(tensors: Sequence[Tensor]) -> dict[Tensor, Chain]:
    names = [tensor.name for tensor in tensors]
    if len(set(names)) < len(names) or not all(map(ex.is_name, names)):
        names = [f"{UNNAMED}{number}" for number in range(len(names))]
    pairs = zip(tensors, names, strict=True)
    return {x: Chain(x.shape, tvm_dtype(x.dtype), name) for x, name in pairs}


def lift_effects(
    model: Model,
    by_blocks: Model,
    effects: Sequence[Effect],
    source: Tensor,
    target: Tensor,
    known: Sequence[Assumption] = (),
) -> Chain:
    """What these effects leave in `target`, given what is `known` of `source`."""
    start = Chain(source.shape, tvm_dtype(source.dtype)).extended(known)
    return _lifted(model, by_blocks, effects, {source: start}, target)


def _lifted(
    model: Model,
    by_blocks: Model,
    effects: Sequence[Effect],
    inputs: Mapping[Tensor, Chain],
    target: Tensor,
) -> Chain:
    effects = [e for e in effects if e.target is not None]
    stores = [effect for effect in effects if effect.kind == "store"]
    given = ex.all_of([model.given, *(sizes_in_bounds(effect) for effect in stores)])
    effects = [replace(effect, given=given) for effect in effects]
    check_order([effect for effect in effects if effect.kind != "unneeded"], model)
    starts = {x: c.start.restricted_to(given).extended(c.steps) for x, c in inputs.items()}
    lifter = _Lifter(starts, given)
    for effect in effects:
        try:
            lifter.run(_on_block_variables(effect, model, by_blocks))
        except UndecidedError as error:
            refuse(effect, str(error))
    unwritten = find(ex.negate(lifter.content(target).written), cells_of(target.shape, given))
    # What nothing wrote in a temporary is junk, but in a parameter it is the caller's data.
    if target.is_param and not unwritten.is_empty:
        cell = unwritten.point and [unwritten.point[axis] for axis in model.cells(target).axes]
        refuse(
            [effect for effect in stores if effect.stores_to(target)][-1],
            f"`{target.name}{cell or ''}` may never be written; store a value there, or T.undef",
        )
    chain = lifter.chain_of(target)
    if len(starts) > 1:
        promised = {start.name: lifter.chain_of(x) for x, start in starts.items()}
        return with_promises(chain, promised)
    ((source, start),) = starts.items()
    stated = [a for a in lifter.chain_of(source).steps if a not in chain.steps]
    return with_known_promises(
        start.extended(stated).extended(chain.steps[len(start.steps) :]) if stated else chain
    )


def _formulas(effect: Effect) -> Iterator[Expr]:
    for term, guard in (*fx.parts(effect.value), (effect.target, effect.guard)):
        yield guard
        yield from (term.index or ()) if isinstance(term, Load) else ()


def _on_block_variables(effect: Effect, model: Model, by_blocks: Model) -> Effect:
    """The same effect, free of the splits and fuses of the loops around its block if possible."""
    block, own, others = effect.block, by_blocks.under(effect.path), model.under(effect.path)
    if block is None or not block.bindings or len(own) != 1 or len(others) != 1:
        return effect
    plain, count = replace(own[0], given=effect.given), len(block.bindings)
    variables = Domain(plain.domain.axes[:count], plain.domain.extents[:count], effect.given)
    loops = replace(block.domain, given=effect.given)
    named = set(ex.variables(*_formulas(plain), kind="index"))
    from_zero = all(getattr(v.dom.min, "value", None) == 0 for v in block.node.block.iter_vars)
    if not (from_zero and named <= set(plain.domain.axes)) or ex.variables(
        *variables.extents, kind="index"
    ):
        return effect
    inside = ex.all_of(
        ex.within(x, 0, n) for x, n in zip(block.bindings, variables.extents, strict=True)
    )
    if not find(ex.all_of([block.guard, ex.negate(inside)]), loops).is_empty:
        return effect
    cells = cells_of(variables.extents, effect.given)
    reached = ex.substitute(
        reached_cells(block.bindings, block.guard, loops, cells), at(variables.axes)
    )
    return replace(plain, guard=ex.all_of([plain.guard, reached]))


@dataclass
class _Content:
    """A buffer's cells, latest piece first. `chain` gives the same, once it has been asked for."""

    written: Expr = FALSE
    pieces: list[GuardedSource] = field(default_factory=list)
    chain: Chain | None = None


class _Lifter:
    def __init__(self, starts: Mapping[Tensor, Chain], given: Expr) -> None:
        self._source, self._given = next(iter(starts)), given
        self._dtype, self._inputs = (
            starts[self._source].dtype,
            {c.name: x for x, c in starts.items()},
        )
        self._contents = {
            x: _Content(TRUE, [(TRUE, (start, cells_of(x.shape).axes))], start)
            for x, start in starts.items()
        }

    def content(self, tensor: Tensor) -> _Content:
        return self._contents.setdefault(tensor, _Content())

    def run(self, effect: Effect) -> None:
        assert effect.target is not None
        tensor, index = effect.target.tensor, effect.target.index
        content, cells = self.content(tensor), cells_of(tensor.shape, self._given)
        if effect.kind == "assume" and (
            index is None or not effect.is_exact or content.written == FALSE
        ):
            return
        assert index is not None
        if tensor.dtype != self._source.dtype:
            refuse(
                effect,
                f"`{tensor.name}` is {tensor.dtype}, but the input is {self._source.dtype}",
            )
        for load, when in effect.reads() if effect.kind == "store" else ():
            stored = ex.substitute(self.content(load.tensor).written, at(load.index or ()))
            fresh = ex.all_of([effect.guard, when, ex.negate(stored)])
            rule_out(
                effect,
                fresh,
                effect.domain,
                f"it reads a cell of `{load.tensor.name}` that nothing wrote",
            )
        pieces: list[GuardedSource] = []
        for when, leaf in fx.arms(effect.value):
            pieces += self._piece(effect, when, leaf, cells)
        if isinstance(effect.value, Constant) and effect.kind == "assume":
            promises = [
                Assumption(Region(tensor.shape, where), effect.value) for where, _ in pieces
            ]
            content.chain = self.chain_of(tensor).extended(promises)
            return
        reached = ex.any_of(where for where, _ in pieces)
        if find(ex.negate(reached), cells).is_empty:
            self._contents[tensor] = _Content(TRUE, pieces)
        else:
            older = content.pieces if effect.kind == "store" else []
            pieces = pieces + older if effect.kind == "store" else content.pieces + pieces
            self._contents[tensor] = _Content(ex.any_of([content.written, reached]), pieces)

    def _piece(self, effect: Effect, when: Expr, leaf: Term, cells: Domain) -> list[GuardedSource]:
        assert effect.target is not None and effect.target.index is not None
        index, name = effect.target.index, effect.target.tensor.name
        if find(ex.all_of([effect.guard, when]), effect.domain).is_empty:
            return []
        found = image(index, effect.guard, effect.domain, cells)
        if isinstance(effect.value, Constant) or effect.value is undef:
            return [(found.cells, effect.value)]
        idle = set(effect.domain.axes) - set(ex.variables(effect.guard, *index))
        repeats = [axis for axis, n in effect.domain.items() if axis in idle and n != 1]
        if found.iteration is None or set(repeats) & set(ex.variables(*_formulas(effect))):
            refuse(effect, f"it may store different values in one cell of `{name}`")
        table = dict(zip(effect.domain.axes, found.iteration, strict=True))
        where = ex.all_of([found.cells, ex.substitute(when, table)])
        if isinstance(leaf, Load):
            return [
                (where, (self.chain_of(leaf.tensor), ex.substitute_all(leaf.index or (), table)))
            ]
        assert not isinstance(leaf, Choice | Apply)
        return [(where, leaf)]

    def chain_of(self, tensor: Tensor) -> Chain:
        content = self.content(tensor)
        if content.chain is None:
            content.chain = self._chain(tensor.shape, [*content.pieces, (TRUE, undef)])
        return content.chain

    def _chain(self, shape: Shape, pieces: Sequence[GuardedSource]) -> Chain:
        cells = cells_of(shape, self._given)
        pieces = _exclusive(pieces, cells)
        chains = list(dict.fromkeys(x[0] for _, x in pieces if isinstance(x, tuple)))
        names = {name for chain in chains for name in chain.inputs}
        if chains[1:] and (len(names) > 1 or any(chain.operands for chain in chains)):
            return joined(shape, pieces, cells, self._chain)
        source = self._inputs[chains[0].name] if chains else self._source
        base = chains[0] if len(chains) == 1 else self.chain_of(source)
        if len(chains) > 1:
            base = base.extended(a for chain in chains for a in chain.assumptions)
            pieces = _exclusive(
                [part for piece in pieces for part in _from_input(piece, base)], cells
            )
        fills: dict[Value, Expr] = {}
        for where, held in pieces:
            if not isinstance(held, tuple):
                fills[held] = ex.any_of([fills.get(held, FALSE), where])
        reads = [(where, held[1]) for where, held in pieces if isinstance(held, tuple)]
        index = _one_index(reads, base.output_shape, cells)
        guards = tuple(
            (simplify_condition(cells.scope(), where), value) for value, where in fills.items()
        )
        stage = Stage(base.output_shape, shape, index, guards, self._given)
        return base.extended(plain_ops(stage, self._dtype))


def _exclusive(pieces: Sequence[GuardedSource], cells: Domain) -> list[GuardedSource]:
    """Each piece on just the cells that no earlier one has, and none that is left empty."""
    kept, free = list[GuardedSource](), TRUE
    for where, held in pieces:
        own = normal_test(cells.scope(), ex.all_of([free, where])).to_expr()
        if not find(own, cells).is_empty:
            kept.append((own, held))
            free = ex.all_of([free, ex.negate(where)])
    return kept


def _from_input(piece: GuardedSource, start: Chain) -> Iterator[GuardedSource]:
    where, held = piece
    if not isinstance(held, tuple):
        yield piece
        return
    for case in (case.substituted(at(held[1])) for case in simplest_access(held[0]).cases):
        result = (start, case.result.index) if isinstance(case.result, Read) else case.result
        yield ex.all_of([where, case.guard]), result


def _one_index(reads: Sequence[tuple[Expr, Subscripts]], shape: Shape, cells: Domain) -> Subscripts:
    """One formula for each axis of `shape` that agrees with every read where it applies."""
    scope, result = cells.scope(), []
    assume(scope, normal_test(scope, ex.any_of(where for where, _ in reads) if reads else TRUE))
    for k, n in enumerate(shape):
        options = list(dict.fromkeys(index[k] for _, index in reads)) or [ex.as_expr(0)]
        for option in (*options, *(x % n for x in options if n != 0)):
            differs = (
                ex.all_of([where, ex.compare("!=", index[k], option)]) for where, index in reads
            )
            if find(ex.any_of(differs), cells).is_empty:
                break
        else:
            # An index has no `if`, so each read is capped at 0 outside its own cells.
            capped = (
                ex.minimum(i[k], indicator(normal_test(scope, where)) * n) for where, i in reads
            )
            option = reduce(ex.maximum, capped)
        result.append(scope.simplify(option))
    return tuple(result)
