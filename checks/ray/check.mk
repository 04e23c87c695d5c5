# Runs daemons on a real Ray cluster of two nodes, cut off from every network: see docs/ray.md.
.venv-ray/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-ray
	.venv-ray/bin/python -m pip install --quiet --editable '.[ray]' pytest pytest-timeout psutil
	touch $@

.PHONY: check-ray
check-ray: .venv-ray/.installed
	checks/ray/isolated.sh .venv-ray/bin/python -m pytest -v --timeout 900 checks/ray $(TESTS)
