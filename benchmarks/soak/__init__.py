"""`python -m benchmarks.soak`: five trainers get the same bytes while everything around them is killed."""
