"""The one record that every reader fills and every stage reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Box = tuple[int, int, int, int]
"""Left, top, right and bottom in pixels of the upright image, counted from 0, the far edges excluded."""


class ImageRef(NamedTuple):
    path: Path
    box: Box | None = None


@dataclass(frozen=True)
class DataSource:
    """Where a data set is: enough to open it again."""

    dataset: str
    """A benchmark's name, or the absolute path of a user's folder."""
    data_root: str = "data"
    unseen: tuple[str, ...] = ()
    """Classes of a user's folder to hold out whole."""
    class_vectors: str | None = None
    """ImageNet's class-vector file."""


@dataclass(frozen=True)
class ClassTable:
    names: tuple[str, ...]
    seen: np.ndarray
    """One flag a class: whether it has training images."""
    attribute_names: tuple[str, ...]
    attributes: np.ndarray
    """Classes × attributes, float32, encoded but not yet L2-normalised."""
    groups: int
    """The number of attribute groups."""
    encoding: list[dict[str, Any]]
    """How the columns of a table became `attributes`, as plain JSON, to treat added classes alike."""


@dataclass(frozen=True)
class Dataset:
    name: str
    """The benchmark's name, or the folder's."""
    source: DataSource
    classes: ClassTable
    images: Sequence[ImageRef]
    labels: np.ndarray
    """One row of `classes` an image."""
    train: np.ndarray
    """Indices into `images`, as is `test`."""
    test: np.ndarray
    validation_folds: tuple[np.ndarray, ...]
    """Up to three sets of seen classes, each able to play the unseen ones. Empty with too few classes."""
    official: bool = False
    """Whether this is a benchmark with exactly the official counts."""
    notes: tuple[str, ...] = ()
    """What every result on this data must mention, such as a split that is not the official one."""
