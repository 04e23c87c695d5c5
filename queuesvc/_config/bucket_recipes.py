"""A stream's recipe at each size of the buckets sampler."""

import math
from collections.abc import Callable
from dataclasses import replace

from queuesvc._base.errors import ConfigError
from queuesvc._recipes import Recipe


def bucket_recipes(resolve_at: Callable[[list[int]], Recipe], sizes: list[list[int]], size: object) -> list[Recipe]:
    """`size` is the stream's own. All decode alike, so that a record can be read ahead and cached for any of them."""
    if size is not None:
        raise ConfigError("the buckets sampler gives each batch its size; leave size out, and set its sizes or area")
    recipes = []
    for each in sizes:
        try:
            recipes.append(resolve_at(each))
        except ConfigError as error:
            raise ConfigError(f"the recipe does not work for the bucket {each}: {error}") from None
    finest = max(recipes, key=lambda recipe: recipe.decode.min_side or math.inf)
    return [replace(recipe, steps=[finest.steps[0], *recipe.steps[1:]]) for recipe in recipes]
