# make bench DATA=folder [BENCH_FLAGS="--rows imagenet --rounds 1"]: see `python -m benchmarks --help`.
.PHONY: bench bench-service bench-drop-in

bench: bytecode
	$(VENV)/bin/python -m benchmarks $(if $(DATA),--data "$$DATA") $(BENCH_FLAGS)

bench-service: bytecode
	$(VENV)/bin/python -m benchmarks.service $(if $(DATA),--data "$$DATA") $(or $(BENCH_FLAGS),all)

bench-drop-in: bytecode $(VENV)/.test
	$(VENV)/bin/python -m benchmarks.drop_in $(if $(DATA),--data "$$DATA") $(BENCH_FLAGS)
