"""Let a layout flow through elementwise ops, wherever a minimum cut says that fewer bytes move.

An op that changes layout has its inputs packed and its result unpacked. That is right whatever the
cut is, and the collapse of regions then cancels those moves against their neighbours.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import networkx as nx

from layoutir.arith import expr as ex
from layoutir.arith.evaluate import evaluate
from layoutir.arith.expr import TRUE, IntLike
from layoutir.arith.sizes import product, same_shape
from layoutir.errors import LayoutError
from layoutir.ir import ops
from layoutir.ir.access import Read, axes
from layoutir.ir.chain import Chain
from layoutir.ir.values import Constant, Value, numpy_dtype, to_value, undef
from layoutir.simplify.exact import simplest_access
from layoutir.simplify.graphs.contents import result_of, scalar_of
from layoutir.simplify.graphs.graph import Graph, Move, Node, Opaque, Path, Pointwise
from layoutir.simplify.graphs.paths import Tracer, shortest, without_promises
from layoutir.simplify.prover import prove_identity

_PACKING = (ops.Pad, ops.Transform, ops.Reshape, ops.Transpose, ops.Flip, ops.Roll)
_USUAL_SIZE = 61
_MOST_LAYOUTS = 8
_AS_IT_IS, _PACKED = "as it is", "packed"


def _bytes(count: IntLike) -> int:
    root = ex.as_expr(count)
    return int(evaluate(root, dict.fromkeys(ex.variables(root), _USUAL_SIZE)))


def _copy_cost(chain: Chain) -> int:
    return 2 * _bytes(product([numpy_dtype(chain.dtype).itemsize, *chain.output_shape]))


def _zero(dtype: str) -> Value:
    return to_value(0, dtype)


@dataclass(frozen=True)
class _Layout:
    example: Chain

    def pack(self, dtype: str, value: Value) -> Chain:
        steps = (
            replace(op, pad_value=value)
            if isinstance(op, ops.Pad | ops.Transform) and op.pad_value is not None
            else op
            for op in self.example.ops
        )
        return Chain(self.example.input_shape, dtype).extended(steps)

    def unpack(self, dtype: str, padding: Constant | None) -> Chain:
        chain = self.pack(dtype, padding or _zero(dtype)).inverse()
        return chain if padding else without_promises(chain)

    def operand(self, node: Node, value: Value) -> Chain:
        """It packs an operand, and leaves it narrow along the axes where it would only repeat."""
        shape, pack = self.example.input_shape, self.pack(node.dtype, value)
        if same_shape(node.extents, shape):
            return pack
        chain = node.chain.broadcast_to(shape).then(pack)
        cases = simplest_access(chain).cases
        indices = (x for case in cases if isinstance(case.result, Read) for x in case.result.index)
        used, packed = ex.variables(*indices, *(case.guard for case in cases)), chain.output_shape
        sizes = [
            n if axis in used else 1 for axis, n in zip(axes(len(packed)), packed, strict=True)
        ]
        return chain.crop([0] * len(sizes), sizes)


@dataclass(frozen=True)
class Choice:
    layout: _Layout
    packed: frozenset[Node]
    padding: dict[Node, Value]
    """What the padding of each op, and of each operand, holds when it is packed."""
    saving: int

    @property
    def pads(self) -> bool:
        chain = self.layout.example
        return not same_shape((product(chain.input_shape),), (product(chain.output_shape),))


class _Component:
    """Elementwise ops of one shape that feed one another."""

    def __init__(
        self, graph: Graph, tracer: Tracer, nodes: Sequence[Node], exits: dict[Node, list[Chain]]
    ) -> None:
        self._graph, self._tracer, self._nodes, self._exits = graph, tracer, nodes, exits
        self._inside, self._shape = set(nodes), nodes[0].extents
        inputs = (x for node in nodes for x in node.inputs)
        self._operands = list(dict.fromkeys(x for x in inputs if x.shape and x not in self._inside))

    def _path(self, operand: Node) -> Path:
        paths = self._tracer.paths(operand)
        return (operand, operand.chain) if paths[1:] else paths[0]

    def sources(self) -> set[Node]:
        return {self._path(operand)[0] for operand in self._operands}

    def _cost(self, source: Node, chain: Chain) -> int:
        is_free = source in self._graph.constants or self._tracer.view([(source, chain)])
        return 0 if is_free else _copy_cost(chain)

    def _layouts(self) -> Iterator[_Layout]:
        packs = [
            (chain, False)
            for node in self._nodes
            for chain in self._exits.get(node, ())
            if self._cost(node, chain)
        ]
        paths = (self._path(x) for x in self._operands if same_shape(x.extents, self._shape))
        packs += [(chain, True) for source, chain in paths if self._cost(source, chain)]
        # With one move at its border, a layout could only put that move elsewhere.
        for chain, is_inverse in list(dict.fromkeys(packs))[: _MOST_LAYOUTS * (len(packs) > 1)]:
            with suppress(LayoutError):
                if layout := self._layout(chain, is_inverse):
                    yield layout

    def _layout(self, chain: Chain, is_inverse: bool) -> _Layout | None:
        budget, zero = self._tracer.budget, _zero(chain.dtype)
        assert isinstance(zero, Constant)
        for form in (without_promises(chain), shortest(chain, budget)):
            start = Chain(form.input_shape, form.dtype)
            with suppress(LayoutError):
                if is_inverse:
                    form = start.extended(op.promising(zero) for op in form.ops).inverse()
                if (
                    all(isinstance(op, _PACKING) for op in form.ops)
                    and all(getattr(op, "mode", "constant") == "constant" for op in form.ops)
                    and form.requirement == TRUE
                    and set(form.sizes) <= set(ex.variables(*self._shape))
                    and prove_identity(
                        form.then(_Layout(form).unpack(form.dtype, None)), budget=budget
                    )
                ):
                    return _Layout(form)
        return None

    def _operand_padding(self, operand: Node, layout: _Layout) -> tuple[Value, int]:
        """A value with which packing costs nothing, if there is one; and the cost."""
        (source, chain), zero = self._path(operand), _zero(operand.dtype)
        for value in (*self._tracer.values_in(source), zero, undef):
            if not self._cost(source, chain.then(layout.operand(operand, value))):
                return value, 0
        return zero, _copy_cost(layout.operand(operand, zero))

    def _cut(self, layout: _Layout) -> Choice:
        network, padding, before = nx.DiGraph(), dict[Node, Value](), 0

        def pay(start: object, end: object, cost: int) -> None:
            known = network.get_edge_data(start, end, {"capacity": 0})["capacity"]
            network.add_edge(start, end, capacity=known + cost)

        def convert(
            node: Node, users: Sequence[object], ends: Sequence[object], costs: Sequence[int]
        ) -> None:
            """Each form of a value is paid for once, however many users want it."""
            pay(ends[0], (node, _PACKED), costs[0])
            pay((node, _AS_IT_IS), ends[1], costs[1])
            network.add_edges_from(((node, _PACKED), user) for user in users if user != _AS_IT_IS)
            network.add_edges_from((user, (node, _AS_IT_IS)) for user in users)

        for operand in self._operands:
            padding[operand], packing = self._operand_padding(operand, layout)
            users = self._graph.users(operand)
            is_ours = self._inside.issuperset(users) and not self._graph.is_output(operand)
            before += (plain := self._cost(*self._path(operand)) if is_ours else 0)
            inside = [user for user in users if user in self._inside]
            convert(operand, inside, (_AS_IT_IS, _PACKED), (packing, plain))
        for node in self._nodes:
            operands = (padding.get(x) or scalar_of(x) for x in node.inputs)
            value = result_of(node, [x if isinstance(x, Constant) else None for x in operands])
            padding[node], unpack = value or undef, layout.unpack(node.dtype, value)
            costs = _copy_cost(layout.pack(node.dtype, undef)), _copy_cost(unpack)
            others = [user for user in self._graph.users(node) if not isinstance(user.op, Move)]
            wanting: list[object] = [x if x in self._inside else _AS_IT_IS for x in others]
            convert(node, wanting + [_AS_IT_IS] * self._graph.is_output(node), (node, node), costs)
            # The op also runs on the padding.
            pay(_AS_IT_IS, node, (costs[0] - costs[1]) // 2 + 1)
            twin = Node(node.name, Opaque(), (), unpack.input_shape, node.dtype)
            for chain in self._exits.get(node, ()):
                before += (plain := self._cost(node, chain))
                pay(node, _PACKED, plain)
                pay(_AS_IT_IS, node, self._cost(twin, unpack.then(chain)))
        network.add_nodes_from((_AS_IT_IS, _PACKED))
        after, (_, packed) = nx.minimum_cut(network, _AS_IT_IS, _PACKED)
        return Choice(layout, frozenset(self._inside & packed), padding, before - after)

    def choose(self) -> Choice | None:
        with suppress(LayoutError):
            best = max(map(self._cut, self._layouts()), key=lambda c: c.saving, default=None)
            return best if best and best.saving > 0 and best.packed else None
        return None


def _components(graph: Graph) -> list[list[Node]]:
    nodes = [x for x in graph.nodes if isinstance(x.op, Pointwise) and x not in graph.constants]
    links, groups = nx.Graph(), dict[int, list[Node]]()
    links.add_nodes_from(nodes)
    links.add_edges_from(
        (x, node) for node in nodes for x in node.inputs if x in links and x.shape == node.shape
    )
    numbers = {x: k for k, group in enumerate(nx.connected_components(links)) for x in group}
    for node in nodes:
        groups.setdefault(numbers[node], []).append(node)
    return list(groups.values())


def choose_layouts(graph: Graph, tracer: Tracer) -> list[Choice]:
    """For components that share no move, since two could not both count on cancelling it."""
    exits: dict[Node, list[Chain]] = {}
    for node in filter(graph.is_result, graph.nodes):
        (source, chain), *others = tracer.paths(node)
        if not others and chain not in exits.setdefault(source, []):
            exits[source].append(chain)
    choices, changed, read = [], set[Node](), set[Node]()
    for nodes in _components(graph):
        component = _Component(graph, tracer, nodes, exits)
        is_free = changed.isdisjoint(component.sources()) and read.isdisjoint(nodes)
        if is_free and (choice := component.choose()):
            choices.append(choice)
            changed.update(choice.packed)
            read.update(component.sources())
    return choices


def with_layouts(graph: Graph, choices: Sequence[Choice]) -> Graph:
    chosen = {node: choice for choice in choices for node in choice.packed}
    new, packed, order = dict[Node, Node](), dict[tuple[Node, int], Node](), list[Node]()

    def operand(node: Node, choice: Choice) -> Node:
        if not node.shape:
            return new[node]
        if (key := (node, id(choice))) not in packed:
            packed[key] = new[node].moved(choice.layout.operand(node, choice.padding[node]))
            order.append(packed[key])
        return packed[key]

    for node in graph.nodes:
        if choice := chosen.get(node):
            value = choice.padding[node]
            unpack = choice.layout.unpack(
                node.dtype, value if isinstance(value, Constant) else None
            )
            inputs = tuple(operand(x, choice) for x in node.inputs)
            packed[node, id(choice)] = inner = replace(
                node, inputs=inputs, shape=unpack.input_shape
            )
            new[node] = inner.moved(unpack)
            order.append(inner)
        else:
            new[node] = node.on(new[x] for x in node.inputs)
        order.append(new[node])
    return Graph(order, {key: new[node] for key, node in graph.outputs.items()})
