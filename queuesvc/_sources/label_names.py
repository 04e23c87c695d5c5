"""The usual names of the column, feature, member, array or key that holds a label."""

from typing import Literal

SourceKind = Literal["manifest", "records", "arrays", "python"]

# In order of preference, each with the kinds of source in which it means a label. Not every name does in all of them:
# `y` is a label in an .npz file, but a coordinate in a CSV file.
_LABEL_NAMES: dict[str, tuple[SourceKind, ...]] = {
    "label": ("manifest", "records", "arrays", "python"),
    "labels": ("manifest", "records", "arrays", "python"),
    "class": ("manifest", "records"),
    "cls": ("records",),
    "target": ("manifest", "records", "arrays", "python"),
    "targets": ("records", "arrays"),
    "y": ("records", "arrays"),
    "ys": ("arrays",),
    "lbl": ("arrays",),
    "lbls": ("arrays",),
    "label_id": ("manifest",),
    "class_id": ("manifest", "records"),
    "class_index": ("manifest",),
    "class_idx": ("manifest",),
    "category_id": ("manifest",),
    "category": ("manifest",),
    "class_name": ("manifest",),
    "label_name": ("manifest",),
    "class_label": ("manifest", "records"),
    "fine_label": ("records", "python"),
}


def label_names(kind: SourceKind) -> tuple[str, ...]:
    return tuple(name for name, kinds in _LABEL_NAMES.items() if kind in kinds)
