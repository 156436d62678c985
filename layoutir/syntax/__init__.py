"""The `.lir` file format: Python syntax that is read with `ast` and never run."""
