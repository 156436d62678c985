"""The CUDA back end: direct copies and shared-memory tiles, counted and emulated with no GPU."""
