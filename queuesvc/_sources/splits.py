"""Which split a name stands for: that of a folder, a file, an archive, or a cell of a table."""

import re
from collections.abc import Iterable

TRAIN = "train"
CERTAIN = {
    "train": TRAIN,
    "training": TRAIN,
    "val": "val",
    "valid": "valid",
    "validation": "validation",
    "test": "test",
    "testing": "test",
    "t10k": "test",
}
"""Words that name a split, each with the name of its dataset."""
LIKELY = {
    word: word for word in ("eval", "evaluation", "validate", "dev", "devel", "development", "holdout", "heldout")
}
"""Words that name a split too, but have other uses, as in `dev/train.csv`. They count where no certain word does."""
SPLIT_WORDS = CERTAIN | LIKELY

_HIVE_KEYS = ("split", "subset", "set", "dataset", "partition", "usage", "phase", "stage", "mode", "fold")
_FILLERS = frozenset(("partial", "split", "set", "subset", "data", "dataset", "shards", "images", "imgs", "files"))
_JOINED = "sets?|data|dataset|list|split|images|imgs|labels?|targets"
_COMPOUND = re.compile(f"(?<![a-z])({'|'.join(SPLIT_WORDS)})({_JOINED})(?![a-z])")


def words(name: str) -> list[str]:
    """The words and numbers of a name, in lower case. `trainLabels2` has three, and `testset` two."""
    return _separate_words(_COMPOUND.sub(r"\1_\2", "_".join(_separate_words(name))))


def has_certain_word(name: str) -> bool:
    """Whether a name has a certain split as a word of its own. Release 0.1.0 knew no other names."""
    return not CERTAIN.keys().isdisjoint(_separate_words(name))


def _separate_words(name: str) -> list[str]:
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return re.findall(r"t10k|[a-z]+|\d+", re.sub(r"(?<![a-z])(hold|held)[ _-]out(?![a-z])", r"\1out", spaced))


def split_named(name: str) -> str | None:
    """The split whose name this is, apart from case and spacing."""
    found = words(name)
    return (
        SPLIT_WORDS.get(found[0])
        if len(found) == 1 and name.isascii() and name[0].isalpha() and name[-1].isalpha()
        else None
    )


def splits_in(name: str) -> set[str]:
    """The splits that a name mentions."""
    found = words(name)
    certain = {CERTAIN[word] for word in found if word in CERTAIN}
    return certain or {SPLIT_WORDS[word] for word in found if word in SPLIT_WORDS}


def split_in(name: str) -> str | None:
    """The one split that a name mentions, as `train-00001-of-00004.parquet` and `x_test` do."""
    splits = splits_in(name)
    return splits.pop() if len(splits) == 1 else None


def split_role(split: str) -> str:
    """The same for `val`, `valid` and `validation`."""
    return "val" if split.startswith("val") else split


def is_held_out(name: str) -> bool:
    return split_in(name) not in (None, TRAIN)


def other_words(name: str) -> tuple[str, ...]:
    """A name's words, without splits and numbers."""
    return tuple(word for word in words(name) if word not in SPLIT_WORDS and not word.isdigit())


def split_of_file(path: str) -> str | None:
    """The split that a file's folders or name give."""
    return _split_and_part(path)[0]


def splits_of_files(paths: Iterable[str]) -> dict[str, str | None]:
    """Each file's split. The folders `pets_train` and `pets_val` give splits together, though neither does alone."""
    splits = {path: split_of_file(path) for path in paths}
    folders = {folder for path, split in splits.items() if split is None for folder in path.split("/")[:-1]}
    paired = paired_splits(folder for folder in folders if "=" not in folder)
    for path in splits:
        splits[path] = splits[path] or next((paired[part] for part in path.split("/")[:-1] if part in paired), None)
    return splits


def paired_splits(names: Iterable[str]) -> dict[str, str]:
    """The split of each name that differs only in its split from another, one of them being for training."""
    groups: dict[tuple[str, ...], dict[str, str]] = {}
    for name in names:
        if split := split_in(name):
            groups.setdefault(tuple(word for word in other_words(name) if word not in _FILLERS), {})[name] = split
    pairs = (group for group in groups.values() if set(group.values()) > {TRAIN})
    return {name: split for group in pairs for name, split in group.items()}


def variant_of_file(path: str) -> tuple[str, ...]:
    """The words that go with a file's split, such as `ood` in `test_ood-00001.tar`. Shards of one split share them."""
    part = _split_and_part(path)[1]
    # Hugging Face ends the names of shards with a hash.
    stem = re.sub(r"\b[0-9a-f]{16,}\b", "", part).partition(".")[0]
    return tuple(word for word in other_words(stem) if word != "of" and word not in _FILLERS)


def _split_and_part(path: str) -> tuple[str | None, str]:
    """A file's split, and the part of its path that gives it."""
    *folders, last = path.split("/")
    found = [(split, folder) for folder in folders if (split := _split_of_folder(folder))]
    if split := split_in(last):
        found.append((split, last))

    def rank(candidate: tuple[str, str]) -> tuple[bool, bool]:
        split, part = candidate
        is_plain = part is last or part.lower() in SPLIT_WORDS or "=" in part
        return split not in CERTAIN, not is_plain

    return min(found, key=rank, default=(None, last))


def _split_of_folder(folder: str) -> str | None:
    """`test`, `partial-test`, `test_ood` and Hive's `split=test` are splits. `bullet_train` and `label=test` aren't."""
    key, is_hive, value = folder.partition("=")
    if is_hive:
        return split_in(value) if key.lower() in _HIVE_KEYS else None
    meaningful = [word for word in words(folder) if word not in _FILLERS]
    return split_in(folder) if meaningful and meaningful[0] in SPLIT_WORDS else None
