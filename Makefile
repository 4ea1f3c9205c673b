# Each target sets up what it needs in $(VENV), from Python and pip alone.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint benchmark

demo: $(VENV)/has-hybrid
	$(BIN)/hybrid demo

test: $(VENV)/has-extra-test
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal $(PYTEST_FLAGS)

lint: $(VENV)/has-extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/has-extra-benchmarks
	$(BIN)/python -m benchmarks $(MODELS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-hybrid: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/has-extra-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
