"""Tells whether the folders at one level are splits or classes. Many datasets have a class called `train`."""

from collections.abc import Callable

from queuesvc._sources.splits import CERTAIN, TRAIN, other_words, split_in, split_named, words


def find_split_folders(names: list[str], has_subfolders: Callable[[str], bool]) -> dict[str, str]:
    """The folder of each split, or nothing if these folders are classes."""
    named: dict[str, str] = {}
    # `train` wins over `training`, which then keeps its own name.
    for name in sorted(names, key=lambda name: split_named(name) != name.lower()):
        if split := split_named(name):
            named.setdefault(name.lower() if split in named else split, name)
    certain = {split: name for split, name in named.items() if name.lower() in CERTAIN}
    affixed = _with_common_affix(names)
    if len(certain) < 2 and len(affixed) > len(named):
        return affixed if _outnumber(affixed, names) else {}
    if not named:
        return {}
    nested = any(map(has_subfolders, named.values()))
    # Flat folders called `dev` and `test`, or `car`, `dev` and `train`, are as likely to be classes.
    is_plausible = nested or len(names) == 1 or (TRAIN in named and len(named) == len(names))
    if certain and _outnumber(certain, names) and len(certain) > 1:
        return named
    if is_plausible and _outnumber(named, names):
        return named
    return named if nested and TRAIN in named and len(named) > 1 and _all_nested(named, has_subfolders, names) else {}


def _outnumber(splits: dict[str, str], names: list[str]) -> bool:
    """Whether the other folders are few enough to be extras. One such as `test_ood` is no evidence of classes."""
    others = [name for name in names if name not in splits.values()]
    if len(splits) < 2:
        return not others
    return sum(split_in(name) is None for name in others) <= len(splits)


def _all_nested(splits: dict[str, str], has_subfolders: Callable[[str], bool], names: list[str]) -> bool:
    """Splits of class folders among any number of flat folders, such as `docs` and `samples`."""
    return all(has_subfolders(name) == (name in splits.values()) for name in names)


def _with_common_affix(names: list[str]) -> dict[str, str]:
    """Such as train_images and test_images, or train2017 and val2017; but not bullet_train and test_tube."""
    groups: dict[tuple[str, ...], list[tuple[str, str]]] = {}
    for name in names:
        if split := split_in(name):
            affix = tuple(word for word in other_words(name) if word not in ("partial", "split"))
            groups.setdefault(affix, []).append((split, name))
    found = []
    for members in groups.values():
        splits = dict(members)
        if TRAIN not in splits:
            # Places has data_256 beside val_256 and test_256.
            suffixes = {tuple(words(name)[1:]) for name in splits.values()} - {()}
            data = [name for name in names if words(name)[:1] == ["data"] and tuple(words(name)[1:]) in suffixes]
            members = members + [(TRAIN, name) for name in data]
            splits = dict(members)
        if TRAIN in splits and len(splits) == len(members) > 1:
            found.append(splits)
    return found[0] if len(found) == 1 else {}
