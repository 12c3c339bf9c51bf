PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PAGE := .disttest/report.html

.PHONY: run test quick lint reference setup

run: setup
	$(BIN)/disttest run --suite p2p --suite join --html $(PAGE)
	@printf '\nNext:\n'
	@printf '  %-32s %s\n' \
		'See this run in a browser' '$(PAGE)' \
		"Run PyTorch's RPC tests" '$(BIN)/disttest run --suite rpc' \
		'Run the tests of your project' 'pip install $(CURDIR) in its environment; disttest run PATH' \
		'Learn to read a failure or hang' 'docs/running.md'

# xdist would start files with few tests last, and those are the slow ones.
test: setup
	$(BIN)/python -m pytest -n 3 --dist loadfile --no-loadscope-reorder

quick: setup
	$(BIN)/python -m pytest -n 2 tests/unit

reference: setup
	PYTHONPATH=tests $(BIN)/python -m support.reference

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

setup: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet torch==2.13.0 --editable '.[dev]'
	@# Every cold process would otherwise compile our sources, where bytecode is not written.
	$(BIN)/python -m compileall -q disttest
	touch $@
