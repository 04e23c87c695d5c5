"""The parts of a sample that follow its image. `queuesvc._sample.targets` declares them."""

from collections.abc import Sequence

from queuesvc._decoders.base import DecodeOptions
from queuesvc._decoders.origin import Origin
from queuesvc_workers.transforms.targets.base import Target
from queuesvc_workers.transforms.targets.transform import Transform

IMPLEMENTATIONS: dict[str, type[Target]] = {"transform": Transform}


def make_targets(names: Sequence[str], origin: Origin, options: DecodeOptions) -> list[Target]:
    """A record's targets, on its picture as that is decoded."""
    targets = [IMPLEMENTATIONS[name](origin) for name in names]
    for target in targets:
        target.decode(options)
    return targets
