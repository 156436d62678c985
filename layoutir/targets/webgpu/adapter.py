"""The one WebGPU device of the process, held to the limits that every browser grants."""

from __future__ import annotations

import threading
from contextlib import suppress
from typing import Any

from layoutir.caching import built_once
from layoutir.errors import LayoutError
from layoutir.targets.gpu.program import THREADS

MOST_SHARED_BYTES, MOST_STORAGE_BUFFERS, MOST_WORKGROUPS = 16 << 10, 8, 65535
# Offsets are signed integers of 32 bits.
MOST_BYTES = 1 << 30
_LIMITS = {
    "max-compute-workgroup-storage-size": MOST_SHARED_BYTES,
    "max-storage-buffers-per-shader-stage": MOST_STORAGE_BUFFERS,
    "max-uniform-buffers-per-shader-stage": 12,
    "max-compute-workgroups-per-dimension": MOST_WORKGROUPS,
    "max-compute-invocations-per-workgroup": THREADS,
}
_SIZE_LIMITS = ("max-buffer-size", "max-storage-buffer-binding-size")

# A call's sizes are written before it is submitted, and no other call may come between.
QUEUE_LOCK = threading.RLock()
_devices: dict[None, Any] = {}


def _requested() -> Any:
    try:
        import wgpu
        from wgpu.backends.wgpu_native.extras import set_instance_extras
    except ImportError:
        raise LayoutError(
            "running WebGPU takes wgpu; run: pip install 'tvm-layoutir[webgpu]'"
        ) from None
    # Mesa's OpenGL driver would put its own LLVM and z3 in the place of those that we load later.
    with suppress(RuntimeError):
        set_instance_extras(backends=["Primary"])
    adapter = None
    with suppress(RuntimeError, wgpu.GPUError):
        adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
    if adapter is None:
        raise LayoutError(
            "WebGPU finds no adapter; install your GPU's Vulkan driver, or for one on the CPU, "
            "run: apt-get install mesa-vulkan-drivers libvulkan1"
        )
    return adapter.request_device_sync(
        required_limits=_LIMITS | {x: adapter.limits[x] for x in _SIZE_LIMITS}
    )


def device() -> Any:
    return built_once(_devices, None, _requested)


def most_bytes() -> int:
    """Of one tensor."""
    return int(min(MOST_BYTES, *(device().limits[name] for name in _SIZE_LIMITS)))


def new_buffer(size: int, usage: str) -> Any:
    """It is a whole number of vectors, and holds zeros."""
    import wgpu

    try:
        return device().create_buffer(
            size=max(size + -size % 16, 16), usage=f"{usage}|COPY_SRC|COPY_DST"
        )
    except wgpu.GPUError as error:
        raise LayoutError(f"the device has no room for {size} bytes: {error}") from None
