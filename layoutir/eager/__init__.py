"""One-call functions on arrays. Each compiles on first use, and keeps its kernels."""
