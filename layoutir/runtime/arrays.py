"""Arrays of NumPy, PyTorch, CuPy or any DLPack producer: their cells, and new ones alike."""

from __future__ import annotations

import ctypes
import math
import mmap
import sys
from collections.abc import Callable
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from layoutir.arith.expr.convert import comes_from
from layoutir.arith.sizes import row_major_strides
from layoutir.errors import LayoutError
from layoutir.ir.dtypes import DType
from layoutir.ir.indices import as_integers
from layoutir.ir.plain_arrays import check_plain
from layoutir.runtime import dlpack, pytorch

_ALIGNMENT = 64
# Large outputs are written faster if they start on a cache line, which NumPy does not see to.
ALIGN_FROM_BYTES = 32 << 10
# Smaller blocks come from pages that the C library has in hand, as a rule.
_HUGE_FROM_BYTES = 8 << 20
# Their arrays never change, and may share memory for that reason, but DLPack need not say so.
_IMMUTABLE = ("jax", "jaxlib", "tensorflow", "pyarrow")


class Cells(NamedTuple):
    """Strides are in bytes. The memory stays valid as long as `owner` lives."""

    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    writable: bool
    owner: Any


class Gpu(NamedTuple):
    """Where a call's arrays lie, if not on the host. Each library has streams of its own."""

    library: str
    ordinal: int


def _quickest_address_reader() -> Callable[[np.ndarray], int]:
    """`x.ctypes.data` takes longer than a tiny kernel, so the field is read where that works."""
    word_at, offset, probe = ctypes.c_size_t.from_address, object.__basicsize__, np.zeros(2)[1:]
    if (
        sys.implementation.name == "cpython"
        and word_at(id(probe) + offset).value == probe.ctypes.data
    ):
        return lambda x: word_at(id(x) + offset).value
    return lambda x: x.ctypes.data


address_of = _quickest_address_reader()


@cache
def _dtype_text(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def torch_dtype(dtype: np.dtype[Any]) -> Any:
    if (found := getattr(sys.modules["torch"], name := _dtype_text(dtype), None)) is None:
        raise LayoutError(f"PyTorch has no {name}; end the chain with a bitcast to a dtype it has")
    return found


def _is_torch(x: Any) -> bool:
    return isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ()))


def gpu_of(x: Any) -> Gpu | None:
    if _is_torch(x) and x.is_cuda:
        return Gpu("torch", x.get_device())
    return Gpu("cupy", x.device.id) if comes_from(x, "cupy") else None


def cells_of(x: Any, role: str, gpu: Gpu | None = None) -> Cells:
    """An error unless the array is on that GPU, or with none on the host."""
    if gpu:
        if gpu_of(x) != gpu:
            raise LayoutError(f"{role} must be from the input's library, and on its GPU")
        if gpu.library == "cupy":
            return Cells(x.data.ptr, _dtype_text(x.dtype), x.shape, x.strides, True, x)
        return _torch_cells(x, role)
    if isinstance(x, np.ndarray | np.generic):
        check_plain(x, role)
        array = np.asarray(x)
        writable = isinstance(x, np.ndarray) and array.flags.writeable
        dtype = _dtype_text(array.dtype)
        return Cells(address_of(array), dtype, array.shape, array.strides, writable, array)
    if not hasattr(x, "__dlpack__"):
        raise LayoutError(
            f"{role} must be a NumPy array, a PyTorch tensor or a DLPack producer, "
            f"not {type(x).__name__}; use numpy.asarray"
        )
    try:
        if _is_torch(x) and not x.is_cpu:
            raise LayoutError(f"{role} is on {x.device}, but the kernel is for the CPU; use .cpu()")
        return _torch_cells(x, role) if _is_torch(x) else _dlpack_cells(x, role)
    except LayoutError:
        raise
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise LayoutError(f"{role} does not share its memory: {error}") from None


def _torch_cells(x: Any, role: str) -> Cells:
    pytorch.check_tensor(x, role)
    address, shape, itemsize = x.data_ptr(), tuple(x.shape), x.itemsize
    if not address and 0 not in shape:
        raise LayoutError(f"{role} has no memory of its own; pass a plain dense tensor")
    strides = tuple([stride * itemsize for stride in x.stride()])
    return Cells(address, _dtype_text(x.dtype), shape, strides, True, x)


def _is_immutable(x: Any) -> bool:
    # A wrapper may pass on the method of the array that it holds.
    exporter = getattr(x.__dlpack__, "__self__", x)
    return any(comes_from(exporter, library) for library in _IMMUTABLE)


def _dlpack_cells(x: Any, role: str) -> Cells:
    capsule = dlpack.capsule_of(x)
    header, writable = dlpack.read(capsule)
    if header.device not in dlpack.HOST_DEVICES:
        raise LayoutError(f"{role} is on another device, but the kernel is for the CPU; copy it")
    shape, itemsize = tuple(header.shape[: header.rank]), header.bits // 8
    strides = row_major_strides(shape, itemsize)
    if header.strides:
        strides = tuple(stride * itemsize for stride in header.strides[: header.rank])
    writable = writable and not _is_immutable(x)
    return Cells(header.data + header.byte_offset, header.dtype, shape, strides, writable, capsule)


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any], aligned: bool = False) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    try:
        if size < ALIGN_FROM_BYTES and not aligned:
            return np.empty(shape, dtype)
        raw = np.empty(size + _ALIGNMENT, np.uint8)
        return np.ndarray(shape, dtype, raw, -address_of(raw) % _ALIGNMENT)
    except (MemoryError, ValueError, OverflowError):
        raise _no_memory(shape, dtype) from None


def _no_memory(shape: tuple[int, ...], dtype: np.dtype[Any]) -> LayoutError:
    size = math.prod(shape) * dtype.itemsize
    return LayoutError(f"there is no memory for an output of shape {shape}, {size} bytes")


def cupy_empty(device: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    with device:
        return sys.modules["cupy"].empty(shape, dtype)


def allocate_like(
    x: Any, shape: tuple[int, ...], dtype: np.dtype[Any], gpu: Gpu | None = None
) -> tuple[Any, int]:
    """A row-major array to fill, and its address. Once full, it goes through `as_kind_of`."""
    if gpu and gpu.library == "cupy":
        array = cupy_empty(x.device, shape, dtype)
        return array, array.data.ptr
    if not _is_torch(x):
        y = allocate(shape, dtype, aligned=not isinstance(x, np.ndarray | np.generic))
        return y, address_of(y)
    try:
        tensor = sys.modules["torch"].empty(shape, dtype=torch_dtype(dtype), device=x.device)
    except (RuntimeError, TypeError):
        raise _no_memory(shape, dtype) from None
    if pytorch.is_watched():
        pytorch.check_tensor(tensor, "the output")
    if tensor.nbytes >= _HUGE_FROM_BYTES and not gpu:
        _ask_for_huge_pages(tensor.data_ptr(), tensor.nbytes)
    return tensor, tensor.data_ptr()


def _ask_for_huge_pages(address: int, size: int) -> None:
    """As NumPy does. Faults on small pages take several times as long as filling them."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        skip = -address % mmap.PAGESIZE
        _madvise()(address + skip, size - skip, mmap.MADV_HUGEPAGE)


@cache
def _madvise() -> Callable[[int, int, int], int]:
    words = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    return ctypes.CFUNCTYPE(ctypes.c_int, *words)(("madvise", ctypes.CDLL(None)))


def dtype_of(x: Any) -> np.dtype[Any]:
    return DType(_dtype_text(x.dtype)).numpy


def allocator(
    like: Any, shape: tuple[int, ...], dtype: np.dtype[Any], aligned: bool = False
) -> Callable[[], Any]:
    """Makes what `allocate_like` does, for calls that repeat on plain arrays or tensors."""
    # A single cell stands in for `like`, which must not be kept alive.
    model, size = allocate_like(like, (), dtype)[0], math.prod(shape) * dtype.itemsize
    if isinstance(model, np.ndarray):
        is_small = size < ALIGN_FROM_BYTES and not aligned
        return (
            partial(np.empty, shape, dtype) if is_small else partial(allocate, shape, dtype, True)
        )
    if size >= _HUGE_FROM_BYTES:
        return lambda: allocate_like(model, shape, dtype)[0]
    # This is the quickest of PyTorch's ways.
    torch = sys.modules["torch"]
    return partial(torch.empty_like, model.expand(shape), memory_format=torch.contiguous_format)


def as_kind_of(x: Any, y: Any) -> Any:
    """`y` in the library that `x` is from, or as it is if that has no `from_dlpack`."""
    if not isinstance(y, np.ndarray) or isinstance(x, np.ndarray | np.generic):
        return y
    path = type(x).__module__.split(".")
    homes = [x.__array_namespace__()] if hasattr(x, "__array_namespace__") else []
    homes += [type(x), *(sys.modules.get(".".join(path[:k])) for k in range(len(path), 0, -1))]
    for home in homes:
        if hasattr(home, "from_dlpack"):
            return home.from_dlpack(dlpack.Producer(y))
    return y


def as_indices(indices: Any, role: str, x: Any, gpu: Gpu | None) -> Any:
    """A row-major int64 array beside `x`, from one there or from one on the host."""
    if not gpu or gpu_of(indices) != gpu:
        indices = as_integers(indices, role)
    elif (dtype := cells_of(indices, role, gpu).dtype) == "uint64" or "int" not in dtype:
        raise LayoutError(f"{role} has dtype {dtype}; use int64, or a narrower integer")
    if not gpu:
        return indices
    library = sys.modules[gpu.library]
    if gpu.library == "torch":
        return library.as_tensor(indices, dtype=library.int64, device=x.device).contiguous()
    with x.device:
        return library.asarray(indices, np.int64, order="C")


def on_host(x: Any) -> np.ndarray:
    """This waits for the GPU, if the array is on one."""
    return np.asarray(x.cpu() if _is_torch(x) else x.get() if gpu_of(x) else x)


def stream_finder(x: Any) -> Callable[[], int]:
    """A function that gives the current stream of the library and GPU that `x` is from."""
    if _is_torch(x):
        # The public way makes an object, which takes longer than a launch.
        return partial(sys.modules["torch"]._C._cuda_getCurrentRawStream, x.get_device())
    return partial(_cupy_stream, x.device)


def _cupy_stream(device: Any) -> int:
    with device:
        return int(sys.modules["cupy"].cuda.get_current_stream().ptr)


def mark_written(out: Any) -> None:
    """Let autograd notice if it has saved `out` for a backward pass."""
    if _is_torch(out) and not out.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(out)


def as_numpy(x: Cells) -> np.ndarray:
    """A view of the same memory, which keeps it alive."""
    if isinstance(x.owner, np.ndarray):
        return x.owner
    dtype = DType(x.dtype).numpy
    if 0 in x.shape:
        return np.empty(x.shape, dtype)
    layout = {"shape": x.shape, "strides": x.strides, "typestr": f"|V{dtype.itemsize}"}
    interface = {"version": 3, "data": (x.address, not x.writable), **layout}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=x.owner)).view(dtype)
