"""Datasets that the user's Python builds."""
