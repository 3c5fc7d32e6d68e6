PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup quickstart test lint benchmark

setup: .venv/.installed-for-tests

quickstart: .venv/.installed
	$(BIN)/python -m lit_crdp fit --config mnist-quick

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

benchmark: setup .peers/.installed
	$(BIN)/python -m benchmarks

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

.venv/.installed-for-tests: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[test]'
	touch $@ .venv/.installed

# Without their dependencies, whose pins would fight the project's.
.peers/.installed: benchmarks/peers.txt | $(BIN)/pip
	$(BIN)/pip install --no-deps --upgrade --target .peers --requirement $<
	touch $@
