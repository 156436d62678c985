"""Check the arguments of a user's function, and hand it to a target's emulator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
from tvm import tirx

import layoutir.tir  # noqa: F401 (it checks the version of TVM)
from layoutir.errors import LayoutError
from layoutir.primitives.schedule.arguments import function_in
from layoutir.targets.offload import Emulated
from layoutir.targets.registry import target_named


def _checked(param: Any, x: Any) -> np.ndarray | int:
    if not tirx.is_buffer_var(param):
        if not isinstance(x, int | np.integer):
            raise LayoutError(f"`{param.name}` takes an integer, not {type(x).__name__}")
        return int(x)
    array = np.asarray(x)
    extents = zip(param.shape, array.shape, strict=False)
    fits = len(param.shape) == array.ndim and all(getattr(a, "value", b) == b for a, b in extents)
    if not fits or array.dtype.name != str(param.dtype) or not array.dtype.isnative:
        wanted = f"{param.dtype}[{', '.join(map(str, param.shape))}]"
        raise LayoutError(f"`{param.name}` takes {wanted}, not {array.dtype}{list(array.shape)}")
    return array


def run(scheduled: Any, target: str, arguments: Sequence[Any], sanitize: str | None) -> Emulated:
    if target in ("cpu", "webgpu"):
        raise LayoutError(f"cuda and hexagon are emulated; for {target}, call tvm.compile")
    function = function_in(scheduled, "emulate")
    if len(arguments) != len(function.params) or not any(map(tirx.is_buffer_var, function.params)):
        names = ", ".join(str(x.name) for x in function.params)
        raise LayoutError(f"give an argument for each of ({names}); the last array is the output")
    checked = list(map(_checked, function.params, arguments))
    module = tvm.IRModule({"main": function.with_attr("global_symbol", "main")})
    return target_named(target).emulate(module, checked, sanitize)
