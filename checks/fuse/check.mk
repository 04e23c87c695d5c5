# Stalls and unmounts a real FUSE file system under a daemon: see docs/guarantees.md. It needs libfuse 2 and /dev/fuse.
.PHONY: check-fuse

check-fuse: $(VENV)/.test
	$(VENV)/bin/python -m pip install -q -r checks/fuse/requirements.txt
	$(VENV)/bin/python -m pytest -v -s --timeout 600 checks/fuse
