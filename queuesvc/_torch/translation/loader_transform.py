"""Turns a `Loader`'s `transform` into options of its stream."""

from typing import Any

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import JsonDict
from queuesvc._client.client import Client
from queuesvc._client.subsets import DatasetArgument
from queuesvc._sample.targets import GEOMETRIC_TARGETS, check_targets
from queuesvc._torch.translation.plan import explained
from queuesvc._torch.translation.rest import RestOfTransform
from queuesvc._torch.translation.transforms import translate_transform


class LoaderTransform:
    rest: RestOfTransform | None
    """What is left to the trainer's process."""

    def __init__(self, transform: Any, options: JsonDict, starts_daemon: bool) -> None:
        """Images are RGB with no EXIF orientation applied, as `ImageFolder` gives them."""
        for name in ("recipe", "size"):
            if options.get(name) is not None:
                raise ConfigError(f"a transform takes the place of a recipe; pass transform or {name}, not both")
        self._transform = transform
        self._translate(3)
        moved = [
            name for name in check_targets(options.get("targets") or ()) if name in (*GEOMETRIC_TARGETS, "transform")
        ]
        if moved and self.rest:
            raise ConfigError(
                f"a part of the transform has no built-in step and would get only the image, so the target "
                f"{moved[0]!r} could not follow it; use a recipe, or leave that part out"
            )
        self.snapshot: object = None
        self.daemon_options: JsonDict = {}
        if self.rest and starts_daemon:
            step, self.snapshot = self.rest.as_step()
            self.daemon_options, self.rest = {"recipe": [*self.steps, step]}, None

    def stream_options(self, client: Client, dataset: DatasetArgument, given: JsonDict) -> JsonDict:
        """The options that were given, with those that the transform stands for."""
        if self.daemon_options:
            return given
        if client.describe(dataset, annotations=False).recipe[0]["channels"] == 1:
            self._translate(1)
        form = self._translation.form
        ends_in_uint8 = form.is_tensor and not form.is_float and not self.rest
        return ({"dtype": "uint8"} if ends_in_uint8 else {}) | given | {"recipe": self.steps}

    def _translate(self, channels: int) -> None:
        self._translation = translation = translate_transform(self._transform, channels)
        self.steps = translation.steps
        self.rest = RestOfTransform(translation.form, translation.rest) if translation.rest else None

    def explain(self) -> str:
        where = "the daemon's workers" if self.daemon_options else "this process, since a shared daemon takes no code"
        rest = [f"  That Python runs in {where}."] if self._translation.rest else []
        return "\n".join(["The transform is translated.", *explained(self._translation), *rest])

    def __getstate__(self) -> JsonDict:
        return vars(self) | {"snapshot": None}
