"""Cut a Plan along the cache lines of an output that starts within one.

Each row then has a middle of whole lines, and shares a line with the next row: a seam. The seams
are boxes too, whose cells come from the end of one row of the input and the start of another.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from layoutir.arith import expr as ex
from layoutir.arith.expr import IntLike
from layoutir.plan.boxes import Box, Plan
from layoutir.plan.estimates import typical

# A row that is also a run of the input would have its lines read twice, once for the seam.
_SHORTEST_COPIED_ROW = 512


def along_lines(plan: Plan, start: int, line: int) -> Plan:
    """The same cells, for an output that starts `start` bytes into a `line`. It has no proof."""
    parts = (part for box in plan.boxes for part in _cut(box, plan.itemsize, start, line))
    return replace(plan, boxes=tuple(box for box in parts if box.cells != 0))


def _suits(box: Box, itemsize: int, start: int, line: int) -> bool:
    numbers = [box.dst, *(x for axis in box.axes for x in (axis.extent, axis.src, axis.dst))]
    if box.detours or box.fills or box.fields or len(box.axes) < 2 or ex.variables(*numbers):
        return False
    *outer, row = box.axes
    return (
        (start + box.dst) % itemsize == 0 != (start + box.dst) % line
        and (row.dst, outer[-1].dst) == (itemsize, row.extent * itemsize)
        and (row.src != itemsize or typical(outer[-1].dst) >= _SHORTEST_COPIED_ROW)
        and all(axis.dst % line == 0 for axis in outer)
    )


def _cut(box: Box, itemsize: int, start: int, line: int) -> Iterator[Box]:
    if not _suits(box, itemsize, start, line):
        yield box
        return
    (*outer, row), width = box.axes, line // itemsize
    head = -(start + box.dst) % line // itemsize
    tail = width - head
    yield _from(replace(box, axes=(*outer, replace(row, extent=row.extent - width))), box, head)
    # `last` is at the tail of the last row within the axes that have been passed.
    last = _from(box, box, row.extent - tail)
    while outer and outer[-1].dst == last.dst + tail * itemsize - box.dst:
        axis = outer.pop()
        jump = box.src + axis.src - (last.src + tail * row.src)
        axes = (*outer, replace(axis, extent=axis.extent - 1), replace(row, extent=width))
        yield replace(last, axes=axes, detours=((row.var + head) // width * jump,))
        steps = axis.extent - 1
        last = replace(last, src=last.src + steps * axis.src, dst=last.dst + steps * axis.dst)
    yield replace(box, axes=(*outer, replace(row, extent=head)))
    yield replace(last, axes=(*outer, replace(row, extent=tail)))


def _from(part: Box, whole: Box, cell: IntLike) -> Box:
    row = whole.axes[-1]
    return replace(part, src=whole.src + cell * row.src, dst=whole.dst + cell * row.dst)
