"""What the formats with many records to a file share: splits by file name, neighbours, and choosing columns."""

import posixpath
from collections.abc import Collection, Iterable, Sequence

from queuesvc._base.encoding import decode_text
from queuesvc._base.errors import ConfigError
from queuesvc._base.text import unknown
from queuesvc._sources.annotations.options import OBJECTS
from queuesvc._sources.formats.manifest.roles import plain_name
from queuesvc._sources.label_names import label_names
from queuesvc._sources.labels import NO_LABELS, some
from queuesvc._sources.scan_context import ScanContext
from queuesvc._sources.splits import CERTAIN, TRAIN, has_certain_word, splits_of_files, variant_of_file

COLUMN_OPTIONS = {
    "image": "the column, feature, array or member that holds the image",
    "label": "the one that holds the label, or a list of them",
}
LABEL_NAMES = label_names("records")

_TARGET_NAMES = frozenset(
    (
        *(prefix + name for prefix in ("", "json") for name in (OBJECTS, "caption", "captions")),
        *("imageobjectbboxxmin", "imagesegmentationclassencoded", "mask", "maskpng", "segpng", "segmentation"),
    )
)
_MAX_VARIANTS = 8
_MAX_NAME_BYTES = 1 << 24


def by_split(context: ScanContext, files: Iterable[str]) -> dict[str, list[str]]:
    """Files by the split that their folders or names give. Unless there are two or more, all are "train"."""
    names = list(files)
    groups: dict[str | None, list[str]] = {}
    for name, split in splits_of_files(names).items():
        groups.setdefault(split, []).append(name)
    unnamed = groups.pop(None, [])
    named = {split: members for split, members in groups.items() if split}
    # Without a training split, `dev.npy` and `test.npy` beside `sales.npy` are as likely to be classes.
    sure = named if TRAIN in named or not unnamed else named.keys() & CERTAIN.keys()
    if len(sure) < 2:
        held_out = [name for split, members in named.items() if split != TRAIN for name in members]
        if unnamed and named:
            context.warn(
                f"the files of {some(named)} are served as one dataset with {some(unnamed)}; "
                "if they are different splits, give each a path of its own"
            )
        elif held_out and context.is_folder:
            context.warn(f"the only dataset is called 'train', though its files look held out: {some(held_out)}")
        elif named or all("-of-" in name for name in names):
            _warn_of_variants(context, TRAIN, _by_variant(names))
        return {TRAIN: names}
    for name in unnamed:
        context.ignore(name, "in none of the splits")
    if unnamed:
        context.warn(f"files in none of the splits are left out: {some(unnamed)}; a path of their own serves them")
    for split, members in named.items():
        if not all(_names_split_plainly(name) for name in members):
            context.note_correction(f"it did not take the files of {split!r} for a split")
    return {name: part for split, members in named.items() for name, part in _parts(context, split, members).items()}


def _names_split_plainly(path: str) -> bool:
    *folders, last = path.split("/")
    return has_certain_word(last) or not CERTAIN.keys().isdisjoint(map(str.lower, folders))


def _by_variant(files: list[str]) -> dict[tuple[str, ...], list[str]]:
    variants: dict[tuple[str, ...], list[str]] = {}
    for name in files:
        variants.setdefault(variant_of_file(name), []).append(name)
    return variants


def _parts(context: ScanContext, split: str, files: list[str]) -> dict[str, list[str]]:
    """`test_ood` beside `test` is a dataset of its own."""
    variants = _by_variant(files)
    plain = min(variants, key=len)
    extras = {variant: [word for word in variant if word not in plain] for variant in variants}
    parts = {"_".join([split, *extras[variant]]): members for variant, members in variants.items()}
    extend_plain = all(set(plain) <= set(variant) for variant in variants)
    if split == TRAIN or not extend_plain or not 1 < len(parts) == len(variants) <= _MAX_VARIANTS:
        _warn_of_variants(context, split, variants)
        return {split: files}
    firsts = [members[0] for name, members in parts.items() if name != split]
    context.warn(f"{some(firsts)} and their like are not taken for {split!r}: the datasets are {some(parts)}")
    context.note_correction(f"it served {some(parts)} as one dataset")
    return parts


def _warn_of_variants(context: ScanContext, split: str, variants: dict[tuple[str, ...], list[str]]) -> None:
    if 1 < len(variants) <= _MAX_VARIANTS:
        context.warn(
            f"files such as {some(members[0] for members in variants.values())} are all served as {split!r}; "
            "if they are different splits, give each a path of its own, such as a pattern"
        )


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
    context.has_own_targets = any(plain_name(name) in _TARGET_NAMES for name in names)
    if not likely and len(names) > 1 and not context.has_own_targets:
        context.warn(f"{NO_LABELS}; if a {kind} holds them, set label to it: there are {sorted(names)}")
    return likely[0] if likely else None


def undecided(option: str, kind: str, names: Collection[str], likely: Sequence[str], where: str) -> ConfigError:
    doubt = f", for {some(likely)} all might" if likely else ""
    return ConfigError(
        f"cannot tell which {kind} of {where!r} holds the {option}{doubt}; set {option} to one of {sorted(names)}"
    )
