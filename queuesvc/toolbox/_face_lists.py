"""FaceNet's text files: LFW's pairs, and the schedule of learning rates."""

import csv
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from queuesvc._base.encoding import decode_text
from queuesvc._base.errors import ConfigError, NotFound
from queuesvc._base.flags import FIXED_STANDARDIZATION, FLIP
from queuesvc._base.types import Array

_PAIR_FORMS = "'name i j' or 'name1 i name2 j'"


class MissingImage(NotFound, RuntimeError):
    """The original raises `RuntimeError`."""


def read_pairs(pairs_filename: str | os.PathLike[str]) -> list[list[str]]:
    """The words of each line after the heading: `name i j` for one person, `name1 i name2 j` for two."""
    where = os.fspath(pairs_filename)
    lines = [(number, line) for number, line in enumerate(_lines(pairs_filename), 1) if line.strip(" \t,;")]
    if not lines:
        raise ConfigError(f"{where} is empty; it should have a line for each pair, {_PAIR_FORMS}")
    pairs = []
    for number, line in lines:
        if words := _pair_words(line):
            pairs.append(words)
        elif number != lines[0][0]:
            raise ConfigError(f"{where}, line {number}: expected {_PAIR_FORMS}, not {line!r}")
    return pairs


def _pair_words(line: str) -> list[str]:
    """The words of a pair, or none. Spreadsheets separate them by tabs, commas or semicolons, and pad short rows."""
    for delimiter in "\t,;":
        try:
            cells = next(csv.reader([line.rstrip(delimiter + " ")], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            return []
        if _images_of(words := [cell.strip() for cell in cells]):
            return words
    return line.split() if _images_of(line.split()) else []


def get_paths(lfw_dir: str | os.PathLike[str], pairs: Iterable[Sequence[str]]) -> tuple[list[str], list[bool]]:
    """Two paths for each pair, and whether each pair shows one person."""
    paths, same = [], []
    for pair in pairs:
        if not (images := _images_of([str(word) for word in pair])):
            raise ConfigError(f"a pair must be {_PAIR_FORMS}, not {pair!r}")
        paths += [_existing(os.path.join(lfw_dir, name, f"{name}_{number:04d}")) for name, number in images]
        same.append(len(pair) == 3)
    return paths, same


def evaluation_rows(
    image_paths: Sequence[str], use_flipped_images: bool = False, use_fixed_image_standardization: bool = False
) -> tuple[list[str], Array, Array]:
    """The (paths, labels, controls) to enqueue for LFW. Row r has label r, and a flipped row follows its plain one."""
    flags = [0, FLIP] if use_flipped_images else [0]
    paths = [path for path in image_paths for _ in flags]
    controls = np.tile(np.array(flags, np.int32), len(image_paths))
    if use_fixed_image_standardization:
        controls |= FIXED_STANDARDIZATION
    return paths, np.arange(len(paths), dtype=np.int32), controls


def learning_rate_from_file(filename: str | os.PathLike[str], epoch: int) -> float:
    """The rate on the last `epoch: rate` line at or before `epoch`. `-` is -1, and 0 or less means stop training."""
    schedule: list[tuple[int, float]] = []
    for number, line in enumerate(_lines(filename), 1):
        if text := line.partition("#")[0].strip():
            where = f"{os.fspath(filename)}, line {number}"
            start, rate = _rate_line(text, where)
            if schedule and start < schedule[-1][0]:
                raise ConfigError(f"{where}: epoch {start} comes after epoch {schedule[-1][0]}; put them in order")
            schedule.append((start, rate))
    if not (begun := [rate for start, rate in schedule if start <= epoch]):
        raise ConfigError(f"{os.fspath(filename)} has no rate for epoch {epoch}; start it with a line such as '0: 0.1'")
    return begun[-1]


def _rate_line(text: str, where: str) -> tuple[int, float]:
    epoch, _, value = text.partition(":")
    try:
        start, rate = int(epoch), -1.0 if value.strip() == "-" else float(value)
        if math.isfinite(rate):
            return start, rate
    except ValueError:
        pass
    raise ConfigError(f"{where}: expected 'epoch: rate', such as '60: 0.005', not {text!r}")


def _images_of(words: list[str]) -> list[tuple[str, int]]:
    """The name and number of a pair's two images, or nothing if `words` is not a pair."""
    if len(words) == 3:
        words = [words[0], words[1], words[0], words[2]]
    if len(words) != 4 or not (words[1].isdecimal() and words[3].isdecimal()):
        return []
    return [(words[0], int(words[1])), (words[2], int(words[3]))]


def _existing(stem: str) -> str:
    for extension in (".jpg", ".png"):
        if os.path.exists(stem + extension):
            return stem + extension
    raise MissingImage(f"a pair names {stem + '.jpg'!r}, but neither that nor a .png exists; check the LFW folder")


def _lines(filename: str | os.PathLike[str]) -> list[str]:
    try:
        data = Path(filename).expanduser().read_bytes()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        raise NotFound(f"{os.fspath(filename)}: there is no such file") from None
    return decode_text(data, os.fspath(filename)).splitlines()
