"""A tensor on the WebGPU device: its cells, and a small uniform buffer with its shape."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from layoutir.aliases import Array, DTypeLike, ShapeLike
from layoutir.arith.sizes import constant_shape, to_shape
from layoutir.errors import LayoutError
from layoutir.ir.dtypes import DType
from layoutir.runtime import arrays
from layoutir.targets.webgpu import adapter

MOST_AXES = 64


def write_integers(buffer: Any, values: Any) -> None:
    if len(values):
        adapter.device().queue.write_buffer(buffer, 0, np.array(values, np.int32))


class Tensor:
    """Room on the device for a row-major tensor of `shape` and `dtype`, which starts as zeros.

    It may later take any shape that fits. `buffer` and `sizes_buffer` are wgpu's.

    >>> import layoutir as lir
    >>> lir.webgpu.Tensor((2, 3), "int8").virtual_resize((5,)).numpy()
    array([0, 0, 0, 0, 0], dtype=int8)
    """

    def __init__(self, shape: ShapeLike, dtype: DTypeLike = "float32") -> None:
        extents, self.dtype = constant_shape(to_shape(shape), "a tensor"), DType(dtype)
        self.capacity = math.prod(extents) * self.dtype.itemsize
        if self.capacity > (most := adapter.most_bytes()):
            raise LayoutError(
                f"a tensor of shape {extents} has {self.capacity} bytes, "
                f"and this device takes {most}; split it"
            )
        self.buffer = adapter.new_buffer(self.capacity, "STORAGE")
        self.sizes_buffer = adapter.new_buffer(4 * MOST_AXES, "UNIFORM")
        # The least and the greatest of so many first cells, to check indices on the host.
        self._known: tuple[int, int, int] | None = None
        self._shape: tuple[int, ...] = ()
        self.virtual_resize(extents)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    def __repr__(self) -> str:
        return f"<WebGPU tensor: {self.dtype} {self.shape}, with room for {self.capacity} bytes>"

    def virtual_resize(self, shape: ShapeLike) -> Tensor:
        """Take another `shape`. Only the sizes are written; the bytes stay as they lie.

        >>> tensor(np.arange(6, dtype="int8")).virtual_resize((2, 2)).numpy().tolist()
        [[0, 1], [2, 3]]
        """
        extents = constant_shape(to_shape(shape), "a tensor")
        if (size := math.prod(extents) * self.dtype.itemsize) > self.capacity:
            raise LayoutError(
                f"shape {extents} takes {size} bytes, and the tensor's buffer has {self.capacity}; "
                "make the tensor at its largest shape"
            )
        if len(extents) > MOST_AXES or max(extents, default=0) > adapter.MOST_BYTES:
            raise LayoutError(
                f"a tensor has up to {MOST_AXES} axes of up to 2^30 cells, not {extents}"
            )
        with adapter.QUEUE_LOCK:
            if extents != self._shape:
                write_integers(self.sizes_buffer, extents)
            self._shape = extents
        return self

    def write(self, x: Array) -> Tensor:
        """Take the shape and the cells of the host array `x`.

        >>> Tensor((9,), "int8").write(np.array([4, 5], "int8")).shape
        (2,)
        """
        cells = arrays.cells_of(x, "the array")
        if cells.dtype != self.dtype:
            raise LayoutError(
                f"the array has dtype {cells.dtype}, and the tensor {self.dtype}; cast it"
            )
        with adapter.QUEUE_LOCK:
            self.virtual_resize(cells.shape)
            flat, queue = np.ravel(arrays.as_numpy(cells)), adapter.device().queue
            # The queue takes whole words.
            whole, rest = np.split(flat.view(np.uint8), [flat.nbytes // 4 * 4])
            for offset, part in (
                (0, whole),
                (whole.size, np.append(rest, np.zeros(-rest.size % 4, np.uint8))),
            ):
                if part.size:
                    queue.write_buffer(self.buffer, offset, part)
            is_index = self.dtype == "int32" and flat.size
            self._known = (int(flat.min()), int(flat.max()), flat.size) if is_index else None
        return self

    def numpy(self) -> np.ndarray:
        """A copy on the host. This waits for the kernels that write it.

        >>> tensor(np.ones(2, "float32")).numpy()
        array([1., 1.], dtype=float32)
        """
        with adapter.QUEUE_LOCK:
            shape, size = self.shape, math.prod(self.shape) * self.dtype.itemsize
            data = adapter.device().queue.read_buffer(self.buffer, 0, max(size + -size % 4, 4))
        return np.frombuffer(data, np.uint8, size).view(self.dtype.numpy).reshape(shape)

    def _extremes(self) -> np.ndarray:
        """An array whose values span those of the cells."""
        is_known = self._known and 0 < math.prod(self.shape) <= self._known[2]
        return np.array(self._known[:2]) if self._known and is_known else self.numpy()


def tensor(x: Array) -> Tensor:
    """A copy of the host array `x` on the device.

    >>> tensor(np.zeros((2, 3), "float16"))
    <WebGPU tensor: float16 (2, 3), with room for 12 bytes>
    """
    cells = arrays.cells_of(x, "the array")
    return Tensor(cells.shape, cells.dtype).write(x)
