"""Pairs pictures with the masks, XML files and text files that have their stems."""

import functools
import posixpath
import re
from collections.abc import Callable, Iterable

_PICTURE_WORDS = "jpegimages|pngimages|leftimg8bit|images?|imgs?|photos?|frames?|inputs?|originals?|rgb"
_MASK_WORDS = (
    "segmentationclass|segmentationobject|segmentations?|segs?|masks?|trimaps?|annotations?|annots?|anns?|labels?|"
    "groundtruths?|gtfine|gts?|pedmasks"
)
# A split's name may be joined on, as in `trainannot`.
_WORD = "(?:(?<![a-z])|(?<=train)|(?<=val)|(?<=test))(?:{})(?:tr|ts)?(?![a-z])"
_MASK_WORD = re.compile(_WORD.format(_MASK_WORDS))
_ROLE_WORD = re.compile(_WORD.format(f"{_PICTURE_WORDS}|{_MASK_WORDS}|xmls?|captions?|texts?|txts?|dir"))
_MASK_SUFFIX = re.compile(r"[_.\- ](?:mask|gt|seg|segmentation|label|lab|l|gtfine_labelids)$", re.IGNORECASE)
_PICTURE_SUFFIX = re.compile(r"[_.\- ](?:leftimg8bit|image|img|sat)$", re.IGNORECASE)


def stem_of(name: str) -> str:
    return posixpath.basename(name).rpartition(".")[0]


def _plain(folder: str) -> str:
    return re.sub("ground[_ -]truth", "groundtruth", folder.lower())


def names_masks(folder: str) -> bool:
    """Whether any part of a folder's path is a usual name for masks."""
    return bool(_MASK_WORD.search(_plain(folder))) or "segmentationclass" in folder.lower()


def names_pictures(name: str) -> bool:
    """Whether a folder's name says only that it holds pictures."""
    return bool(re.fullmatch(f"{_PICTURE_WORDS}|img_dir|data", name.lower()))


def has_mask_suffix(name: str) -> bool:
    return bool(_MASK_SUFFIX.search(stem_of(name)))


def mask_stem(name: str) -> str:
    return _MASK_SUFFIX.sub("", stem_of(name))


@functools.lru_cache(maxsize=4096)
def folder_key(folder: str) -> tuple[str, ...]:
    """What a folder's path says besides the kind of its files. `images/train` and `train_masks` have the same."""
    return tuple(re.findall(r"[^\W_]+", _ROLE_WORD.sub(" ", _plain(folder))))


def pair(
    pictures: Iterable[str], files: Iterable[str], stem: Callable[[str], str] = stem_of, anywhere: bool = False
) -> dict[str, str]:
    """The file of each picture that has one: in its own folder, or else in a folder with the same key.

    With `anywhere`, a file that alone has the stem may be in any folder.
    """
    by_key: dict[tuple[object, str], list[str]] = {}
    for file in files:
        folder = posixpath.dirname(file)
        for place in (folder, folder_key(folder), *([None] if anywhere else [])):
            by_key.setdefault((place, stem(file)), []).append(file)
    pairs = {}
    for picture in pictures if by_key else ():
        folder, own = posixpath.dirname(picture), stem_of(picture)
        stems = (own, posixpath.basename(picture), _PICTURE_SUFFIX.sub("", own))
        keys = ((place, each) for place in (folder, folder_key(folder), None) for each in stems)
        found = next((by_key[key] for key in keys if key in by_key), [])
        if len(found) == 1:
            pairs[picture] = found[0]
    return pairs


def pair_by_numbers(pictures: list[str], files: list[str], anywhere: bool = False) -> dict[str, str]:
    """By what remains of the stems without the words that all in a folder share, as `image_7` and `7_truth` go."""
    short_pictures, short_files = _without_shared_words(pictures), _without_shared_words(files)
    pairs = pair(short_pictures, short_files, anywhere=anywhere)
    return {short_pictures[picture]: short_files[file] for picture, file in pairs.items()}


def _without_shared_words(names: list[str]) -> dict[str, str]:
    """Each name, by its shorter form."""
    by_folder: dict[str, dict[str, list[str]]] = {}
    for name in names:
        by_folder.setdefault(posixpath.dirname(name), {})[name] = re.split(r"[_.\- ]", stem_of(name))
    short: dict[str, str] = {}
    for folder, words in by_folder.items():
        start = len(posixpath.commonprefix(list(words.values())))
        end = len(posixpath.commonprefix([own[start:][::-1] for own in words.values()]))
        stems = {name: "_".join(own[start : len(own) - end]) for name, own in words.items()}
        short |= {f"{folder}/{stem}.": name for name, stem in stems.items() if stem}
    return short


def yolo_label_folders(folder: str) -> list[str]:
    """Where the labels of a folder's pictures may be: as Ultralytics has it, beside them, or as others spell it."""
    match = re.fullmatch("(?is)(.*/)(?:jpeg)?images(/.*)", folder + "/")
    spellings = [f"{match[1]}{name}{match[2]}"[:-1] for name in ("labels", "Labels")] if match else []
    return list(dict.fromkeys(["/labels/".join(f"{folder}/".rsplit("/images/", 1))[:-1], folder, *spellings]))
