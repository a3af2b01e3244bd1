PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test install

demo: install
	$(BIN)/e2am train +experiment=demo
	$(BIN)/e2am report results/demo

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist worksteal

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv. The first time, torch takes a few minutes."
	$(BIN)/python -m pip install --quiet --quiet --editable ".[dev]"
	touch $@
