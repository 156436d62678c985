"""Sum the rows of a (16, 14) matrix that is tiled by 4. Padding with 0 removes the branch."""

import numpy as np
import tvm
from tvm import te

import layoutir as lir
from layoutir import primitives


def tiled(i, j):
    return [i, j // 4, j % 4]


def schedule(rows=16, columns=14, overcompute=True):
    a = te.placeholder((rows, columns), name="A")
    j = te.reduce_axis((0, columns), "j")
    b = te.compute((rows,), lambda i: te.sum(a[i, j], j), name="sum")
    sch = tvm.s_tir.Schedule(te.create_prim_func([a, b]))

    pad_value = primitives.choose_pad_value(sch, "sum", "A")
    primitives.transform_layout(sch, "sum", "A", tiled, pad_value)
    _, tile, _ = primitives.sequential_buffer_access(sch, "sum", "A")
    if overcompute:
        primitives.remove_branching_through_overcompute(sch, "sum")
    sch.decompose_reduction(sch.get_sblock("sum"), tile)
    return sch


def data(rows=16, columns=14, overcompute=True):
    """The inputs, and the right result."""
    a = np.random.default_rng(0).standard_normal((rows, columns), "float32")
    return [lir.relayout(a, tiled, 0)], a.cumsum(axis=1)[:, -1]


if __name__ == "__main__":
    from checking import show_and_check

    show_and_check(schedule(), *data())
