PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: setup demo test lint bench bench-cuda bench-indexing bench-primitives bench-proofs

setup: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/python examples/demo.py

test: $(READY)
	$(BIN)/python -m pytest -n auto --maxprocesses 4

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m benchmarks.kernels

bench-cuda: $(READY)
	$(BIN)/python -m benchmarks.cuda

bench-indexing: $(READY)
	$(BIN)/python -m benchmarks.indexing

bench-proofs: $(READY)
	$(BIN)/python -m benchmarks.proofs

bench-primitives: $(READY)
	$(BIN)/python -m benchmarks.primitives
