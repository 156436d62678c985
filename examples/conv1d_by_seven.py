"""A conv1d of width 2 on vectors of 8 that advance by 7, and then a matmul.

The eighth lane of each vector is junk. It meets a row of zeros in the constant matrix, so neither
stage needs a branch.
"""

import numpy as np
import tvm
from tvm import te

import layoutir as lir
from layoutir import primitives


def by_seven(i):
    return [i // 7, (i % 7) % 8]


def spare_cells(length):
    """The last vector runs this far past the end of a row."""
    return [(0, 0), (0, -length % 7 + 1)]


def schedule(rows=2, length=25, features=8, overcompute=True):
    x, f = te.placeholder((rows, length + 1), name="X"), te.placeholder((2,), name="F")
    w = te.placeholder((length, features), name="W")
    y = te.compute((rows, length), lambda n, i: x[n, i] * f[0] + x[n, i + 1] * f[1], name="conv")
    k = te.reduce_axis((0, length), "k")
    z = te.compute((rows, features), lambda n, m: te.sum(y[n, k] * w[k, m], k), name="matmul")
    sch = tvm.s_tir.Schedule(te.create_prim_func([x, f, w, z]))

    primitives.pad_buffer(sch, "conv", "X", spare_cells(length), 0)
    primitives.transform_layout(
        sch, "conv", ("write", 0), lambda n, i: [n, *by_seven(i)], lir.undef
    )
    primitives.transform_layout(sch, "matmul", "W", lambda k, m: [*by_seven(k), m], 0)
    *_, lane = primitives.sequential_buffer_access(sch, "conv", ("write", 0))
    _, vector, _, feature = primitives.sequential_buffer_access(sch, "matmul", "conv")
    if overcompute:
        primitives.remove_branching_through_overcompute(sch, "conv")
        # The junk is a sum of inputs, and 0 times it is 0 as long as that sum is finite.
        primitives.remove_branching_through_overcompute(sch, "matmul", assume_finite=True)
        sch.vectorize(lane)
    sch.vectorize(feature)
    sch.decompose_reduction(sch.get_sblock("matmul"), vector)
    return sch


def data(rows=2, length=25, features=8, overcompute=True):
    """The inputs, and the right result. Small whole numbers keep every sum exact."""
    rng, shapes = np.random.default_rng(0), ((rows, length + 1), 2, (length, features))
    x, f, w = (rng.integers(-9, 10, shape).astype("float32") for shape in shapes)
    packed = lir.relayout(w, lambda k, m: [*by_seven(k), m], 0)
    return [np.pad(x, spare_cells(length)), f, packed], (x[:, :-1] * f[0] + x[:, 1:] * f[1]) @ w


if __name__ == "__main__":
    from checking import show_and_check

    show_and_check(schedule(), *data())
