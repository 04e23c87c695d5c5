PYTHON ?= python3
VENV ?= .venv
# Only the tests of the torch loaders need these. Those in TORCH take minutes to install.
TORCH ?= torch==2.14.1 torchvision==0.29.1 timm==1.0.32
ALBUMENTATIONS ?= albumentations==2.0.8
# Tests spend much of their time waiting for daemons, so files run side by side. 0 runs them in one process.
TEST_JOBS ?= 3
PYTEST = $(VENV)/bin/python -m pytest -q

.PHONY: demo bytecode kernels test test-long lint wheel soak clean

## Train a small model through a daemon, on drawn pictures or on DATA=folder.
demo: $(VENV)/.installed
	$(VENV)/bin/queuesvc demo $(if $(DATA),"$$DATA")

## As an installed wheel has it. Under PYTHONDONTWRITEBYTECODE, each daemon would otherwise take a second longer to start.
bytecode: $(VENV)/.test
	$(VENV)/bin/python -m compileall -q queuesvc workers

kernels: $(VENV)/.tools
	$(VENV)/bin/python -m queuesvc_workers.precompile

## pytest ends with 5 if TESTS has none of one kind.
test: bytecode kernels
	$(PYTEST) -m "not alone" --numprocesses $(TEST_JOBS) --dist loadfile --no-loadscope-reorder $(TESTS); first=$$?; \
	$(PYTEST) -m alone $(TESTS); case $$first$$? in 00 | 05 | 50) ;; *) exit 1 ;; esac

## The same tests, with the long form of those that CI runs in a short one.
test-long: export QUEUESVC_TEST_LONG = 1
test-long: test

lint: $(VENV)/.test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

wheel: $(VENV)/.installed
	$(VENV)/bin/python -m pip wheel --quiet --no-deps --wheel-dir dist .

## Five trainers for ten minutes, while processes are killed and connections cut.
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

$(VENV)/.tools: $(VENV)/.installed
	$(VENV)/bin/python -m pip install --quiet --editable '.[test,lint]' $(ALBUMENTATIONS)
	touch $@

# It only adds packages, so under `make --jobs` whatever needs no PyTorch can run meanwhile.
$(VENV)/.test: $(VENV)/.tools
	$(VENV)/bin/python -m pip install --quiet $(TORCH)
	touch $@

include $(wildcard benchmarks/*.mk checks/*/check.mk)
