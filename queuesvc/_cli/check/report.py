"""Turns a scan's findings into the report, as plain data."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from queuesvc._base.types import Array, JsonDict
from queuesvc._cli.check.annotations import count_errors
from queuesvc._daemon.record_scan import Findings
from queuesvc._sources.base import Source

_COMMONEST_SIZES = 5


class Checked(NamedTuple):
    source: Source
    findings: Findings

    @property
    def labels(self) -> Array:
        return self.findings.labels if self.source.labels is None else self.source.labels

    @property
    def good(self) -> Array:
        return np.flatnonzero(self.findings.sides[:, 0])


def build(
    datasets: Mapping[str, Checked],
    ignored: list[JsonDict],
    warnings: list[str],
    annotations: Mapping[str, JsonDict | None],
) -> JsonDict:
    described = {name: _describe(checked) for name, checked in datasets.items()}
    for name, found in annotations.items():
        described[name] |= {"annotations": found} if found else {}
    leaks = []
    for group in _equal_pictures(datasets):
        for name, indices in group.items():
            if len(indices) > 1:
                described[name]["duplicates"].append(_duplicate(datasets[name], indices))
        if _is_leak(group):
            leaks.append({name: datasets[name].source.keys(indices) for name, indices in group.items()})
    ok = not any(dataset["bad"] for dataset in described.values()) and not count_errors(annotations.values())
    return {"ok": ok, "datasets": described, "leaks": leaks, "ignored": ignored, "warnings": warnings}


def _is_leak(names: Iterable[str]) -> bool:
    """Whether these datasets should share no picture. VOC's lists repeat each other by design."""
    splits = {name.removeprefix("segmentation_") for name in names}
    if splits & {"train", "val"}:
        splits.discard("trainval")
    return len(splits) > 1


def _describe(checked: Checked) -> JsonDict:
    bad = sorted(checked.findings.bad)
    keys = checked.source.keys(np.array(bad, np.int64))
    return {
        "size": checked.source.size,
        "good": checked.source.size - len(bad),
        **_balance(checked),
        "sizes": _sizes(checked.findings.sides[checked.good]),
        "bad": [{"key": key, "index": i, "reason": checked.findings.bad[i]} for i, key in zip(bad, keys, strict=True)],
        "duplicates": [],
    }


def _balance(checked: Checked) -> JsonDict:
    """Good records by class. Labels that are vectors or floats have no classes."""
    labels, names = checked.labels[checked.good], checked.source.classes
    if labels.dtype.kind == "f":
        return {"classes": [], "unlabelled": 0}
    found, counts = np.unique(labels, return_counts=True)
    by_label = dict.fromkeys(range(len(names)), 0) | dict(zip(found.tolist(), counts.tolist(), strict=True))
    unlabelled = by_label.pop(-1, 0)
    classes = [
        {"label": label, "name": names[label] if 0 <= label < len(names) else str(label), "count": count}
        for label, count in sorted(by_label.items())
    ]
    return {"classes": classes, "unlabelled": unlabelled}


def _sizes(sides: Array) -> JsonDict | None:
    if not len(sides):
        return None
    found, counts = np.unique(sides, axis=0, return_counts=True)
    spread = {
        name: {"min": int(side.min()), "median": int(np.median(side)), "max": int(side.max())}
        for name, side in zip(("height", "width"), sides.T, strict=True)
    }
    commonest = [
        {"height": int(found[i, 0]), "width": int(found[i, 1]), "count": int(counts[i])}
        for i in np.argsort(-counts, kind="stable")[:_COMMONEST_SIZES]
    ]
    return {**spread, "distinct": len(found), "commonest": commonest}


def _equal_pictures(datasets: Mapping[str, Checked]) -> list[dict[str, Array]]:
    """Each set of two or more records with the same pixels, as indices by dataset, in order of first appearance."""
    names, good = list(datasets), [checked.good for checked in datasets.values()]
    digests = np.concatenate([c.findings.digests[rows] for c, rows in zip(datasets.values(), good, strict=True)])
    owners, indices = np.repeat(np.arange(len(names)), [len(rows) for rows in good]), np.concatenate(good)
    _, kinds, counts = np.unique(digests, return_inverse=True, return_counts=True)
    groups: dict[int, list[int]] = {}
    for row in np.flatnonzero(counts[kinds] > 1).tolist():
        groups.setdefault(kinds[row], []).append(row)
    return [
        {names[owner]: indices[rows][owners[rows] == owner] for owner in np.unique(owners[rows])}
        for rows in groups.values()
    ]


def _duplicate(checked: Checked, indices: Array) -> JsonDict:
    labels = checked.labels[indices]
    return {"keys": checked.source.keys(indices), "labels_differ": len(np.unique(labels, axis=0)) > 1}
