"""One tile as TIR: its loads, its instructions and its stores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.plan.shuffles import Literal, Network, Splice, Store, VectorLoad
from layoutir.plan.tiles import Tile
from layoutir.targets.hexagon.anchors import Anchors
from layoutir.targets.hexagon.movers import Mover
from layoutir.targets.hexagon.permutes import VECTOR, Instruction
from layoutir.tir.emit.hvx_builder import HvxBuilder, Pointer

_REGISTERS, _ROUNDS_IN_REGISTERS = 32, 4


class Corner(NamedTuple):
    """Where a tile starts in one buffer, and whether that is known to be on a vector."""

    pointer: Pointer
    is_aligned: bool


def _first_rounds(network: Network) -> list[int]:
    """If a deep network's loads outnumber the registers, its early values, in groups that fit.

    Each result of these rounds is then spilled once, and no other value is.
    """
    loads, rounds = sum(isinstance(value, VectorLoad) for value in network.values), network.rounds()
    if loads <= _REGISTERS or max(rounds) <= _ROUNDS_IN_REGISTERS:
        return []
    groups: dict[int, list[int]] = {}
    for number, value in enumerate(network.values):
        operands = value.operands if isinstance(value, Instruction) else ()
        if rounds[number] <= _ROUNDS_IN_REGISTERS:
            joined = sorted({number}.union(*(groups[k] for k in operands)))
            groups.update(dict.fromkeys(joined, joined))
    return sorted((k for k in groups if rounds[k]), key=lambda k: groups[k][0])


class TileWriter:
    """Values are made when they are first needed, so that few registers are live at once."""

    def __init__(
        self, f: HvxBuilder, mover: Mover, tile: Tile, network: Network, src: Corner, dst: Corner
    ) -> None:
        self._f, self._mover, self._tile, self._network = f, mover, tile, network
        self._src, self._dst = src, dst
        self._made: dict[int, Any] = {}
        self._pairs: dict[object, Any] = {}
        self._reach: dict[IntLike, tuple[int, int]] = {}
        values, stores = ((), ()) if mover.rows else (network.values, network.stores)
        loads = [mover.loaded(tile, value) for value in values if isinstance(value, VectorLoad)]
        for far, near, size in loads:
            low, high = self._reach.get(far, (near, near))
            self._reach[far] = min(low, near), max(high, near + size)
        self._sources = Anchors(f, src.pointer, loads)
        self._targets = Anchors(f, dst.pointer, [mover.stored(tile, network, s) for s in stores])

    def write(self) -> None:
        self._f.begin_tile(bool(self._mover.rows) or any(s.lanes for s in self._network.stores))
        for number in _first_rounds(self._network):
            self._value(number)
        for store in self._network.stores:
            self._store(store, self._value(store.value))

    def _value(self, number: int) -> Any:
        if number not in self._made:
            value = self._network.values[number]
            if isinstance(value, Instruction):
                made = self._result(value, [self._value(k) for k in value.operands])
            elif isinstance(value, Splice):
                made = self._f.splice(value, [self._value(k) for k in value.operands])
            elif isinstance(value, Literal):
                made = self._f.constant(b"".join(value.lanes))
            else:
                assert isinstance(value, VectorLoad)
                made = self._load(value)
            self._made[number] = made
        return self._made[number]

    def _result(self, step: Instruction, operands: Sequence[Any]) -> Any:
        f = self._f
        if step.op not in ("vshuff", "vdeal"):
            return f.permute(step.op, operands, step.control)
        if (key := (step.op, step.operands, step.control)) not in self._pairs:
            self._pairs[key] = f.permute(step.op, operands, step.control)
        return f.half(self._pairs[key], step.half)

    def _load(self, load: VectorLoad) -> Any:
        f, (far, near, size) = self._f, self._mover.loaded(self._tile, load)
        start = self._sources.at(far, near)
        if self._src.is_aligned and near % VECTOR == 0:
            return f.load_vector(start, is_aligned=True)
        # Whatever lies between two cells of an array belongs to its memory.
        if near + VECTOR <= self._reach[far][1]:
            return f.load_vector(start, is_aligned=False)
        if self._src.is_aligned:
            return f.load_part(start, size, near % VECTOR)
        return f.load_part(start, size)

    def _store(self, store: Store, value: Any) -> None:
        f, (far, near, size) = self._f, self._mover.stored(self._tile, self._network, store)
        start = self._targets.at(far, near)
        if size == VECTOR:
            f.store_vector(start, value, self._dst.is_aligned and near % VECTOR == 0)
        else:
            f.store_part(start, value, size, near % VECTOR if self._dst.is_aligned else None)


class RowWriter(TileWriter):
    """Rows past the box's end repeat its last one when loaded, and are not stored."""

    def _left(self, k: int) -> Expr:
        axis = self._mover.box.axes[k]
        return ex.maximum(ex.minimum(axis.extent - axis.var, self._tile.sizes[k]), 1)

    def _row(self, k: int) -> list[int]:
        return [int(other == k) for other in range(len(self._tile.sizes))]

    def _load(self, load: VectorLoad) -> Any:
        read, written = self._mover.rows or (0, 0)
        row = self._tile.source_of(load, self._row(written))[0]
        far = ex.minimum(row, self._left(written) - 1) * self._mover.box.axes[written].src
        start = self._f.moved(self._src.pointer, far if row else 0)
        return self._f.load_part(start, self._left(read) * self._mover.itemsize)

    def _store(self, store: Store, value: Any) -> None:
        f, (read, written) = self._f, self._mover.rows or (0, 0)
        row = self._tile.offset_of(store.cell, self._row(read))[1]
        start = f.moved(self._dst.pointer, row * self._mover.box.axes[read].dst)
        size = self._left(written) * self._mover.itemsize
        f.remember_now(size, self._left(read))
        with f.when(ex.compare("<", row, self._left(read)) if row else ex.TRUE):
            f.store_part(start, value, size)
