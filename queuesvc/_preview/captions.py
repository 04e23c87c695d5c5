"""Fits names into a width, in whichever of the system's fonts has their letters."""

import contextlib
import functools
from collections.abc import Iterator
from typing import NamedTuple

from PIL import ImageFont

from queuesvc._base.text import printable

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

FONT_SIZE = 13
_FONT_FILES = (
    "DejaVuSans.ttf",
    "NotoSans-Regular.ttf",
    "Arial Unicode.ttf",
    "arial.ttf",
    "NotoSansCJK-Regular.ttc",
    "wqy-microhei.ttc",
    "DroidSansFallbackFull.ttf",
    "msyh.ttc",
)
_IN_NO_FONT = "\U0010ffff"
_MAX_CHARACTERS = 300
_ELLIPSIS = "..."


class Lines(NamedTuple):
    texts: list[str]
    font: Font


def fit(text: str, width: float, max_lines: int = 1, keep_end: bool = False) -> Lines:
    """Letters that no font has are spelt as escapes, because a row of empty boxes would name nothing."""
    text = printable(text[-_MAX_CHARACTERS:] if keep_end else text[:_MAX_CHARACTERS])
    font = next((font for font in _fonts() if all(_has(font, c) for c in text)), None)
    font = font or max(_fonts(), key=lambda font: sum(_has(font, c) for c in text))
    letters = [c if _has(font, c) else ascii(c)[1:-1] for c in text]
    lines = _wrap(letters, width, font)
    if len(lines) > max_lines:
        # Wrapped from the end that is kept, with room for the ellipsis on every line.
        step = -1 if keep_end else 1
        kept = _wrap(letters[::step], width - font.getlength(_ELLIPSIS), font)[:max_lines]
        kept[-1].append(_ELLIPSIS)
        lines = [line[::step] for line in kept][::step]
    return Lines(["".join(line) for line in lines], font)


def _wrap(letters: list[str], width: float, font: Font) -> list[list[str]]:
    lines: list[list[str]] = [[]]
    used = 0.0
    for letter in letters:
        if lines[-1] and used + _width(font, letter) > width:
            # A word is broken only if it fills most of the line, as a path may.
            line = lines[-1]
            cut = next((at for at in range(len(line), len(line) // 2, -1) if " " in (line[at - 1], letter)), len(line))
            lines[-1:] = [line[:cut], line[cut:]]
            used = sum(_width(font, each) for each in lines[-1])
        lines[-1].append(letter)
        used += _width(font, letter)
    return lines


def _fonts() -> Iterator[Font]:
    """Lazily, because each name that is missing costs a walk through the system's font folders."""
    return filter(None, map(_font, (*_FONT_FILES, None)))


@functools.cache
def _font(name: str | None) -> Font | None:
    if name is None:
        return ImageFont.load_default(FONT_SIZE)
    with contextlib.suppress(OSError, ImportError):
        return ImageFont.truetype(name, FONT_SIZE)
    return None


@functools.lru_cache(maxsize=4096)
def _width(font: Font, letter: str) -> float:
    return font.getlength(letter)


@functools.lru_cache(maxsize=4096)
def _has(font: Font, letter: str) -> bool:
    if letter.isascii():
        return True
    return isinstance(font, ImageFont.FreeTypeFont) and bytes(font.getmask(letter)) != bytes(font.getmask(_IN_NO_FONT))
