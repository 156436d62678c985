"""One-call functions on arrays. Each compiles on first use, and keeps its kernels."""

from layoutir.eager.relayouts import relayout

__all__ = ["relayout"]
