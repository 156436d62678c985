"""`CudaKernel`: run a chain on a GPU, or emulate, count and export it without one."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from layoutir.aliases import Array, IndexArray
from layoutir.arith import expr as ex
from layoutir.caching import Cache
from layoutir.errors import LayoutError
from layoutir.files import replacing
from layoutir.ir.chain import Chain
from layoutir.runtime import arrays, pytorch
from layoutir.runtime.arrangement import Arrangement
from layoutir.runtime.arrays import Gpu
from layoutir.runtime.binder import Bound, check_indices
from layoutir.runtime.chain_kernel import Call
from layoutir.runtime.index_tables import made_up_indices
from layoutir.runtime.kernel import NAME, Emulation
from layoutir.runtime.specialising import MOST_CODES
from layoutir.targets import c_names
from layoutir.targets.cuda import compilers, driver
from layoutir.targets.cuda.code import CudaCode
from layoutir.targets.cuda.repeats import WIDEST, Repeats
from layoutir.targets.gpu.counting import Sample, count
from layoutir.targets.gpu.kernel import GpuKernel
from layoutir.targets.gpu.program import kernel_name
from layoutir.targets.offload import Buffer, Figures, OffloadKernel, aligned_origins

if TYPE_CHECKING:
    from layoutir.runtime.embedding import Frame

_SAMPLED_BLOCKS = 128


@dataclass(frozen=True)
class CudaCost(Figures):
    """Counts, not times. The compiler's figures are None if there is no CUDA compiler."""

    load_efficiency: float
    store_efficiency: float
    bank_conflicts: int
    registers: int | None
    spills: int | None
    shared_bytes: int | None
    blocks: int
    load_bytes: int
    store_bytes: int
    """The widest access to the input and to the output."""
    instructions_per_byte: float = 0
    bytes_in_flight: int = 0


class _Launch:
    def __init__(self, code: CudaCode, bound: Bound) -> None:
        self.code, self._bound = code, bound
        self._launchers = Cache[Hashable, driver.Launcher | tuple[()]](MOST_CODES)

    def route(self, src: int, dst: int, origins: Sequence[int]) -> tuple[int, int]:
        """Its number and blocks, for how far the addresses and origins are past aligned ones."""
        aligned = aligned_origins(self.code.arrangement).items()
        moved = {name: n + rest for (name, n), rest in zip(aligned, origins, strict=True)}
        return self.code.choose(self._bound.values | moved, src, dst)

    def launcher(self, device: driver.Device, *places: int) -> driver.Launcher | tuple[()]:
        """For the first input's address, the output's and each origin. Empty if it has no work."""
        src, dst, *origins = rests = tuple(place % WIDEST for place in places)

        def build() -> driver.Launcher | tuple[()]:
            (route, blocks), own = self.route(src, dst, origins), self.code.arrangement
            reciprocals = self.code.reciprocals.at(aligned_origins(own) | self._bound.values)
            pointers = [None] * (2 + len(own.chain.indices))
            given = [*pointers, *self._bound.parameters, *[None] * len(origins), *reciprocals]
            return (
                device.launcher(self.code.functions(device)[route], blocks, given) if blocks else ()
            )

        return self._launchers.built((device, rests), build)


class CudaKernel(GpuKernel[CudaCode], OffloadKernel[CudaCode]):
    target = "CUDA"

    def __init__(
        self, chain: Chain, arch: str | None = None, verify: bool = False, lazy: bool = False
    ) -> None:
        self.arch = compilers.checked_arch("sm_80" if arch is None else arch)
        self._repeats = Repeats(chain.signature)
        super().__init__(chain, verify, lazy)

    def __reduce__(self) -> tuple[Any, ...]:
        return CudaKernel, (self.chain, self.arch, self.verified)

    def _like(self, chain: Chain) -> CudaKernel:
        return CudaKernel(chain, self.arch, self.verified, lazy=True)

    def _build(self, arrangement: Arrangement) -> CudaCode:
        return CudaCode(arrangement, self.verified)

    def _embed(self, frame: Frame, number: int) -> None:
        from layoutir.targets.cuda.embedding import embed_for

        embed_for(frame, number, None)

    def _gpu(self, x: Any) -> Gpu:
        if driver.library() is None:
            raise LayoutError(
                "there is no CUDA GPU here; k.emulate(x) runs the same source on the CPU"
            )
        if gpu := arrays.gpu_of(x):
            return gpu
        raise LayoutError(
            "a CUDA kernel takes a CUDA tensor of PyTorch or CuPy; "
            "move it to the GPU, or run on the CPU with k.emulate(x)"
        )

    def _launch(self, bound: Bound) -> _Launch | tuple[()]:
        return () if 0 in bound.shape else _Launch(self._code(bound.arrangement), bound)

    def _run(self, call: Call, emulation: Emulation) -> Any:
        """Launch on the current stream of the tensor's library, and return without waiting."""
        if (gpu := call.gpu) is None:
            return super()._run(call, emulation)
        (x, *_), bound, device = call.inputs, call.bound, driver.device(gpu.ordinal)
        stream = arrays.stream_finder(x)()
        if call.tables and not device.is_capturing(stream):
            check_indices(self.chain.signature, call.tables, bound.values)
        if call.target is None:
            y, dst = arrays.allocate_like(x, bound.shape, self._dtype, gpu)
        else:
            y, dst = call.out, call.target.address
        src, *others = (cells.address for cells in call.sources)
        origins = [other - src for other in others]
        if launch := call.launch and call.launch.launcher(device, src, dst, *origins):
            tables = [arrays.cells_of(g, "an index array", gpu).address for g in call.tables]
            launch([src, *tables, dst, *origins], stream)
            arrays.mark_written(y)
            self._repeats.remember(call, y, launch, device)
        return y

    def __call__(
        self,
        x: Array,
        *indices: Array | IndexArray,
        out: Array | None = None,
        sizes: Mapping[str, int] | None = None,
    ) -> Any:
        if not pytorch.is_compiling():
            y = self._repeats.run((x, *indices), out, sizes)
            if y is not None:
                return y
        return super().__call__(x, *indices, out=out, sizes=sizes)

    def _unseen(self, x: Array, *indices: Array, sizes: Mapping[str, int] | None) -> Any:
        y = self._repeats.run((x, *indices), None, sizes)
        return super()._unseen(x, *indices, sizes=sizes) if y is None else y

    def emulate(
        self,
        x: Array,
        *indices: Array | IndexArray,
        out: Array | None = None,
        sizes: Mapping[str, int] | None = None,
        sanitize: str | None = None,
    ) -> Any:
        """Run the CUDA source on host arrays. `sanitize` is "address,undefined" or "thread"."""
        return self._prepared(x, indices, out, sizes, {"sanitize": sanitize})()

    def _emulated(
        self, launch: _Launch, bound: Bound, buffers: list[Buffer], sanitize: str | None = None
    ) -> np.ndarray:
        if not launch.route(0, 0, [0] * len(self.inputs[1:]))[1]:
            return buffers[-1].data
        return launch.code.emulator(sanitize).run(buffers, bound.parameters)

    def cost(
        self, sizes: Mapping[str, int] | None = None, *, indices: Sequence[Any] = ()
    ) -> CudaCost:
        """On aligned, row-major arrays. Index arrays that are not given are taken to be random."""
        bound = self._bind_for_cost(sizes)
        if 0 in bound.shape:
            return CudaCost(1.0, 1.0, 1, 0, 0, 0, 0, 0, 0)
        code, values = (
            self._code(bound.arrangement),
            made_up_indices(self._binder.row_major.tables, bound.values),
        )
        if len(indices):
            given = zip(self.chain.indices, self.chain.signature.arrays(indices), strict=True)
            values |= {ex.table_var(g.name): array for g, array in given if array.size}
        route, blocks = code.choose(bound.values)
        traffic = count(code.routes[route].parts, Sample(bound.values | values, _SAMPLED_BLOCKS))
        registers = spills = shared = None
        if compilers.is_available():
            cubin = compilers.compile_source(code.source, self.arch)
            registers, spills, shared = cubin.resources(kernel_name(NAME, route))
        loads, stores = (round(x, 9) for x in (traffic.load_efficiency, traffic.store_efficiency))
        widest = traffic.widest["src"], traffic.widest["dst"]
        tile = max(part.shared_bytes for part in code.routes[route].parts)
        pace = traffic.instructions_per_byte, traffic.bytes_in_flight(tile, registers or 0)
        return CudaCost(
            loads, stores, traffic.ways, registers, spills, shared, blocks, *widest, *pace
        )

    def export(self, folder: str | os.PathLike[str], name: str = NAME) -> Path:
        """Write `kernel.cu`, or `name.cu`, whose launcher is `name`, and give its path."""
        source = (
            self.source if name == NAME else self._usual.source_named(c_names.checked_name(name))
        )
        path = Path(folder) / f"{'kernel' if name == NAME else name}.cu"
        with replacing(path, make_folder=True) as draft:
            draft.write_text(source)
        return path
