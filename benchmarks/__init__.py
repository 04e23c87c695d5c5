"""Measurements of queuesvc, alone and against other loaders. Run `python -m benchmarks --help` in a checkout."""
