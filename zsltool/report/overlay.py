"""Attention maps laid over a photograph, with the model's crop accounted for."""

import matplotlib
import numpy as np
from PIL import Image, ImageOps

from zsltool.report.content import Box


def place_map(attention: np.ndarray, size: tuple[int, int], box: Box) -> np.ndarray:
    """An `h×w` map of `box`, on the pixels of a photograph of `size` (width, height).

    The result is `height×width`, and NaN where the model did not look. The box may overhang the photograph.
    """
    left, top, right, bottom = (round(edge) for edge in box)
    stretched = Image.fromarray(np.asarray(attention, dtype=np.float32)).resize(
        (max(right - left, 1), max(bottom - top, 1)), Image.Resampling.BICUBIC
    )
    placed = Image.new("F", size, np.nan)
    placed.paste(stretched, (left, top))
    return np.array(placed)


def peak(attention: np.ndarray, box: Box) -> tuple[float, float]:
    """The x and y, in the pixels of `box`, of the centre of a map's brightest cell and its bright neighbours."""
    cells = np.indices(attention.shape).reshape(2, -1)
    is_near = (np.abs(cells - cells[:, [attention.argmax()]]) <= 1).all(0)
    weights = is_near * (attention.ravel() - attention.max() / 2).clip(1e-12)
    down, across = (np.average(cells, 1, weights) + 0.5) / attention.shape
    left, top, right, bottom = box
    return float(left + (right - left) * across), float(top + (bottom - top) * down)


def fitted(photo: Image.Image, box: Box, side: int) -> tuple[Image.Image, Box]:
    """The photograph in RGB with its longer side `side` pixels, and where the box then lies."""
    scale = side / max(photo.size)
    width, height = (max(round(length * scale), 1) for length in photo.size)
    left, top, right, bottom = box
    x, y = width / photo.width, height / photo.height
    return photo.convert("RGB").resize((width, height)), (left * x, top * y, right * x, bottom * y)


def spotlight(photo: Image.Image, box: Box, attention: np.ndarray) -> np.ndarray:
    """An RGB photograph's pixels, in their own colours where the map is high, and dimmed to grey elsewhere."""
    light = np.nan_to_num(place_map(attention / (attention.max() or 1), photo.size, box))
    light = (4 * light - 0.3).clip(0, 1)[..., None]
    dimmed = 45 + 0.4 * np.asarray(ImageOps.grayscale(photo))[..., None]
    return (light * np.asarray(photo) + (1 - light) * dimmed).round().astype(np.uint8)


def overlay(photo: Image.Image, box: Box, attention: np.ndarray | None = None) -> np.ndarray:
    """An RGB photograph's pixels, faded outside the box and coloured inside it by the map, if any.

    A map is scaled to its own range.
    """
    pixels = np.asarray(photo) / 255
    if attention is None:
        heat, inside = place_map(np.zeros((1, 1)), photo.size, box), pixels
    else:
        attention = np.nan_to_num(attention.astype(np.float32))
        heat = place_map((attention - attention.min()) / (np.ptp(attention) or 1), photo.size, box)
        # Over grey, so that a red bird is not taken for attention.
        grey = (np.asarray(ImageOps.grayscale(photo))[..., None] / 255) ** 0.7
        share = 0.35 + 0.45 * heat.clip(0, 1)[..., None]
        inside = (1 - share) * grey + share * matplotlib.colormaps["inferno"](heat)[..., :3]
    return (255 * np.where(np.isnan(heat)[..., None], 0.6 + 0.4 * pixels, inside)).round().astype(np.uint8)
