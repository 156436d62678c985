"""A 3x3 max-pool of stride 1. A border of -inf around the input removes the bounds checks."""

import numpy as np
import tvm
from tvm import te

from layoutir import primitives

BORDER = [(0, 0), (1, 1), (1, 1)]


def schedule(size=9, channels=8, overcompute=True):
    x = te.placeholder((channels, size, size), name="X")
    dy, dx = (te.reduce_axis((0, 3), name) for name in ("dy", "dx"))

    def window(c, h, w):
        row, column = h + dy - 1, w + dx - 1
        inside = te.all(row >= 0, row < size, column >= 0, column < size)
        return te.max(
            te.if_then_else(inside, x[c, row, column], te.const(-np.inf, "float32")), [dy, dx]
        )

    y = te.compute((channels, size, size), window, name="pool")
    sch = tvm.s_tir.Schedule(te.create_prim_func([x, y]))

    if overcompute:
        primitives.pad_buffer(
            sch, "pool", "X", BORDER, primitives.choose_pad_value(sch, "pool", "X")
        )
        primitives.remove_branching_through_overcompute(sch, "pool")
    block = sch.get_sblock("pool")
    sch.decompose_reduction(block, sch.get_loops(block)[-2])
    return sch


def data(size=9, channels=8, overcompute=True):
    """The inputs, and the right result."""
    x = np.random.default_rng(0).standard_normal((channels, size, size), "float32")
    padded = np.pad(x, BORDER, constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))
    return [padded if overcompute else x], windows.max(axis=(-2, -1))


if __name__ == "__main__":
    from checking import show_and_check

    show_and_check(schedule(), *data())
