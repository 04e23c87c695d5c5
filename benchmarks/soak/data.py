"""The soak's datasets: `train`, a folder of classes, and `objects`, with COCO annotations."""

import json
from pathlib import Path
from random import Random

from PIL import Image, ImageDraw

from queuesvc._cli.demo.pictures import draw

_COLOURS = ("red", "green", "blue")
_ANNOTATED_PICTURES = 24


def write_datasets(folder: Path) -> dict[str, Path]:
    """Gives each dataset's path, by name."""
    return {"train": _write_classes(folder), "objects": _write_objects(folder / "objects")}


def _write_classes(folder: Path) -> Path:
    """A hundred of the demo's pictures, two of them bad."""
    draw(folder)
    for class_folder in (folder / "train").iterdir():
        for path in sorted(class_folder.iterdir())[13:]:
            path.unlink()
    for path in sorted((folder / "train").glob("*/*"))[5::60]:
        _cut_short(path)
    return folder / "train"


def _write_objects(folder: Path) -> Path:
    """Pictures of several sizes with up to five triangles each. One is bad."""
    folder.mkdir()
    rng, images = Random(0), []
    annotations: list[dict[str, object]] = []
    for number in range(_ANNOTATED_PICTURES):
        width, height = rng.randrange(80, 160), rng.randrange(80, 160)
        picture = Image.radial_gradient("L").resize((width, height)).convert("RGB")
        for _ in range(number % 6):
            label, side = rng.randrange(len(_COLOURS)), rng.randrange(20, 60)
            x, y = rng.randrange(width - side), rng.randrange(height - side)
            corners = [x, y + side, x + side // 2, y, x + side, y + side]
            ImageDraw.Draw(picture).polygon(corners, _COLOURS[label])
            shape = {"bbox": [x, y, side, side], "segmentation": [corners]}
            annotations.append({"id": len(annotations) + 1, "image_id": number, "category_id": label, **shape})
        picture.save(folder / f"{number}.jpg", quality=90)
        images.append({"id": number, "file_name": f"{number}.jpg", "width": width, "height": height})
    _cut_short(folder / "5.jpg")
    categories = [{"id": label, "name": name} for label, name in enumerate(_COLOURS)]
    path = folder / "instances.json"
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return path


def _cut_short(path: Path) -> None:
    path.write_bytes(path.read_bytes()[:900])
