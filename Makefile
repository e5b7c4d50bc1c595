PYTHON ?= python3
BIN := .venv/bin

# Without a GPU the default PyTorch wheel brings gigabytes of CUDA that nothing would use.
CONSTRAINTS := $(if $(shell nvidia-smi -L 2>/dev/null | grep GPU),,-c .ci/no-gpu-constraints.txt)

.PHONY: setup demo test test-all lint docs

setup: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $(CONSTRAINTS) -e '.[dev,cutedsl,webgpu]'
	touch $@

demo: setup
	$(BIN)/python examples/demo.py

test: setup
	$(BIN)/pytest -n 2 -m 'not sweep'

test-all: setup
	$(BIN)/pytest -n 2

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	$(BIN)/python -m tilewright.contracts.reference_docs docs
	$(BIN)/python -m tilewright.kernels.matrix docs
	$(BIN)/python tests/public/surface.py
