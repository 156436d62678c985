"""Find the runs of stages that only move data, and shorten them or split them off."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from tvm import tirx

from layoutir.arith import expr as ex
from layoutir.arith.expr import TRUE
from layoutir.arith.solvers.domain import Domain
from layoutir.arith.solvers.search import find
from layoutir.errors import LayoutError, LiftError, RefusedError
from layoutir.ir.chain import Chain
from layoutir.ir.dtypes import tvm_dtype
from layoutir.ir.promises import Assumption
from layoutir.ir.region import Region
from layoutir.ir.values import Constant
from layoutir.primitives.schedule.refusals import require_followed
from layoutir.primitives.schedule.sites import Site
from layoutir.simplify.minimize.minimizer import minimize
from layoutir.simplify.minimize.recognition import known_cells
from layoutir.simplify.prove.simplest_access import simplest_access
from layoutir.tir import statements as st
from layoutir.tir.analyze.effects import Block, Effect, Load, Loop, Model, Nest, Path, Tensor
from layoutir.tir.analyze.known_values import Contents
from layoutir.tir.analyze.lift_checks import check_movement
from layoutir.tir.analyze.lifting import lift_effects
from layoutir.tir.analyze.reading import read_function
from layoutir.tir.edit import nests
from layoutir.tir.edit.nests import Writer
from layoutir.tir.edit.regions import with_true_regions
from layoutir.tir.expressions import constant_to_tvm


class Stages(NamedTuple):
    """`trailing(compute(leading(x)))` is what the whole function gave.

    >>> import layoutir as lir
    >>> from tvm import te, topi
    >>> x = te.placeholder((2, 3), name="x")
    >>> function = te.create_prim_func([x, topi.exp(topi.transpose(x))])
    >>> leading, compute, trailing = lir.primitives.hoist_layout_stages(function)
    >>> leading.output_shape, trailing.ops
    ((3, 2), ())
    """

    leading: Chain
    compute: Any
    trailing: Chain


@dataclass(frozen=True)
class Run:
    """Top-level statements that move `source` to `target`, through temporaries of their own."""

    source: Tensor
    target: Tensor
    inner: frozenset[Tensor]
    statements: tuple[Path, ...]
    chain: Chain


class _Finder:
    def __init__(self, model: Model) -> None:
        require_followed(model)
        self._model, self._by_blocks = model, read_function(model.function, by_blocks=True)
        self._depth = 1 + isinstance(model.function.body.block.body, tirx.SeqStmt)

    def _statement(self, effect: Effect) -> Path:
        return effect.path[: self._depth]

    def _touching(self, tensor: Tensor) -> list[Effect]:
        return [e for e in self._model.effects if e.target and e.target.tensor == tensor]

    def _effects(self, tensors: set[Tensor]) -> list[Effect]:
        tops = {self._statement(e) for tensor in tensors for e in self._touching(tensor)}
        return [effect for effect in self._model.effects if self._statement(effect) in tops]

    def _is_moved(self, tensor: Tensor) -> bool:
        try:
            for effect in self._effects({tensor}):
                check_movement(effect)
        except LiftError:
            return False
        return bool(self._model.stores_to(tensor))

    def runs(self) -> Iterator[Run]:
        """Each buffer's longest run, the last buffer first."""
        stored = [
            e.target.tensor for e in reversed(self._model.effects) if e.kind == "store" and e.target
        ]
        for target in filter(self._is_moved, dict.fromkeys(stored)):
            for inner in reversed(list(self._ever_longer(target))):
                with suppress(LayoutError):
                    yield self.lifted(target, inner)
                    break

    def _sources(self, made: set[Tensor]) -> set[Tensor]:
        return {
            x.tensor for e in self._effects(made) if e.kind == "store" for x, _ in e.reads()
        } - made

    def _ever_longer(self, target: Tensor) -> Iterator[set[Tensor]]:
        inner: set[Tensor] = set()
        while True:
            yield inner
            sources = [
                x for x in self._sources({target, *inner}) if not x.is_param and self._is_moved(x)
            ]
            if not sources:
                return
            inner = {*inner, max(sources, key=lambda x: self._model.stores_to(x)[-1].path)}

    def lifted(self, target: Tensor, inner: set[Tensor]) -> Run:
        model, made = self._model, {target, *inner}
        effects, sources = self._effects(made), self._sources(made)
        for effect in effects:
            check_movement(effect)
        tops = sorted({self._statement(effect) for effect in effects})
        outside = [effect for effect in model.effects if effect not in effects]
        start = min(self._statement(effect) for effect in effects if effect.kind == "store")
        if (
            len(sources) != 1
            or any(e.target and e.target.tensor not in made for e in effects)
            or any(e in outside for x in inner for e in model.readers_of(x))
            or any(e in outside and e.path < tops[-1] for e in model.readers_of(target))
            or any(e.path > start for x in sources for e in model.stores_to(x))
        ):
            raise RefusedError(f"`{target.name}` is not made from one buffer, in loops of its own")
        (source,) = sources
        chain = lift_effects(
            model, self._by_blocks, effects, source, target, self._known(source, start)
        )
        if not find(ex.negate(chain.requirement), Domain(given=model.given)).is_empty:
            raise RefusedError("these stages stay in bounds only at some sizes")
        return Run(source, target, frozenset(inner), tuple(tops), chain)

    def _known(self, tensor: Tensor, before: Path) -> list[Assumption]:
        """The constants that a buffer holds when the statement at `before` starts."""
        cells = self._model.cells(tensor)
        loops = tuple(Loop(v, n, (-1, k), True, None) for k, (v, n) in enumerate(cells.items()))
        known = Contents(self._model).constants(
            Load(tensor, cells.axes), Nest(before, loops, TRUE, cells.given)
        )
        return [Assumption(Region(tensor.shape, where), value) for value, where in known.items()]


def _without(model: Model, edits: dict[Path, Any], buffers: set[Tensor]) -> Any:
    gone = {tensor.handle for tensor in buffers}

    def change(path: Path, node: Any) -> Any:
        if path in edits or (isinstance(node, tirx.AllocBuffer) and st.handle(node.buffer) in gone):
            return edits.get(path)
        return node

    root = model.function.body
    body = st.or_nothing(st.rewritten(root.block.body, change, (st.BODY,)))
    kept = [buffer for buffer in root.block.alloc_buffers if st.handle(buffer) not in gone]
    return model.function.with_body(st.block_with(root, body=body, alloc_buffers=kept))


def _renamed(function: Any, old: Tensor, new: Any) -> Any:
    """Regions and `match_buffer` stay as they are, since the shape does."""
    return function.with_body(st.swapped(function.body, [(old.node, new)]))


def stage_of(model: Model, block: Block) -> Run:
    """The statements that write the block's output, as one chain."""
    written = {e.target.tensor for e in model.under(block.path) if e.kind == "store" and e.target}
    require_followed(model, block.path)
    if len(written) != 1:
        raise RefusedError(f"block `{block.name}` writes {len(written)} buffers, and not one")
    return _Finder(model).lifted(written.pop(), set())


def cancel(site: Site) -> Any:
    model = site.model
    done: set[Tensor] = set()
    while run := next((run for run in _Finder(model).runs() if run.target not in done), None):
        done.add(run.target)
        model = read_function(_shortened(model, run))
    return model.function


def _shortened(model: Model, run: Run) -> Any:
    short, source, target = minimize(run.chain), run.source, run.target
    edits: dict[Path, Any] = dict.fromkeys(run.statements)
    if not short.ops and not target.is_param and source.node.scope() == target.node.scope():
        return _renamed(_without(model, edits, {target, *run.inner}), target, source.node)
    stores = model.stores_to(target)
    if not run.inner and len(short.ops) >= len(run.chain.ops) and len(stores) == 1:
        return model.function
    edits = {
        path: None for path in edits if not all(e.kind == "unneeded" for e in model.under(path))
    }
    name = stores[-1].block.name if stores[-1].block else nests.block_name(model, target.name)
    write = Writer.like(model.variables, [*source.node.shape, *target.node.shape])
    edits[max(edits)] = nests.moving_nest(
        name, write, simplest_access(short), source.node, target.node
    )
    return _without(model, edits, set(run.inner))


def hoist(model: Model, source: str | None, target: str | None) -> Stages:
    whole = model.function
    outputs = [tensor for tensor in model.params if model.stores_to(tensor)]
    inputs = [tensor for tensor in model.params if tensor not in outputs]
    runs = [run for run in _Finder(model).runs() if _leads(model, run)]
    first = _chosen(inputs, source, "input", [run.source for run in runs])
    leading, function = Chain(first.shape, tvm_dtype(first.dtype)), model.function
    if run := next((run for run in runs if run.source == first), None):
        leading, function = run.chain, _without_leading(model, run)
    model = read_function(function)
    runs = [run for run in _Finder(model).runs() if _trails(model, run)]
    last = _chosen(outputs, target, "output", [run.target for run in runs])
    trailing = Chain(last.shape, tvm_dtype(last.dtype))
    if run := next((run for run in runs if run.target == last), None):
        function = _without(model, dict.fromkeys(run.statements), {run.source, *run.inner})
        trailing, function = run.chain, _exposed(function, last, run.source)
    return Stages(leading, with_true_regions(function, whole), trailing)


def _chosen(options: list[Tensor], name: str | None, role: str, preferred: list[Tensor]) -> Tensor:
    found = (
        [x for x in options if x.name == name]
        if name
        else [*(x for x in options if x in preferred), *options]
    )
    if not found:
        names = ", ".join(x.name for x in options) or "none"
        raise LayoutError(f"the function has no {role} `{name or ''}`; its {role}s are: {names}")
    return found[0]


def _leads(model: Model, run: Run) -> bool:
    """Whether the run alone reads an input. Of several such runs, the longest is listed first."""
    own = [e for path in run.statements for e in model.under(path)]
    alone = all(e in own or e.kind == "assume" for e in model.readers_of(run.source))
    return (
        run.source.is_param and alone and not (model.stores_to(run.source) or run.target.is_param)
    )


def _trails(model: Model, run: Run) -> bool:
    own = [e for path in run.statements for e in model.under(path)]
    alone = all(e in own for e in model.readers_of(run.target))
    return run.target.is_param and alone and not run.source.is_param


def _is_matched(function: Any, tensor: Tensor) -> bool:
    """Whether a tensorized block has a view of it, which relies on its alignment."""
    views = (x for block in st.found_in(function.body, st.BLOCK) for x in block.match_buffers)
    return any(view.source.source.same_as(tensor.node) for view in views)


def _exposed(function: Any, param: Tensor, temporary: Tensor) -> Any:
    """The temporary takes the parameter's place."""
    new = (
        nests.reshaped(temporary.node, temporary.node.shape)
        if _is_matched(function, temporary)
        else nests.reshaped(param.node, temporary.node.shape, temporary.name)
    )
    params = [new if p.same_as(param.node) else p for p in function.params]
    return nests.with_params(_renamed(function, temporary, new), params)


def _constant(value: Constant, _: Writer) -> Any:
    return constant_to_tvm(value, value.dtype)


def _without_leading(model: Model, run: Run) -> Any:
    """What the leading chain is known to write becomes an assumption of the rest."""
    edits: dict[Path, Any] = dict.fromkeys(run.statements)
    edits |= {e.path: None for e in model.readers_of(run.source) if e.kind == "assume"}
    function, target = _without(model, edits, {run.target, *run.inner}), run.target
    write, cells, body = (
        Writer.like(model.variables, target.node.shape),
        model.cells(target),
        function.body,
    )
    for number, (value, where) in enumerate(
        known_cells(run.chain.steps, target.shape, model.given).items()
    ):
        if not find(where, cells).is_empty:
            name = nests.block_name(model, f"{target.name}_assumptions{number or ''}")
            body = st.with_first(
                body,
                nests.assuming_nest(
                    name, write, cells, where, target.node, partial(_constant, value)
                ),
            )
    return _exposed(function.with_body(body), run.source, target)
