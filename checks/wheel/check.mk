# Installs the project as its users do, into clean environments outside the checkout, and runs the demo there.
.PHONY: check-wheel check-git-install

## The wheel of the working tree.
check-wheel: $(VENV)/.tools
	$(VENV)/bin/python -m pytest -v --timeout 1200 checks/wheel/test_wheel.py

## The committed HEAD, from a git+file:// URL.
check-git-install: $(VENV)/.tools
	$(VENV)/bin/python -m pytest -v --timeout 1200 checks/wheel/test_git_install.py
