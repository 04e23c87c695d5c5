"""The parts of a sample that follow its image. `queuesvc._sample.targets` declares them."""

from collections.abc import Sequence

from queuesvc._decoders.base import DecodeOptions
from queuesvc._decoders.origin import Origin
from queuesvc_workers.transforms.targets.base import Annotated, Target
from queuesvc_workers.transforms.targets.caption import Caption
from queuesvc_workers.transforms.targets.objects import Objects
from queuesvc_workers.transforms.targets.segmentation import Segmentation
from queuesvc_workers.transforms.targets.transform import Transform

IMPLEMENTATIONS: dict[str, type[Target]] = {
    "boxes": Objects,
    "masks": Objects,
    "keypoints": Objects,
    "segmentation": Segmentation,
    "caption": Caption,
    "transform": Transform,
}


def prepare_targets(names: Sequence[str]) -> None:
    for name in names:
        IMPLEMENTATIONS[name].prepare(names)


def make_targets(
    names: Sequence[str], origin: Origin, options: DecodeOptions, annotated: Annotated | None = None
) -> list[Target]:
    """A record's targets, on its picture as that is decoded. Raises as `Annotations` does."""
    kinds = dict.fromkeys(IMPLEMENTATIONS[name] for name in names)
    return [kind.start(names, origin, options, annotated) for kind in kinds]
