"""Recipes as data: presets, checking and resolving. Nothing here touches a pixel or loads Numba or Pillow."""

from queuesvc._recipes.presets import PRESETS
from queuesvc._recipes.recipe import Recipe
from queuesvc._recipes.resolving import check_named, resolve

__all__ = ["PRESETS", "Recipe", "check_named", "resolve"]
