"""What any head's scores say about attributes."""

import numpy as np

RIDGE = 0.03


class AttributeReader:
    """Finds the direction among attributes that best reproduces an image's class scores, by ridge regression.

    For a head that compares predicted attributes with the classes', this is its prediction, within the span
    of the classes. Other heads have no such vector, and get the same treatment.
    """

    def __init__(self, attributes: np.ndarray) -> None:
        self.lengths = np.linalg.norm(attributes, axis=1, keepdims=True).clip(1e-12)
        unit = attributes / self.lengths
        self.mean = unit.mean(0)
        self.deviations = unit - self.mean
        left, values, right = np.linalg.svd(self.deviations, full_matrices=False)
        self.regression = left * (values / (values**2 + RIDGE * np.mean(values**2) + 1e-12)) @ right

    def directions(self, scores: np.ndarray) -> np.ndarray:
        """(B, C) → (B, A). Times a class's `deviations`, it is each attribute's share of that class's score."""
        return (scores - scores.mean(1, keepdims=True)) @ self.regression

    def predicted(self, scores: np.ndarray) -> np.ndarray:
        """(B, C) → (B, A), on the scale of the class table, as far from the mean class as a class usually is."""
        directions = self.directions(scores)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True).clip(1e-12)
        return (self.mean + directions * np.linalg.norm(self.deviations, axis=1).mean()) * self.lengths.mean()
