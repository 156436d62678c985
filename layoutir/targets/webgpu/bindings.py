"""What a shader binds: the tensors, and the uniform buffers from which it reads their sizes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr
from layoutir.arith.sizes import Shape
from layoutir.errors import LayoutError
from layoutir.runtime.arrangement import Arrangement
from layoutir.targets.gpu.program import DST_ADDRESS, SRC_ADDRESS
from layoutir.targets.webgpu.adapter import MOST_STORAGE_BUFFERS


def as_int32(indices: np.ndarray) -> np.ndarray:
    """An index past 32 bits is past every axis, and stays so."""
    return np.asarray(np.clip(indices, -(2**31), 2**31 - 1), np.int32)


@dataclass(frozen=True)
class Binding:
    """`tensor` counts a call's inputs, index arrays and output. `name` is the one in the shader."""

    name: str
    holds: Literal["cells", "shape", "constants", "sizes"]
    tensor: int | None = None
    count: int = 0
    """Of the integers in a uniform buffer."""

    @property
    def type(self) -> str:
        return "uniform" if self.count else "storage" if self.name == "dst" else "read-only-storage"


class Bindings:
    def __init__(self, arrangement: Arrangement) -> None:
        chain, tables = arrangement.chain, arrangement.tables
        self._tensors: list[tuple[str, str, str, Shape]] = [
            *(
                ("input", name, x.dtype, x.shape)
                for name, x in zip(chain.inputs, chain.tensors, strict=True)
            ),
            *(("indices", g.name, "int32", g.shape) for g in tables.placeholders),
            ("output", "out", chain.dtype, chain.output_shape),
        ]
        self.sources = [
            "dst" if k == arrangement.updated else f"src{k}" for k in range(len(chain.inputs))
        ]
        names = [*self.sources, *(f"index{k}" for k in range(len(tables.placeholders)))]
        self.all = [Binding(name, "cells", k) for k, name in enumerate(names) if name != "dst"]
        self.all.append(Binding("dst", "cells", len(names)))
        self.constants = as_int32(
            np.concatenate([np.zeros(0, int), *map(np.ravel, tables.constants.values())])
        )
        self.all += [Binding("constants", "constants")] * bool(tables.constants)
        if len(self.all) > MOST_STORAGE_BUFFERS:
            raise LayoutError(
                f"the chain takes {len(self.all)} buffers, "
                f"and WebGPU binds {MOST_STORAGE_BUFFERS}; join fewer tensors at a time"
            )
        # Each table's array, and where in that it starts.
        starts = np.cumsum([0, *(x.size for x in tables.constants.values())]).tolist()
        self.tables = {
            name: ("constants", at) for name, at in zip(tables.constants, starts, strict=False)
        }
        self.tables |= {g.name: (f"index{k}", 0) for k, g in enumerate(tables.placeholders)}
        # To the Plan all inputs are one memory, and each gets so many bits of an offset.
        self.input_bits = 31 - (len(self.sources) - 1).bit_length()
        self.addresses = {SRC_ADDRESS: 0, DST_ADDRESS: 0}
        self.addresses |= {x: k << self.input_bits for k, x in enumerate(arrangement.origins, 1)}
        self.size_places: dict[Expr, tuple[str, int]] = {}
        for k, (*_, shape) in enumerate(self._tensors):
            own = {n: (f"shape{k}", axis) for axis, n in enumerate(shape) if isinstance(n, Expr)}
            if own := {
                n: x for n, x in own.items() if n.op == "size" and n not in self.size_places
            }:
                self.size_places |= own
                self.all.append(Binding(f"shape{k}", "shape", k, len(shape)))
        # Those that are no tensor's extent.
        self.other_sizes = [n for n in arrangement.parameters if n not in self.size_places]
        self.size_places |= {n: ("sizes", k) for k, n in enumerate(self.other_sizes)}
        self.all += [Binding("sizes", "sizes", None, len(self.other_sizes))] * bool(
            self.other_sizes
        )

    def described(self) -> list[dict[str, Any]]:
        def details(binding: Binding) -> dict[str, Any]:
            if binding.tensor is None:
                is_sizes = binding.holds == "sizes"
                return {
                    "dtype": "int32",
                    "values": list(map(str, self.other_sizes))
                    if is_sizes
                    else self.constants.tolist(),
                }
            role, name, dtype, shape = self._tensors[binding.tensor]
            extents = [n if isinstance(n, int) else str(ex.as_expr(n)) for n in shape]
            cells = (
                {"dtype": "int32", "values": extents}
                if binding.count
                else {"dtype": str(dtype), "shape": extents}
            )
            return {"role": role, "name": name, **cells}

        return [
            {"binding": k, "type": x.type, "holds": x.holds, **details(x)}
            for k, x in enumerate(self.all)
        ]
