"""How far figures and answers can be trusted: intervals over classes, and the probabilities' calibration."""

from collections.abc import Sequence

import numpy as np

from zsltool.metrics import Outcomes, harmonic_mean

Intervals = dict[str, tuple[float, float]]
"""The ends of a 95% interval, for each figure that there are images for."""

Draws = dict[str, np.ndarray]
"""Each figure's value in each redrawing of the classes."""

DRAWS, SWAPS, CURVE_POINTS, BINS = 1000, 9999, 100, 10
FEW_CLASSES = 15
"""With fewer classes than this, another choice of them would give quite another figure."""
WANTED_ACCURACY = 0.95


def _class_table(outcomes: Outcomes, seen: np.ndarray, gamma: float, grid: np.ndarray) -> list[np.ndarray]:
    """For the unseen classes and for the seen: each one's ZSL accuracy, and its accuracy at γ and along `grid`."""
    labels, classes = outcomes.labels, len(seen)
    counts = np.bincount(labels, minlength=classes)
    right = np.where(seen[labels], outcomes.best_seen, outcomes.best_unseen) == labels
    # An image that is right on its own side of the margin is lost (if seen) or won (if not) as γ passes it.
    passed = np.zeros((classes, len(grid) + 1))
    np.add.at(passed, (labels[right], np.searchsorted(grid, outcomes.margins[right])), 1)
    passed = passed.cumsum(1)
    along = np.where(seen[:, None], passed[:, -1:] - passed, passed)[:, :-1]
    hits = [np.bincount(labels, found == labels, classes) for found in (outcomes.zsl, outcomes.predictions(gamma))]
    table = 100 * np.column_stack([*hits, along]) / np.maximum(counts, 1)[:, None]
    return [table[among & (counts > 0)] for among in (~seen, seen)]


def class_draws(
    folds: Sequence[tuple[Outcomes, np.ndarray]], gamma: float, unseen_classes: int = 0, seed: int = 0
) -> Draws:
    """Redraw the classes of one test, or of several folds, each given with its seen flags.

    An estimate of how `unseen_classes` other classes will do draws no more than that many.
    """
    random = np.random.default_rng(seed)
    margins = np.concatenate([outcomes.margins for outcomes, _ in folds])
    margins = margins[np.isfinite(margins)]
    inner = np.quantile(margins, np.linspace(0, 1, CURVE_POINTS)) if len(margins) else []
    tables = [_class_table(*fold, gamma, np.r_[-np.inf, inner, np.inf]) for fold in folds]
    unseen, seen = (np.concatenate(kind) for kind in zip(*tables, strict=True))

    def redraw(table: np.ndarray, size: int) -> np.ndarray:
        draws = (np.bincount(random.integers(len(table), size=size), minlength=len(table)) for _ in range(DRAWS))
        return np.stack([counts @ table for counts in draws]) / size

    samples: Draws = {}
    if len(unseen):
        unseen = redraw(unseen, min(len(unseen), unseen_classes or len(unseen)))
        samples |= {"unseen": unseen[:, 1], "zsl": unseen[:, 0]}
    if len(seen):  # The folds share their seen classes, so those count once.
        seen = redraw(seen, max(len(seen) // len(folds), 1))
        samples["seen"] = seen[:, 1]
    if len(unseen) and len(seen):
        samples["harmonic"] = harmonic_mean(unseen[:, 1], seen[:, 1])
        samples["ausuc"] = np.trapezoid(seen[:, 2:], unseen[:, 2:]) / 100
    return samples


def intervals_of(draws: Draws) -> Intervals:
    return {name: tuple(np.percentile(values, [2.5, 97.5]).tolist()) for name, values in draws.items()}


def class_intervals(folds: Sequence[tuple[Outcomes, np.ndarray]], gamma: float, unseen_classes: int = 0) -> Intervals:
    return intervals_of(class_draws(folds, gamma, unseen_classes))


def paired_p(tests: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> float:
    """A two-sided permutation test of two methods' H, or of its mean over several data sets.

    Each data set gives one method's accuracy on each class, the other's, and the classes' seen flags. If the
    methods are alike, swapping their accuracies on any class makes no difference.
    """
    random, gaps = np.random.default_rng(0), np.zeros(SWAPS + 1)
    for first, second, seen in tests:
        means = []
        for among in (~seen, seen):
            swapped = random.integers(2, size=(SWAPS + 1, among.sum()), dtype=bool)
            swapped[0] = False
            moved = np.einsum("sc,c->s", swapped, (second - first)[among]) / among.sum()
            means.append((first[among].mean() + moved, second[among].mean() - moved))
        ones, others = zip(*means, strict=True)
        gaps += harmonic_mean(*ones) - harmonic_mean(*others)
    return float(np.mean(np.abs(gaps) >= abs(gaps[0]) - 1e-9))


def calibration_error(probability: np.ndarray, right: np.ndarray) -> float:
    """The mean gap between probability and accuracy, over ten bins of equal width."""
    bins = np.minimum((probability * BINS).astype(int), BINS - 1)
    return float(np.abs(np.bincount(bins, probability - right)).sum() / len(right))


def acceptable(probability: np.ndarray, right: np.ndarray) -> tuple[float, float | None]:
    """The greatest percentage of images, surest first, of which 95% are right; and the least probability there."""
    order = np.argsort(-probability, kind="stable")
    probability, accuracy = probability[order], right[order].cumsum() / np.arange(1, len(right) + 1)
    can_stop = np.r_[probability[1:] < probability[:-1], True]
    good = np.flatnonzero((accuracy >= WANTED_ACCURACY) & can_stop)
    return (100 * (good[-1] + 1) / len(right), float(probability[good[-1]])) if len(good) else (0.0, None)
