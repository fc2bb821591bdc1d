PYTHON ?= python3
DATA ?= ../shared
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile
PEERS := .venv/peers
# Compiled here, as pip would: under PYTHONDONTWRITEBYTECODE each command would do it again.
PACKAGES := pknet pathrag plugin_server

.PHONY: demo test test-slow test-all lint protos bench

demo: $(INSTALLED)
	$(BIN)/slidequery demo -o demo-output

test: $(INSTALLED)
	$(PYTEST) -m 'not slow'

# The tests with Ray, a JVM, a browser or a large model.
test-slow: $(INSTALLED)
	$(PYTEST) -m slow

test-all: test test-slow

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/python protos/generate.py --check

bench: $(INSTALLED) $(PEERS)
	$(BIN)/python -m compileall -q $(PACKAGES)
	PYTHONPATH=$(PEERS) $(BIN)/python -m benchmarks.networks
	PYTHONPATH=$(PEERS) $(BIN)/python -m benchmarks.speed $(DATA) $(BENCH_OPTIONS)

# What the benchmarks compare with. Nothing else can import from here.
$(PEERS): | $(INSTALLED)
	$(BIN)/pip install --quiet --no-deps --target $@ instanseg-torch==0.1.2 einops fastslide==0.8.1

protos: $(INSTALLED)
	$(BIN)/python protos/generate.py

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q $(PACKAGES)
	touch $@
