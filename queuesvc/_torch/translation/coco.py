"""torchvision's `CocoDetection` and `CocoCaptions`, bare or wrapped by `wrap_dataset_for_transforms_v2`.

Built-in code reads the picture. The target is always made by the dataset's own code, so it is torchvision's in
structure, types and values.
"""

import os
from typing import Any

from PIL import Image

from queuesvc._sample.translated import Files
from queuesvc._torch.translation.names import Untranslatable, exact_name

_BARE = ("torchvision.CocoDetection", "torchvision.CocoCaptions")
_WRAPPED = ("torchvision.WrappedCocoDetection", "torchvision.WrappedCocoCaptions")
COCO_TYPES = (*_BARE, *_WRAPPED)


class Coco:
    """Makes items around pictures that are already decoded. It goes to the workers together with its dataset."""

    def __init__(self, dataset: Any) -> None:
        """Raises `Untranslatable`."""
        self._dataset, self._is_wrapped = dataset, exact_name(dataset) in _WRAPPED
        if exact_name(self._bare) not in _BARE:
            raise Untranslatable("the dataset that it wraps is a subclass of torchvision's")
        if "_load_image" in vars(self._bare):
            raise Untranslatable("it has a _load_image of its own")
        if self._is_wrapped and self._bare.transforms is not None:
            raise Untranslatable("the dataset that it wraps was given transforms after it was wrapped")

    def files(self) -> Files:
        """Raises `Untranslatable`."""
        try:
            files = Files.at([self._path(record) for record in range(len(self._dataset))])
        except (LookupError, TypeError, ValueError):
            files = None
        if files is None or len(files) != len(self._dataset):
            raise Untranslatable("its images do not all have a file_name")
        return files

    def image_transform(self) -> Any:
        """The `transform=` that built-in steps may take the place of. Raises `Untranslatable` if there is none."""
        # The dataset calls only `transforms`, into which its constructor has put `transform` and `target_transform`.
        transforms = self._dataset.transforms
        if transforms is None:
            raise Untranslatable("it has no transform")
        if exact_name(transforms) != "torchvision.StandardTransform":
            raise Untranslatable("they take the image and the target together")
        if self._is_wrapped:
            raise Untranslatable("the wrapper makes the target from the untransformed image")
        return transforms.transform

    def item_from_picture(self, image: Image.Image, record: int) -> Any:
        """From the picture as it was decoded."""
        with Image.open(self._path(record)) as header:
            # `exif_transpose`, for one, reads this. Converting to RGB would have dropped or rewritten the transparency.
            image.info = {key: value for key, value in header.info.items() if key != "transparency"}
        item = image, self._target(record)
        if self._is_wrapped:
            item = self._dataset._wrapper(record, item)
        if self._dataset.transforms is None:
            return item
        item = self._dataset.transforms(*item)
        if self._is_wrapped:
            return item  # The wrapper hands on whatever the transforms return.
        transformed, target = item
        return transformed, target

    def item_from_transformed(self, image: Any, record: int) -> tuple[Any, Any]:
        """From the result of `image_transform`."""
        target, target_transform = self._target(record), self._dataset.transforms.target_transform
        return image, target if target_transform is None else target_transform(target)

    @property
    def _bare(self) -> Any:
        # Not kept: a pickled wrapper is rebuilt around a copy of its dataset.
        return self._dataset._dataset if self._is_wrapped else self._dataset

    def _path(self, record: int) -> str:
        bare = self._bare
        path: str = os.path.join(bare.root, bare.coco.loadImgs(bare.ids[record])[0]["file_name"])
        return path

    def _target(self, record: int) -> Any:
        return self._bare._load_target(self._bare.ids[record])
