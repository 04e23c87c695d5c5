"""Which members of a shard make one record.

WebDataset cuts a name at its first dot, so `a.jpg` and `a.mask.png` are one record. That fails for stems with dots,
such as `22.05.jpg` with `22.05.cls`. Such a stem is recognised by the members that share it.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from queuesvc._sources.scan_context import is_image


def long_stems(groups: dict[str, list[str]], chosen: Collection[str], labels: Collection[str]) -> dict[str, set[str]]:
    """The stems that go on past their first dot: for the text before that dot, the rest of each, with a dot at its end.

    `groups` has the names of a shard, cut at their first dot. `chosen` are the extensions that options name, and
    `labels` those that hold a label.
    """
    middles = {start: set(_middles(extensions)) for start, extensions in groups.items()}
    counts = Counter(middle for found in middles.values() for middle in found)
    stems = {}
    for start, extensions in groups.items():
        if not middles[start]:
            continue
        others = {extension.lower() for extension in extensions if not is_image("." + extension)}
        # What every record has between its dots names a kind of member, as in `a.left.jpg` and `b.left.jpg`.
        candidates = {
            middle
            for middle in middles[start]
            if not any(extension.startswith(middle.lower()) for extension in chosen)
            and (counts[middle] < len(groups) or middle[:-1].isdigit() or _has_label(middle, others, labels))
        }
        prefixes = {prefix for extension in others for prefix in _prefixes(extension)}
        shared = {middle for middle in candidates if middle.lower() in prefixes}
        # With no `a.cls` to tie them together, pictures that have no other members are records too.
        untied = all("." in extension for extension in others) and (shared or len(extensions) > 1)
        stems[start] = candidates if untied else shared
    return stems


def split_extension(extension: str, middles: Collection[str]) -> tuple[str, str]:
    """What follows a name's first dot, as the rest of its stem and its real extension."""
    middle = max((prefix for prefix in _prefixes(extension) if prefix in middles), key=len, default="")
    return middle.removesuffix("."), extension.removeprefix(middle)


def _middles(extensions: Iterable[str]) -> Iterator[str]:
    """What lies between the first and the last dot of each image's name, with that last dot."""
    for extension in extensions:
        middle, dot, _ = extension.rpartition(".")
        if dot and is_image(extension):
            yield middle + dot


def _prefixes(extension: str) -> Iterator[str]:
    return (extension[: place + 1] for place, character in enumerate(extension) if character == ".")


def _has_label(middle: str, extensions: Collection[str], labels: Collection[str]) -> bool:
    return any(middle.lower() + label in extensions for label in labels)
