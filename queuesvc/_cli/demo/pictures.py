"""The demo's dataset: a figure before a landscape, drawn from the file's name alone."""

import io
import math
import os
from pathlib import Path
from random import Random

from PIL import Image, ImageDraw

from queuesvc._base.errors import ConfigError
from queuesvc._cli.demo.figures import FIGURES
from queuesvc._cli.demo.pen import Pen, hsv

_PER_CLASS = {"train": 100, "val": 25}
_SIDE = 160
_SUPERSAMPLING = 2  # Pillow's polygons have jagged edges, so they are drawn larger and then reduced.


def draw(folder: Path) -> int:
    """Write whichever of the pictures `folder` lacks, and return how many it then has.

    A folder that holds anything else is refused before a byte is written.
    """
    names = [
        f"{split}/{figure}/{number:03}.jpg"
        for split, count in _PER_CLASS.items()
        for figure in FIGURES
        for number in range(count)
    ]
    try:
        present = _drawn_already(folder, set(names))
        for name in names:
            if name not in present:
                _write(folder / name, jpeg(name))
    except OSError as error:
        raise ConfigError(f"cannot draw pictures in {str(folder)!r}: {error.strerror}") from None
    return len(names)


def jpeg(name: str) -> bytes:
    """The picture `SPLIT/CLASS/NUMBER.jpg`."""
    rng, half = Random(name), _SIDE * _SUPERSAMPLING / 2
    hue = rng.random()
    sky = Image.new("RGB", (1, 2), hsv(hue, rng.uniform(0.3, 0.5), rng.uniform(0.75, 0.95)))
    sky.putpixel((0, 1), hsv(hue + rng.uniform(-0.2, 0.2), rng.uniform(0.1, 0.3), 1))
    image = sky.resize((_SIDE * _SUPERSAMPLING,) * 2, Image.Resampling.BILINEAR)
    pen = Pen(ImageDraw.Draw(image), complex(half, half), half, half * 1j)
    _landscape(pen, rng, hue)
    pen = pen.mirrored() if rng.random() < 0.5 else pen
    x, y, turns = rng.uniform(-0.12, 0.12), rng.uniform(-0.12, 0.12), rng.uniform(-0.04, 0.04)
    FIGURES[name.split("/")[1]](pen.moved(x, y, rng.uniform(0.6, 0.8), turns), rng)
    data = io.BytesIO()
    image.reduce(_SUPERSAMPLING).save(data, "JPEG", quality=90)
    return data.getvalue()


def _landscape(pen: Pen, rng: Random, hue: float) -> None:
    pen.oval(hsv(0.13, 0.35, 1), rng.uniform(-0.8, 0.8), rng.uniform(-0.8, -0.3), rng.uniform(0.1, 0.2))
    for _ in range(rng.randint(1, 3)):
        cloud = pen.moved(rng.uniform(-1, 1), rng.uniform(-0.85, 0), rng.uniform(0.16, 0.3))
        for x, y, width, height in ((0, 0, 1, 0.3), (-0.3, -0.25, 0.4, 0.4), (0.25, -0.2, 0.4, 0.3)):
            cloud.oval(hsv(hue, 0.06, 1), x, y, width, height)
    hue, horizon = hue + rng.uniform(-0.25, 0.25), rng.uniform(0.2, 0.5)
    for ridge in range(3):
        phase, waves, height = rng.uniform(0, math.tau), rng.uniform(1.5, 4), rng.uniform(0.03, 0.12)
        crest = [(x / 16, horizon + 0.2 * ridge + height * math.sin(phase + waves * x / 16)) for x in range(-16, 17)]
        pen.polygon(hsv(hue, 0.25 + 0.09 * ridge, 0.85 - 0.1 * ridge), [*crest, (1, 1), (-1, 1)])


def _drawn_already(folder: Path, names: set[str]) -> set[str]:
    folders = {str(parent) for name in names for parent in Path(name).parents}
    present, waiting = set(), [folder] if folder.exists() else []
    while waiting:
        for path in sorted(waiting.pop().iterdir()):
            name = path.relative_to(folder).as_posix()
            if name in folders and path.is_dir() and not path.is_symlink():
                waiting.append(path)
            elif name in names and path.is_file() and path.read_bytes() == jpeg(name):
                present.add(name)
            elif not path.name.startswith(".") and name != "lost+found":
                raise ConfigError(f"{str(path)!r} is not one of the demo's pictures; choose a new or empty folder")
    return present


def _write(path: Path, data: bytes) -> None:
    """A run that is cut short leaves no half picture, which the next would take for somebody else's file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
