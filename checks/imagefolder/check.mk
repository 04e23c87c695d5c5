# Serves a torchvision ImageFolder, with its own transforms, as a Python source: see docs/pytorch.md.
# It shares the environment of checks/torchvision, and so takes TORCHVISION_VENV too.
TORCHVISION_VENV ?= .venv-torchvision

.PHONY: check-imagefolder
check-imagefolder: $(VENV)/.test $(if $(filter .venv-torchvision,$(TORCHVISION_VENV)),.venv-torchvision/.installed)
	$(TORCHVISION_VENV)/bin/python \
		-c 'import site, sys; site.addsitedir(sys.argv.pop(1)); import pytest; sys.exit(pytest.main())' \
		"$$($(VENV)/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')" \
		-v --timeout 1200 checks/imagefolder
