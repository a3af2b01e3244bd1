PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-cluster install

demo: install
	$(BIN)/e2am train +experiment=demo
	$(BIN)/e2am report results/demo > /dev/null

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist worksteal

test-slow: install
	$(BIN)/pytest -n 2 --dist worksteal -m slow

# Ray and Slurm are given a network of their own, with nothing but loopback.
# Its second address is for Slurm, since glibc resolves nothing where 127.0.0.1 is the only one.
test-cluster: install
	$(BIN)/python -m pip install --quiet --quiet --editable ".[dev,slurm,ray]"
	unshare --net $$([ "$$(id -u)" = 0 ] || echo --map-root-user) \
		sh -c 'ip link set lo up && ip addr add 127.0.0.2/8 dev lo && $(BIN)/pytest -m cluster'

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv. The first time, torch takes a few minutes."
	$(BIN)/python -m pip install --quiet --quiet --editable ".[dev]"
	touch $@
