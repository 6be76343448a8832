# Each target sets up .venv first. PYTHON must be 3.11 or newer.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
RUN := PYTHONDONTWRITEBYTECODE= PATH="$(BIN):$$PATH"
FAST := tests/data --ignore tests/data/test_lost_rows.py \
	$(addprefix tests/engine/test_,exactness.py unroll.py bfloat16.py) \
	$(addprefix tests/synthesis/test_,generation.py pairs.py) \
	$(addprefix tests/test_,api.py sizing.py evaluation.py storage.py leaks.py safe_files.py)

.PHONY: repro test test-fast test-slow bench docs serve ui install

repro: install  ## Run the pipeline, and write reports/report.html
	$(RUN) dvc repro

test: install  ## Lint, types and tests
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) lint-imports --no-cache
	$(RUN) mypy
	$(RUN) pytest -n 2 --dist loadgroup

test-fast: install  ## The quick tests of the library
	$(RUN) pytest -n 2 $(FAST)

test-slow: install  ## Longer pipelines, twenty kills, Ray clusters, and installs into new environments
	$(RUN) pytest -m slow

bench: install  ## Time the engine against its peers
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(RUN) python -m benchmarks.engine
	$(RUN) python -m benchmarks.tables

docs: install  ## Rewrite the reference, and the tables of results
	$(RUN) python -m scripts.reference
	$(RUN) python -m benchmarks.tables

serve: install  ## Start Prefect with the deployments
	$(RUN) farzi serve

ui: install  ## Start MLflow
	$(RUN) farzi ui

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	sh scripts/install.sh $(BIN)/python
	touch $@
