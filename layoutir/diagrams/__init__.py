"""Pictures of maps, chains, verdicts, Plans and graphs, as text, SVG, HTML and PNG."""

from layoutir.diagrams.diagram import Diagram, draw
from layoutir.diagrams.explorer import explore

__all__ = ["Diagram", "draw", "explore"]
