PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-cluster test-gpu test-lowest install

demo: install
	$(BIN)/e2am train +experiment=demo until_decided=8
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

# It installs nothing, so that it works offline, with whatever Python already has torch.
test-gpu:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) experiments/benchmarks/gpu_check.py --out $(or $(OUT),.) $(ARGS)

# The default tests with every lower bound of pyproject.toml. Some have no build for a newer Python.
LOWEST_PYTHON ?= 3.10
test-lowest: install
	$(BIN)/python -m pip install --quiet --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(LOWEST_PYTHON) .venv-lowest
	$(BIN)/uv pip install --quiet --python .venv-lowest --resolution lowest-direct --editable ".[edge,tensorboard]"
	$(BIN)/uv pip install --quiet --python .venv-lowest grimp hatchling hypothesis pytest pytest-xdist
	E2AM_LOWEST=1 .venv-lowest/bin/pytest -n 2 --dist worksteal

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv. The first time, torch takes a few minutes."
	$(BIN)/python -m pip install --quiet --quiet --editable ".[dev]"
	touch $@
