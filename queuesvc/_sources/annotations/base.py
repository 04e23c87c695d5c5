"""What the rest of the project knows about a dataset's annotations, whatever their format."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from queuesvc._base.limits import Limits
from queuesvc._base.types import Array

BOXES, MASKS, KEYPOINTS, SEGMENTATION, CAPTION = ANNOTATED_TARGETS = (
    "boxes",
    "masks",
    "keypoints",
    "segmentation",
    "caption",
)
"""The targets that come from annotations."""

FastPath = Callable[[bytes, str, Limits], tuple[Array, Array | None] | None]
"""Gives what `stored_values` gives for a mask's file, or None. Only workers have one, since it needs a kernel."""


@dataclass(frozen=True)
class Summary:
    """What a dataset's annotations offer."""

    targets: list[str] = field(default_factory=list)
    fingerprint: str = ""
    object_classes: list[str] = field(default_factory=list)
    """Names by object label."""
    category_ids: list[int] = field(default_factory=list)
    """COCO's id of each object label."""
    segmentation_classes: int | None = None
    """One more than the largest class id but 255, where that is known."""
    keypoint_count: int = 0
    keypoint_names: list[str] = field(default_factory=list)
    flip_pairs: list[list[int]] | None = None
    """The keypoints that a flip swaps, by `flip_idx` or by their names. None if the files do not tell."""
    has_class_masks: bool = False
    """Whether `segmentation` is stored as pictures. If not, it is painted from the objects: label + 1, on 0."""
    has_object_masks: bool = False
    """Whether `masks` are stored as pictures, rather than as `Objects.regions`."""


class Rle(NamedTuple):
    """COCO's run lengths: down the columns, starting with a run of 0."""

    counts: Array
    """uint32. Their sum is `height * width`."""
    height: int
    width: int


Region = list[Array] | Rle
"""The union of some polygons, each float64 (n, 2) of x and y, or run lengths. An empty list covers nothing."""


class Objects(NamedTuple):
    """One record's objects as its files give them: nothing is clipped or dropped. The arrays may be read-only."""

    boxes: Array
    """float64 (k, 4): x1, y1, x2, y2, on pixel edges."""
    labels: Array
    """int32 (k,)."""
    crowd: Array
    """bool (k,)."""
    ids: Array
    """int64 (k,)."""
    keypoints: Array | None
    """float64 (k, K, 3): x, y and visibility. None if the dataset has none."""
    regions: list[Region] | None
    """None unless they were asked for and the dataset has them."""
    normalized: bool
    """Whether boxes, keypoints and polygons are fractions of the upright picture's size, rather than pixels."""
    size: tuple[int, int] | None
    """The height and width that the annotation states, if it does."""


class Annotations(Protocol):
    """A dataset's annotations, by record index. Any thread may call the methods.

    Each raises `BadRecord` if that record lacks the annotation or has an unreadable one. The masks are read from
    storage, and so may raise `StorageError` too.
    """

    @property
    def summary(self) -> Summary: ...

    @property
    def warnings(self) -> list[str]:
        """What is wrong with them, and what serving does about it."""

    def objects(self, index: int, regions: bool = False) -> Objects: ...

    def captions(self, index: int) -> list[str]:
        """At least one, in the order of their files. A caption may be empty."""

    def class_mask(self, index: int, fast_path: FastPath | None = None) -> Array:
        """Class ids as (height, width), with `mask_values` applied: uint8 if they fit, and otherwise int32."""

    def object_mask(self, index: int, fast_path: FastPath | None = None) -> Array:
        """As `class_mask`, but the value n + 1 marks the record's object n. 0 and 255 belong to no object."""
