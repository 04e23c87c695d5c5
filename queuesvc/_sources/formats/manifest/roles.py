"""Which column of a manifest names the files, and which holds the labels."""

import re
import unicodedata
from collections.abc import Callable, Iterable

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.text import unknown
from queuesvc._sources.formats.manifest.text import Sheet
from queuesvc._sources.formats.manifest.values import is_number
from queuesvc._sources.label_names import label_names
from queuesvc._sources.labels import NO_LABELS, some
from queuesvc._sources.scan_context import is_image
from queuesvc._sources.splits import split_named

# Both are in order of preference, and as `plain_name` gives them.
IMAGE_NAMES = (
    *("path", "filepath", "imagepath", "imgpath", "relpath", "filename", "imagefilename", "file", "imagefile", "fname"),
    *("image", "img", "imagename", "imgname", "images", "paths", "files", "filenames", "photo", "picture", "url"),
    *("imageid", "imgid", "fileid", "id", "key", "name"),
)
LABEL_NAMES = tuple(name.replace("_", "") for name in label_names("manifest"))
SPECIAL_NAMES = ("control", "weight")
_NEVER_LABELS = {
    *SPECIAL_NAMES,
    "caption",
    "text",
    "prompt",
    "description",
    "split",
    "partition",
    "fold",
    "index",
    "id",
}
SAMPLE_ROWS = 100


def plain_name(name: str) -> str:
    """A column's name without its case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def sample(sheet: Sheet, name: str) -> list[str]:
    """Cells from all along a column."""
    column = sheet.columns[name]
    return column.take(np.unique(np.linspace(0, len(column) - 1, SAMPLE_ROWS).astype(np.int64)))


def column_named(sheet: Sheet, wanted: object) -> str:
    if not isinstance(wanted, str):
        raise ConfigError(f"a column of {sheet.where!r} must be given by its name, not as {wanted!r}")
    alike = [name for name in sheet.columns if plain_name(name) == plain_name(wanted)]
    if wanted not in sheet.columns and len(alike) != 1:
        raise unknown("column", wanted, sheet.columns, repr(sheet.where))
    return wanted if wanted in sheet.columns else alike[0]


def _preferred(names: Iterable[str], known: tuple[str, ...]) -> list[str]:
    return sorted((name for name in names if plain_name(name) in known), key=lambda name: known.index(plain_name(name)))


def image_column(sheet: Sheet, wanted: object, count_files: Callable[[list[str]], int]) -> str:
    if wanted is not None:
        return column_named(sheet, wanted)
    cells = {name: sample(sheet, name) for name in sheet.columns}
    fitting = [name for name in cells if 2 * sum(map(is_image, cells[name])) > len(cells[name])]
    fitting = fitting or _preferred(cells, IMAGE_NAMES)
    if len(fitting) != 1:
        # Labels such as 3 may be the names of files too, but of fewer than the ids are.
        counts = {name: count_files(sorted(set(cells[name]))) for name in fitting or cells}
        most = max(counts.values(), default=0)
        fitting = [name for name in counts if counts[name] and 2 * counts[name] > most] or fitting
    fitting = _preferred(fitting, IMAGE_NAMES)[:1] or fitting
    if not sheet.headed and len(cells) == 2:
        fitting = (fitting or list(cells))[:1]
    if len(fitting) != 1:
        raise ConfigError(
            f"{sheet.place(0)}: cannot tell which of the columns {some(fitting or cells)} names the images; "
            "set image to its name"
        )
    return fitting[0]


def label_columns(sheet: Sheet, image: str, wanted: object, warn: Callable[[str], None]) -> list[str]:
    if wanted is not None:
        return [column_named(sheet, name) for name in (wanted if isinstance(wanted, list | tuple) else [wanted])]
    others = [name for name in sheet.columns if name != image]
    if not sheet.headed and len(others) > 1:
        # Among columns of numbers, such as a box's corners, the one column of names is the label.
        texts = [name for name in others if not all(is_number(cell) or not cell for cell in sample(sheet, name))]
        texts = [name for name in texts if not all(split_named(cell) for cell in sample(sheet, name))]
        if len(texts) == 1:
            warn(f"labels come from {texts[0]!r} of {sheet.where!r}, its only column of names; label chooses another")
            if len(others) == 5:
                warn(f"if the rows of {sheet.where!r} are boxes, add a header with xmin, ymin, xmax, ymax and class")
            return texts
        raise ConfigError(
            f"{sheet.place(0)}: there are {len(sheet.columns)} columns and no header, so any could be the label; "
            'add a header, or name them, as in columns = ["path", "label", "weight"]'
        )
    if known := _preferred(others, LABEL_NAMES):
        if len(known) > 1 and plain_name(known[0]) != "label":
            warn(f"labels come from the column {known[0]!r} of {sheet.where!r}, not {some(known[1:])}; label chooses")
        return known[:1]
    possible = [name for name in others if plain_name(name) not in _NEVER_LABELS]
    if sheet.headed:
        possible = [name for name in possible if not re.fullmatch(r"column\d+|unnamed\d+", plain_name(name))]
    if len(possible) > 1:
        warn(f"no column of {sheet.where!r} is called label, so {NO_LABELS}; set label to any of {some(possible)}")
        return []
    if possible and sheet.headed:
        warn(f"labels come from the column {possible[0]!r} of {sheet.where!r}; label chooses another, or [] for none")
    return possible
