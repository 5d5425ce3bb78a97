"""The images and classes of one fit. No test image is among them."""

from dataclasses import dataclass

import numpy as np

from zsltool.data.record import ClassTable, Dataset


@dataclass(frozen=True)
class Split:
    """Images are indices into the data set, in the order of their content keys.

    That order is as good as shuffled, and is the same however the files are named.
    """

    classes: ClassTable
    train: np.ndarray
    train_labels: np.ndarray
    """Places among the seen classes."""
    held_out: np.ndarray
    held_out_labels: np.ndarray
    """Rows of `classes`."""


def _by_key(data: Dataset) -> np.ndarray:
    return data.train[np.lexsort((data.labels[data.train], data.keys[data.train]))]


def final_split(data: Dataset) -> Split:
    images = _by_key(data)
    return Split(data.classes, images, (data.classes.seen.cumsum() - 1)[data.labels[images]], images[:0], images[:0])


def calibration_split(data: Dataset, validation: np.ndarray) -> Split:
    """Hold out all images of the `validation` classes, and a fifth of each other class.

    The validation classes stand in for unseen ones. They come last in the split's table.
    """
    images = _by_key(data)
    labels = data.labels[images]
    counts, order = np.bincount(labels), labels.argsort(kind="stable")
    rank = np.empty(len(labels), int)
    rank[order] = np.arange(len(labels)) - (counts.cumsum() - counts)[labels[order]]
    fifth = np.maximum(np.round(counts / 5), counts > 1)
    in_fifth = rank < fifth[labels]
    if data.originals is not None:
        # Copies of one photograph go where the first of them does, unless that leaves a class with none.
        _, first, group = np.unique(data.originals[images], return_index=True, return_inverse=True)
        in_fifth = in_fifth[first[group]]
        in_fifth &= np.isin(labels, labels[~in_fifth])
    held = np.isin(labels, validation) | in_fifth

    seen = np.setdiff1d(np.flatnonzero(data.classes.seen), validation)
    rows = np.r_[seen, validation].astype(np.int64)
    places = np.full(len(data.classes.names), -1)
    places[rows] = np.arange(len(rows))
    classes = data.classes.subset(rows, np.arange(len(rows)) < len(seen))
    return Split(classes, images[~held], places[labels[~held]], images[held], places[labels[held]])
