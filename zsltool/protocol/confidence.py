"""How sure an answer is: the softmax's temperature, and the threshold for "none of these"."""

import numpy as np

from zsltool.model.decision import softmax

RIVALS = 128
"""The classes further down add next to nothing to a softmax."""
REJECTED_SHARE = 0.005
"""The share of held-out images that the threshold would call none. A new class can lose ten times that."""
TOWARDS_TYPICAL, MOST_REJECTED = 0.4, 0.02
"""The closed form's threshold lies this far from random features to a typical image, unless that rejects more."""


def best_gaps(scores: np.ndarray) -> np.ndarray:
    """How far each of the best classes is behind the very best, (B, C) → (B, RIVALS)."""
    padded = np.pad(scores, ((0, 0), (max(RIVALS - scores.shape[1], 0), 0)), constant_values=-np.inf)
    return (np.partition(padded, -RIVALS, 1)[:, -RIVALS:] - scores.max(1, keepdims=True)).astype(np.float32)


def fit_temperature(gaps: np.ndarray, right: np.ndarray) -> float:
    """The temperature at which the best class's probability best predicts whether it is right."""
    # Without a little doubt, a few images that are all right would give a probability of 1 to everything.
    target = (right * len(right) + 0.5) / (len(right) + 1)

    def loss(temperature: float) -> float:
        sure = softmax(gaps / temperature).max(1).astype(np.float64).clip(1e-7, 1 - 1e-7)
        return -float(np.mean(target * np.log(sure) + (1 - target) * np.log1p(-sure)))

    best = float(-gaps[np.isfinite(gaps)].mean()) or 1.0
    for reach in (100, 3.2, 1.35):
        best = min((best * np.geomspace(1 / reach, reach, 9)).tolist(), key=loss)
    return best


def fit_threshold(familiarity: np.ndarray, is_zero_at_random: bool = False) -> float:
    """Measuring from random features, where that can be done, allows for classes stranger than any held-out one."""
    low, middle = np.quantile(familiarity, [MOST_REJECTED if is_zero_at_random else REJECTED_SHARE, 0.5])
    # A few images do not show how unusual a real one can be, so they get a margin.
    threshold = float(low - (middle - low) * 10 / len(familiarity))
    return min(threshold, TOWARDS_TYPICAL * float(middle)) if is_zero_at_random else threshold
