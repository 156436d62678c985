"""What each thread does, as a few statements. Code is written, and costs counted, from them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from layoutir.arith import expr as ex
from layoutir.arith.expr import TRUE, Expr, IntLike
from layoutir.arith.expr.intervals import INF, Interval
from layoutir.arith.normal.conditions import simplify_condition
from layoutir.arith.normal.scope import Scope
from layoutir.arith.normal.sums import Poly
from layoutir.arith.sizes import product
from layoutir.ir.access import axes
from layoutir.plan.shuffles import Splice

THREADS, WARP = 256, 32
WORD, SECTOR = 4, 32
MOST_BLOCKS = 2**31 - 1
SMALL_SIZE = 2**30 - 1
MOST_SHARED_BYTES = 40 << 10

THREAD = ex.index_var("thread")
SRC_ADDRESS, DST_ADDRESS = ex.size_var("src.address"), ex.size_var("dst.address")


class Place(NamedTuple):
    """At `offset + byte`, which is a multiple of the size that is moved.

    In the registers, `offset` is a multiple of a word that only a loop's variable may change.
    """

    space: Literal["src", "dst", "shared", "registers"]
    offset: IntLike
    byte: int = 0


@dataclass(frozen=True)
class Transfer:
    """Between the registers and memory, or from a constant into the registers."""

    target: Place
    source: Place | bytes
    size: int
    when: Expr = TRUE


@dataclass(frozen=True)
class Permute:
    """A word of the registers, from any four of their bytes. Places are constant, and in bytes."""

    target: int
    picks: tuple[int, ...]


@dataclass(frozen=True)
class SpliceWords:
    """A word of the registers, by a `Splice` whose operands are the places of other words."""

    target: int
    splice: Splice


@dataclass(frozen=True)
class PutField:
    """A field of the byte at `source` goes into the word at `target`, whose lower bits stay."""

    target: int
    at: int
    source: int
    width: int
    place: IntLike = 0
    flip: IntLike = 0


@dataclass(frozen=True)
class UnrolledLoop:
    """It is unrolled, so that registers keep constant places."""

    var: Expr
    count: int
    body: Sequence[Statement]


@dataclass(frozen=True)
class Branch:
    condition: Expr
    body: Sequence[Statement]
    otherwise: Sequence[Statement] = ()


class Barrier:
    pass


Computation = Permute | SpliceWords | PutField
Statement = Transfer | Computation | UnrolledLoop | Branch | Barrier


def every_statement(body: Sequence[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        yield from every_statement(
            [*getattr(statement, "body", ()), *getattr(statement, "otherwise", ())]
        )


def own_formulas(statement: Statement) -> list[Expr]:
    """Those that it computes, apart from its body and from places in the registers."""
    found: list[IntLike] = []
    if isinstance(statement, Transfer):
        places = (x for x in (statement.target, statement.source) if isinstance(x, Place))
        found = [statement.when, *(x.offset + x.byte for x in places if x.space != "registers")]
    elif isinstance(statement, Branch):
        found = [statement.condition]
    elif isinstance(statement, PutField):
        found = [statement.place, statement.flip]
    return list(map(ex.as_expr, found))


@dataclass(frozen=True)
class Part:
    """The blocks that move one box. They are numbered along `grid`, with its last axis fastest."""

    kind: Literal["direct", "shared"]
    grid: tuple[IntLike, ...]
    body: Sequence[Statement]
    register_bytes: int
    shared_bytes: int = 0
    when: Expr = TRUE
    """What it needs of sizes and addresses."""
    limit: Expr = TRUE
    """A further need, which only the largest tensors fail."""

    @property
    def blocks(self) -> IntLike:
        return product(self.grid)

    @property
    def formulas(self) -> list[Expr]:
        return [x for statement in every_statement(self.body) for x in own_formulas(statement)]

    @property
    def local_counts(self) -> dict[Expr, int]:
        """How many values the thread takes, and the variable of each loop."""
        counts = {THREAD: THREADS}
        for loop in (x for x in every_statement(self.body) if isinstance(x, UnrolledLoop)):
            counts[loop.var] = max(counts.get(loop.var, 0), loop.count)
        return counts


@dataclass(frozen=True)
class GpuRoute:
    """One kernel. A call launches the first whose condition it meets."""

    parts: tuple[Part, ...]
    sizes: Expr = TRUE
    """What it needs of the sizes, beyond what the launcher checks for all routes."""
    least_size: int = 1
    most_blocks: int = MOST_BLOCKS
    small_sizes: tuple[Expr, ...] = ()
    """It serves these only up to `SMALL_SIZE`."""

    def range_of(self, size: Expr) -> Interval:
        """For one of the chain's sizes."""
        return self.least_size, SMALL_SIZE if size in self.small_sizes else INF

    @property
    def blocks(self) -> Expr:
        return ex.as_expr(sum(part.blocks for part in self.parts))

    @property
    def when(self) -> Expr:
        needs = (x for part in self.parts for x in (part.when, part.limit))
        small = (ex.le(size, SMALL_SIZE) for size in self.small_sizes)
        return ex.all_of([self.sizes, *needs, *small, ex.le(self.blocks, self.most_blocks)])


def kernel_name(stem: str, route: int) -> str:
    return f"{stem}_route{route}"


def block_digits(rank: int) -> tuple[Expr, ...]:
    """A block's place in its part's grid."""
    return axes(rank, "block")


def digits_of(number: Expr, extents: Sequence[IntLike]) -> list[Expr]:
    digits = []
    for extent in reversed(extents[1:]):
        digits.append(number % extent)
        number = number // extent
    return [number, *reversed(digits)][: len(extents)]


def is_multiple(x: Poly | IntLike, unit: int) -> Expr:
    """A condition on sizes under which `x` is a multiple of `unit`, whatever its indices are."""
    weights, rest = (x if isinstance(x, Poly) else Scope(least_size=1).form(x)).by_varying_part()
    tests = (ex.eq(part.to_expr() % unit, 0) for part in (*weights.values(), rest))
    return ex.all_of(simplify_condition(Scope(least_size=1), test) for test in tests)
