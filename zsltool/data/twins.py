"""Finding the classes that a table cannot tell apart."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from zsltool.data.problems import short_list

NEARLY = 0.2
"""Two classes are nearly alike within this share of the typical distance between two classes."""
_COMPARED_AT_ONCE = 1024
_MOST_DIMENSIONS = 256
_PARTITIONS = 3


def directions(attributes: np.ndarray) -> Iterator[bytes]:
    """A key for each row. It is equal for two that are equal once L2-normalised, as every head sees them."""
    for row in attributes:
        yield np.rint(row / (np.abs(row).max() or 1) * 2**16).astype(np.int32).tobytes()


def twin_notes(names: Sequence[str], attributes: np.ndarray, first: int = 0) -> list[str]:
    """Name the identical and the nearly identical classes, if one of them is at row `first` or later."""
    alike = defaultdict(list)
    described = np.flatnonzero(attributes.any(1))
    for row, direction in zip(described.tolist(), directions(attributes[described]), strict=True):
        alike[direction].append(row)
    groups = list(alike.values())
    identical = [group for group in groups if len(group) > 1 and group[-1] >= first]
    pairs = close_pairs(attributes[[group[0] for group in groups]])
    close = [[groups[one][-1], groups[other][-1]] for one, other in pairs]

    def listed(found: list[list[int]], joint: str) -> str:
        return short_list([short_list([repr(names[row]) for row in rows], 6, joint) for rows in found], 20, "; ")

    notes = []
    if identical:
        notes.append(f"Identical in the table, so only photographs can tell them apart: {listed(identical, ' = ')}.")
    if close := [pair for pair in close if max(pair) >= first]:
        notes.append(f"Nearly identical in the table, so easily confused: {listed(close, ' ≈ ')}.")
    return notes


def close_pairs(attributes: np.ndarray) -> list[tuple[int, int]]:
    """Each row with its nearest, where they are nearly alike, the closest pair first.

    A large table is cut into parts of similar rows, a few times over, and compared within them. That keeps the time
    about linear, and can miss a pair.
    """
    if len(attributes) < 3:
        return []
    random = np.random.default_rng(0)
    points = attributes / np.linalg.norm(attributes, axis=1, keepdims=True)
    points -= points.mean(0)
    is_large = len(points) > _COMPARED_AT_ONCE
    if is_large and points.shape[1] > _MOST_DIMENSIONS:
        points = points @ random.standard_normal((points.shape[1], _MOST_DIMENSIONS), np.float32)
    squares = np.square(points).sum(1)
    limit = NEARLY**2 * 2 * squares.mean()
    distances = {}
    for _ in range(_PARTITIONS if is_large else 1):
        for rows in _parts(points, np.arange(len(points)), random):
            between = squares[rows, None] + squares[rows] - 2 * points[rows] @ points[rows].T
            np.fill_diagonal(between, np.inf)
            nearest, least = rows[between.argmin(1)], between.min(1)
            for place in np.flatnonzero(least < limit):
                pair = int(rows[place]), int(nearest[place])
                distances[min(pair), max(pair)] = least[place]
    return sorted(distances, key=distances.__getitem__)


def _parts(points: np.ndarray, rows: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Halve `rows` along the line between two of them, until each part is small."""
    if len(rows) <= _COMPARED_AT_ONCE:
        yield rows
        return
    one, other = points[random.choice(rows, 2, replace=False)]
    for half in np.array_split(rows[np.argsort(points[rows] @ (one - other))], 2):
        yield from _parts(points, half, random)
