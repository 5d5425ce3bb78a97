"""Which attributes name a colour, and how much of each colour a picture's patches hold."""

import re
from collections.abc import Sequence
from functools import cache

import numpy as np

from zsltool.data.tables import name_key

# Shades of each colour as photographs show it, in sun and in shadow.
_SHADES = {
    "black": "000000 181818 282828 1c2028",
    "grey": "505050 707070 909090 a8a8a8 606870 808890",
    "white": "ffffff e4e4e4 c8c8c8 d0d8e0 e0dcd0",
    "brown": "302014 483420 604830 806040 504030 786450 906838",
    "buff": "b09870 c8b490 a09078 e0cca0",
    "rufous": "884020 a05830 703018",
    "red": "e02020 b01820 801018 f04840 c04040 a03028 983840",
    "orange": "f08020 d86818 f8a040 f06020",
    "yellow": "f8e020 d8c030 b8a020 e8e070 e8b820 c8c060",
    "olive": "707030 888848 585830",
    "green": "30a050 286030 70b040 30c030 60a080 107860 183818 385818",
    "blue": "2060e0 203880 5090d0 4868a0 88b0e0 1020e0 20a8d0 101c48",
    "purple": "7030a0 502868 a070d0 b030c0",
    "pink": "f090b0 e05090 d89898 f8c0d0",
}
COLOURS = tuple(_SHADES)
NEUTRAL = ("black", "grey", "white")
_SYNONYMS = {
    "grey": "gray silver",
    "buff": "tan beige cream",
    "rufous": "chestnut rust",
    "red": "scarlet crimson",
    "yellow": "gold golden",
    "purple": "violet",
}
_WORDS = {word: colour for colour in COLOURS for word in (colour, *_SYNONYMS.get(colour, "").split())}
_BROADER = {"buff": "brown", "rufous": "brown", "olive": "green"}
"""What a shade is called by a table that lacks its own name."""
_ASPECTS = {"has", "colour", "color", "colours", "colors", "pattern", "shape", "length", "and", "or", "of", "on"}
_SHADING = {"dark", "light", "pale", "bright"}
SAMPLES = 5
"""A patch's colours are those of this many pixels along each side."""
_LEVELS, _SOFTNESS, _LIGHTNESS_WEIGHT, _LEAST_CHROMA = 32, 0.03, 0.5, 0.015


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", name_key(text))


def named_colours(names: Sequence[str]) -> np.ndarray:
    """Flags, (attributes, colours), for the colours that each name speaks of, as in `wing::red` or `red wing`."""
    flags = np.zeros((len(names), len(COLOURS)), bool)
    for row, name in enumerate(names):
        flags[row] = np.isin(COLOURS, [_WORDS.get(word, "") for word in _words(name.rpartition("::")[2])])
    for shade, broader in _BROADER.items():
        if not flags[:, COLOURS.index(shade)].any():
            flags[:, COLOURS.index(shade)] = flags[:, COLOURS.index(broader)]
    return flags


def part_named(name: str) -> str:
    """`has_wing_color::red`, `wing pattern::plain` and `red wing` are all about "wing". `red` is about ""."""
    words = _words(name.partition("::")[0])
    return " ".join(word for word in words if word not in _WORDS and word not in _ASPECTS | _SHADING)


def _oklab(rgb: np.ndarray) -> np.ndarray:
    """Ottosson's lightness and two axes of hue, from sRGB bytes."""
    cones = [[0.4122, 0.5363, 0.0515], [0.2119, 0.6807, 0.1074], [0.0883, 0.2817, 0.6300]]
    axes = [[0.2105, 0.7936, -0.0041], [1.9780, -2.4286, 0.4506], [0.0259, 0.7828, -0.8087]]
    return np.cbrt((rgb / 255) ** 2.2 @ np.transpose(cones)) @ np.transpose(axes)


@cache
def _memberships() -> np.ndarray:
    """For each cell of the RGB cube, its share in each colour. A grey has no share in any hue."""
    steps = (np.arange(_LEVELS) + 0.5) * 256 / _LEVELS
    cells = _oklab(np.stack(np.meshgrid(steps, steps, steps, indexing="ij"), -1).reshape(-1, 3)).astype(np.float32)
    weights = np.array([_LIGHTNESS_WEIGHT, 1, 1], np.float32)
    points, distances = cells * weights, []
    for shades in _SHADES.values():
        anchors = _oklab(np.frombuffer(bytes.fromhex(shades), np.uint8).reshape(-1, 3)).astype(np.float32) * weights
        distances.append(((anchors**2).sum(1)[:, None] - 2 * anchors @ points.T).min(0))
    shares = np.exp((np.min(distances, 0) - distances) / (2 * _SOFTNESS**2)).T
    shares[np.ix_(np.hypot(cells[:, 1], cells[:, 2]) < _LEAST_CHROMA, ~np.isin(COLOURS, NEUTRAL))] = 0
    return np.ascontiguousarray(shares / shares.sum(1, keepdims=True).clip(1e-30), np.float32)


def patch_colours(pixels: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    """Bytes (B, height, width, 3) → each patch's share of each colour, (B, N, colours)."""
    rows, columns = (
        ((np.arange(cells * SAMPLES) + 0.5) * side / (cells * SAMPLES)).astype(int)
        for cells, side in zip(grid, pixels.shape[1:3], strict=True)
    )
    red, green, blue = np.moveaxis(pixels[:, rows][:, :, columns].astype(np.int32) // (256 // _LEVELS), -1, 0)
    cells = ((red * _LEVELS + green) * _LEVELS + blue).reshape(len(pixels), grid[0], SAMPLES, grid[1], SAMPLES)
    by_sample = cells.transpose(2, 4, 0, 1, 3).reshape(SAMPLES**2, len(pixels), -1)
    return _memberships().take(by_sample, 0).mean(0)
