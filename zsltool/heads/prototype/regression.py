"""Kernel ridge regression from attributes to class means, in time linear in the number of classes.

Shapes: C classes, A attributes, M anchors, D values in a mean. All of it runs on the CPU.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from zsltool.console import progress
from zsltool.heads.layers import signed_power
from zsltool.heads.prototype.settings import PrototypeSettings

MOST_ANCHORS = 1024
"""The regression is exact up to this many classes. Beyond, it is Nyström's approximation on this many of them."""
CLASSES_AT_ONCE = 2048
NOISY_COUNT = 4
"""The mean of this many photographs is as far from the class's true mean as a description leaves it."""
_JITTER = 1e-6


def spaced(rows: Tensor) -> Tensor:
    """At most MOST_ANCHORS of the rows, evenly spaced."""
    count = min(len(rows), MOST_ANCHORS)
    return rows[torch.arange(count) * len(rows) // max(count, 1)]


class Regression(NamedTuple):
    power: Tensor
    anchors: Tensor
    """Attributes, raised to `power`, (M, A)."""
    spread: Tensor
    dual: Tensor
    """(M, D)."""
    leverage: Tensor
    """For each class that it was fitted on, the weight of that class's own mean in its prediction."""

    @classmethod
    def of_nothing(cls, attributes: int, size: int) -> "Regression":
        return cls(torch.ones(()), torch.zeros(0, attributes), torch.ones(()), torch.zeros(0, size), torch.zeros(0))

    def kernel(self, attributes: Tensor) -> Tensor:
        squared_distances = 2 - 2 * signed_power(attributes, float(self.power)) @ self.anchors.T
        return (-squared_distances / self.spread).exp()

    def predict(self, attributes: Tensor) -> Tensor:
        return torch.cat([self.kernel(part) @ self.dual for part in attributes.split(CLASSES_AT_ONCE)])

    def left_out_errors(self, predicted: Tensor, means: Tensor) -> Tensor:
        """Each fitted class's error had it been left out. These stand for the errors on unseen classes."""
        return (means - predicted) / (1 - self.leverage[:, None])


def regress(attributes: Tensor, means: Tensor, counts: Tensor, settings: PrototypeSettings) -> Regression:
    """A mean of few photographs is noisy, so it gets a larger ridge."""
    anchors = signed_power(spaced(attributes), settings.power)
    spread = settings.bandwidth * (2 - 2 * anchors @ anchors.T).mean().nan_to_num().clamp_min(1e-3)
    power, empty = torch.tensor(float(settings.power)), torch.zeros(0)
    precise = Regression(power, anchors.double(), spread, empty, empty)
    identity = torch.eye(len(anchors), dtype=torch.float64)
    # With K = LLᵀ on the anchors, kernel regression is linear regression on the features k(a) L⁻ᵀ.
    root = torch.linalg.cholesky(precise.kernel(spaced(attributes).double()) + _JITTER * identity)
    weights = (settings.ridge * (1 + NOISY_COUNT / counts[:, None].double())).rsqrt()

    features, precision, moments = [], identity.clone(), identity.new_zeros(len(anchors), means.shape[1])
    with progress("Regressing", len(attributes), "classes") as advance:
        for part, weight, mean in zip(
            *(rows.split(CLASSES_AT_ONCE) for rows in (attributes, weights, means)), strict=True
        ):
            kernel = weight * precise.kernel(part.double())
            features.append(found := torch.linalg.solve_triangular(root.T, kernel, upper=True, left=False))
            precision.addmm_(found.T, found)
            moments.addmm_(found.T, weight * mean)
            advance(len(part))
    factor = torch.linalg.cholesky(precision)
    dual = torch.linalg.solve_triangular(root.T, torch.cholesky_solve(moments, factor), upper=True)
    leverage = [torch.linalg.solve_triangular(factor, part.T, upper=False).square().sum(0) for part in features]
    return Regression(power, anchors, spread, dual.float(), torch.cat(leverage).float())
