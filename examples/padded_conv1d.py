"""A conv1d of width 3 with a padding of 2. Zeros around the input remove the bounds checks."""

import numpy as np
import tvm
from tvm import te

from layoutir import primitives

BORDER = [(0, 0), (2, 2)]


def schedule(rows=2, length=14, overcompute=True):
    a, f = te.placeholder((rows, length), name="A"), te.placeholder((3,), name="F")
    k = te.reduce_axis((0, 3), "k")

    def window(n, i):
        inside = te.all(i - k >= 0, i - k < length)
        return te.sum(te.if_then_else(inside, a[n, i - k], 0.0) * f[k], k)

    b = te.compute((rows, length + 2), window, name="conv")
    sch = tvm.s_tir.Schedule(te.create_prim_func([a, f, b]))

    if overcompute:
        primitives.pad_buffer(
            sch, "conv", "A", BORDER, primitives.choose_pad_value(sch, "conv", "A")
        )
        primitives.remove_branching_through_overcompute(sch, "conv")
    block = sch.get_sblock("conv")
    sch.decompose_reduction(block, sch.get_loops(block)[-1])
    return sch


def data(rows=2, length=14, overcompute=True):
    """The inputs, and the right result. Small whole numbers keep every sum exact."""
    rng = np.random.default_rng(0)
    a, f = (rng.integers(-9, 10, shape).astype("float32") for shape in ((rows, length), 3))
    return [np.pad(a, BORDER) if overcompute else a, f], np.stack(
        [np.convolve(row, f) for row in a]
    )


if __name__ == "__main__":
    from checking import show_and_check

    show_and_check(schedule(), *data())
