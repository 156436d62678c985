"""Routes as TIR device functions: (src, index arrays, dst, parameters, origins, reciprocals)."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from layoutir.arith import expr as ex
from layoutir.arith.expr import FALSE, TRUE, Expr
from layoutir.arith.expr.intervals import EVERYTHING, interval_of
from layoutir.arith.sizes import tidy_size
from layoutir.runtime.arrangement import Arrangement
from layoutir.targets.c_text import identifier
from layoutir.targets.gpu.divisions import place_of, reciprocals
from layoutir.targets.gpu.program import (
    THREAD,
    THREADS,
    WORD,
    Branch,
    GpuRoute,
    Permute,
    Place,
    PutField,
    SpliceWords,
    Statement,
    Transfer,
    UnrolledLoop,
    block_digits,
    every_statement,
    kernel_name,
    own_formulas,
)
from layoutir.tir.emit import native
from layoutir.tir.emit.gpu_builder import GpuBuilder


def table_name(stem: str, number: int) -> str:
    return f"{stem}_table{number}"


def module_of(
    arrangement: Arrangement, routes: Sequence[GpuRoute], stem: str, are_called: bool = False
) -> Any:
    """Kernels to launch, or else functions that `are_called` by one."""
    divisors = list(reciprocals(routes))
    return native.module_of(
        _kernel(arrangement, route, stem, k, are_called, divisors) for k, route in enumerate(routes)
    )


def _most(count: ex.IntLike, route: GpuRoute) -> int:
    """No count of blocks passes the limit, or the route is not launched."""
    return int(max(min(interval_of(ex.as_expr(count), {})[1], route.most_blocks), 1))


def _kernel(
    arrangement: Arrangement,
    route: GpuRoute,
    stem: str,
    number: int,
    is_called: bool,
    divisors: Sequence[Expr],
) -> Any:
    f, tables = (
        GpuBuilder(kernel_name(stem, number), THREADS, _most(route.blocks, route)),
        arrangement.tables,
    )
    f.global_param("src")
    for k, (name, values) in enumerate(tables.constants.items()):
        f.table_function(name, table_name(stem, k), values.size)
    for array in tables.placeholders:
        pointer = f.pointer_param(identifier("index", array.name))
        f.define_table(array.name, pointer, tables.counts[array.name])
    f.global_param("dst")
    for size in (*arrangement.parameters, *arrangement.origins):
        interval = route.range_of(size) if size in arrangement.chain.sizes else EVERYTHING
        f.size_param(size, identifier("size", size.leaf), interval)
    for divisor in divisors:
        f.reciprocal_param(divisor)
    f.allocate(
        *map(max, zip(*((p.shared_bytes, p.register_bytes) for p in route.parts), strict=True))
    )
    # The remainder tells the compiler its range.
    f.name_index(THREAD, f.thread % THREADS, THREADS - 1)
    first: ex.IntLike = 0
    with ExitStack() as others:
        for part in route.parts:
            is_last = part is route.parts[-1]
            with f.when(TRUE if is_last else ex.compare("<", f.block, first + part.blocks)):
                digits = place_of(ex.maximum(f.block - first, 0) if first != 0 else f.block, part)
                for index, digit, n in zip(
                    block_digits(len(digits)), digits, part.grid, strict=True
                ):
                    f.name_index(index, digit, _most(n, route) - 1)
                _write(f, part.body)
            if not is_last:
                others.enter_context(f.otherwise())
            first = first + part.blocks
    return f.device_function() if is_called else f.kernel(tidy_size(route.blocks))


def _write(f: GpuBuilder, body: Sequence[Statement]) -> None:
    for statement in body:
        if isinstance(statement, UnrolledLoop):
            _hoist(f, statement)
            with f.unrolled(statement.var, statement.count):
                _write(f, statement.body)
        elif isinstance(statement, Branch):
            _branch(f, statement.condition, statement.body, statement.otherwise)
        elif isinstance(statement, Permute):
            f.permute(statement.target, statement.picks)
        elif isinstance(statement, SpliceWords):
            f.splice(statement.target, statement.splice)
        elif isinstance(statement, PutField):
            f.put_field(**vars(statement))
        elif not isinstance(statement, Transfer):
            f.barrier()
        elif statement.when != TRUE:
            _branch(
                f,
                statement.when,
                [Transfer(statement.target, statement.source, statement.size)],
                (),
            )
        else:
            _move(f, statement)


def _hoist(f: GpuBuilder, loop: UnrolledLoop) -> None:
    """Compute now what every turn shares, since compilers do not take it out of branches."""
    waiting = set[Expr]()
    for node in ex.walk(*(x for step in every_statement(loop.body) for x in own_formulas(step))):
        if node == loop.var or node.op == "lookup" or not waiting.isdisjoint(node.args):
            waiting.add(node)
        elif node.args and not ex.is_condition(node):
            f.tir(node)


def _hoist_picks(f: GpuBuilder, steps: Sequence[Statement]) -> None:
    """The cells of a word share most of their addresses, which each branch would work out anew."""
    sources = (x.source for x in steps if isinstance(x, Transfer) and x.size < WORD)
    for source in (x for x in sources if isinstance(x, Place) and x.space == "shared"):
        if not ex.lookups(offset := ex.as_expr(source.offset + source.byte)):
            f.tir(offset)


def _branch(
    f: GpuBuilder, condition: Expr, body: Sequence[Statement], otherwise: Sequence[Statement]
) -> None:
    if condition in (TRUE, FALSE):
        _write(f, body if condition else otherwise)
        return
    _hoist_picks(f, [*body, *otherwise])
    with f.when(condition):
        _write(f, body)
    if otherwise:
        with f.otherwise():
            _write(f, otherwise)


def _move(f: GpuBuilder, move: Transfer) -> None:
    target, source, size = move.target, move.source, move.size
    if isinstance(source, bytes):
        words = f.constant(source)
    elif source.space == "registers":
        words = f.recall(source.offset, source.byte, size)
    else:
        words = f.read(source.space, source.offset + source.byte, size)
    if target.space == "registers":
        f.keep(target.offset, target.byte, size, words)
    else:
        f.write(target.space, target.offset + target.byte, size, words)
