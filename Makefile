PYTHON ?= python3
SEEDS ?= 2000
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: install demo kafka test quick lint simulation schemas dashboard smoke benchmark-client benchmark-goals benchmark-quality benchmark-replay benchmark-server benchmark-speed benchmark-verdicts

install: .venv/installed

demo: .venv/installed
	$(BIN)/smcbandit demo

kafka:
	$(PYTHON) deploy/kafka/local_broker.py

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 3 --dist loadgroup

quick: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 -m "not (kafka or packaging or slow)"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

simulation: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.simulation.run 0 $(SEEDS)

schemas: .venv/installed
	$(BIN)/python -m smcbandit.wire.schemas schemas
	$(BIN)/python -m smcbandit.server.openapi schemas/openapi.json
	$(BIN)/python -m tests.serving.vectors

dashboard: .venv/installed-dev
	$(BIN)/python deploy/grafana/dashboard.py

smoke:
	$(PYTHON) deploy/compose/smoke.py

benchmark-client: .venv/installed
	$(BIN)/python -m benchmarks.client

benchmark-goals: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.goals $(ARGS)

benchmark-quality: .venv/installed
	$(INSTALL) '.[peers]'
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.quality $(ARGS)

benchmark-replay: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.replay $(ARGS)

benchmark-server: .venv/installed-dev
	OMP_NUM_THREADS=1 PYTHONPATH=deploy/kafka $(BIN)/python -m benchmarks.server $(ARGS)

benchmark-speed: .venv/installed-dev
	$(INSTALL) '.[peers]'
	OMP_NUM_THREADS=1 PYTHONPATH=deploy/kafka $(BIN)/python -m benchmarks.speed $(ARGS)

benchmark-verdicts: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.verdicts

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[server]'
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	@touch $@ .venv/installed
