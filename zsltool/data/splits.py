"""Seeded splits. They rank by a hash of each name, so an added image or class moves hardly any other."""

import hashlib
import unicodedata
from collections.abc import Sequence

import numpy as np

from zsltool.data.tables import name_key

MIN_SEEN_FOR_VALIDATION = 5


def _shuffled(names: Sequence[str]) -> list[int]:
    # NFC, because macOS and Linux spell an accented file name differently.
    keys = [unicodedata.normalize("NFC", name).encode(errors="surrogateescape") for name in names]
    return sorted(range(len(names)), key=lambda index: hashlib.sha256(keys[index]).digest())


def held_out_fifth(names: Sequence[str]) -> np.ndarray:
    """One flag for each of a class's file names: whether it is kept for testing."""
    flags = np.zeros(len(names), bool)
    flags[_shuffled(names)[: round(len(names) / 5)]] = True
    return flags


def validation_folds(names: Sequence[str], seen: np.ndarray) -> tuple[np.ndarray, ...]:
    """Up to three disjoint fifths of the seen classes, of at least two classes each."""
    classes = np.flatnonzero(seen)
    if len(classes) < MIN_SEEN_FOR_VALIDATION:
        return ()
    classes = classes[_shuffled([name_key(names[index]) for index in classes.tolist()])]
    size = max(2, round(len(classes) / 5))
    count = min(3, len(classes) // size)
    return tuple(np.sort(classes[: count * size].reshape(count, size)))
