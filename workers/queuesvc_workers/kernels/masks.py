"""Draws masks at the size of the sample: from a picture of ids, from run lengths, or from a polygon.

All the geometry of a recipe is composed into one `Mapping`. Each pixel of the result takes the source's pixel under
its centre. Polygons and run lengths are never rasterised at the size of the source: each vertical run is a rectangle
there, and the pixels whose centres fall into it are set.
"""

from typing import NamedTuple

import numpy as np

from queuesvc._base.types import Array
from queuesvc_workers.kernels.arguments import read_only
from queuesvc_workers.kernels.jit import inline, kernel
from queuesvc_workers.kernels.rgb import is_flat
from queuesvc_workers.kernels.vectors import I8, I64, Memory, Value, Variable, branch, loop, vectorised

MAX_COORDINATE = 1e5
"""Of a polygon's corner. The time to trace an edge grows with its length, also outside the picture."""

_TIE = 1e-7  # A centre that lies on the border of two source pixels takes the later one, whatever the rounding.
_OVERHANG = 8.0  # A JPEG that was decoded at an eighth of its size reaches up to seven pixels past its edge.
_RUN = 32
_FINE = 5  # COCO traces a polygon on a grid that is five times as fine as the pixels.


class Mapping(NamedTuple):
    """Where the pixels of a result lie in a source."""

    inverse: Array
    """3 x 3, from the result to the source."""
    forward: Array
    spans: Array
    """int64 (rows, 2): the columns of each row that show the source. The others are padding, and are never written."""
    separable: bool
    """Whether rows stay rows and columns stay columns, all the way."""


def mapping(moves: Array) -> Mapping:
    """Each row of `moves` is a 3 x 3 matrix, then the height and width of the image that it leads to.

    What leaves one of those images does not come back.
    """
    return Mapping(*_compose(moves))


def sample(source: Array, where: Mapping, out: Array) -> None:
    """Copy a picture of ids into `out`, which has the result's size."""
    _check(where, out)
    if source.ndim != 2 or not source.size:
        raise ValueError(f"need a mask with rows and columns: {source.shape}")
    _sample(read_only(np.ascontiguousarray(source)), where.inverse, where.spans, where.separable, out)


def draw_runs(counts: Array, size: tuple[int, int], where: Mapping, out: Array, value: int) -> None:
    """Set `value` where COCO's run lengths, of a source of `size`, say 1."""
    _check(where, out)
    _draw(np.cumsum(counts, dtype=np.int64), size[0], size[1], *where, out, value)


def draw_polygon(points: Array, size: tuple[int, int], where: Mapping, out: Array, value: int) -> bool:
    """Set `value` where COCO fills a polygon of (x, y) rows. False if a corner is beyond `MAX_COORDINATE`."""
    _check(where, out)
    toggles, is_sound = _polygon_toggles(read_only(np.ascontiguousarray(points, np.float64)), *size)
    _draw(toggles, size[0], size[1], *where, out, value)
    return is_sound


def prepare() -> None:
    """Compile or load the kernels for uint8."""
    where, out = mapping(np.array([[1.0, 0, 0, 0, 1, 0, 0, 0, 1, 1, 1]])), np.zeros((1, 1), np.uint8)
    sample(out.copy(), where, out)
    draw_polygon(np.zeros((3, 2)), (1, 1), where, out, 1)


def _check(where: Mapping, out: Array) -> None:
    if out.ndim != 2 or len(out) != len(where.spans):
        raise ValueError(f"need a result of {len(where.spans)} rows: {out.shape}")


@kernel
def _inverted(m: Array) -> Array:
    out = np.empty((3, 3))
    for row in range(3):
        for column in range(3):
            r0, r1, c0, c1 = (column + 1) % 3, (column + 2) % 3, (row + 1) % 3, (row + 2) % 3
            out[row, column] = m[r0, c0] * m[r1, c1] - m[r0, c1] * m[r1, c0]
    determinant = m[0, 0] * out[0, 0] + m[0, 1] * out[1, 0] + m[0, 2] * out[2, 0]
    for row in range(3):
        for column in range(3):
            out[row, column] /= determinant
    return out


@inline
def _first_centre(position: float) -> int:
    """The first pixel whose centre is at or after a position."""
    return int(np.ceil(min(2.0**40, max(-(2.0**40), position)) - 0.5))


@kernel
def _between(inverse: Array, axis: int, low: float, high: float, row: int, start: int, stop: int) -> tuple[int, int]:
    """Those of a row's columns `start` to `stop` that `inverse` takes to between `low` and `high` on an axis."""
    for edge, sign in ((low, 1.0), (high, -1.0)):
        # The columns x for which slope * x + rest >= 0. Neighbours get the same numbers for the edge that they share.
        slope = sign * (inverse[axis, 0] - edge * inverse[2, 0])
        rest = sign * (
            (inverse[axis, 1] - edge * inverse[2, 1]) * (row + 0.5) + inverse[axis, 2] - edge * inverse[2, 2]
        )
        if slope > 0:
            start = max(start, _first_centre(-rest / slope))
        elif slope < 0:
            stop = min(stop, _first_centre(-rest / slope))
        elif not rest >= 0:
            stop = start
    return start, max(start, stop)


@kernel
def _compose(moves: Array) -> tuple[Array, Array, Array, bool]:
    spans = np.zeros((int(moves[-1, 9]), 2), np.int64)
    for row in range(len(spans)):
        spans[row, 1] = int(moves[-1, 10])
    inverse, separable = np.zeros((3, 3)), True
    inverse[0, 0] = inverse[1, 1] = inverse[2, 2] = 1
    for n in range(len(moves) - 1, -1, -1):
        height, width = moves[n, 9], moves[n, 10]
        if separable:
            left, right = _between(inverse, 0, 0.0, width, 0, 0, int(moves[-1, 10]))
            top, bottom = _along(inverse, 1, 0.0, height)
            for row in range(len(spans)):
                spans[row, 0] = max(spans[row, 0], left)
                spans[row, 1] = min(spans[row, 1], right) if top <= row < bottom else 0
        else:
            for row in range(len(spans)):
                start, stop = _between(inverse, 0, 0.0, width, row, spans[row, 0], spans[row, 1])
                spans[row, 0], spans[row, 1] = _between(inverse, 1, 0.0, height, row, start, stop)
        back = _inverted(moves[n, :9].reshape(3, 3))
        separable = separable and back[0, 1] == back[1, 0] == back[2, 0] == back[2, 1] == 0
        if not _moves_whole_pixels(back):
            back[0, 2] += _TIE
            back[1, 2] += _TIE
        later, inverse = inverse, np.zeros((3, 3))
        for row in range(3):
            for column in range(3):
                for k in range(3):
                    inverse[row, column] += back[row, k] * later[k, column]
    return inverse, _inverted(inverse), spans, separable


@kernel
def _moves_whole_pixels(m: Array) -> bool:
    unscaled = abs(m[0, 0]) == abs(m[1, 1]) == 1 and m[0, 1] == m[1, 0] == 0
    return bool(unscaled and m[0, 2] == np.floor(m[0, 2]) and m[1, 2] == np.floor(m[1, 2]))


@inline
def _along(inverse: Array, axis: int, low: float, high: float) -> tuple[int, int]:
    """Under a separable matrix, the pixels of an axis that show the source from `low` to `high`."""
    one = _first_centre((low * inverse[2, 2] - inverse[axis, 2]) / inverse[axis, axis])
    other = _first_centre((high * inverse[2, 2] - inverse[axis, 2]) / inverse[axis, axis])
    return min(one, other), max(one, other)


@inline
def _index(inverse: Array, axis: int, row: int, column: int, size: int) -> np.uint32:
    x, y = column + 0.5, row + 0.5
    position = inverse[axis, 0] * x + inverse[axis, 1] * y + inverse[axis, 2]
    return np.uint32(min(size - 1.0, max(0.0, position / (inverse[2, 0] * x + inverse[2, 1] * y + inverse[2, 2]))))


@vectorised
def _look_up(line: Memory, readable: Value, columns: Memory, count: Value, out: Memory) -> None:
    """`out[n] = line[columns[n]]`, for at least `_RUN` columns in rising or falling order. Most runs have one id."""
    for step in loop(count, _RUN):
        at = step.at_most(count - _RUN)
        first, last = ((columns + at + n).load().to(I64) for n in (0, _RUN - 1))
        low, is_done = first.at_most(last), Variable(at < 0)
        if line.element == out.element == I8:
            with branch((first.at_least(last) < low + 2 * _RUN) & (readable >= low + 2 * _RUN)):
                is_done.set(is_flat(line + low, 2 * _RUN))
                (out + at).store((line + low).load().splat(_RUN))
        with branch(is_done.get() ^ 1):
            for n in range(_RUN):
                id = (line + (columns + at + n).load().to(I64, unsigned=True)).load()
                (out + at + n).store(id.to(out.element, unsigned=True))


@kernel
def _sample(source: Array, inverse: Array, spans: Array, separable: bool, out: Array) -> None:
    height, width = source.shape
    columns = np.empty(out.shape[1], np.uint32)
    for column in range(len(columns)):
        columns[column] = _index(inverse, 0, 0, column, width)
    for row in range(len(out)):
        start, stop = spans[row, 0], min(spans[row, 1], out.shape[1])
        if separable and stop - start >= _RUN:
            v = _index(inverse, 1, row, 0, height)
            _look_up(source[v], (height - v) * width, columns[start:], stop - start, out[row, start:])
        else:
            for column in range(start, stop):
                u, v = _index(inverse, 0, row, column, width), _index(inverse, 1, row, column, height)
                out[row, column] = source[v, u]


@kernel
def _draw(
    toggles: Array,
    height: int,
    width: int,
    inverse: Array,
    forward: Array,
    spans: Array,
    separable: bool,
    out: Array,
    value: int,
) -> None:
    """`toggles` are the sorted positions, counted down the columns, at which the source changes between 0 and 1."""
    first_row, stop_row = 0, len(out)
    while first_row < stop_row and spans[first_row, 0] >= spans[first_row, 1]:
        first_row += 1
    while first_row < stop_row and spans[stop_row - 1, 0] >= spans[stop_row - 1, 1]:
        stop_row -= 1
    if first_row == stop_row:
        return
    for n in range(0, len(toggles), 2):
        position = toggles[n]
        end = min(toggles[n + 1], height * width) if n + 1 < len(toggles) else height * width
        while position < end:
            u, v = divmod(position, height)
            length = min(end - position, height - v)
            position += length
            left, right = u if u else -_OVERHANG, u + 1 + (_OVERHANG if u + 1 == width else 0.0)
            top, bottom = v if v else -_OVERHANG, v + length + (_OVERHANG if v + length == height else 0.0)
            if separable:
                (x0, x1), (y0, y1) = _along(inverse, 0, left, right), _along(inverse, 1, top, bottom)
                for column in range(max(x0, spans[first_row, 0]), min(x1, spans[first_row, 1], out.shape[1])):
                    for row in range(max(y0, first_row), min(y1, stop_row)):
                        out[np.uint64(row), np.uint64(column)] = value
                continue
            y0, y1 = _rows_of(forward, left, top, right, bottom)
            for row in range(max(y0, first_row), min(y1, stop_row)):
                x0, x1 = _between(inverse, 0, left, right, row, spans[row, 0], min(spans[row, 1], out.shape[1]))
                x0, x1 = _between(inverse, 1, top, bottom, row, x0, x1)
                for column in range(x0, x1):
                    out[row, column] = value


@kernel
def _rows_of(forward: Array, left: float, top: float, right: float, bottom: float) -> tuple[int, int]:
    """Rows of the result beyond which a rectangle of the source does not reach."""
    low, high = np.inf, -np.inf
    for x, y in ((left, top), (right, top), (left, bottom), (right, bottom)):
        divisor = forward[2, 0] * x + forward[2, 1] * y + forward[2, 2]
        if not divisor > 0:
            return 0, 2**40
        position = (forward[1, 0] * x + forward[1, 1] * y + forward[1, 2]) / divisor
        low, high = min(low, position), max(high, position)
    return _first_centre(low) - 1, _first_centre(high) + 1


@kernel
def _polygon_toggles(points: Array, height: int, width: int) -> tuple[Array, bool]:
    """Where a polygon's outline crosses the middle of a column, by the integer rule of COCO's `frPyObjects`."""
    corners = np.empty((len(points) + 1, 2), np.int64)
    for n in range(len(corners) if len(points) else 0):
        for axis in range(2):
            if not abs(points[n % len(points), axis]) <= MAX_COORDINATE:
                return np.empty(0, np.int64), False
            corners[n, axis] = int(_FINE * points[n % len(points), axis] + 0.5)
    capacity = 0
    for n in range(len(points)):
        capacity += min(abs(corners[n + 1, 0] - corners[n, 0]) // _FINE, width) + 3
    toggles, count = np.empty(capacity, np.int64), 0
    for n in range(len(points)):
        x0, y0, x1, y1 = corners[n, 0], corners[n, 1], corners[n + 1, 0], corners[n + 1, 1]
        if x0 == x1:
            continue
        along_x = abs(x1 - x0) >= abs(y1 - y0)
        if x0 > x1 if along_x else y0 > y1:
            x0, y0, x1, y1 = x1, y1, x0, y0
        steps = x1 - x0 if along_x else y1 - y0
        slope = (y1 - y0 if along_x else x1 - x0) / steps
        last_u = last_v = 0
        for step in range(steps + 1):
            u = x0 + step if along_x else int(x0 + slope * step + 0.5)
            v = int(y0 + slope * step + 0.5) if along_x else y0 + step
            if step and u != last_u:
                column, rest = divmod(min(u, last_u) - _FINE // 2, _FINE)
                if rest == 0 and 0 <= column < width:
                    row = (min(v, last_v) + _FINE // 2) // _FINE
                    toggles[count] = column * height + min(max(row, 0), height)
                    count += 1
            last_u, last_v = u, v
    return _sorted(toggles[:count], height, width), True


@kernel
def _sorted(toggles: Array, height: int, width: int) -> Array:
    """A counting sort by column, which leaves little for an insertion sort. Numba's own takes seconds to compile."""
    starts = np.zeros(width + 2, np.int64)
    for toggle in toggles:
        starts[toggle // height + 1] += 1
    for column in range(width + 1):
        starts[column + 1] += starts[column]
    out = np.empty(len(toggles), np.int64)
    for toggle in toggles:
        out[starts[toggle // height]] = toggle
        starts[toggle // height] += 1
    for n in range(1, len(out)):
        toggle, place = out[n], n
        while place and out[place - 1] > toggle:
            out[place], place = out[place - 1], place - 1
        out[place] = toggle
    return out
