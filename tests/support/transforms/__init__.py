"""Helpers for the tests of steps, kernels and targets."""
