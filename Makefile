PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test test-full test-openai2 lint

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py

test: $(INSTALLED)
	$(BIN)/python -m pytest -m "not full" $(PYTEST_ARGS)

test-full: $(INSTALLED)
	$(BIN)/python -m pytest $(PYTEST_ARGS)

test-openai2: $(INSTALLED)
	$(BIN)/pip install --quiet --upgrade --target .venv/openai2 "openai<3"
	PYTHONPATH=.venv/openai2 $(BIN)/python -m pytest tests/rollouts -m "not full"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch==2.13.0 --editable ".[dev]"
	touch $@
