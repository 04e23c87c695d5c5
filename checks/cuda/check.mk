# The loader on a real GPU, and how fast it lets one train: see docs/pytorch.md.
# CUDA_VENV may name an environment that has queuesvc[test], a CUDA build of PyTorch and torchvision already.
CUDA_VENV ?= .venv-cuda
CUDA_READY = $(if $(filter .venv-cuda,$(CUDA_VENV)),.venv-cuda/.installed)

.venv-cuda/.installed: pyproject.toml
	test -x .venv-cuda/bin/python || $(PYTHON) -m venv .venv-cuda
	.venv-cuda/bin/python -m pip install --quiet --editable '.[test,torch]' torchvision
	touch $@

.PHONY: check-cuda bench-gpu
check-cuda: $(CUDA_READY)
	$(CUDA_VENV)/bin/python -m pytest -v tests/pytorch/on_gpu.py

bench-gpu: $(CUDA_READY)
	$(CUDA_VENV)/bin/python -m benchmarks.gpu $(if $(DATA),--data "$$DATA") $(BENCH_FLAGS)
