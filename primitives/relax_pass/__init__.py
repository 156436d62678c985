"""`SimplifyLayouts`: read Relax into a graph, remove its data movement, and write it back."""
