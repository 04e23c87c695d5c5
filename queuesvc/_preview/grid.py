"""Lays tiles out as one labelled picture."""

import io
import math
from collections.abc import Sequence

from PIL import Image, ImageDraw

from queuesvc._preview.captions import FONT_SIZE, Lines, fit
from queuesvc._preview.pixels import MAX_SIDE
from queuesvc._preview.tiles import Tile

_MIN_SIDE = 160
_GAP, _LINE = 12, FONT_SIZE + 4
_KEY_LINES, _TEXT_LINES = 2, 3
_BACKGROUND, _TEXT, _FAINT, _BLANK, _ERROR = "#ffffff", "#1c2024", "#5f666d", "#eceef0", "#c62a2f"


def title_of(dataset: str, tiles: Sequence[Tile]) -> str:
    positions = [tile.position for tile in tiles if tile.position >= 0] or [-1]
    where = f"position {positions[0]}" if len(positions) == 1 else f"positions {positions[0]} to {positions[-1]}"
    bad = sum(tile.position >= 0 and tile.problem is not None for tile in tiles)
    title = f"{dataset}, {where if positions[0] >= 0 else 'only padding'}"
    return f"{title}, {bad} bad" if bad else title


def draw_grid(tiles: Sequence[Tile], title: str) -> Image.Image:
    """Small samples are enlarged by a whole number, so every pixel stays as it is."""
    pictures = [tile.picture and _enlarged(tile.picture) for tile in tiles]
    width = max([_MIN_SIDE, *(picture.width for picture in pictures if picture)])
    height = max([picture.height for picture in pictures if picture] or [_MIN_SIDE])
    columns = min(max(8, 8 * round(math.sqrt(len(tiles)) / 8)), len(tiles))
    if width > MAX_SIDE and columns >= 8:  # Pictures with targets or views are wider.
        columns //= 2
    text_height = _LINE * _TEXT_LINES if any(tile.text for tile in tiles) else 0
    cell_width = width + _GAP
    cell_height = height + text_height + _LINE * (1 + _KEY_LINES) + 4 + _GAP
    top = 2 * _GAP + _LINE
    grid = Image.new(
        "RGB", (_GAP + columns * cell_width, top + math.ceil(len(tiles) / columns) * cell_height), _BACKGROUND
    )
    draw = ImageDraw.Draw(grid)
    _write(draw, _GAP, _GAP, fit(title, grid.width - 2 * _GAP), _TEXT)
    for place, (tile, picture) in enumerate(zip(tiles, pictures, strict=True)):
        x, y = _GAP + place % columns * cell_width, top + place // columns * cell_height
        draw.rectangle((x, y, x + width - 1, y + height - 1), _BLANK)
        if picture:
            grid.paste(picture, (x + (width - picture.width) // 2, y + (height - picture.height) // 2))
        elif tile.position >= 0:
            draw.line((x, y, x + width - 1, y + height - 1), _ERROR, 2)
            draw.line((x, y + height - 1, x + width - 1, y), _ERROR, 2)
        if tile.text:
            _write(draw, x, y + height + 4, fit(tile.text, width, _TEXT_LINES), _TEXT)
        _label(draw, x, y + height + 4 + text_height, width, tile)
    return grid


def png_bytes(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def _enlarged(picture: Image.Image) -> Image.Image:
    times = max(1, round(_MIN_SIDE / max(picture.size) + 0.1))
    return picture.resize((picture.width * times, picture.height * times), Image.Resampling.NEAREST)


def _label(draw: ImageDraw.ImageDraw, x: int, y: int, width: int, tile: Tile) -> None:
    if tile.position < 0:
        _write(draw, x, y, fit("padding", width), _FAINT)
        return
    number = fit(str(tile.position), width)
    number_width = number.font.getlength(number.texts[0])
    _write(draw, x + width - number_width, y, number, _FAINT)
    heading = ": ".join(filter(None, (tile.problem, tile.caption)))
    _write(draw, x, y, fit(heading, width - number_width - 8), _ERROR if tile.problem else _TEXT)
    folder, slash, name = tile.key.rpartition("/")
    whole, last = (fit(text, width, _KEY_LINES, keep_end=True) for text in (tile.key, name))
    if len(whole.texts) > 1 and len(last.texts) == 1:
        _write(draw, x, y + _LINE, fit(folder + slash, width, keep_end=True), _FAINT)
        _write(draw, x, y + 2 * _LINE, last, _FAINT)
    else:
        _write(draw, x, y + _LINE, whole, _FAINT)


def _write(draw: ImageDraw.ImageDraw, x: float, y: int, lines: Lines, colour: str) -> None:
    for number, text in enumerate(lines.texts):
        draw.text((x, y + number * _LINE), text, colour, lines.font)
