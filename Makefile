PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
SUDO := $(if $(filter 0,$(shell id -u)),,sudo -n)

.PHONY: setup emulators demo notebooks test lint bench bench-cuda bench-hexagon bench-indexing bench-primitives bench-proofs bench-relax

setup: $(READY)

$(READY): pyproject.toml requirements.lock
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/python examples/demo.py

notebooks: $(READY)
	$(BIN)/python -m pip install --quiet --constraint requirements.lock --editable '.[notebook]'
	$(BIN)/jupyter trust notebooks/*.ipynb
	$(BIN)/jupyter lab notebooks

# Without these, the Hexagon tests skip.
emulators:
	@command -v qemu-hexagon >/dev/null && command -v ld.lld >/dev/null \
	|| { $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq qemu-user lld; } >/dev/null 2>&1 \
	|| echo "To test Hexagon kernels too, run: sudo apt-get install qemu-user lld"

test: $(READY) emulators
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m benchmarks.kernels

bench-cuda: $(READY)
	$(BIN)/python -m benchmarks.cuda

bench-hexagon: $(READY) emulators
	$(BIN)/python -m benchmarks.hexagon

bench-indexing: $(READY)
	$(BIN)/python -m benchmarks.indexing

bench-relax: $(READY)
	$(BIN)/python -m benchmarks.relax_pass

bench-proofs: $(READY)
	$(BIN)/python -m benchmarks.proofs

bench-primitives: $(READY)
	$(BIN)/python -m benchmarks.primitives
