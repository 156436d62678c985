"""One-call functions on arrays. Each compiles on first use, and keeps its kernels."""

from layoutir.eager.gathers import getitem, xla_gather
from layoutir.eager.pointwise import cast, elementwise
from layoutir.eager.relayouts import relayout

__all__ = ["cast", "elementwise", "getitem", "relayout", "xla_gather"]
