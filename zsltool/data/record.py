"""The one record that every reader fills and every stage reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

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
    features: str | None = None
    """A file with a vector for each image, which then stand in for the images."""
    class_column: str | None = None
    """The column of the class table that names the classes. None: the one that matches the images."""
    ignore: tuple[str, ...] = ()
    """Columns of the class table that are not traits."""
    merge_rows: bool = False
    """Whether to average the rows of a class that has several."""
    text_encoder: str | None = None
    """What embeds descriptions. None: the default encoder, and only if the table has descriptions."""


TABLE_OPTIONS = ("class_column", "ignore", "merge_rows", "text_encoder")
"""The fields of a DataSource that say how to read its class table."""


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

    def subset(self, rows: np.ndarray, seen: np.ndarray) -> "ClassTable":
        """These classes, in this order, with other flags."""
        return replace(self, names=tuple(self.names[row] for row in rows), seen=seen, attributes=self.attributes[rows])


@dataclass(frozen=True)
class Dataset:
    name: str
    """The benchmark's name, or the folder's."""
    source: DataSource
    classes: ClassTable
    images: Sequence[ImageRef]
    """Empty where `vectors_file` stands in for them."""
    labels: np.ndarray
    """One row of `classes` an image."""
    train: np.ndarray
    """Indices into `labels`, as is `test`."""
    test: np.ndarray
    validation_folds: tuple[np.ndarray, ...]
    """Up to three sets of seen classes, each able to play the unseen ones. Empty with too few classes."""
    official: bool = False
    """Whether this is a benchmark with exactly the official counts."""
    notes: tuple[str, ...] = ()
    """What every result on this data must mention, such as a split that is not the official one."""
    split: Literal["ours", "given", "published"] = "published"
    """Who chose the test images. A published split is used as it is, its few duplicates included."""
    vectors_file: Path | None = None
    keys: np.ndarray = field(default_factory=lambda: np.zeros(0, "S32"))
    """A digest of each image's content, once a stage has read them."""
    originals: np.ndarray | None = None
    """For each image, the first one that is the same photograph, once a stage has looked for copies."""
