"""Sizes and index arrays at which a symbolic chain makes a good picture."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from layoutir.arith import expr as ex
from layoutir.arith.expr import TRUE, Expr, IntLike
from layoutir.arith.expr.evaluate import evaluate
from layoutir.arith.sizes import constant_shape
from layoutir.arith.solvers.domain import Domain, from_one
from layoutir.arith.solvers.search import find
from layoutir.errors import LayoutError
from layoutir.ir.chain import Chain

_MOST_INDICES = 1 << 22


def _guesses(sizes: Sequence[Expr], shapes: Sequence[IntLike]) -> Iterator[dict[Expr, int]]:
    """A tiled axis gets a whole tile and a ragged one; then whole tiles are tried."""
    divisions = [x for x in ex.walk(*map(ex.as_expr, shapes)) if x.op in ex.DIVISIONS]
    tiles = {size for x in divisions for size in ex.variables(x.args[1])}
    periods = dict.fromkeys(sizes, 1)
    for x in divisions:
        for size in ex.variables(x.args[0], kind="size"):
            periods[size] = max(
                periods.get(size, 1), x.args[1].leaf if x.args[1].op == "const" else 4
            )
    plain = {1: 12, 2: 5}.get(len(sizes), 2)
    for whole, more in itertools.product((False, True), range(9)):
        yield {
            size: 4
            if size in tiles
            else (plain if k == 1 else 2 * k if whole else k + k // 4 + 1 + k * (len(sizes) == 1))
            + more
            for size, k in periods.items()
        }


def example_sizes(
    sizes: Sequence[Expr], shapes: Sequence[IntLike], condition: Expr, given: Mapping[Expr, int]
) -> dict[Expr, int]:
    for guess in _guesses(sizes, shapes):
        with suppress(LayoutError):
            if evaluate(condition, values := {**guess, **given}):
                return values
    fixed = ex.all_of([condition, *(ex.eq(size, n) for size, n in given.items())])
    nonzero = from_one(*(size for size in sizes if size not in given))
    point = find(fixed, Domain(given=nonzero)).point or find(fixed, Domain()).point or {}
    return {**dict.fromkeys(sizes, 2), **point, **given}


def with_example_indices(chain: Chain) -> Chain:
    rng, arrays = np.random.default_rng(0), {}
    for array in chain.indices:
        shape = constant_shape(array.shape, "a picture")
        if math.prod(shape) > _MOST_INDICES:
            raise LayoutError(f"`{array.name}` is too large to make up; draw it at smaller sizes")
        limits = constant_shape(chain.signature.limits[array.name], "a picture")
        # No index comes twice unless it must.
        limit = max(min(limits, default=4), 1)
        arrays[array.name] = np.resize(
            rng.choice(limit, min(limit, math.prod(shape)), False), shape
        )
    return chain.with_indices(arrays) if arrays else chain


def sizes_text(values: Mapping[Expr, int]) -> str:
    return ", ".join(f"{size} = {value}" for size, value in values.items())


def example_of(chain: Chain, given: Mapping[Expr, int], when: Expr = TRUE) -> dict[Expr, int]:
    shapes = [
        *sum(chain.input_shapes.values(), ()),
        *(n for op in chain.ops for n in op.output_shape),
    ]
    sizes, allowed = ex.variables(*chain.sizes, when), ex.all_of([chain.requirement, when])
    return example_sizes(sizes, shapes, allowed, given)


def at_example(
    chain: Chain, given: Mapping[Expr, int], when: Expr = TRUE
) -> tuple[Chain, list[str]]:
    """The chain with nothing left open, and notes that say what was chosen."""
    notes = []
    if chain.sizes:
        values = example_of(chain, given, when)
        shapes = ", ".join(map(str, chain.input_shapes.values()))
        notes.append(f"{shapes} → {chain.output_shape}, drawn at {sizes_text(values)}")
        chain = chain.with_sizes(values)
    notes += ["The index arrays are made up."] * bool(chain.indices)
    return with_example_indices(chain), notes
