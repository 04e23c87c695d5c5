"""The `caption` target: one of a record's texts."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from queuesvc._decoders.base import DecodeOptions
from queuesvc._decoders.origin import Origin
from queuesvc._order import draws
from queuesvc._sample.parts import SampleParts
from queuesvc_workers.transforms.targets.base import Annotated, Target


class Caption(Target):
    is_geometric = False
    text: str
    _choices: Sequence[str]

    @classmethod
    def start(cls, names: Sequence[str], origin: Origin, options: DecodeOptions, annotated: Annotated | None) -> Self:
        assert annotated is not None
        caption, texts = cls(origin), annotated.annotations.captions(annotated.record)
        caption.text, caption._choices = texts[0], texts[:1] if annotated.options.evaluation else texts
        return caption

    def draw(self, seed: int, position: int) -> None:
        if len(self._choices) > 1:
            uniform = draws.uniform(draws.key(seed, "caption"), np.array([position])).item()
            self.text = self._choices[int(uniform * len(self._choices))]

    def finish(self) -> SampleParts:
        return {"captions": self.text}

    def to_python(self) -> dict[str, Any]:
        return {"caption": self.text}

    def from_python(self, values: dict[str, Any], size: tuple[int, int]) -> None:
        """A step that has tokenised the caption need not return it."""
        text = values.pop("caption", self.text)
        if not isinstance(text, str):
            raise TypeError(f"its 'caption' is a {type(text).__name__}, not text; put tokens under a key of their own")
        self.text = text.encode(errors="replace").decode()  # A lone surrogate cannot be sent.
