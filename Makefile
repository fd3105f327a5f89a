# Each target makes the virtual environment that it needs. Choose the interpreter with PYTHON=python3.12.
PYTHON ?= python3
# With a GPU, add the extra that suits the driver: make test CUDA=cuda13
CUDA ?=
comma := ,
WITH_CUDA := $(if $(CUDA),$(comma)$(CUDA))
DEMO := .venv-demo$(CUDA)
TEST := .venv$(CUDA)

.PHONY: demo test lint docs reference notebooks benchmark

demo: $(DEMO)/ready
	$(DEMO)/bin/remapgpu demo

test: $(TEST)/ready
	$(TEST)/bin/pytest -q -n auto --maxprocesses 8 --dist worksteal

lint: $(TEST)/ready
	$(TEST)/bin/ruff check .
	$(TEST)/bin/ruff format --check .
	$(TEST)/bin/mypy
	$(TEST)/bin/lint-imports --no-cache

# Builds the manual as a site, in site/. A broken link is an error.
docs: $(TEST)/ready
	$(TEST)/bin/mkdocs build

# Rewrites the reference's tables of names and flags, after a change to discover/models/ or to the command line.
reference: $(TEST)/ready
	$(TEST)/bin/python -m tools.reference_tables

# Each notebook runs in its own folder, and is left as it is.
notebooks: $(TEST)/ready
	$(TEST)/bin/jupyter-execute notebooks/*.ipynb

benchmark: $(TEST)/ready
	$(TEST)/bin/python -m tests.benchmarks $(NAMES)

$(DEMO)/ready: EXTRAS = plot
$(TEST)/ready: EXTRAS = test,lint,docs,notebooks$(if $(CUDA),,$(comma)simulator)
$(DEMO)/ready $(TEST)/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --editable ".[$(EXTRAS)$(WITH_CUDA)]"
	touch $@
