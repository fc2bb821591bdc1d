PYTHON ?= python3
DATA ?= ../shared
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile
PEERS := .venv/peers
WSINFER ?= .venv/wsinfer
EXTRAS := .venv/extras
# Compiled here, as pip would: under PYTHONDONTWRITEBYTECODE each command would do it again.
PACKAGES := pknet pathrag plugin_server

.PHONY: demo test test-slow test-extras test-all lint protos bench

demo: $(INSTALLED)
	$(BIN)/slidequery demo -o demo-output

test: $(INSTALLED)
	$(PYTEST) -m 'not slow'

# The tests with Ray, a JVM, a browser or a large model.
test-slow: $(INSTALLED)
	$(PYTEST) -m 'slow and not extras'

test-extras: $(INSTALLED) $(EXTRAS)
	PYTHONPATH=$(CURDIR)/$(EXTRAS) $(PYTEST) -m extras

test-all: test test-slow test-extras

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/python protos/generate.py --check

bench: $(INSTALLED) $(PEERS) $(WSINFER)
	$(BIN)/python -m compileall -q $(PACKAGES)
	PYTHONPATH=$(PEERS) $(BIN)/python -m benchmarks.networks
	PYTHONPATH=$(PEERS) $(BIN)/python -m benchmarks.speed $(DATA) $(BENCH_OPTIONS)
	$(BIN)/python -m benchmarks.ceiling $(DATA)
	$(BIN)/python -m benchmarks.wsinfer_peer $(DATA) $(WSINFER)

# What the benchmarks compare with. Nothing else can import from here.
$(PEERS): | $(INSTALLED)
	$(BIN)/pip install --quiet --no-deps --target $@ instanseg-torch==0.1.2 einops fastslide==0.8.1

# timm imports torchvision, but calls none of its compiled operators. Later releases of torchvision
# do not import without them, and they need the CUDA build of torch, which takes gigabytes.
$(EXTRAS): Makefile | $(INSTALLED)
	rm -rf $@
	$(BIN)/pip install --quiet --no-compile --no-deps --target $@ timm torchvision==0.15.2 \
		instanseg-torch einops fastremap scikit-image lazy-loader seaborn

# WSInfer needs torchvision and an older zarr, so it has an environment of its own.
$(WSINFER): | $(INSTALLED)
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet wsinfer==0.6.1 torch==2.14.1 torchvision==0.29.1 safetensors \
		openslide-python openslide-bin 'zarr<3' 'tiffslide<3' 'tifffile<2025.5' || (rm -r $@; false)

protos: $(INSTALLED)
	$(BIN)/python protos/generate.py

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q $(PACKAGES)
	touch $@
