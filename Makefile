# Each target sets up all it needs in .venv. Only Python 3.11 or later, with venv, must be there.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
# More processes than two cores, as many tests wait for a server.
PYTEST := $(BIN)/pytest --numprocesses 4 --dist worksteal

.PHONY: demo test test-slow test-all lint bench reference pins compiled

demo: $(READY)-demo
	@$(BIN)/ferrybus demo

test: compiled
	$(PYTEST) -m 'not slow' $(ARGS)

test-slow: compiled
	$(PYTEST) -m slow $(ARGS)

test-all: compiled
	$(PYTEST) $(ARGS)

lint: $(READY)-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

# It names the Debian packages that it lacks. `make bench ARGS=--help` shows the options.
bench: compiled
	$(BIN)/python -m benchmarks.peers $(ARGS)

# As an installation would. Python may be set not to keep bytecode, and then every start compiles anew.
compiled: $(READY)-dev
	@$(BIN)/python -m compileall -q ferrybus tests/support tests/simulation tests/soak -x node_modules

reference: $(READY)-dev
	$(BIN)/python docs/make_reference.py

# Pin what is installed now, after trying newer versions.
pins:
	$(BIN)/python -m pip list --format freeze --exclude ferrybus --exclude pip --exclude setuptools > constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("ferrybus needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

$(READY)-demo: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable .
	@touch $@

$(READY)-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[all,dev]'
	@touch $@ $(READY)-demo
