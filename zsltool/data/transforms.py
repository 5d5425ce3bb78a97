"""From a photograph to the square of pixels that a network sees."""

import math

import numpy as np
from PIL import Image

from zsltool.config.recipe import Preprocessing

Region = tuple[float, float, float, float]
CROP_ENLARGEMENT = 256 / 224


def _crop(size: tuple[int, int], preprocessing: Preprocessing, resize: int, place: tuple[float, float]) -> Region:
    """The part of an image that survives resizing, then cropping at `place` (0 to 1 along each axis)."""
    near, far = [], []
    for side, position in zip(size, place, strict=True):
        resized = resize if preprocessing.squash else int(resize * side / min(size))
        start = round((resized - preprocessing.size) * position)
        near.append(start * side / resized)
        far.append(min((start + preprocessing.size) * side / resized, side))
    return near[0], near[1], far[0], far[1]


def centre_region(size: tuple[int, int], preprocessing: Preprocessing) -> Region:
    """Left, top, right and bottom of what the network sees of a test image of this size."""
    return _crop(size, preprocessing, preprocessing.resize, (0.5, 0.5))


def _resized_crop(size: tuple[int, int], random: np.random.Generator) -> Region:
    """8% to all of the area, at an aspect ratio between 3:4 and 4:3."""
    for _ in range(10):
        area = size[0] * size[1] * random.uniform(0.08, 1)
        ratio = (4 / 3) ** random.uniform(-1, 1)
        width, height = math.sqrt(area * ratio), math.sqrt(area / ratio)
        if width <= size[0] and height <= size[1]:
            left, top = random.uniform(0, size[0] - width), random.uniform(0, size[1] - height)
            return left, top, left + width, top + height
    return 0, 0, *size


def _pixels(image: Image.Image, preprocessing: Preprocessing, region: Region) -> np.ndarray:
    # Resampling only the region gives the pixels of resize-then-crop for less work.
    return np.asarray(
        image.resize(
            (preprocessing.size, preprocessing.size), Image.Resampling[preprocessing.interpolation.upper()], region
        )
    )


def centre_pixels(image: Image.Image, preprocessing: Preprocessing) -> np.ndarray:
    """size × size × 3 bytes of a test image."""
    return _pixels(image, preprocessing, centre_region(image.size, preprocessing))


def augmented_pixels(
    image: Image.Image, preprocessing: Preprocessing, kind: str, random: np.random.Generator
) -> np.ndarray:
    """size × size × 3 bytes of a training image, under PSVMA+'s `crop` or DPPN's `resized-crop`."""
    if kind == "crop":
        region = _crop(
            image.size, preprocessing, round(preprocessing.size * CROP_ENLARGEMENT), (random.random(), random.random())
        )
    else:
        region = _resized_crop(image.size, random)
    pixels = _pixels(image, preprocessing, region)
    return pixels[:, ::-1] if random.random() < 0.5 else pixels
