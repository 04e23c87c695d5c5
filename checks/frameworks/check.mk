# Runs Lightning, Accelerate, Keras and JAX against a daemon: see docs/pytorch.md.
.venv-frameworks/.installed: checks/frameworks/requirements.txt pyproject.toml
	test -x .venv-frameworks/bin/python || $(PYTHON) -m venv .venv-frameworks
	.venv-frameworks/bin/python -m pip install --quiet -r $< --editable '.[test]'
	touch $@

.PHONY: check-frameworks
check-frameworks: .venv-frameworks/.installed
	.venv-frameworks/bin/python -m pytest -v --timeout 900 checks/frameworks
