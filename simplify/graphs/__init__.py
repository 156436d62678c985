"""Graphs of ops, with fan-out, concat and split, and the removal of their data movement."""

from layoutir.simplify.graphs.graph import Const, Graph, Move, Node, Opaque, Pointwise, Role
from layoutir.simplify.graphs.report import Report, Rewrite
from layoutir.simplify.graphs.simplifier import simplify_graph

__all__ = [
    "Const",
    "Graph",
    "Move",
    "Node",
    "Opaque",
    "Pointwise",
    "Report",
    "Rewrite",
    "Role",
    "simplify_graph",
]
