"""Measurements of queuesvc as a service, with no peer. Run `python -m benchmarks.service --help`."""
