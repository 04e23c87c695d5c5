"""The demo's classes. Any of them comes in any colour, so a model has to learn their shapes."""

from collections.abc import Callable
from random import Random

from queuesvc._cli.demo.pen import Colour, Pen, arc, hsv

_WHITE, _INK, _WOOD, _GOLD = (252, 249, 240), (44, 38, 66), (110, 68, 48), (255, 205, 70)


def _palette(rng: Random) -> tuple[Colour, Colour]:
    """A strong colour, and a pale one that goes with it."""
    hue = rng.random()
    return hsv(hue, rng.uniform(0.7, 0.9), rng.uniform(0.7, 0.95)), hsv(hue + rng.uniform(-0.15, 0.15), 0.4, 1)


def balloon(pen: Pen, rng: Random) -> None:
    colours, width = _palette(rng), rng.uniform(0.62, 0.74)
    for side in (pen, pen.mirrored()):
        side.polygon(_INK, [(0.16, 0.5), (0.2, 0.5), (0.14, 0.8), (0.1, 0.8)])
    pen.box(_WOOD, -0.17, 0.75, 0.17, 1)
    for stripe, part in enumerate((1, 0.66, 0.26)):
        outline = arc(0, -0.32, width * part, 0.68, 0.41, 1.09)
        pen.polygon(colours[stripe % 2], [*outline, (0.2 * part, 0.54), (-0.2 * part, 0.54)])


def boat(pen: Pen, rng: Random) -> None:
    strong, pale = _palette(rng)
    top = rng.uniform(-1, -0.8)
    pen.box(_INK, -0.03, top, 0.03, 0.5)
    pen.polygon(strong, [(0.08, top), (rng.uniform(0.7, 0.9), 0.32), (0.08, 0.32)])
    pen.polygon(pale, [(-0.08, top + 0.25), (-0.08, 0.32), (-0.68, 0.32)])
    pen.polygon(_palette(rng)[0], [(-0.95, 0.44), (0.95, 0.44), (0.62, 0.85), (-0.62, 0.85)])
    for x in (-0.36, 0, 0.36):
        pen.oval(_WHITE, x, 0.62, 0.07)


def butterfly(pen: Pen, rng: Random) -> None:
    strong, pale = _palette(rng)
    spread, spot = rng.uniform(-0.14, -0.08), rng.uniform(0.12, 0.2)
    for side in (pen, pen.mirrored()):
        for turns, length in ((0.13, 0.42), (spread, 0.56)):
            wing = side.moved(turns=turns)
            wing.oval(strong, length, 0, length, length * 0.58)
            wing.oval(pale, length * 1.3, 0, spot * length * 2)
        side.polygon(_INK, [(0, -0.4), (0.2, -0.85), (0.25, -0.82)])
    pen.oval(_INK, 0, 0.05, 0.09, 0.52)


def fish(pen: Pen, rng: Random) -> None:
    strong, pale = _palette(rng)
    depth = rng.uniform(0.38, 0.54)
    pen.polygon(strong, [(-0.4, 0), (-1, -0.48), (-0.86, 0), (-1, 0.48)])
    pen.polygon(pale, [(0.45, -depth + 0.1), (0, -depth - 0.26), (-0.25, -depth + 0.15)])
    pen.oval(strong, 0.2, 0, 0.76, depth)
    for x in (-0.16, 0.18):
        pen.oval(pale, x, 0, 0.07, depth * (0.9 + x / 2))
    pen.oval(_WHITE, 0.6, -0.1, 0.13)
    pen.oval(_INK, 0.63, -0.1, 0.07)


def flower(pen: Pen, rng: Random) -> None:
    strong, pale = _palette(rng)
    petals, first = rng.randint(5, 9), rng.random()
    for number in range(petals):
        petal = pen.moved(turns=first + number / petals)
        petal.oval(strong, 0.54, 0, 0.42, 1.45 / petals)
        petal.oval(pale, 0.36, 0, 0.22, 0.5 / petals)
    pen.oval(_GOLD, 0, 0, 0.26)
    pen.oval(_WOOD, 0, 0, 0.13)


def house(pen: Pen, rng: Random) -> None:
    strong, pale = _palette(rng)
    width = rng.uniform(0.62, 0.76)
    pen.box(_WOOD, 0.34, -0.8, 0.54, -0.2)
    pen.box(pale, -width, -0.15, width, 0.88)
    pen.polygon(strong, [(-width - 0.22, -0.1), (0, rng.uniform(-1, -0.75)), (width + 0.22, -0.1)])
    pen.box(strong, -0.48, 0.2, -0.12, 0.88)
    pen.box(_INK, 0.08, 0.14, 0.5, 0.56)
    for x, y in ((0.12, 0.18), (0.31, 0.18), (0.12, 0.37), (0.31, 0.37)):
        pen.box(_GOLD, x, y, x + 0.15, y + 0.15)


def mushroom(pen: Pen, rng: Random) -> None:
    strong, pale = _palette(rng)
    width, height = rng.uniform(0.8, 0.98), rng.uniform(0.72, 0.9)
    pen.oval(pale, 0, 0, width, 0.14)
    pen.polygon(_WHITE, [(0.17, 0), *arc(0, 0.75, 0.28, 0.2, 0, 0.5), (-0.17, 0)])
    pen.polygon(strong, arc(0, 0, width, height, 0.5, 1))
    for x, y in ((-0.6, -0.28), (-0.22, -0.68), (0, -0.25), (0.3, -0.62), (0.62, -0.25)):
        pen.oval(_WHITE, x * width, y * height, rng.uniform(0.06, 0.13))


def rocket(pen: Pen, rng: Random) -> None:
    strong, pale = _palette(rng)
    pen, flame = pen.moved(turns=rng.uniform(0, 0.08)), rng.uniform(0.2, 0.34)
    pen.oval((250, 110, 40), 0, 0.72, 0.17, flame + 0.08)
    pen.oval(_GOLD, 0, 0.68, 0.09, flame)
    for side in (pen, pen.mirrored()):
        side.polygon(strong, [(0.25, -0.05), (0.6, 0.38), (0.6, 0.78), (0.2, 0.46)])
    pen.polygon(pale, arc(0, -0.1, 0.35, 0.92, 0.375, 1.125))
    pen.polygon(strong, arc(0, -0.1, 0.35, 0.92, 0.59, 0.91))
    pen.oval(_INK, 0, -0.2, 0.18)
    pen.oval(_WHITE, 0, -0.2, 0.11)


FIGURES: dict[str, Callable[[Pen, Random], None]] = {
    figure.__name__: figure for figure in (balloon, boat, butterfly, fish, flower, house, mushroom, rocket)
}
