# Serves s3:// sources from a real SeaweedFS, in a network namespace with loopback only: see docs/s3.md.
# make bench-s3 DATA=folder prints the speed through a relay that adds 30 ms to each request, against that from disk.
.PHONY: check-s3 bench-s3

check-s3: $(VENV)/.test
	sh checks/s3/isolated.sh $(VENV)/bin/python -m pytest -v --timeout 900 checks/s3

bench-s3: $(VENV)/.test
	sh checks/s3/isolated.sh $(VENV)/bin/python -m checks.s3.speed $(if $(DATA),--data "$(DATA)") $(BENCH_FLAGS)
