"""WebGPU: the GPU schedule as WGSL, run through wgpu on Vulkan, Metal or Direct3D."""
