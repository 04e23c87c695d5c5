"""Drawing in a figure's own coordinates, which run from -1 to 1, with y downwards."""

import colorsys
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from PIL import ImageDraw

Colour = tuple[int, int, int]
Point = tuple[float, float]


def hsv(hue: float, saturation: float, value: float) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb(hue % 1, saturation, value)
    return round(red * 255), round(green * 255), round(blue * 255)


def arc(x: float, y: float, width: float, height: float, first: float = 0, last: float = 1) -> list[Point]:
    """Points on an ellipse with these half-axes. `first` and `last` are in turns, clockwise from the right."""
    angles = (math.tau * (first + (last - first) * step / 32) for step in range(33))
    return [(x + width * math.cos(angle), y + height * math.sin(angle)) for angle in angles]


@dataclass(frozen=True)
class Pen:
    canvas: ImageDraw.ImageDraw
    origin: complex
    across: complex
    down: complex

    def moved(self, x: float = 0, y: float = 0, scale: float = 1, turns: float = 0) -> Self:
        cos, sin = scale * math.cos(math.tau * turns), scale * math.sin(math.tau * turns)
        across, down = self.across * cos + self.down * sin, self.down * cos - self.across * sin
        return replace(self, origin=self.origin + x * self.across + y * self.down, across=across, down=down)

    def mirrored(self) -> Self:
        return replace(self, across=-self.across)

    def polygon(self, colour: Colour, points: Iterable[Point]) -> None:
        placed = (self.origin + x * self.across + y * self.down for x, y in points)
        self.canvas.polygon([(round(point.real), round(point.imag)) for point in placed], colour)

    def oval(self, colour: Colour, x: float, y: float, width: float, height: float | None = None) -> None:
        self.polygon(colour, arc(x, y, width, width if height is None else height))

    def box(self, colour: Colour, left: float, top: float, right: float, bottom: float) -> None:
        self.polygon(colour, [(left, top), (right, top), (right, bottom), (left, bottom)])
