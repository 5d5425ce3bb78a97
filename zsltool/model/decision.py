"""From a head's scores to an answer. It needs no torch."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from zsltool.config.recipe import Frozen


class Answers(NamedTuple):
    """One row an image."""

    scores: np.ndarray
    """(B, C), after the handicaps."""
    probabilities: np.ndarray
    """(B, C)."""
    familiarity: np.ndarray
    """How much the image looks like any of the classes."""
    is_none: np.ndarray
    """Whether the answer is "none of these"."""


class Decision(Frozen):
    gamma: float = 0
    """The handicap on seen classes, which a head favours."""
    gamma_source: str = "uncalibrated"
    reliefs: dict[int, float] = Field(default_factory=dict)
    """By row of the class table, the part of γ that a seen class with few photographs has added to its score."""
    temperature: float | None = None
    """Divides the scores in the softmax. None: no images were held out to fit it."""
    threshold: float | None = None
    """An image less familiar than this is none of the classes. None: every image gets a class."""

    def answers(self, scores: np.ndarray, shares: np.ndarray, familiarity: np.ndarray | None = None) -> Answers:
        """`shares` is how much of γ each class bears. Without `familiarity`, the best score stands for it."""
        scores = scores - self.gamma * shares.astype(np.float64)
        familiarity = scores.max(1) if familiarity is None else familiarity
        is_none = familiarity < (-np.inf if self.threshold is None else self.threshold)
        temperature = self.temperature or scores.std(1, keepdims=True).clip(1e-12) / 2
        return Answers(scores, softmax(scores / temperature), familiarity, is_none)


def softmax(values: np.ndarray) -> np.ndarray:
    weights = np.exp((values - values.max(1, keepdims=True)).astype(np.float32))
    return weights / weights.sum(1, keepdims=True)
