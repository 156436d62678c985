"""Count sectors, bank conflicts and instructions, by running a part on some blocks' addresses.

Each loaded byte carries a number through registers and shared memory, and is useful only if that
reaches the output. Caches are ignored, and so are the loads of index arrays.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.expr.evaluate import Evaluator, evaluate
from layoutir.errors import PlanError
from layoutir.layouts.banks import ways
from layoutir.targets.gpu.instructions import costs_of, own_instructions
from layoutir.targets.gpu.program import (
    SECTOR,
    THREAD,
    THREADS,
    WARP,
    WORD,
    Branch,
    Computation,
    Part,
    Permute,
    Place,
    SpliceWords,
    Statement,
    Transfer,
    UnrolledLoop,
    block_digits,
    own_formulas,
)

SamplePoints = dict[Expr, Any]
_NONE = np.iinfo(np.int64).min
_MOST_CORNERS = 16
_evaluator = lru_cache(maxsize=64)(Evaluator)
# What a multiprocessor of an A100 holds.
_RESIDENT_BLOCKS, _SHARED_BYTES, _REGISTERS = 8, 164 << 10, 1 << 16


def distinct(values: np.ndarray, active: np.ndarray) -> int:
    """The number of different active values in each row, added up."""
    rows = np.sort(np.where(active, values, _NONE), -1)
    return int((rows[:, 1:] != rows[:, :-1]).sum() + (rows[:, 0] != _NONE).sum())


def sector_bytes(addresses: np.ndarray, active: np.ndarray) -> int:
    """What the warps fetch, given each thread's aligned address."""
    return SECTOR * distinct(addresses.reshape(-1, WARP) // SECTOR, active.reshape(-1, WARP))


def useful_bytes(addresses: np.ndarray, used: np.ndarray) -> int:
    """`used` has a last axis for the bytes at each address."""
    size = used.shape[-1]
    every = addresses[..., None] + np.arange(size)
    return distinct(every.reshape(-1, WARP * size), used.reshape(-1, WARP * size))


def values_at(formulas: Sequence[IntLike], point: SamplePoints) -> list[np.ndarray]:
    shape = np.broadcast_shapes(*(np.shape(x) for name, x in point.items() if name.op != "table"))
    evaluator = _evaluator(tuple(map(ex.as_expr, formulas)))
    return [np.broadcast_to(x, shape) for x in evaluator.over(point)]


@dataclass(frozen=True)
class Sample:
    """The sizes and index arrays of a call, and how many of its blocks to look at."""

    values: Mapping[Expr, Any]
    blocks: int

    def extents(self, grid: Sequence[IntLike]) -> list[int]:
        return [max(evaluate(ex.as_expr(n), self.values), 1) for n in grid]

    def point(
        self,
        grid: Sequence[IntLike],
        turns: Mapping[Expr, int] | None = None,
        corners: bool = False,
    ) -> SamplePoints:
        """Every block if there are few. Otherwise each axis of the grid is sampled all along."""
        extents, rng = self.extents(grid), np.random.default_rng(0)
        if math.prod(extents) <= self.blocks:
            digits = list(np.indices(extents).reshape(len(extents), -1))
        elif corners:
            ends = itertools.product(*({n - 1: 0, 0: 0} for n in extents))
            digits = list(np.array(list(itertools.islice(ends, _MOST_CORNERS))).T)
        else:
            # Even steps would give every block one alignment.
            shares = (np.arange(self.blocks) + rng.random(self.blocks)) / self.blocks
            digits = [rng.permutation((shares * n).astype(np.int64)) for n in extents]
        point = {**self.values, THREAD: np.arange(THREADS)}
        point |= {name: x[:, None] for name, x in zip(block_digits(len(grid)), digits, strict=True)}
        return point | {name: np.arange(n)[:, None, None] for name, n in (turns or {}).items()}


@dataclass
class Traffic:
    """Bytes that are useful, and bytes of the sectors that hold them."""

    loaded: float = 0
    load_sectors: float = 0
    stored: float = 0
    store_sectors: float = 0
    ways: int = 1
    instructions: float = 0
    """Each of a warp's counts for all its threads."""
    blocks: float = 0
    widest: Counter[str] = field(default_factory=Counter)
    """The bytes of the widest access to each space."""

    @property
    def load_efficiency(self) -> float:
        return self.loaded / self.load_sectors if self.load_sectors else 1.0

    @property
    def instructions_per_byte(self) -> float:
        """Of the bytes that are loaded or stored."""
        return self.instructions / max(self.loaded + self.stored, 1)

    def bytes_in_flight(self, shared_bytes: int, registers: int = 0) -> int:
        """On one multiprocessor. A block asks for all its loads before it uses any."""
        limits = (_SHARED_BYTES // (shared_bytes + 1024), _REGISTERS // max(registers * THREADS, 1))
        return round(min(_RESIDENT_BLOCKS, *limits) * self.loaded / max(self.blocks, 1))

    @property
    def store_efficiency(self) -> float:
        return self.stored / self.store_sectors if self.store_sectors else 1.0


class _Run:
    def __init__(self, part: Part, point: SamplePoints, traffic: Traffic, weight: float) -> None:
        self._point, self._traffic = dict(point), traffic
        (self._all,) = values_at([ex.TRUE], point)
        blocks = len(self._all)
        self._weight = weight / blocks
        self._registers = np.zeros((blocks, THREADS, part.register_bytes), np.int32)
        self._shared = np.zeros((blocks, part.shared_bytes), np.int32)
        self._loads: list[tuple[np.ndarray, np.ndarray]] = []
        self._stored: list[np.ndarray] = []
        self._joined: list[tuple[np.ndarray, np.ndarray]] = []
        self._count = 1
        self._turn: Expr | None = None
        self._computed: dict[int | None, set[Expr]] = {}
        traffic.blocks += weight
        self._run(part.body, self._all)
        used = np.zeros(self._count, bool)
        for numbers in self._stored:
            used[numbers] = True
        for kept, other in reversed(self._joined):
            used[other[used[kept]]] = True
        used[0] = False
        traffic.loaded += self._weight * sum(useful_bytes(at, used[x]) for at, x in self._loads)

    def _where(self, condition: Expr, active: np.ndarray) -> np.ndarray:
        if condition == ex.TRUE:
            return active
        return np.asarray(active & values_at([condition], self._point)[0].astype(bool))

    def _instructions(self, statement: Statement) -> float:
        total, turn = (
            own_instructions(statement),
            None if self._turn is None else self._point[self._turn],
        )
        for formula in own_formulas(statement):
            for key, costs in zip((None, turn), costs_of(formula, self._turn), strict=True):
                known = self._computed.setdefault(key, set())
                total += sum(costs[node] for node in costs.keys() - known)
                known.update(costs)
        return total

    def _run(self, body: Sequence[Statement], active: np.ndarray) -> None:
        warps = int(active.reshape(-1, WARP).any(1).sum())
        for statement in body if warps else ():
            self._traffic.instructions += (
                self._weight * WARP * warps * self._instructions(statement)
            )
            if isinstance(statement, UnrolledLoop):
                self._turn = statement.var
                for turn in range(statement.count):
                    self._point[statement.var] = turn
                    self._run(statement.body, active)
                self._turn = None
            elif isinstance(statement, Branch):
                taken, before = self._where(statement.condition, active), self._computed
                if statement.otherwise and self._turn is None:
                    # Whole blocks go either way, and share nothing that they compute.
                    self._computed = {}
                self._run(statement.body, taken)
                self._computed = before
                self._run(statement.otherwise, active & ~taken)
            elif isinstance(statement, Computation):
                self._compute(statement, active)
            elif (
                isinstance(statement, Transfer)
                and (on := self._where(statement.when, active)).any()
            ):
                self._move(statement, on)

    def _compute(self, step: Computation, active: np.ndarray) -> None:
        """A byte that is made of several carries the number of one, and the others go with it."""
        held, word = self._registers[active], np.arange(WORD)
        if isinstance(step, Permute):
            sources = [held[:, step.picks]]
        elif isinstance(step, SpliceWords):
            sources = [held[:, operand + word] for operand in step.splice.operands]
        else:
            sources = [
                held[:, [step.source] * WORD],
                *[held[:, step.target + word]] * (step.at > 0),
            ]
        kept = np.max(sources, axis=0)
        self._joined += [(kept, other) for other in sources if sources[1:]]
        self._registers[active, step.target : step.target + WORD] = kept

    def _move(self, move: Transfer, active: np.ndarray) -> None:
        size, traffic, is_load = move.size, self._traffic, move.target.space == "registers"
        own, other = (move.target, move.source) if is_load else (move.source, move.target)
        assert isinstance(own, Place)
        first = evaluate(ex.as_expr(own.offset), self._point) + own.byte
        held = self._registers[..., first : first + size]
        if isinstance(other, bytes):
            held[active] = 0
            return
        at = values_at([other.offset], self._point)[0].astype(np.int64) + other.byte
        if (at[active] % size).any():
            raise PlanError(f"an access of {size} bytes to {other.space} is not aligned")
        traffic.widest[other.space] = max(traffic.widest[other.space], size)
        if other.space == "shared":
            traffic.ways = max(traffic.ways, ways(at, active, size))
            cells = np.nonzero(active)[0][:, None], at[active][:, None] + np.arange(size)
            if is_load:
                held[active] = self._shared[cells]
            else:
                self._shared[cells] = held[active]
        elif is_load:
            numbers = (self._count + np.arange(held.size, dtype=np.int32)).reshape(held.shape)
            held[active], self._count = numbers[active], self._count + held.size
            self._loads.append((at, numbers))
            traffic.load_sectors += self._weight * sector_bytes(at, active)
        else:
            self._stored.append(held[active])
            traffic.stored += self._weight * size * int(active.sum())
            traffic.store_sectors += self._weight * sector_bytes(at, active)


def count(parts: Sequence[Part], sample: Sample, corners: bool = True) -> Traffic:
    """Sums are scaled to the whole grid. `corners` are also run, but only for their conflicts."""
    traffic = Traffic()
    for part in parts:
        blocks = math.prod(sample.extents(part.grid))
        _Run(part, sample.point(part.grid), traffic, blocks)
        if corners and blocks > sample.blocks and part.shared_bytes:
            _Run(part, sample.point(part.grid, corners=True), traffic, 0)
    return traffic
