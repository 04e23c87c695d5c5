"""Draws datasets of coloured shapes, for the examples that are run without a folder."""

import math
import random
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw

SIDE = 96
SPLITS = {"train": 512, "val": 128}
CORNERS = {"triangle": 3, "square": 4, "circle": 20}
COLOURS = {
    "red": (220, 50, 40),
    "green": (50, 190, 70),
    "blue": (60, 90, 230),
    "yellow": (230, 210, 50),
    "purple": (170, 60, 200),
    "white": (230, 230, 230),
}
OBJECT_CLASSES = [("red", "triangle"), ("green", "square"), ("blue", "circle")]
RADII = {"small": 14, "large": 30}


class Shape(NamedTuple):
    colour: str
    kind: str
    outline: list[tuple[float, float]]


def draw_objects(folder: Path) -> Path:
    """Pictures of one to three shapes, with their outlines in YOLO's format. Returns the dataset's YAML file."""
    rng = random.Random(0)
    for split, count in SPLITS.items():
        for number in range(count):
            labels = rng.choices(range(len(OBJECT_CLASSES)), k=rng.randint(1, 3))
            shapes = [place(*OBJECT_CLASSES[label], rng.uniform(12, 24), rng) for label in labels]
            paint(shapes, folder / "images" / split / f"{number}.jpg", rng)
            rows = [yolo_row(label, shape) for label, shape in zip(labels, shapes, strict=True)]
            (folder / "labels" / split).mkdir(parents=True, exist_ok=True)
            (folder / "labels" / split / f"{number}.txt").write_text("".join(rows))
    names = ", ".join(kind for _, kind in OBJECT_CLASSES)
    (folder / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: [{names}]\n")
    return folder / "data.yaml"


def draw_patterns(folder: Path) -> Path:
    """Pictures that each repeat one shape, so that any two crops of a picture have something in common."""
    rng = random.Random(0)
    for split, count in SPLITS.items():
        for number in range(count):
            colour, kind, radius = rng.choice(list(COLOURS)), rng.choice(list(CORNERS)), rng.uniform(5, 12)
            shapes = [place(colour, kind, radius, rng) for _ in range(round(SIDE**2 / radius**2 / 4))]
            paint(shapes, folder / split / kind / f"{number}.jpg", rng, brightest_background=255)
    return folder


def draw_captioned(folder: Path) -> Path:
    """Pictures of one shape, each beside a text file such as "a small red triangle"."""
    rng = random.Random(0)
    for number in range(sum(SPLITS.values())):
        size, colour, kind = (rng.choice(list(words)) for words in (RADII, COLOURS, CORNERS))
        paint([place(colour, kind, RADII[size], rng)], folder / f"{number}.jpg", rng)
        (folder / f"{number}.txt").write_text(f"a {size} {colour} {kind}\n")
    return folder


def place(colour: str, kind: str, radius: float, rng: random.Random) -> Shape:
    """A regular polygon with a level base, somewhere inside the picture."""
    x, y = (rng.uniform(radius, SIDE - radius) for _ in range(2))
    angles = [math.tau * (corner + 0.5) / CORNERS[kind] for corner in range(CORNERS[kind])]
    return Shape(colour, kind, [(x + radius * math.sin(angle), y + radius * math.cos(angle)) for angle in angles])


def paint(shapes: list[Shape], path: Path, rng: random.Random, brightest_background: int = 99) -> None:
    picture = Image.new("RGB", (SIDE, SIDE), tuple(rng.randrange(brightest_background + 1) for _ in range(3)))
    pen = ImageDraw.Draw(picture)
    for shape in shapes:
        pen.polygon(shape.outline, fill=tuple(level + rng.randint(-25, 25) for level in COLOURS[shape.colour]))
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, quality=90)


def yolo_row(label: int, shape: Shape) -> str:
    return f"{label} " + " ".join(f"{x / SIDE:.4f} {y / SIDE:.4f}" for x, y in shape.outline) + "\n"
