"""The report as text for a terminal."""

import itertools
import statistics
from collections.abc import Iterator

from queuesvc._base.text import printable
from queuesvc._base.types import JsonDict
from queuesvc._cli.check.annotations import count_errors

_MAX_CLASSES = 20
_EXTREME_CLASSES = 5
_MAX_GROUPS = 20


def render(report: JsonDict) -> str:
    lines = [line for name, dataset in report["datasets"].items() for line in _dataset(name, dataset)]
    if leaks := report["leaks"]:
        lines.append(f"{_count(len(leaks), 'picture')} in more than one dataset:")
        lines += _groups([[f"{name}: {key}" for name, keys in leak.items() for key in keys] for leak in leaks], "  ")
        lines.append("")
    for source, items in itertools.groupby(report["ignored"], lambda item: item["source"]):
        lines += [f"ignored in {source}:", *(f"  {item['path']}: {item['reason']}" for item in items), ""]
    lines += [f"warning: {warning}" for warning in report["warnings"]]
    bad = sum(len(dataset["bad"]) for dataset in report["datasets"].values())
    total = _count(sum(dataset["size"] for dataset in report["datasets"].values()), "record")
    errors = count_errors(dataset.get("annotations") for dataset in report["datasets"].values())
    in_annotations = f", and {_count(errors, 'problem')} with annotations" if errors else ""
    lines.append(f"FAILED: {bad:,} bad of {total}{in_annotations}" if bad or errors else f"OK: {total}, none bad")
    return "\n".join(map(printable, lines))


def _dataset(name: str, dataset: JsonDict) -> Iterator[str]:
    bad, duplicates = dataset["bad"], dataset["duplicates"]
    yield f"{name}: {_count(dataset['size'], 'record')}, {len(bad):,} bad"
    if dataset["classes"]:
        yield from _classes(dataset["classes"])
    needs_labels = dataset["classes"] or not dataset.get("annotations", {}).get("targets")
    if dataset["unlabelled"] and needs_labels:
        yield f"  without a label: {dataset['unlabelled']:,}"
    if dataset["sizes"]:
        yield from _sizes(dataset["sizes"])
    yield from (f"  bad: {item['key']}: {item['reason']}" for item in bad)
    if duplicates:
        differing = sum(group["labels_differ"] for group in duplicates)
        yield f"  duplicates: {_count(len(duplicates), 'picture')}, {differing:,} under different labels"
        yield from _groups([group["keys"] for group in duplicates], "    ")
    if annotations := dataset.get("annotations"):
        yield from _annotations(annotations)
    yield ""


def _annotations(annotations: JsonDict) -> Iterator[str]:
    if annotations["targets"]:
        objects = f"; {_count(annotations['objects'], 'object')}" if annotations["objects"] else ""
        yield f"  targets: {', '.join(annotations['targets'])}{objects}"
    if values := annotations.get("mask_values"):
        yield f"  class ids in the masks: {', '.join(map(str, values))}"
    by_kind: dict[str, list[JsonDict]] = {}
    for problem in annotations["problems"]:
        by_kind.setdefault(problem["problem"], []).append(problem)
    for kind, problems in by_kind.items():
        yield f"  {'problem' if problems[0]['is_error'] else 'note'}: {kind} ({len(problems):,})"
        yield from _groups([[f"{problem['place']}: {problem['detail']}"] for problem in problems], "    ")


def _classes(classes: list[JsonDict]) -> Iterator[str]:
    counts = [item["count"] for item in classes]
    median = statistics.median_low(counts)
    yield f"  classes: {len(classes):,}, with {min(counts):,} to {max(counts):,} records each (median {median:,})"
    ranked = sorted(classes, key=lambda item: -item["count"])
    parts = [classes] if len(classes) <= _MAX_CLASSES else [ranked[:_EXTREME_CLASSES], ranked[-_EXTREME_CLASSES:]]
    for number, part in enumerate(parts):
        if number:
            yield f"    {'...':>9}"
        yield from (f"    {item['count']:>9,}  {item['name']}" for item in part)


def _sizes(sizes: JsonDict) -> Iterator[str]:
    commonest = [f"{size['height']} x {size['width']} ({size['count']:,})" for size in sizes["commonest"]]
    yield "  sizes, height x width: " + ", ".join(commonest) + (", ..." if sizes["distinct"] > len(commonest) else "")
    if sizes["distinct"] > 1:
        for side in ("height", "width"):
            yield f"    {side} {sizes[side]['min']} to {sizes[side]['max']} (median {sizes[side]['median']})"


def _groups(groups: list[list[str]], indent: str) -> Iterator[str]:
    for keys in groups[:_MAX_GROUPS]:
        yield indent + " = ".join(keys[:_MAX_GROUPS]) + (" = ..." if len(keys) > _MAX_GROUPS else "")
    if len(groups) > _MAX_GROUPS:
        yield f"{indent}and {len(groups) - _MAX_GROUPS:,} more, which --json lists"


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"
