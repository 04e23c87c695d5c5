"""What the formats with many records to a file share: splits by file name, neighbours, and choosing columns."""

import posixpath
import re
from collections.abc import Collection, Iterable, Sequence

from queuesvc._base.encoding import decode_text
from queuesvc._base.errors import ConfigError
from queuesvc._base.text import unknown
from queuesvc._sources.format import SPLITS
from queuesvc._sources.label_names import label_names
from queuesvc._sources.labels import some
from queuesvc._sources.scan_context import ScanContext

COLUMN_OPTIONS = {
    "image": "the column, feature, array or member that holds the image",
    "label": "the one that holds the label, or a list of them",
}
LABEL_NAMES = label_names("records")

_SPLIT_NAMES = {name: name for name in SPLITS} | {"training": "train", "testing": "test", "t10k": "test"}
_MAX_NAME_BYTES = 1 << 24


def words(name: str) -> list[str]:
    return re.findall(r"t10k|[a-z]+|\d+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower())


def split_in(name: str) -> str | None:
    """The one split that a name mentions, as `train-00001-of-00004.parquet` and `x_test` do."""
    splits = {_SPLIT_NAMES[word] for word in words(name) if word in _SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def split_of_file(name: str) -> str | None:
    *folders, last = name.split("/")
    return next((_SPLIT_NAMES[f] for f in map(str.lower, folders) if f in _SPLIT_NAMES), None) or split_in(last)


def by_split(context: ScanContext, files: Iterable[str]) -> dict[str, list[str]]:
    """Files by the split that their folders or names give. Unless there are two or more, all are "train"."""
    splits = {name: split_of_file(name) for name in files}
    named = [split for split in dict.fromkeys(splits.values()) if split]
    unnamed = [name for name, split in splits.items() if split is None]
    if len(named) < 2:
        if unnamed and named not in ([], ["train"]):
            context.warn(f"the files of {named[0]!r} are served as one dataset with {some(unnamed)}")
        return {"train": list(splits)}
    for name in unnamed:
        context.ignore(name, "in none of the splits")
    if unnamed:
        context.warn(f"files in none of the splits are left out: {some(unnamed)}; a path of their own serves them")
    return {split: [name for name in splits if splits[name] == split] for split in named}


def beside(context: ScanContext, name: str) -> list[str]:
    """The files in this one's folder, even those that the source's path does not cover."""
    folder = name.removesuffix(posixpath.basename(name))
    backend = context.storage.at(context.root)
    context.depend(context.root + folder, backend.version(context.root + folder))
    return [folder + child for child in backend.children(context.root + folder) if not child.endswith("/")]


def class_names(context: ScanContext, name: str, listing: str) -> list[str]:
    """The lines of the file called `listing` beside this one, if there is one."""
    path = posixpath.join(posixpath.dirname(name), listing)
    if path not in beside(context, name):
        return []
    text = decode_text(context.open(path).read(0, _MAX_NAME_BYTES), context.root + path)
    return [line.strip() for line in text.splitlines() if line.strip()]


def image_name(context: ScanContext, kind: str, names: Collection[str], likely: Sequence[str], where: str) -> str:
    """Which of `names` holds the image: the one that the option names, or else the only likely one."""
    chosen = context.option("image", str)
    if chosen is None and len(likely) != 1:
        raise undecided("image", kind, names, likely, where)
    if chosen is not None and chosen not in names:
        raise unknown(kind, chosen, names, repr(where))
    return likely[0] if chosen is None else chosen


def label_option(context: ScanContext) -> str | list[str] | None:
    chosen = context.options.get("label")
    several = isinstance(chosen, list) and chosen and all(isinstance(name, str) for name in chosen)
    if not (chosen is None or isinstance(chosen, str) or several):
        raise ConfigError(f"label must be a name or a list of names, not {chosen!r}")
    return chosen


def label_name(
    context: ScanContext, kind: str, names: Collection[str], usual: Collection[str], where: str
) -> str | list[str] | None:
    """Which of `names` hold the label: those that the option names, or else the only one with a usual name."""
    chosen = label_option(context)
    if chosen is not None:
        for name in [chosen] if isinstance(chosen, str) else chosen:
            if name not in names:
                raise unknown(kind, name, names, repr(where))
        return chosen
    likely = [name for name in names if name.lower() in usual]
    if len(likely) > 1:
        raise undecided("label", kind, names, likely, where)
    if not likely and len(names) > 1:
        context.warn(f"every label is -1; if a {kind} holds them, set label to it: there are {sorted(names)}")
    return likely[0] if likely else None


def undecided(option: str, kind: str, names: Collection[str], likely: Sequence[str], where: str) -> ConfigError:
    doubt = f", as any of {some(likely)} might" if likely else ""
    return ConfigError(
        f"cannot tell which {kind} of {where!r} holds the {option}{doubt}; set {option} to one of {sorted(names)}"
    )
