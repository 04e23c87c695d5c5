# Drives the status page in Chromium, which must be on PATH or named by CHROMIUM: see docs/monitoring.md.
.PHONY: check-browser
check-browser: $(VENV)/.test
	$(VENV)/bin/python -m pip install --quiet 'playwright>=1.45'
	$(VENV)/bin/python -m pytest -v checks/browser
