"""Tensors that stay on the WebGPU device between calls, and sequences of calls on them."""

from layoutir.targets.webgpu.recording import record
from layoutir.targets.webgpu.tensors import Tensor, tensor

__all__ = ["Tensor", "record", "tensor"]
