PYTHON ?= python3
VENV ?= .venv
# A requirement such as "django~=5.2.0". By default, the newest that PYTHON can run.
DJANGO ?= django
BIN := $(VENV)/bin

.PHONY: demo test test-all lint soak bench

demo: $(VENV)/.demo-installed
	@exec $(BIN)/python manage.py demo $(ARGS)

test: $(VENV)/.dev-installed
	$(BIN)/python -m tests quick $(ARGS)

# RUNS="sqlite pool" chooses among the runs that tests/__main__.py lists.
test-all: $(VENV)/.dev-installed $(if $(RUNS),,test)
	$(BIN)/python -m tests "$(or $(RUNS),matrix)" $(ARGS)

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	DATABASE_URL=sqlite://:memory: $(BIN)/python manage.py makemigrations --check --dry-run

soak: $(VENV)/.dev-installed
	$(BIN)/python -m tests.faults $(ARGS)

bench: $(VENV)/.dev-installed
	$(BIN)/python -m tests.benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo-installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[agent,metrics]" "$(DJANGO)"
	@touch $@

$(VENV)/.dev-installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]" "$(DJANGO)"
	@touch $@
