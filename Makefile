PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
LOWEST := .venv/lowest
LOWEST_INSTALL := $(LOWEST)/bin/python -m pip --disable-pip-version-check install --quiet --constraint $(LOWEST)/constraints.txt

.PHONY: bench bench-cases stalls run demo shop cluster test test-long test-install test-lowest compiled check format pins soak

run: .venv/run.stamp
	$(BIN)/tardis serve

demo: .venv/run.stamp
	$(BIN)/tardis demo

shop: .venv/run.stamp
	$(PIP) install --quiet --constraint constraints.txt fastapi django standardwebhooks
	if command -v npm >/dev/null; then $(MAKE) examples/shop/node_modules; fi
	$(BIN)/python examples/shop/run.py

cluster: .venv/run.stamp
	$(PIP) install --quiet --constraint constraints.txt --editable '.[postgres]'
	$(BIN)/python examples/cluster/run.py

test: check compiled
	$(BIN)/pytest -n 4 -m 'not long'

# The tests that would take `make test` past five minutes. tests/conftest.py lists them.
test-long: compiled
	$(BIN)/pytest -n 3 -m long

# Installs each distribution from a wheel and a git URL into empty environments, with each Python from 3.11 to 3.13 that works here.
test-install: .venv/dev.stamp
	$(BIN)/pytest -v -n 2 tests/install/installs.py

# The tests of `make test` and some long ones, on the lowest versions that pyproject.toml allows.
test-lowest: $(LOWEST)/stamp
	$(LOWEST)/bin/python -m compileall -q tardis client
	$(LOWEST)/bin/pytest -n 4 -m 'not long'
	$(LOWEST)/bin/pytest -n 3 tests/cluster tests/server/failover tests/outbox tests/web/test_bad_peers.py

# The tests start hundreds of processes. Where PYTHONDONTWRITEBYTECODE is set, each would compile the source again.
compiled: .venv/dev.stamp
	$(BIN)/python -m compileall -q tardis client

check: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/dev.stamp
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Ten minutes of kills and freezes. It fails if an acked event is lost.
soak: .venv/run.stamp
	$(BIN)/python -m tests.faults.soak

# Tardis beside whichever of NATS, Redis and RabbitMQ are installed, and flows beside DBOS. See ARGS=--help.
bench: .venv/bench.stamp
	$(BIN)/python -m benchmarks.compare $(ARGS)

# Tardis under other kinds of work. ARGS names the cases.
bench-cases: .venv/bench.stamp
	$(BIN)/python -m benchmarks.cases $(ARGS)

# A seeded search for requests that hold up other publishers. It fails if it finds one. See ARGS=--help.
stalls: .venv/bench.stamp
	$(BIN)/python -m benchmarks.stalls $(ARGS)

# Moves every pin in constraints.txt to the newest release that pyproject.toml allows.
pins:
	$(PYTHON) -m venv --clear .venv
	$(PIP) install --quiet --editable '.[dev,bench]'
	$(PIP) freeze --exclude-editable > constraints.txt

examples/shop/node_modules: $(wildcard client/node/*.json client/node/src/*) examples/shop/package.json
	cd client/node && npm ci --silent && npm run --silent build
	cd examples/shop && npm install --silent
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/run.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/dev.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/run.stamp

# The build is not isolated, so that it has the lowest hatchling too. That needs `editables` for an editable install.
$(LOWEST)/stamp: pyproject.toml constraints.txt tests/install/lowest.py
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python tests/install/lowest.py > $(LOWEST)/constraints.txt
	$(LOWEST_INSTALL) hatchling editables
	$(LOWEST_INSTALL) --no-build-isolation --editable '.[dev,postgres]'
	@touch $@

.venv/bench.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) install --quiet --constraint constraints.txt --editable '.[bench]'
	@touch $@ .venv/run.stamp
