# Validates deploy/, builds the image and runs the compose file from it: see docs/deployment.md.
.PHONY: check-image
check-image: $(VENV)/.test
	$(VENV)/bin/python -m pytest -v --timeout 3600 checks/image
