"""Pascal VOC's XML, which labelImg writes too: a file for each picture."""

import contextlib
import re
from dataclasses import dataclass, field
from xml.parsers import expat

from queuesvc._base.errors import BadRecord
from queuesvc._sources.annotations.builder import OBJECTS, Builder, Item
from queuesvc._sources.annotations.options import CORNERS
from queuesvc._sources.annotations.problems import Kind
from queuesvc._sources.annotations.readers.job import Job

_DECLARED = re.compile(rb"""\s*<\?xml[^>]*\sencoding\s*=\s*["'](?!utf)([\w.-]+)""", re.IGNORECASE)
_MAX_SIDE = 2**31


@dataclass
class _Element:
    """ElementTree's elements do not know their lines."""

    line: int
    text: str = ""
    children: dict[str, list["_Element"]] = field(default_factory=dict)

    def text_at(self, *path: str) -> str:
        if not path:
            return self.text.strip()
        return self.children[path[0]][0].text_at(*path[1:]) if path[0] in self.children else ""


def read_voc(job: Job, files: dict[str, str]) -> None:
    """`files` is by picture, for all splits: the classes are the names in any of them."""
    builder = job.builder
    builder.has_objects = True
    records: dict[str, list[int]] = {file: [] for file in files.values()}
    for record, picture in enumerate(job.pictures):
        if picture in files:
            records[files[picture]].append(record)
            builder.files[record] = files[picture]
        else:
            builder.report(Kind.NOT_ANNOTATED, repr(picture), "no XML file has its stem")
    for (file, own), content in zip(records.items(), job.read_each(records), strict=True):
        try:
            root = _parse(_as_declared(content) or builder.text_of(content, repr(file)))
        except (ValueError, expat.ExpatError) as error:
            place = f"{file!r}, line {error.lineno}" if isinstance(error, expat.ExpatError) else repr(file)
            for record in own:
                builder.fail(record, OBJECTS, place, f"it is not valid XML of a VOC annotation ({error})")
            continue
        objects = root.children.get("object", [])
        builder.names.update(filter(None, (element.text_at("name") for element in objects)))
        for record in own:
            builder.sizes[record] = _size(root)
            for element in objects:
                _add_object(builder, record, element, f"{file!r}, line {element.line}")


def _add_object(builder: Builder, record: int, element: _Element, place: str) -> None:
    try:
        item = _item(element)
        builder.add(record, item)
    except ValueError as error:
        builder.fail(record, OBJECTS, place, error)
        return
    left, top, right, bottom = item.box
    if min(right - left, bottom - top) == 1:
        builder.report(Kind.SINGLE_PIXEL, place, f"it goes from ({left + 1:g}, {top + 1:g}) to ({right:g}, {bottom:g})")


def _as_declared(content: bytes | BadRecord) -> str | None:
    """The text, if it declares a legacy encoding and is valid in it. Expat knows none of several bytes."""
    if isinstance(content, bytes) and (declared := _DECLARED.match(content)):
        with contextlib.suppress(LookupError, UnicodeError):
            # What Windows calls GB2312 is GBK.
            return content.decode(declared[1].decode().lower().replace("gb2312", "gbk"))
    return None


def _parse(text: str) -> _Element:
    parser = expat.ParserCreate()
    open_elements = [_Element(0)]

    def start(tag: str, _: object) -> None:
        element = _Element(parser.CurrentLineNumber)
        open_elements[-1].children.setdefault(tag.lower(), []).append(element)
        open_elements.append(element)

    def add_text(piece: str) -> None:
        open_elements[-1].text += piece

    def refuse_entity(*_: object) -> None:
        raise ValueError("it declares an entity")

    parser.buffer_text = True
    parser.StartElementHandler, parser.CharacterDataHandler = start, add_text
    parser.EndElementHandler = lambda _: open_elements.pop()
    parser.EntityDeclHandler = refuse_entity
    parser.Parse(text.lstrip() if text.lstrip().startswith("<?") else text, True)
    if "annotation" not in open_elements[0].children:
        raise ValueError("it has no <annotation>")
    return open_elements[0].children["annotation"][0]


def _size(root: _Element) -> tuple[int, int]:
    """Zeros where none is stated. labelImg writes those itself for some pictures."""
    with contextlib.suppress(ValueError):
        height, width = (float(root.text_at("size", side)) for side in ("height", "width"))
        if 0 < height < _MAX_SIDE and 0 < width < _MAX_SIDE:
            return round(height), round(width)
    return 0, 0


def _item(element: _Element) -> Item:
    if not (name := element.text_at("name")):
        raise ValueError("the object has no <name>")
    corners = [element.text_at("bndbox", corner) for corner in CORNERS]
    try:
        left, top, right, bottom = map(float, corners)
    except ValueError:
        raise ValueError(f"its <bndbox> needs a number in each of {', '.join(CORNERS)}, not {corners}") from None
    is_difficult = element.text_at("difficult").lower() in ("1", "true")
    # VOC counts pixels from 1, and includes the last.
    return Item((left - 1, top - 1, right, bottom), name, element.line, crowd=is_difficult)
