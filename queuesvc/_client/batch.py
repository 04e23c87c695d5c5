"""What a trainer gets."""

from typing import Any

from queuesvc._base.types import Array


class Batch(tuple[Array, Any]):
    """An `(images, labels)` tuple that knows where its rows came from.

    With targets, its second element is `objects` if it has them, and else `segmentation` if it has that.
    With views, `images`, `sizes`, `scale`, `offset` and each geometric target are lists, with an entry for each view.
    Every array is writable, contiguous and the caller's own.
    """

    indices: Array
    """int64: the record in each row."""
    datasets: Array | None = None
    """In a mixture, int64: the place of each row's dataset in the dict. `indices` are that dataset's."""
    positions: Array
    """int64: each row's position in the stream, or -1 for padding."""
    valid: Array
    """bool: False for padding, masked bad records, and the copies that fill a bucket's last group."""
    fields: dict[str, Array]
    """The dataset's other columns, by name. Text comes as arrays of `str` objects."""
    sizes: Array | None
    """With `dynamic_pad`, int32 (rows, 2): each sample's own height and width."""
    scale: Array | None
    offset: Array | None
    """With `dtype="uint8"`: `images * scale + offset` is exactly the float32 batch."""
    parts: dict[str, Any]
    """What the stream's targets add to a sample, by name."""
    next_position: int
    """The stream's position once this batch has been taken."""
    _labels: Array

    def __new__(cls, images: Array, labels: Array, **attributes: Any) -> "Batch":
        batch = super().__new__(cls, (images, second_element(attributes.get("parts", {}), labels)))
        vars(batch).update(attributes, _labels=labels)
        return batch

    def __getnewargs__(self) -> tuple[Array, Any]:
        return self[0], self[1]

    @property
    def images(self) -> Array:
        return self[0]

    @property
    def labels(self) -> Array:
        """Each record's own label, whatever the second element is."""
        return self._labels

    @property
    def objects(self) -> Any:
        """A dict of arrays for each row or, with `max_objects`, one dict of padded arrays. None without boxes."""
        return self.parts.get("objects")

    @property
    def segmentation(self) -> Array | None:
        """With that target, class ids as (rows, height, width)."""
        return self.parts.get("segmentation")

    @property
    def captions(self) -> list[str] | None:
        """With the `caption` target, a text for each row. That of a masked record is empty."""
        return self.parts.get("captions")

    @property
    def transform(self) -> Array | None:
        """With that target, float64 (rows, 3, 3): takes (x, y, 1) of the upright picture to the sample, or is NaN."""
        return self.parts.get("transform")

    @property
    def source_sizes(self) -> Array | None:
        """With the `transform` target, int32 (rows, 2): the upright picture's height and width."""
        return self.parts.get("source_sizes")

    def __repr__(self) -> str:
        images, labels = _summary(self.images), _summary(self.labels)
        return f"Batch({', '.join([f'images={images}', f'labels={labels}', *getattr(self, 'parts', ())])})"


def _summary(array: Array | list[Array]) -> str:
    return f"[{', '.join(map(_summary, array))}]" if isinstance(array, list) else f"{array.dtype}{list(array.shape)}"


def second_element(parts: dict[str, Any], labels: Any) -> Any:
    return parts.get("objects", parts.get("segmentation", labels))
