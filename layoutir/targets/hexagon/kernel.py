"""`HexagonKernel`: emulate, count and export a chain as HVX code."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from layoutir.aliases import Array, IndexArray, IRModule
from layoutir.arith import expr as ex
from layoutir.arith.sizes import constant_shape
from layoutir.caching import built_property
from layoutir.errors import LayoutError
from layoutir.files import replacing
from layoutir.ir.chain import Chain
from layoutir.plan import Plan
from layoutir.runtime.arrangement import Arrangement
from layoutir.runtime.binder import Bound
from layoutir.runtime.index_tables import made_up_indices
from layoutir.runtime.kernel import NAME
from layoutir.targets import c_names
from layoutir.targets.hexagon.code import HexagonCode
from layoutir.targets.hexagon.header import header_of
from layoutir.targets.hexagon.permutes import VECTOR
from layoutir.targets.offload import (
    Buffer,
    Figures,
    OffloadKernel,
    aligned_origins,
    check_arithmetic,
)
from layoutir.tir.emit.object_code import object_of

if TYPE_CHECKING:
    from layoutir.runtime.embedding import Frame

ARCHES = ("v66", "v67", "v68", "v69", "v71", "v73", "v75", "v79")
_MOST_BYTES = 2**31 - 1


@dataclass(frozen=True)
class HexagonCost(Figures):
    """An emulator's count for the whole call, with no stalls or caches."""

    packets: int
    packets_per_vector: float
    """For each 128 bytes of output."""
    vectorized: bool
    scalar_share: float
    """The share of the output that is moved a cell at a time; `vectorized` if under a half."""


def _check_size(*counts: ex.IntLike) -> None:
    if any(isinstance(count, int) and count > _MOST_BYTES for count in counts):
        raise LayoutError("Hexagon has 32-bit addresses, so arrays must be under 2 GiB; split them")


class HexagonKernel(OffloadKernel[HexagonCode]):
    target = "Hexagon"

    def __init__(
        self, chain: Chain, arch: str | None = None, verify: bool = False, lazy: bool = False
    ) -> None:
        self.arch = "v66" if arch is None else str(arch).removeprefix("hexagon")
        if self.arch not in ARCHES:
            raise LayoutError(f"{arch!r} is not a Hexagon version; they are {', '.join(ARCHES)}")
        super().__init__(chain, verify, lazy)

    def __reduce__(self) -> tuple[Any, ...]:
        return HexagonKernel, (self.chain, self.arch, self.verified)

    def _like(self, chain: Chain) -> HexagonKernel:
        return HexagonKernel(chain, self.arch, self.verified, lazy=True)

    def _embed(self, frame: Frame, number: int) -> None:
        from layoutir.targets.hexagon.embedding import embed

        embed(frame, number, self.arch)

    def _build(self, arrangement: Arrangement) -> HexagonCode:
        tensors = *arrangement.chain.tensors, arrangement.chain
        _check_size(*(math.prod(x.shape, start=x.dtype.itemsize) for x in tensors))
        return HexagonCode(arrangement, self.arch, self.verified)

    @property
    def plan(self) -> Plan:
        return self._usual.plan

    @built_property
    def tir(self) -> IRModule:
        """An `IRModule` with the two entries, on row-major arrays."""
        return self._usual.tir()

    @built_property
    def source(self) -> str:
        """The assembly code."""
        return str(self._usual.built().inspect_source("s"))

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        """Always an error: a DSP runs the exported code."""
        self._gpu(None)

    def _gpu(self, x: Any) -> NoReturn:
        raise LayoutError(
            "a Hexagon kernel cannot be called from Python; k.emulate(x) runs it under qemu, "
            "and k.export(folder) writes it for a device"
        )

    def _launch(self, bound: Bound) -> HexagonCode | tuple[()]:
        return () if 0 in bound.shape else self._checked_code(bound)

    def _checked_code(self, bound: Bound) -> HexagonCode:
        _check_size(math.prod(bound.shape) * self._dtype.itemsize)
        code = self._code(bound.arrangement)
        values = aligned_origins(bound.arrangement) | bound.values
        check_arithmetic(code.plan, values if bound.parameters else {})
        return code

    def emulate(
        self,
        x: Array,
        *indices: Array | IndexArray,
        out: Array | None = None,
        sizes: Mapping[str, int] | None = None,
        slices: int | None = None,
    ) -> Any:
        """Run the object code on host arrays, at addresses that are aligned as theirs are.

        With `slices`, the entry for threads is called that many times instead.
        """
        return self._prepared(x, indices, out, sizes, {"slices": slices})()

    def _emulated(
        self, launch: HexagonCode, bound: Bound, buffers: list[Buffer], slices: int | None = None
    ) -> np.ndarray:
        if slices is not None and not (isinstance(slices, int) and slices >= 1):
            raise LayoutError(f"`slices` is a number from 1 up, not {slices!r}")
        for share in [(k, slices) for k in range(slices)] if slices else [()]:
            data = launch.run(buffers, bound.parameters, share).data
            buffers[-1] = buffers[-1]._replace(data=data)
        return data

    def cost(
        self, sizes: Mapping[str, int] | None = None, *, indices: Sequence[Any] = ()
    ) -> HexagonCost:
        """On aligned, row-major arrays. Index arrays that are not given are taken to be random."""
        bound = self._bind_for_cost(sizes)
        if 0 in bound.shape:
            return HexagonCost(0, 0.0, True, 0.0)
        sizes_only = {size: bound.values[size] for size in self.chain.sizes}
        code, chain = self._checked_code(bound), self.chain.with_sizes(sizes_only)
        written, *reads = (
            math.prod(constant_shape(x.shape, "cost")) * x.dtype.itemsize
            for x in (chain, *chain.tensors)
        )
        _check_size(sum(reads))
        tables = self.chain.signature.arrays(indices) if len(indices) else ()
        made_up = made_up_indices(self._binder.row_major.tables, bound.values).values()
        counts = (math.prod(constant_shape(g.shape, "cost")) for g in chain.indices)
        words = [np.resize(g, n) for g, n in zip(tables or made_up, counts, strict=True)]
        *inputs, output = (np.zeros(n, np.uint8) for n in (*reads, written))
        data = [*inputs, *words, output]
        try:
            packets = code.run([Buffer(x.view(np.uint8)) for x in data], bound.parameters).packets
        except OSError as error:
            raise LayoutError(f"cannot emulate the kernel: {error}") from None
        share = code.scalar_cells(bound.values) * code.plan.itemsize / written
        return HexagonCost(packets, packets * VECTOR / written, share < 0.5, share)

    def export(self, folder: str | os.PathLike[str], name: str = NAME) -> Path:
        """Write `kernel.o` and `kernel.h`, or `name.o` and `name.h`, and give the object's path."""
        usual, stem = self._usual, "kernel" if name == NAME else c_names.checked_name(name)
        code = usual.object_code if name == NAME else object_of(usual.built(name))
        path = Path(folder) / f"{stem}.o"
        with (
            replacing(path, make_folder=True) as draft,
            replacing(path.with_suffix(".h")) as header,
        ):
            draft.write_bytes(code)
            header.write_text(header_of(self._binder.row_major, self.arch, name))
        return path
