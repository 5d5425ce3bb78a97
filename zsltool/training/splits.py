"""The images and classes of one fit. No test image is among them."""

from dataclasses import dataclass

import numpy as np

from zsltool.data.record import Dataset


@dataclass(frozen=True)
class Split:
    """Images are indices into the data set, in the order of their content keys: as good as shuffled, and
    the same however the files are named. Labels are places in `classes`."""

    classes: np.ndarray
    """Rows of the class table, the seen ones first."""
    seen_count: int
    train: np.ndarray
    train_labels: np.ndarray
    held_out: np.ndarray
    held_out_labels: np.ndarray

    @property
    def seen(self) -> np.ndarray:
        return np.arange(len(self.classes)) < self.seen_count


def _split(data: Dataset, images: np.ndarray, held: np.ndarray, seen: np.ndarray, unseen: np.ndarray) -> Split:
    classes = np.r_[seen, unseen]
    places = np.full(len(data.classes.names), -1)
    places[classes] = np.arange(len(classes))
    labels = places[data.labels[images]]
    return Split(classes, len(seen), images[~held], labels[~held], images[held], labels[held])


def _by_key(data: Dataset, keys: np.ndarray) -> np.ndarray:
    return data.train[np.lexsort((data.labels[data.train], keys[data.train]))]


def final_split(data: Dataset, keys: np.ndarray) -> Split:
    seen = data.classes.seen
    return _split(
        data, _by_key(data, keys), np.zeros(len(data.train), bool), np.flatnonzero(seen), np.flatnonzero(~seen)
    )


def calibration_split(data: Dataset, keys: np.ndarray, fold: int) -> Split:
    """Hold out the fold's classes, which play the unseen ones, and a fifth of each other class."""
    images, validation = _by_key(data, keys), data.validation_folds[fold - 1]
    labels = data.labels[images]
    counts, order = np.bincount(labels), labels.argsort(kind="stable")
    rank = np.empty(len(labels), int)
    rank[order] = np.arange(len(labels)) - (counts.cumsum() - counts)[labels[order]]
    fifth = np.maximum(np.round(counts / 5), counts > 1)
    held = np.isin(labels, validation) | (rank < fifth[labels])
    return _split(data, images, held, np.setdiff1d(np.flatnonzero(data.classes.seen), validation), validation)
