"""Per-class accuracies and the exact curve over γ. Accuracies are in percent."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Outcomes(NamedTuple):
    """All that any γ needs to know of the test images: one entry an image."""

    labels: np.ndarray
    best_seen: np.ndarray
    seen_score: np.ndarray
    best_unseen: np.ndarray
    unseen_score: np.ndarray
    zsl: np.ndarray
    """The prediction with only unseen candidates."""
    probability: np.ndarray
    """Of the prediction at the model's own γ. NaN where only scores were given, as is `familiarity`."""
    familiarity: np.ndarray

    @classmethod
    def of(
        cls, scores: np.ndarray, labels: np.ndarray, seen: np.ndarray, zsl_scores: np.ndarray | None = None
    ) -> "Outcomes":
        """Reduce `scores` (images × classes). `zsl_scores` is for methods whose ZSL scores are no slice of it."""

        def best(among: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            if not among.any():
                return np.full(len(labels), -1), np.full(len(labels), -np.inf, scores.dtype)
            return np.flatnonzero(among)[values.argmax(1)], values.max(1)

        unseen = best(~seen, scores[:, ~seen])
        zsl = unseen[0] if zsl_scores is None else best(~seen, zsl_scores)[0]
        unknown = np.full(len(labels), np.nan, np.float32)
        return cls(labels, *best(seen, scores[:, seen]), *unseen, zsl, unknown, unknown)

    @classmethod
    def join(cls, parts: Iterable["Outcomes"]) -> "Outcomes":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def margins(self) -> np.ndarray:
        """The γ at which each image's prediction turns from a seen class to an unseen one."""
        return self.seen_score.astype(np.float64) - self.unseen_score

    def predictions(self, gamma: float) -> np.ndarray:
        return np.where(self.margins > gamma, self.best_seen, self.best_unseen)


class Point(NamedTuple):
    gamma: float
    unseen: float
    seen: float
    harmonic: float


def harmonic_mean(unseen: np.ndarray, seen: np.ndarray) -> np.ndarray:
    return 2 * unseen * seen / np.maximum(unseen + seen, 1e-30)


def _shares(labels: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Each image's worth in the mean per-class accuracy of the classes `among`."""
    counts = np.bincount(labels, minlength=len(among)) * among
    return np.where(among[labels], 100 / np.maximum(counts[labels] * np.count_nonzero(counts), 1), 0)


def mean_accuracy(predictions: np.ndarray, labels: np.ndarray, among: np.ndarray) -> float:
    """Top-1 per class, averaged over those classes flagged in `among` that have images."""
    return float(_shares(labels, among)[predictions == labels].sum())


def class_accuracies(predictions: np.ndarray, labels: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each class's accuracy (0 without images) and its number of images."""
    counts = np.bincount(labels, minlength=classes)
    return 100 * np.bincount(labels[predictions == labels], minlength=classes) / np.maximum(counts, 1), counts


def _midpoints(edges: np.ndarray) -> np.ndarray:
    """One γ inside each interval that `edges` make, the two unbounded ones included."""
    edges = edges[np.isfinite(edges)]
    if not len(edges):
        return np.zeros(1)
    beyond = max(float(edges[-1] - edges[0]), 1.0) / 100
    return np.r_[edges[0] - beyond, (edges[:-1] + edges[1:]) / 2, edges[-1] + beyond]


@dataclass(frozen=True)
class Curve:
    """U and S as step functions of γ: entry i holds from `edges[i - 1]` up to, but not at, `edges[i]`."""

    edges: np.ndarray
    unseen: np.ndarray
    seen: np.ndarray

    @classmethod
    def of(cls, outcomes: Outcomes, seen: np.ndarray) -> "Curve":
        labels = outcomes.labels
        gained = _shares(labels, ~seen) * (outcomes.best_unseen == labels)
        lost = _shares(labels, seen) * (outcomes.best_seen == labels)
        # An image that is wrong on both sides of its margin moves neither accuracy.
        moves = gained + lost > 0
        edges, step = np.unique(outcomes.margins[moves], return_inverse=True)
        gained, lost = (np.bincount(step, worth[moves], len(edges)) for worth in (gained, lost))
        return cls(edges, np.r_[0, gained.cumsum()], np.r_[lost[::-1].cumsum()[::-1], 0])

    @property
    def gammas(self) -> np.ndarray:
        return _midpoints(self.edges)

    def sample(self, gammas: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """U, S and H at each γ."""
        interval = np.searchsorted(self.edges, gammas, side="right")
        unseen, seen = self.unseen[interval], self.seen[interval]
        return unseen, seen, harmonic_mean(unseen, seen)

    def at(self, gamma: float) -> Point:
        return Point(gamma, *(float(values[0]) for values in self.sample(np.array([gamma]))))

    def best(self) -> Point:
        gammas = self.gammas
        return self.at(float(gammas[self.sample(gammas)[2].argmax()]))

    @property
    def ausuc(self) -> float:
        return float(np.trapezoid(self.seen, self.unseen) / 100)


def choose_gamma(curves: Sequence[Curve]) -> float:
    """The γ with the best mean H over validation folds."""
    gammas = _midpoints(np.unique(np.concatenate([curve.edges for curve in curves])))
    return float(gammas[np.mean([curve.sample(gammas)[2] for curve in curves], 0).argmax()])


def summarize(outcomes: Outcomes, seen: np.ndarray, gamma: float) -> dict[str, float | None]:
    """U, S, H, ZSL accuracy and AUSUC. What needs a kind of image that is absent is None."""
    curve = Curve.of(outcomes, seen)
    _, unseen, seen_accuracy, harmonic = curve.at(gamma)
    zsl = mean_accuracy(outcomes.zsl, outcomes.labels, ~seen)
    has_seen, has_unseen = seen[outcomes.labels].any(), not seen[outcomes.labels].all()
    return {
        "unseen": unseen if has_unseen else None,
        "seen": seen_accuracy if has_seen else None,
        "harmonic": harmonic if has_seen and has_unseen else None,
        "zsl": zsl if has_unseen else None,
        "ausuc": curve.ausuc if has_seen and has_unseen else None,
    }
