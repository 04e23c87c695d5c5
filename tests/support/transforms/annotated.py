"""Running recipes on annotated pictures, without a daemon or files."""

from dataclasses import dataclass, field

import numpy as np

from queuesvc._base.limits import Limits
from queuesvc._decoders import open_picture
from queuesvc._decoders.origin import read_origin
from queuesvc._sample.targets import TargetOptions
from queuesvc._sources.annotations.base import Objects, Summary
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.sample import Sample
from queuesvc_workers.transforms.targets import make_targets
from queuesvc_workers.transforms.targets.base import Annotated
from support.transforms.recipes import Stingy, plan_for


@dataclass
class OneRecord:
    """`Annotations` of a single picture. Object n has the label n and the id 100 + n."""

    boxes: object = ()
    regions: list | None = None
    keypoints: object = None
    classes: np.ndarray | None = None
    object_ids: np.ndarray | None = None
    normalized: bool = False
    size: tuple | None = None
    object_classes: list = field(default_factory=list)

    @property
    def summary(self):
        return Summary(
            object_classes=self.object_classes,
            has_class_masks=self.classes is not None,
            has_object_masks=self.object_ids is not None,
        )

    def objects(self, index, regions=False):
        boxes = np.array(self.boxes, np.float64).reshape(-1, 4)
        numbers = np.arange(len(boxes))
        keypoints = None if self.keypoints is None else np.array(self.keypoints, np.float64)
        own = boxes, numbers.astype(np.int32), numbers % 2 == 1, 100 + numbers, keypoints
        return Objects(*own, self.regions if regions else None, self.normalized, self.size)

    def class_mask(self, index, fast_path=None):
        return self.classes

    def object_mask(self, index, fast_path=None):
        return self.object_ids


def rectangle(left, top, right, bottom):
    """As a region."""
    return [np.array([[left, top], [right, top], [right, bottom], [left, bottom]], np.float64)]


def targets_of(line, picture, record, names, **options):
    annotated = Annotated(record, 0, TargetOptions(**options), Limits())
    return make_targets(names, read_origin(picture, Limits()), line.decode, annotated)


def mosaic_of(line, plan, row, arrays, records=(None,) * 4, names=()):
    """The parts, and the pictures with the boxes that were asked of them."""
    pictures = [Stingy(array) for array in arrays]
    targets = [targets_of(line, array, record, names) for array, record in zip(arrays, records, strict=True)]
    partners = [Sample(Canvas(pictures[n], Limits()), targets[n]) for n in (1, 2, 3)]
    parts = line.run(plan, row, pictures[0], np.empty(0, np.uint8), targets[0], partners)
    return {name: part.array for name, part in parts.items()}, pictures


def annotated_sample(line, picture, record, names, plan=None, row=0, **options):
    """Each part's array, by name. `picture` is pixels or a file's bytes."""
    targets = targets_of(line, picture, record, names, **options)
    opened = open_picture(picture, line.decode, Limits())
    parts = line.run(plan or plan_for(line, 1), row, opened, np.empty(0, np.uint8), targets)
    return {name: part if isinstance(part, str) else part.array for name, part in parts.items()}
