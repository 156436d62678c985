"""Divisions by sizes. For a dividend of 32 bits, a reciprocal from the host takes their place."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr
from layoutir.arith.expr.intervals import node_intervals
from layoutir.targets.gpu.program import MOST_BLOCKS, GpuRoute, Part, block_digits, digits_of

_BLOCK_LIMITS = [1 << bits for bits in range(21, 16, -1)]


def place_of(block: Expr, part: Part) -> list[Expr]:
    """A block's digits. No extent passes the limit, or the route is not launched."""
    return digits_of(block, [ex.minimum(ex.maximum(n, 1), MOST_BLOCKS) for n in part.grid])


def _by_sizes(formulas: Iterable[Expr]) -> list[Expr]:
    return [
        node
        for node in ex.walk(*formulas)
        if node.op in ("//", "%")
        and ex.variables(node.args[0], kind="index")
        and ex.variables(node.args[1], kind="size")
        and not (ex.variables(node.args[1], kind="index") or ex.lookups(node.args[1]))
    ]


def _reciprocal(divisor: Expr) -> Expr:
    """`f | s << 32`, where `x // divisor == x * f >> 31 + s` wherever `0 <= x < 2**31`."""
    below, bits = ex.minimum(ex.maximum(divisor, 1), 1 << 31) - 1, ex.as_expr(0)
    for step in (16, 8, 4, 2, 1):
        bits += step * ex.minimum(ex.binary(">>", below, bits + (step - 1)), 1)
    return ex.ceildiv(ex.binary("<<", 1 << 31, bits), below + 1) + bits * (1 << 32)


def reciprocals(routes: Sequence[GpuRoute]) -> dict[Expr, Expr]:
    """For each divisor, what the host works out."""
    parts, block = [part for route in routes for part in route.parts], ex.index_var("block")
    found = _by_sizes(x for part in parts for x in (*place_of(block, part), *part.formulas))
    return {divisor: _reciprocal(divisor) for divisor in dict.fromkeys(x.args[1] for x in found)}


def with_short_dividends(route: GpuRoute, sizes: Sequence[Expr]) -> GpuRoute:
    """The route for fewer blocks or smaller `sizes`, if more of its divisions then fit 32 bits."""
    part, *others = route.parts
    if others or not (divisions := _by_sizes(part.formulas)):
        return route

    def long_dividends(option: GpuRoute) -> int:
        blocks = dict.fromkeys(block_digits(len(part.grid)), option.most_blocks)
        ranges = {x: (0, n - 1) for x, n in (part.local_counts | blocks).items()}
        found = node_intervals(divisions, {**ranges, **{x: option.range_of(x) for x in sizes}})
        dividends = (found[id(node.args[0])] for node in divisions)
        return sum(not -(2**31) <= low <= high < 2**31 for low, high in dividends)

    named = tuple(x for x in ex.variables(*divisions, kind="size") if x in sizes)
    options = (
        replace(route, most_blocks=most, small_sizes=small)
        for small in ((), named)
        for most in (MOST_BLOCKS, *_BLOCK_LIMITS)
    )
    return min(options, key=long_dividends)
