"""Check a tile by running its networks on lane numbers, against what its box says of each cell."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from layoutir.arith import expr as ex
from layoutir.arith.expr import IntLike
from layoutir.arith.expr.evaluate import Evaluator
from layoutir.arith.normal.scope import Scope
from layoutir.arith.normal.sums import Poly
from layoutir.arith.sizes import dot
from layoutir.errors import PlanError
from layoutir.plan.boxes import Box
from layoutir.plan.shuffles import Literal, Network, Splice, VectorLoad
from layoutir.plan.splices import FieldSource, field_sources
from layoutir.plan.tiles import Tile

# A byte offset from the tile's corner: the part that depends on sizes, and the constant part.
LaneOffset = tuple[Poly, int]
# Each bit of a byte that is put together: those of the source that it XORs, and a constant one.
Bits = tuple[tuple[frozenset[tuple[LaneOffset, int]], int], ...]
Lane = LaneOffset | bytes | Bits
Lanes = dict[LaneOffset, Lane]


def verify_tile(tile: Tile, box: Box, itemsize: int) -> None:
    if tile.by_formula:
        if set(tile.sizes) - {1}:
            raise PlanError(f"a tile of `{box}` goes by formula, but is not one byte")
        return
    late_guards = [guard for guard, _ in tile.fills]
    fills = () if late_guards else box.fills
    detours = [detour for detour in box.detours if detour not in tile.detours]
    of_fields = [(source, source.formulas) for source in field_sources(box)]
    fixed = [*detours, *(guard for guard, _ in fills), *(x for _, own in of_fields for x in own)]
    inside = ex.variables(*fixed)
    outside = ex.variables(*tile.detours, *late_guards)
    pairs = list(zip(box.axes, tile.sizes, strict=True))
    whole = {axis.var for axis, size in pairs if axis.extent == size}
    if (
        not whole.issuperset(inside)
        or ex.lookups(*fixed, unknown=True)
        or any(axis.var in outside and size > 1 for axis, size in pairs)
        or late_guards not in ([], [guard for guard, _ in box.fills])
        or sorted(map(str, [*detours, *tile.detours])) != sorted(map(str, box.detours))
    ):
        raise PlanError(f"a tile of `{box}` is not the same everywhere in the box")
    formulas = Evaluator([sum(detours, ex.as_expr(0)), *(guard for guard, _ in fills)])
    contents: Lanes = {}
    fields = [(source, Evaluator(own)) for source, own in of_fields]
    for cell in itertools.product(*map(range, tile.sizes)):
        point = {a.var: i for a, i in zip(box.axes, cell, strict=True)}
        detour, *holds = formulas.at(point)
        source = _offset(dot([axis.src for axis in box.axes], cell), detour)
        fill = (data for (_, data), met in zip(fills, holds, strict=True) if met)
        bits = tuple(bit for x, own in fields for bit in _bits_of_field(x, source, *own.at(point)))
        contents[_offset(dot([axis.dst for axis in box.axes], cell), 0)] = bits or next(
            fill, source
        )
    _verify_network(tile.network, contents, tile, box, itemsize)
    for (_, network), (_, data) in zip(tile.fills, box.fills, strict=False):
        _verify_network(network, dict.fromkeys(contents, data), tile, box, itemsize)


def _offset(far: IntLike, near: int) -> LaneOffset:
    form = Scope(least_size=1).form(far)
    return form - form.const, form.const + near


def _bits(lane: Any) -> Bits:
    """A lane of one byte, bit by bit."""
    if isinstance(lane, bytes):
        return tuple((frozenset(), lane[0] >> k & 1) for k in range(8))
    return lane if len(lane) == 8 else tuple((frozenset([(lane, k)]), 0) for k in range(8))


def _bits_of_field(
    source: FieldSource, origin: LaneOffset, near: int, place: int, flip: int, *guards: int
) -> Bits:
    field, (far, _) = source.field, _offset(source.far, 0)
    for (_, data), _ in filter(lambda pair: pair[1], zip(field.box.fills, guards, strict=True)):
        return _bits(data)[: field.width]
    read = _bits((origin[0] + far, origin[1] + near))[place : place + field.width]
    return tuple((bit, flip >> k & 1) for k, (bit, _) in enumerate(read))


def _spliced(splice: Splice, lanes: Sequence[Lane | None]) -> Bits | None:
    bits = list(_bits(bytes([splice.flip])))
    for lane, shift, mask in zip(lanes, splice.shifts, splice.masks, strict=True):
        for k in (k for k in range(8) if mask >> k & 1):
            # A machine may shift whole words, so a bit from beyond the byte is not known.
            if lane is None or not 0 <= k - shift < 8:
                return None
            read, constant = _bits(lane)[k - shift]
            bits[k] = bits[k][0] ^ read, bits[k][1] ^ constant
    return tuple(bits)


def _verify_network(
    network: Network,
    cells: Mapping[LaneOffset, Any],
    tile: Tile,
    box: Box,
    itemsize: int,
) -> None:
    unit = network.unit
    wanted: dict[LaneOffset, Any] = dict(cells)
    if box.fields:
        sources = {at for bits in cells.values() for read, _ in bits for at, _ in read}
    else:
        wanted = {
            (far, near + k): x[k : k + unit] if isinstance(x, bytes) else (x[0], x[1] + k)
            for (far, near), x in cells.items()
            for k in range(0, itemsize, unit)
        }
        sources = {x for x in wanted.values() if not isinstance(x, bytes)}
    values: list[Sequence[Lane | None]] = []
    for value in network.values:
        if isinstance(value, VectorLoad):
            far, start = _offset(*tile.source_of(value, [axis.src for axis in box.axes]))
            row = [near for other, near in sources if other == far]
            # Whatever lies between two cells of an array belongs to its memory.
            if not row or start < min(row) or start + (value.lanes - 1) * unit > max(row):
                raise PlanError(f"a tile of `{box}` may read out of bounds")
            loaded = [(far, start + lane * unit) for lane in range(value.lanes)]
            values.append([*loaded, *[None] * (network.width - value.lanes)])
        elif isinstance(value, Literal):
            values.append(value.lanes)
        elif isinstance(value, Splice):
            columns = zip(*(values[operand] for operand in value.operands), strict=True)
            values.append([_spliced(value, column) for column in columns])
        else:
            lanes = [lane for operand in value.operands for lane in values[operand]]
            values.append([lanes[pick] for pick in value.picks])
    written = set()
    for store in network.stores:
        far, start = _offset(*tile.offset_of(store.cell, [axis.dst for axis in box.axes]))
        for number, lane in enumerate(values[store.value][: store.lanes]):
            written.add(place := (far, start + number * unit))
            if lane is None or wanted.get(place) != (_bits(lane) if box.fields else lane):
                raise PlanError(f"a tile of `{box}` writes a wrong lane, at its byte {place[1]}")
    if len(written) != len(wanted):
        raise PlanError(f"a tile of `{box}` leaves lanes unwritten")
