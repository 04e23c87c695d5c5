"""Finds the parts of a torchvision or timm dataset that built-in readers and steps can stand in for.

Only exact types are translated, and only with arguments whose effect is known to be the same. Types are looked up
by name, so nothing here imports a library that the user has not.
"""
