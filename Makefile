PYTHON ?= python3
VENV ?= .venv
SYSTEM_PACKAGES ?= yes
BIN := $(VENV)/bin
BASE := $(VENV)/.base
READY := $(VENV)/.ready
INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements.lock --editable
SUDO := $(if $(filter 0,$(shell id -u)),,sudo -n)

.PHONY: setup emulators demo notebooks test lint bench bench-cuda bench-hexagon bench-indexing bench-joins bench-models bench-packed bench-primitives bench-proofs bench-relax bench-traced

setup: $(READY)

# The package and its own dependencies, which is all that the demo needs.
$(BASE): pyproject.toml requirements.lock
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) .
	touch $@

$(READY): $(BASE)
	@echo "Installing the development tools into $(VENV). With PyTorch they take several GB."
	$(INSTALL) '.[dev]'
	touch $@

demo: $(BASE)
	$(BIN)/python examples/demo.py

notebooks: $(READY)
	$(INSTALL) '.[notebook]'
	$(BIN)/jupyter trust notebooks/*.ipynb
	$(BIN)/jupyter lab notebooks

# Without these, the Hexagon and WebGPU tests skip.
EMULATORS := qemu-user lld mesa-vulkan-drivers libvulkan1
emulators:
	@command -v qemu-hexagon >/dev/null && command -v ld.lld >/dev/null \
	&& ls /usr/share/vulkan/icd.d/*.json >/dev/null 2>&1 \
	|| { test "$(SYSTEM_PACKAGES)" != no && command -v apt-get >/dev/null \
	&& echo "Installing $(EMULATORS) with apt-get, to test Hexagon and WebGPU kernels." \
	&& echo "To go without them, run: make $(MAKECMDGOALS) SYSTEM_PACKAGES=no" \
	&& { $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq $(EMULATORS); } >/dev/null 2>&1; } \
	|| echo "To test Hexagon and WebGPU kernels too, run: sudo apt-get install $(EMULATORS)"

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
	$(BIN)/python -m benchmarks.cuda_calls

bench-hexagon: $(READY) emulators
	$(BIN)/python -m benchmarks.hexagon

bench-indexing: $(READY)
	$(BIN)/python -m benchmarks.indexing

bench-joins: $(READY)
	$(BIN)/python -m benchmarks.joins

bench-models: $(READY)
	$(BIN)/python -m pip install --quiet openvino
	$(BIN)/python -m benchmarks.whole_models

bench-packed: $(READY)
	$(BIN)/python -m benchmarks.packed
	$(BIN)/python -m benchmarks.checkpoints

bench-relax: $(READY)
	$(BIN)/python -m benchmarks.relax_pass

bench-proofs: $(READY)
	$(BIN)/python -m benchmarks.proofs

bench-primitives: $(READY)
	$(BIN)/python -m benchmarks.primitives
	$(BIN)/python -m benchmarks.operators

bench-traced: $(READY)
	$(BIN)/python -m benchmarks.traced
