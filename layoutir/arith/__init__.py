"""Integer expressions: their reader, ranges, normal form and the bridges to solvers."""
