"""Drawing the demo's data: coloured, textured shapes, in the format of a user's folder."""

import csv
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

_COLOURS = {"red": (226, 62, 62), "green": (44, 165, 92), "blue": (52, 112, 228)}
_TEXTURES = ("plain", "striped", "dotted")
_SHAPES = ("circle", "triangle", "star")
_SUPERSAMPLING, _CLUTTER = 2, 2


class _Quirks(NamedTuple):
    """What a class has besides its row of the table."""

    shade: Sequence[float] = (0, 0, 0)
    ground: Sequence[float] = (0, 0, 0)
    spacing: float = 1
    stretch: float = 1

    @classmethod
    def of(cls, number: int) -> Self:
        random = np.random.default_rng(number)
        shade, ground = random.uniform(-45, 45, 3).tolist(), random.uniform(-110, 0, 3).tolist()
        return cls(shade, ground, random.uniform(0.8, 2), random.uniform(0.55, 1))


def draw_shapes(folder: Path, images_per_class: int = 22, size: int = 160, seed: int = 0, hard: bool = False) -> None:
    """Write 27 classes, six of them unseen. Every shape, colour and texture occurs in both kinds.

    If it is `hard`, each class has quirks that the table does not mention, as a real species has, and each picture
    has smaller shapes of any class in front of its own.
    """
    random = np.random.default_rng(seed)
    classes, images = [("class", "shape", "colour", "texture")], [("path", "class", "split")]
    for (s, shape), (c, colour), (t, texture) in product(*map(enumerate, (_SHAPES, _COLOURS, _TEXTURES))):
        name = f"{texture}_{colour}_{shape}"
        classes.append((name, shape, colour, texture))
        unseen, quirks = len({s, c, t}) == 3, _Quirks.of(len(classes)) if hard else _Quirks()
        (folder / "images" / name).mkdir(parents=True, exist_ok=True)
        for number in range(images_per_class):
            path = f"images/{name}/{number:03}.jpg"
            picture = _draw(None, (shape, colour, texture), size, random, quirks)
            for _ in range(_CLUTTER if hard else 0):
                kind = [str(random.choice(list(values))) for values in (_SHAPES, _COLOURS, _TEXTURES)]
                picture = _draw(picture, kind, size, random, _Quirks())
            picture.reduce(_SUPERSAMPLING).save(folder / path, quality=92)
            images.append((path, name, "test" if unseen or number % 5 == 1 else "train"))
    for name, rows in (("classes.csv", classes), ("images.csv", images)):
        with (folder / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)


def _draw(
    canvas: Image.Image | None, kind: Sequence[str], size: int, random: np.random.Generator, quirks: _Quirks
) -> Image.Image:
    """A large shape on a new canvas, or a small one on this canvas."""
    (shape, colour, texture), side = kind, size * _SUPERSAMPLING
    radius = side * random.uniform(0.3, 0.4) * (1 if shape == "circle" else 1.17) * (0.45 if canvas else 1)
    centre = complex(*(side / 2 + (side * 0.48 - radius) * random.uniform(-1, 1, 2)))
    turn = np.exp(2j * np.pi * random.random())

    def place(points: np.ndarray) -> list[tuple[float, float]]:
        """From the shape's own plane, where its radius is 1, to pixels."""
        points = points.real + 1j * quirks.stretch * points.imag
        return [(point.real, point.imag) for point in (centre + radius * turn * points).tolist()]

    corners = {"circle": 90, "triangle": 3, "star": 10}[shape]
    reach = np.resize([1, 0.55] if shape == "star" else [1], corners)
    outline = place(reach * np.exp(2j * np.pi * np.arange(corners) / corners))
    mask = Image.new("L", (side, side))
    ImageDraw.Draw(mask).polygon(outline, 255)

    red, green, blue = (
        int(np.clip(level + random.integers(-22, 23), 0, 255)) for level in np.add(_COLOURS[colour], quirks.shade)
    )
    paint = Image.new("RGB", (side, side), (red, green, blue))
    pen, step = ImageDraw.Draw(paint), random.uniform(0.26, 0.34) * quirks.spacing
    offsets = np.arange(-4, 5) * step
    if texture == "striped":
        for offset in offsets:
            pen.polygon(place(offset + np.array([-1j, 1j, 1j + 0.4 * step, -1j + 0.4 * step])), "white")
    if texture == "dotted":
        for dot in place((offsets[:, None] + 1j * offsets).ravel()):
            pen.circle(dot, 0.26 * step * radius, "white")

    tints = (random.uniform(205, 240) + random.uniform(-12, 12, (2, 2, 3)) + quirks.ground).astype(np.uint8)
    canvas = canvas or Image.fromarray(tints).resize((side, side), Image.Resampling.BILINEAR)
    shadow = mask.filter(ImageFilter.BoxBlur(side / 50)).point(lambda level: level // 4)
    canvas.paste("black", (side // 80, side // 50), shadow)
    canvas.paste(paint, mask=mask)
    edge = (red * 3 // 4, green * 3 // 4, blue * 3 // 4)
    ImageDraw.Draw(canvas).line([*outline, *outline[:2]], edge, max(1, side // 80), "curve")
    return canvas
