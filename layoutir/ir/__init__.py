"""Index maps, ops and chains, their meaning as an Access, and the NumPy reference."""
