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

    @classmethod
    def start(cls, names: Sequence[str], origin: Origin, options: DecodeOptions, annotated: Annotated | None) -> Self:
        """Of several captions, evaluation takes the first, and training draws one for the position."""
        assert annotated is not None
        texts, chosen = annotated.annotations.captions(annotated.record), 0
        if len(texts) > 1 and not annotated.options.evaluation:
            uniform = draws.uniform(draws.key(annotated.seed, "caption"), np.array([annotated.position]))
            chosen = int(uniform.item() * len(texts))
        caption = cls(origin)
        caption.text = texts[chosen]
        return caption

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
