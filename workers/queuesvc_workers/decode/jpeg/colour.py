"""libjpeg's smooth upsampling and its conversion from YCbCr to RGB, to the bit, 32 pixels at a time.

Even and odd pixels are worked on in separate vectors of 16-bit lanes, which is how upsampling makes them. The last
vector of a row spills into the next row, which is written later, and after the last row into `SPILL_BYTES`.
"""

from collections.abc import Callable, Sequence

from queuesvc._base.types import Array
from queuesvc_workers.decode.jpeg.intrinsics import lowered, narrow
from queuesvc_workers.decode.jpeg.layout import Work
from queuesvc_workers.kernels.jit import inline, kernel
from queuesvc_workers.kernels.vectors import I16, I32, Memory, Value, loop

_PIXELS = 32
SPILL_BYTES = 3 * _PIXELS
_EVEN_THEN_ODD = [pixel // 2 + pixel % 2 * 8 for pixel in range(16)]
_IN_ORDER = list(range(16))

Pair = tuple[Value, Value]
"""The even and the odd pixels."""


def _split(samples: Memory) -> Pair:
    words = samples.view(I16).load(16)
    return words & 255, words.shift_unsigned(8)


def _full(near: Memory, far: Memory, x: Value, rounding: Pair) -> Pair:
    return _split(near + x)


def _half_height(near: Memory, far: Memory, x: Value, rounding: Pair) -> Pair:
    even, odd = ((a * 3 + b + rounding[0]) >> 2 for a, b in zip(_split(near + x), _split(far + x), strict=True))
    return even, odd


def _half_width(near: Memory, far: Memory, x: Value, rounding: Pair) -> Pair:
    def column(offset: int) -> Value:
        a, b = ((row + (x >> 1) + offset).load(16).to(I16, unsigned=True) for row in (near, far))
        return a * 3 + b

    centre = column(0) * 3
    return (centre + column(-1) + rounding[0]) >> 4, (centre + column(1) + rounding[1]) >> 4


def _scaled(value: Value, fraction: int) -> Value:
    """value * fraction / 65536, rounded."""
    return ((value + value).multiply_high(value.like(fraction)) + 1) >> 1


def _rgb(luma: Value, blue: Value, red: Value) -> tuple[Value, Value, Value]:
    blue, red = blue - 128, red - 128
    halves = []
    for start in (0, 4):
        pairs = blue.pick((half + start + i + side for half in (0, 8) for i in range(4) for side in (0, 16)), red)
        halves.append((pairs.multiply_pairs(pairs.like([-22554, 18734] * 8)) + 32768) >> 16)
    green = narrow(halves[0], halves[1], -32768, 32767) - red
    return luma + red + _scaled(red, 26345), luma + green, luma + blue + blue + _scaled(blue, -14942)


def _store_interleaved(channels: Sequence[Value], order: Sequence[int], out: Memory) -> None:
    """Store three vectors of bytes as pixels. In each 16 bytes, pixel i is at `order[i]`."""
    for part in range(3):
        merged = channels[0].like(0)
        wanted = [divmod(16 * part + i, 3) for i in range(16)]
        for c, channel in enumerate(channels):
            merged |= channel.pick(half + order[pixel] if k == c else 32 for half in (0, 16) for pixel, k in wanted)
        for half in range(2):
            (out + (48 * half + 16 * part)).store(merged.view(I32).pick(range(4 * half, 4 * half + 4)))


def _row_converter(upsample: Callable[[Memory, Memory, Value, Pair], Pair]) -> Callable[..., int]:
    @lowered
    def convert(
        planes: Memory, luma: Value, near: Value, far: Value, to_red: Value, even: Value, odd: Value,
        out: Memory, to: Value, width: Value,
    ) -> None:  # fmt: skip
        for x in loop(width, _PIXELS):
            blue, red = (upsample(plane + near, plane + far, x, (even, odd)) for plane in (planes, planes + to_red))
            evens, odds = map(_rgb, _split(planes + luma + x), blue, red)
            channels = [narrow(a, b, 0, 255) for a, b in zip(evens, odds, strict=True)]
            _store_interleaved(channels, _EVEN_THEN_ODD, out + (to + x * 3))

    return convert


_convert_full, _convert_half_height, _convert_half_width = map(_row_converter, (_full, _half_height, _half_width))


@lowered
def _repeat_gray(planes: Memory, luma: Value, out: Memory, to: Value, width: Value) -> None:
    for x in loop(width, _PIXELS):
        _store_interleaved([(planes + luma + x).load(_PIXELS)] * 3, _IN_ORDER, out + (to + x * 3))


@lowered
def _copy_gray(planes: Memory, luma: Value, out: Memory, to: Value, width: Value) -> None:
    for x in loop(width, _PIXELS):
        (out + (to + x)).store((planes + luma + x).load(_PIXELS))


@inline
def _extend_chroma(w: Work, planes: Array, rows: int, x0: int, left: int, right: int) -> None:
    """Repeat the outermost chroma samples where the box touches the picture's sides."""
    last = (w.out_width - 1 - x0) // 2
    for component in range(1, 3):
        for row in range(rows):
            at = w.plane_at[component] + row * w.stride[component]
            if left == 0:
                planes[at - 1] = planes[at]
            if right == w.out_width:
                planes[at + last + 1] = planes[at + last]


@kernel
def to_pixels(
    work: Array,
    planes: Array,
    y0: int,
    x0: int,
    out: Array,
    top: int,
    left: int,
    height: int,
    width: int,
    channels: int,
) -> None:
    """Convert a box of planes that begin at the picture's pixel (y0, x0).

    Where chroma is at half size, the planes cover one more pixel on that side of the box, if the picture does.
    If it is at half width, `left` is even.
    """
    w = work[0]
    down, across = w.half_height, w.half_width
    lowest = (min(top + height, w.out_height - 1) if down else top + height - 1) >> down
    if across:
        _extend_chroma(w, planes, lowest - (y0 >> down) + 1, x0, left, left + width)
    chroma = w.plane_at[1] - (y0 >> down) * w.stride[1] + ((left - x0) >> across)
    to_red = w.plane_at[2] - w.plane_at[1]
    for y in range(top, top + height):
        luma, to = w.plane_at[0] + (y - y0) * w.stride[0] + left - x0, (y - top) * width * channels
        near = chroma + (y >> down) * w.stride[1]
        far = chroma + min(max((y >> 1) + 2 * (y & 1) - 1, 0), lowest) * w.stride[1] if down else near
        if channels == 1:
            _copy_gray(planes, luma, out, to, width)
        elif w.components == 1:
            _repeat_gray(planes, luma, out, to, width)
        elif across:
            _convert_half_width(planes, luma, near, far, to_red, 4 + 4 * down, 8 - down, out, to, width)
        elif down:
            _convert_half_height(planes, luma, near, far, to_red, 1 + (y & 1), 0, out, to, width)
        else:
            _convert_full(planes, luma, near, far, to_red, 0, 0, out, to, width)
