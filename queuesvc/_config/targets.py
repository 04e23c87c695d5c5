"""Checks that a recipe can move a stream's targets, and settles the options that workers need for them."""

from queuesvc._base.errors import ConfigError
from queuesvc._recipes import Recipe
from queuesvc._sample.targets import DEFAULT_MASK_FILL, TargetOptions, check_flip_pairs, check_mask_fill
from queuesvc._sources.annotations.base import ANNOTATED_TARGETS, KEYPOINTS
from queuesvc._sources.base import Source


def target_options(
    recipe: Recipe, source: Source, evaluation: bool = False, mask_fill: object = None, flip_pairs: object = None
) -> TargetOptions | None:
    """None if no target comes from annotations. Raises `ConfigError`."""
    for step in recipe.specs:
        try:
            step.check_targets(recipe.targets)
        except ConfigError as error:
            raise ConfigError(f"the step {step.op}: {error}") from None
    if not set(recipe.targets) & set(ANNOTATED_TARGETS):
        return None
    fill = DEFAULT_MASK_FILL if mask_fill is None else check_mask_fill(mask_fill)
    annotations = source.annotations() if KEYPOINTS in recipe.targets else None
    if annotations is None:
        return TargetOptions(evaluation, fill)
    count = annotations.summary.keypoint_count
    pairs = annotations.summary.flip_pairs if flip_pairs is None else check_flip_pairs(flip_pairs, count)
    flip = next((step for step in recipe.specs if step.flips and step.p > 0), None)
    if pairs is None and flip is not None:
        raise ConfigError(
            f"the step {flip.op} must swap left and right keypoints, but the annotations do not say which those are; "
            "pass flip_pairs, such as [[1, 2], [3, 4]], or [] if none are swapped"
        )
    return TargetOptions(evaluation, fill, count, pairs or [])
