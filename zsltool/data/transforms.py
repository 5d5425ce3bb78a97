"""From a photograph to the square of pixels that a network sees."""

import math

import numpy as np
from PIL import Image

from zsltool.config.recipe import Preprocessing

Region = tuple[float, float, float, float]
"""Left, top, right and bottom."""
WHOLE: Region = (0, 0, 1, 1)
"""A photograph, in shares of its width and height."""
CROP_ENLARGEMENT = 256 / 224
LONGEST_RESIZED_WHOLE = 4
"""As an aspect ratio. Resizing all of a longer strip would take more memory than its crop is worth."""
SPARE_PIXELS = 1.4
"""A photograph is shrunk by the quick way only as far as this many times the pixels that the network takes."""


def _resized(size: tuple[float, float], preprocessing: Preprocessing, resize: int) -> tuple[int, int]:
    width, height = (resize if preprocessing.squash else int(resize * side / min(size)) for side in size)
    return width, height


def _crop(size: tuple[float, float], preprocessing: Preprocessing, resize: int, place: tuple[float, float]) -> Region:
    """The part of an image that survives resizing, then cropping at `place` (0 to 1 along each axis)."""
    near, far = [], []
    for side, resized, position in zip(size, _resized(size, preprocessing, resize), place, strict=True):
        start = round((resized - preprocessing.size) * position)
        near.append(start * side / resized)
        far.append(min((start + preprocessing.size) * side / resized, side))
    return near[0], near[1], far[0], far[1]


def _resized_crop(size: tuple[float, float], random: np.random.Generator) -> Region:
    """8% to all of the area, at an aspect ratio between 3:4 and 4:3."""
    for _ in range(10):
        area = size[0] * size[1] * random.uniform(0.08, 1)
        ratio = (4 / 3) ** random.uniform(-1, 1)
        width, height = math.sqrt(area * ratio), math.sqrt(area / ratio)
        if width <= size[0] and height <= size[1]:
            left, top = random.uniform(0, size[0] - width), random.uniform(0, size[1] - height)
            return left, top, left + width, top + height
    return 0, 0, *size


def side_needed(preprocessing: Preprocessing, within: Region = WHOLE, augment: str = "none") -> int | None:
    """The pixels to decode along a photograph's shorter side, to see the whole or a square of it. None is all."""
    share = max(within[2] - within[0], within[3] - within[1]) * (1 if augment == "none" else 0.5)
    return math.ceil(SPARE_PIXELS * preprocessing.size / share) if preprocessing.reduced else None


def choose_region(
    size: tuple[int, int],
    preprocessing: Preprocessing,
    within: Region = WHOLE,
    augment: str = "none",
    random: np.random.Generator | None = None,
) -> Region:
    """What the network sees of an image of this size, in pixels. `within` is in shares of the image.

    With a generator, it is a training image's region under PSVMA+'s `crop` or DPPN's `resized-crop`.
    """
    left, top = within[0] * size[0], within[1] * size[1]
    inner = within[2] * size[0] - left, within[3] * size[1] - top
    if random is None:
        part = _crop(inner, preprocessing, preprocessing.resize, (0.5, 0.5))
    elif augment == "crop":
        enlarged = round(preprocessing.size * CROP_ENLARGEMENT)
        part = _crop(inner, preprocessing, enlarged, (random.random(), random.random()))
    else:
        part = _resized_crop(inner, random)
    return left + part[0], top + part[1], min(left + part[2], size[0]), min(top + part[3], size[1])


def square_pixels(image: Image.Image, preprocessing: Preprocessing, region: Region) -> np.ndarray:
    """size × size × 3 bytes.

    Resampling only the region is less work than resize-then-crop, but rounds a few bytes the other way. Published
    weights are checked on the centre crop, so that one is made exactly as their authors make it.
    """
    method, gap = Image.Resampling[preprocessing.interpolation.upper()], 2 if preprocessing.reduced else None
    is_centre = not preprocessing.reduced and region == choose_region(image.size, preprocessing)
    if is_centre and max(image.size) <= LONGEST_RESIZED_WHOLE * min(image.size):
        size = preprocessing.size
        resized = image.resize(_resized(image.size, preprocessing, preprocessing.resize), method)
        left, top = (round((side - size) / 2) for side in resized.size)
        return np.asarray(resized.crop((left, top, left + size, top + size)))
    return np.asarray(image.resize((preprocessing.size, preprocessing.size), method, region, gap))
