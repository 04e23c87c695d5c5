"""`/preview.json` and `/preview.png`: a few samples of a dataset, under its own recipe."""

import base64
import json
import math
from collections.abc import Callable
from urllib.parse import parse_qsl

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError
from queuesvc._base.text import printable, unknown
from queuesvc._base.types import JsonDict
from queuesvc._client.client import Client
from queuesvc._daemon.monitoring.http.messages import Request, Response
from queuesvc._preview.grid import draw_grid, png_bytes, title_of
from queuesvc._preview.tiles import Tile, fetch_tiles

_NUMBERS = {"seed": 0, "position": 0, "control": 0, "count": 16}
_MAX_TILES = 64
_VALUES_AT_ONCE = 4 << 20


def preview_job(request: Request, datasets: JsonDict) -> Callable[[Client], Response]:
    """Checks the request at once, and returns the slow part."""
    name, targets, numbers = _read(request.query)
    count, first = validation.integer("count", numbers["count"], 1, _MAX_TILES), numbers["position"]
    validation.integer("position", first)
    options = {"seed": numbers["seed"], "control": numbers["control"], "targets": targets}

    def job(client: Client) -> Response:
        dataset = client.describe(name)
        # Samples arrive at full size in the daemon's own process, so large or unknown ones come one by one.
        shape = datasets[dataset.name]["shape"]
        at_once = max(1, _VALUES_AT_ONCE // math.prod(shape)) if shape else 1
        tiles: list[Tile] = []
        for done in range(0, count, at_once):
            rows = {"start": first + done, "batch_size": min(at_once, count - done)}
            tiles += fetch_tiles(client, dataset, rows | options)
        title = printable(title_of(dataset.name, tiles))
        if request.path.endswith(".png"):
            return Response(png_bytes(draw_grid(tiles, title)), "image/png")
        content = {"title": title, "tiles": list(map(_plain, tiles)), "targets": dataset.targets}
        return Response(json.dumps(content).encode(), "application/json")

    return job


def _read(query: str) -> tuple[str | None, list[str] | None, dict[str, int]]:
    given = dict(parse_qsl(query))
    name, numbers = given.pop("dataset", None), dict(_NUMBERS)
    targets = given.pop("targets").split(",") if "targets" in given else None
    for key, text in given.items():
        if key not in numbers:
            raise unknown("parameter", key[:50], ["dataset", "targets", *numbers])
        try:
            numbers[key] = int(text)
        except ValueError:
            raise ConfigError(f"{key} must be an integer, not {text[:50]!r}") from None
    return name, targets, numbers


def _plain(tile: Tile) -> JsonDict:
    image = tile.picture and "data:image/png;base64," + base64.b64encode(png_bytes(tile.picture)).decode()
    return tile.as_json() | {"key": printable(tile.key), "image": image, "width": tile.picture and tile.picture.width}
