"""`python -m benchmarks.soak`: four trainers get the same bytes while everything around them is killed."""
