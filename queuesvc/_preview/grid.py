"""Lays tiles out as one labelled picture."""

import io
import math
from collections.abc import Sequence

from PIL import Image, ImageDraw

from queuesvc._preview.lettering import SIZE, Lines, fit
from queuesvc._preview.tiles import Tile

_MIN_SIDE = 160
_GAP, _LINE = 12, SIZE + 4
_KEY_LINES = 2
_PAPER, _INK, _FAINT, _BLANK, _ALARM = "#ffffff", "#1c2024", "#5f666d", "#eceef0", "#c62a2f"


def title_of(dataset: str, tiles: Sequence[Tile]) -> str:
    positions = [tile.position for tile in tiles if tile.position >= 0] or [-1]
    where = f"position {positions[0]}" if len(positions) == 1 else f"positions {positions[0]} to {positions[-1]}"
    bad = sum(tile.position >= 0 and tile.problem is not None for tile in tiles)
    return f"{dataset}, {where if positions[0] >= 0 else 'only padding'}" + f", {bad} bad" * bool(bad)


def draw_grid(tiles: Sequence[Tile], title: str) -> Image.Image:
    """Small samples are enlarged by a whole number, so every pixel stays as it is."""
    pictures = [tile.picture and _enlarged(tile.picture) for tile in tiles]
    width = max([_MIN_SIDE, *(picture.width for picture in pictures if picture)])
    height = max([picture.height for picture in pictures if picture] or [_MIN_SIDE])
    columns = min(max(8, 8 * round(math.sqrt(len(tiles)) / 8)), len(tiles))
    across, down, top = width + _GAP, height + _LINE * (1 + _KEY_LINES) + 4 + _GAP, 2 * _GAP + _LINE
    sheet = Image.new("RGB", (_GAP + columns * across, top + math.ceil(len(tiles) / columns) * down), _PAPER)
    pen = ImageDraw.Draw(sheet)
    _write(pen, _GAP, _GAP, fit(title, sheet.width - 2 * _GAP), _INK)
    for place, (tile, picture) in enumerate(zip(tiles, pictures, strict=True)):
        x, y = _GAP + place % columns * across, top + place // columns * down
        pen.rectangle((x, y, x + width - 1, y + height - 1), _BLANK)
        if picture:
            sheet.paste(picture, (x + (width - picture.width) // 2, y + (height - picture.height) // 2))
        elif tile.position >= 0:
            pen.line((x, y, x + width - 1, y + height - 1), _ALARM, 2)
            pen.line((x, y + height - 1, x + width - 1, y), _ALARM, 2)
        _label(pen, x, y + height + 4, width, tile)
    return sheet


def png_bytes(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def _enlarged(picture: Image.Image) -> Image.Image:
    times = max(1, round(_MIN_SIDE / max(picture.size) + 0.1))
    return picture.resize((picture.width * times, picture.height * times), Image.Resampling.NEAREST)


def _label(pen: ImageDraw.ImageDraw, x: int, y: int, width: int, tile: Tile) -> None:
    if tile.position < 0:
        _write(pen, x, y, fit("padding", width), _FAINT)
        return
    number = fit(str(tile.position), width)
    number_width = number.font.getlength(number.texts[0])
    _write(pen, x + width - number_width, y, number, _FAINT)
    heading = ": ".join(filter(None, (tile.problem, tile.caption)))
    _write(pen, x, y, fit(heading, width - number_width - 8), _ALARM if tile.problem else _INK)
    folder, slash, name = tile.key.rpartition("/")
    whole, last = (fit(text, width, _KEY_LINES, keep_end=True) for text in (tile.key, name))
    if len(whole.texts) > 1 and len(last.texts) == 1:
        _write(pen, x, y + _LINE, fit(folder + slash, width, keep_end=True), _FAINT)
        _write(pen, x, y + 2 * _LINE, last, _FAINT)
    else:
        _write(pen, x, y + _LINE, whole, _FAINT)


def _write(pen: ImageDraw.ImageDraw, x: float, y: int, lines: Lines, colour: str) -> None:
    for number, text in enumerate(lines.texts):
        pen.text((x, y + number * _LINE), text, colour, lines.font)
