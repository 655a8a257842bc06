# Each target makes .venv and installs what it needs. Only Python 3.11 or later must be there.

PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
VENV ?= .venv
# The peers hold some libraries back, so they get an environment of their own.
PEERS ?= .venv-bench
PROJECT ?= tradex-demo
BIN := $(VENV)/bin
NEW_VENV = $(or $(PYTHON),$(error TradeX needs Python 3.11 or later. Name one: make PYTHON=/path/to/python)) -m venv
INSTALL := -m pip install --quiet --disable-pip-version-check --editable
# The environment's programs, then the ones that `scripts/services install --checks` got.
WITH_TOOLS = PATH="$$(cd $(BIN) && pwd):$$PATH:$$($(BIN)/python scripts/services path)"

.PHONY: help demo test lint bench chaos cluster
.NOTPARALLEL:
unexport PYTHONDONTWRITEBYTECODE

help:
	@echo 'make demo      run the example project, with no server'
	@echo 'make test      run the tests; those that need a server skip without one'
	@echo 'make lint      check style, types and layers'
	@echo 'make bench     time TradeX beside its peers'
	@echo 'make chaos     run the fault campaign on private servers'
	@echo 'make cluster   run a whole cluster for PROJECT=DIR, without Docker'
	@echo 'ARGS="..." is handed on by test, bench, chaos and cluster.'

demo: $(VENV)/.has-sql
	$(BIN)/tradex demo "$(PROJECT)"

# Three processes fill two cores, since many tests wait for a server or a lease.
test: $(VENV)/.has-test
	$(WITH_TOOLS) $(BIN)/python -m pytest -n 3 -ra $(ARGS)

lint: $(VENV)/.has-test $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.has-test $(PEERS)/.has-peers
	$(BIN)/python -m benchmarks --peer-python $(PEERS)/bin/python $(ARGS)

chaos: $(VENV)/.has-test
	$(WITH_TOOLS) $(BIN)/python -m tests.chaos.campaign $(ARGS)

cluster: $(VENV)/.has-sql
	$(BIN)/python scripts/cluster "$(PROJECT)" $(ARGS)

$(BIN)/pip $(PEERS)/bin/pip:
	$(NEW_VENV) $(@:/bin/pip=)

$(VENV)/.has-sql: pyproject.toml setup.py | $(BIN)/pip
	@echo 'Installing TradeX into $(VENV). The first time takes a minute or two.'
	$(BIN)/python $(INSTALL) .
	@touch $@

# Little of these large tools is ever imported, and compiling all of it would take minutes.
$(VENV)/.has-test $(VENV)/.has-dev: $(VENV)/.has-%: $(VENV)/.has-sql
	$(BIN)/python $(INSTALL) '.[$*]' --no-compile
	@touch $@

# All three in one call for CI, by uv, which needs a quarter of pip's time.
$(VENV)/.has-all: pyproject.toml setup.py | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[test,dev]'
	@touch $(VENV)/.has-sql $(VENV)/.has-test $(VENV)/.has-dev $@

$(PEERS)/.has-peers: pyproject.toml | $(PEERS)/bin/pip
	@echo 'Installing the peers into $(PEERS): about 1 GB, and a few minutes.'
	$(PEERS)/bin/python $(INSTALL) '.[bench]'
	@touch $@
