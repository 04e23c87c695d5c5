"""Counters, rates, the bottleneck verdict, and the status that is built from them."""
