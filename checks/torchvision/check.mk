# Compares every step with torchvision's: see docs/colour-steps.md.
# TORCHVISION_VENV may name an environment that has these versions already, on the same Python. It is left as it is.
TORCHVISION_VENV ?= .venv-torchvision

.venv-torchvision/.installed: checks/torchvision/requirements.txt
	$(PYTHON) -m venv .venv-torchvision
	.venv-torchvision/bin/python -m pip install --quiet -r $<
	touch $@

# The project and pytest come from $(VENV), whose packages go after the environment's own on the path.
.PHONY: check-torchvision
check-torchvision: $(VENV)/.test $(if $(filter .venv-torchvision,$(TORCHVISION_VENV)),.venv-torchvision/.installed)
	$(TORCHVISION_VENV)/bin/python \
		-c 'import site, sys; site.addsitedir(sys.argv.pop(1)); import pytest; sys.exit(pytest.main())' \
		"$$($(VENV)/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')" checks/torchvision
