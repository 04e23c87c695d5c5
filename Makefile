PYTHON ?= python3
VENV ?= .venv
# Only the tests of the torch loaders need these.
TORCH ?= torch==2.14.1 torchvision==0.29.1 timm==1.0.32 albumentations==2.0.8
# Tests spend much of their time waiting for daemons, so files run side by side. 0 runs them in one process.
TEST_JOBS ?= 2

.PHONY: demo bytecode test lint wheel soak clean

## Train a small model through a daemon, on drawn pictures or on DATA=folder.
demo: $(VENV)/.installed
	$(VENV)/bin/queuesvc demo $(if $(DATA),"$$DATA")

## As an installed wheel has it. Under PYTHONDONTWRITEBYTECODE, each daemon would otherwise take a second longer to start.
bytecode: $(VENV)/.test
	$(VENV)/bin/python -m compileall -q queuesvc workers

test: bytecode
	$(VENV)/bin/python -m queuesvc_workers.precompile
	$(VENV)/bin/python -m pytest -q --numprocesses $(TEST_JOBS) --dist loadfile $(TESTS)

lint: $(VENV)/.lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

wheel: $(VENV)/.installed
	$(VENV)/bin/python -m pip wheel --quiet --no-deps --wheel-dir dist .

## Four trainers for ten minutes, while processes are killed and connections cut.
soak: $(VENV)/.test
	$(VENV)/bin/python -m benchmarks.soak

## Forget compiled kernels and build products.
clean:
	rm -rf dist .mypy_cache .pytest_cache .ruff_cache
	find queuesvc workers -name __pycache__ -prune -exec rm -rf {} +

$(VENV)/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "queuesvc needs Python 3.11 or newer: try make PYTHON=python3.12")'
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.test: $(VENV)/.installed
	$(VENV)/bin/python -m pip install --quiet --editable '.[test]' $(TORCH)
	touch $@

$(VENV)/.lint: $(VENV)/.test
	$(VENV)/bin/python -m pip install --quiet --editable '.[lint]'
	touch $@

include $(wildcard benchmarks/*.mk checks/*/check.mk)
