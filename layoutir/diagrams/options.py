"""What a user may choose about a picture."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from layoutir.arith.expr import Expr
from layoutir.diagrams.overlays import Overlay


@dataclass(frozen=True)
class DrawOptions:
    label: str = "logical"
    overlay: Overlay | None = None
    sizes: Mapping[Expr, int] = field(default_factory=dict)
    is_whole: bool = False
