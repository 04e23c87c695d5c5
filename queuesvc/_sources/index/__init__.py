"""The packed index of a dataset, and reading records through it."""
