"""The same work in other libraries. Each peer gives a prepared call, or None if it has no way."""

from __future__ import annotations

import ctypes
import importlib.util
import math
import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import layoutir as lir
from benchmarks import measure, onednn
from benchmarks.workloads import Workload

Work = Callable[[], object]


class _Tiling(NamedTuple):
    """A layout as: pad to `padded`, reshape to `digits`, and transpose by `axes`."""

    padded: tuple[int, ...]
    digits: tuple[int, ...]
    axes: tuple[int, ...]


def tiling_of(workload: Workload) -> _Tiling | None:
    # Axes of one cell would hide which index an output counts.
    roomy = tuple(max(n, 64) for n in workload.shape)
    try:
        inverse = workload.index_map.inverse(roomy)
    except lir.LayoutError:
        return None
    physical = workload.index_map.map_shape(workload.shape)
    steps = [inverse.map_indices(unit) for unit in np.eye(len(physical), dtype=int).tolist()]
    order = sorted(range(len(steps)), key=lambda k: (np.argmax(steps[k]), -max(steps[k])))
    padded = [1] * len(roomy)
    for k in reversed(order):
        axis = int(np.argmax(steps[k]))
        if sum(steps[k]) != padded[axis]:
            return None
        padded[axis] *= physical[k]
    axes = tuple(map(order.index, range(len(order))))
    return _Tiling(tuple(padded), tuple(physical[k] for k in order), axes)


def _by_views(
    workload: Workload, x: Any, y: Any, zeros: Any, permute: Any, copy: Any
) -> Work | None:
    """One strided copy, and a second through a buffer that is kept, if there is padding."""
    tiling = tiling_of(workload)
    if tiling is None:
        return None
    logical, physical = (y, x) if workload.unpacks else (x, y)
    whole = logical if tiling.padded == workload.shape else zeros(tiling.padded, dtype=x.dtype)
    copies = [(physical, permute(whole.reshape(tiling.digits), tiling.axes))]
    if whole is not logical:
        copies.insert(0, (whole[tuple(map(slice, workload.shape))], logical))
    if workload.unpacks:
        copies = [pair[::-1] for pair in reversed(copies)]
    return lambda: [copy(*pair) for pair in copies]


def numpy(workload: Workload, x: np.ndarray, y: np.ndarray) -> Work | None:
    return _by_views(workload, x, y, np.zeros, np.transpose, np.copyto)


def pytorch(workload: Workload, x: np.ndarray, y: np.ndarray) -> Work | None:
    if importlib.util.find_spec("torch") is None:
        return None
    import torch

    torch.set_num_threads(measure.cores())
    source, target = torch.from_numpy(x), torch.from_numpy(y)
    return _by_views(workload, source, target, torch.zeros, torch.permute, torch.Tensor.copy_)


def stock_tvm(workload: Workload, x: np.ndarray, y: np.ndarray) -> Work | None:
    """TVM's schedule for injective operators: parallel outside, vectors inside."""
    import tvm

    schedule = tvm.s_tir.Schedule(lir.lower(workload.chain))
    *outer, last = schedule.get_loops(schedule.get_sblock("relayout"))
    lanes = math.gcd(y.shape[-1], 16)
    rest, inner = schedule.split(last, [None, lanes])
    schedule.parallel(schedule.fuse(*outer) if outer else rest)
    schedule.vectorize(inner)
    cpu = tvm.get_global_func("target.llvm_get_system_cpu")()
    built = tvm.compile(schedule.mod, tvm.target.Target({"kind": "llvm", "mcpu": cpu}))
    return partial(built, x, y)


def dnnl(workload: Workload, x: np.ndarray, y: np.ndarray) -> Work | None:
    tags = workload.onednn_tags
    return onednn.reorder(x, y, workload.shape, tags, tags[workload.unpacks]) if tags else None


def hptt(workload: Workload, x: np.ndarray, y: np.ndarray) -> Work | None:
    path, tiling = os.environ.get("HPTT_LIBRARY"), tiling_of(workload)
    if not (path and tiling and tiling.digits == workload.shape and x.dtype == "float32"):
        return None
    ints, pointer, real = ctypes.c_int * x.ndim, ctypes.c_void_p, ctypes.c_float
    source = real(1), pointer(x.ctypes.data), ints(*x.shape), None
    target = real(0), pointer(y.ctypes.data), None
    transpose = ctypes.CDLL(path).sTensorTranspose
    return partial(transpose, ints(*tiling.axes), x.ndim, *source, *target, measure.cores(), 1)


PEERS = {"oneDNN": dnnl, "HPTT": hptt, "TVM": stock_tvm, "PyTorch": pytorch, "NumPy": numpy}
