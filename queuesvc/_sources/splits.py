"""Which split a name stands for: that of a folder, a file, an archive, or a cell of a table."""

import re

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

_HIVE_KEYS = ("split", "subset", "set")
_FILLERS = frozenset(("partial", "split", "set", "subset", "data", "dataset", "shards", "images", "files"))


def words(name: str) -> list[str]:
    """The words and numbers of a name, in lower case. `trainLabels2` has three."""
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
