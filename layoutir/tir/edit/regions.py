"""Keep true what each block declares that it reads and writes: TVM's primitives go by that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tvm
from tvm import s_tir, tirx

from layoutir.arith import expr as ex
from layoutir.arith.solvers.search import find
from layoutir.tir import statements as st
from layoutir.tir.analyze.effects import Effect, Path
from layoutir.tir.analyze.reading import read_function
from layoutir.tir.edit.index_shielding import unshielded
from layoutir.tir.edit.nests import NOTE
from layoutir.tir.statements import handle


def with_true_regions(function: Any, before: Any) -> Any:
    """Work out anew what each block reads and writes, unless it stands unchanged in `before`."""
    old = [x.block for _, x in st.walk(before.body) if st.is_block(x)]
    unchanged, by_name = set(map(handle, old)), {str(block.name_hint): block for block in old}

    def refresh(path: Path, realize: Any) -> Any:
        if not (path and st.is_block(realize)) or handle(realize.block) in unchanged:
            return realize
        block = realize.block
        if NOTE in block.annotations:
            return st.block_with(realize, reads=[], writes=[])
        own = {handle(x) for inner in st.found_in(block, s_tir.SBlock) for x in inner.alloc_buffers}
        own |= {handle(x.buffer) for x in st.found_in(block, tirx.AllocBuffer)}
        buffers = {
            x: x
            for x in st.found_in(block, tirx.Var)
            if tirx.is_buffer_var(x) and handle(x) not in own
        }
        reads, writes, opaque = s_tir.analysis.get_sblock_access_region(unshielded(block), buffers)
        if opaque or block.match_buffers:
            return realize
        # Users name a buffer by its place in these lists.
        earlier = by_name.get(str(block.name_hint), block)
        return st.block_with(
            realize, reads=_in_order(reads, earlier.reads), writes=_in_order(writes, earlier.writes)
        )

    return function.with_body(st.rewritten(function.body, refresh))


def _in_order(regions: Sequence[Any], earlier: Sequence[Any]) -> list[Any]:
    places = {str(region.source.name): k for k, region in enumerate(earlier)}
    return sorted(regions, key=lambda region: places.get(str(region.source.name), len(places)))


def with_regions_in_bounds(function: Any) -> Any:
    """TVM overlooks an `if` around a block's body, and its caches would run past the buffers."""

    def is_guarded(node: Any) -> bool:
        return (
            st.is_block(node)
            and bool(node.block.iter_vars)
            and isinstance(node.block.body, tirx.IfThenElse)
        )

    if not any(is_guarded(node) for _, node in st.walk(function.body)):
        return function
    model = read_function(function, by_blocks=True)

    def clamp(path: Path, node: Any) -> Any:
        if not is_guarded(node) or not (strays := _stray_axes(model.under(path))):
            return node
        reads, writes = (
            [_clamped(x, strays) for x in side] for side in (node.block.reads, node.block.writes)
        )
        return st.block_with(node, reads=reads, writes=writes)

    return function.with_body(st.rewritten(function.body, clamp))


def _stray_axes(effects: Sequence[Effect]) -> set[tuple[int, int]]:
    """Each buffer and axis that an index would leave, but for the guards."""
    return {
        (cell.tensor.handle, k)
        for effect in effects
        for cell, _, writes in effect.accesses()
        # TVM cannot size a temporary by a clamped read.
        if writes or cell.tensor.is_param
        for k, x in enumerate(cell.index or ())
        if not find(ex.negate(ex.within(x, 0, cell.tensor.shape[k])), effect.domain).is_empty
    }


def _clamped(region: Any, strays: set[tuple[int, int]]) -> Any:
    spans = list(region.region)
    for k, (span, extent) in enumerate(zip(spans, region.source.shape, strict=True)):
        if (handle(region.source), k) in strays and not isinstance(span.min, tirx.Max):
            start = tirx.min(span.min, (extent - span.extent).astype(st.dtype_of(span.min)))
            zero = tirx.IntImm(st.dtype_of(start), 0)
            spans[k] = tvm.ir.Range.from_min_extent(tirx.Max(start, zero), span.extent)
    return tirx.BufferRegion(region.source, spans)
