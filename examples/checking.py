"""What the scheduling examples share: compile for this CPU, run, and compare."""

from functools import partial

import numpy as np
import tvm


def checked_call(sch, inputs, expected):
    """The compiled function with its arguments. It is an error if its result is not exact."""
    cpu = tvm.get_global_func("target.llvm_get_system_cpu")()
    built = tvm.compile(sch.mod, tvm.target.Target({"kind": "llvm", "mcpu": cpu}))
    tensors = [tvm.runtime.tensor(x) for x in (*inputs, np.full_like(expected, np.nan))]
    call = partial(built["main"], *tensors)
    call()
    if not np.array_equal(tensors[-1].numpy(), expected):
        raise SystemExit("the result differs from NumPy's")
    return call


def show_and_check(sch, inputs, expected):
    print(sch.mod["main"].script())
    checked_call(sch, inputs, expected)
    print("The result equals NumPy's exactly.")
