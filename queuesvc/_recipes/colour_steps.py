"""Declarations of the colour and auto-augment steps."""

from queuesvc._recipes.spec import StepSpec

STEPS: dict[str, StepSpec] = {}
