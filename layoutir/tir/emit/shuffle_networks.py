"""A shuffle network as TIR."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from layoutir.arith.expr import IntLike
from layoutir.plan.shuffles import Literal, Network, Splice, VectorLoad
from layoutir.plan.tiles import Tile
from layoutir.tir.emit.builder import FunctionBuilder
from layoutir.tir.emit.splices import spliced


class NetworkWriter:
    """Values are made when they are first asked for, so that few registers are live at once."""

    def __init__(
        self,
        f: FunctionBuilder,
        network: Network,
        memory: Any,
        source: IntLike,
        tile: Tile,
        strides: Sequence[IntLike],
    ) -> None:
        self._f, self._network, self._memory = f, network, memory
        self._source, self._tile, self._strides = source, tile, strides
        self._made: dict[int, Any] = {}

    def value(self, number: int) -> Any:
        if number not in self._made:
            f, value = self._f, self._network.values[number]
            if isinstance(value, VectorLoad):
                far, near = self._tile.source_of(value, self._strides)
                offset = f.let(self._source + far) + near
                made = f.load(self._memory, offset, self._network.unit, value.lanes)
            elif isinstance(value, Literal):
                made = f.literal(value.lanes)
            elif isinstance(value, Splice):
                made = f.held(spliced(value, [self.value(k) for k in value.operands]))
            else:
                made = f.shuffle([self.value(k) for k in value.operands], value.picks)
            self._made[number] = made
        return self._made[number]
