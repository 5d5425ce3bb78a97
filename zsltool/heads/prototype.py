"""`prototype`: regress each class's mean feature from its attributes, and take the nearest by cosine."""

from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from zsltool.backbone.features import Features
from zsltool.config.settings import Settings
from zsltool.heads.base import Candidates, Classes, Examples, Head, HeldOut, Task
from zsltool.heads.layers import signed_power
from zsltool.heads.statistics import Moments, PooledVector, Vectors, distinct_vectors, regularized

CANDIDATES: dict[str, tuple[Any, ...]] = {
    "vectors": ("class", "ends"),
    "shrink": (3.0, 1.0, 10.0),
    "power": (0.5, 0.75),
    "ridge": (0.1, 0.03, 0.3),
}
"""What validation chooses among, for a setting left at None. Without validation, the first is used."""


class PrototypeSettings(Settings):
    vectors: Vectors | None = None
    """The pooled vectors to read. class: each block's class token (or mean, if it has none). last: the
    last block's. ends: class token and mean of the first and last blocks. None: chosen on validation."""
    shrink: PositiveFloat | None = None
    """Added to the within-class covariance, in units of its mean variance. None: chosen on validation."""
    power: PositiveFloat | None = None
    """The kernel compares attributes raised to this power, signs kept. None: chosen on validation."""
    ridge: PositiveFloat | None = None
    """The kernel regression's ridge. None: chosen on validation."""
    bandwidth: PositiveFloat = 4
    """The RBF kernel's, in units of the mean squared distance between seen classes."""
    distrust: NonNegativeFloat = 0.3
    """How much to shrink the directions in which a left-out seen class's mean is mispredicted."""


class Prototype(Head):
    """Prototypes are combinations of the seen classes' whitened means, so all but an image's norm is decided
    in their span. The embedding holds the coordinates there, then the length of the rest."""

    Settings = PrototypeSettings
    reads_tokens = False

    def __init__(self, settings: PrototypeSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.vector = PooledVector(task.taps, self._options("vectors")[0])
        size, seen = self.vector.size, task.seen_classes
        span = min(size, seen)
        self.offset: Tensor = torch.nn.Buffer(torch.zeros(size))
        self.factor = torch.nn.Buffer(torch.eye(size))
        self.basis = torch.nn.Buffer(torch.zeros(size, span))
        self.metric: Tensor = torch.nn.Buffer(torch.eye(span))
        self.anchors: Tensor = torch.nn.Buffer(torch.zeros(seen, task.attributes))
        self.spread: Tensor = torch.nn.Buffer(torch.ones(()))
        self.dual: Tensor = torch.nn.Buffer(torch.zeros(seen, span))
        self.power = self._options("power")[0]

    def _options(self, name: str) -> tuple[Any, ...]:
        given = getattr(self.settings, name)
        return CANDIDATES[name] if given is None else (given,)

    def _whitened(self, vectors: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.factor.T, vectors - self.offset, upper=True, left=False)

    def _kernel(self, attributes: Tensor) -> Tensor:
        squared_distances = 2 - 2 * signed_power(attributes, self.power) @ self.anchors.T
        return (-squared_distances / self.spread).exp()

    def embed(self, features: Features) -> Tensor:
        whitened = F.normalize(self._whitened(self.vector(features)), dim=1)
        inside = whitened @ self.basis
        return torch.cat([inside, (1 - inside.square().sum(1, keepdim=True)).clamp_min(0).sqrt()], 1)

    def score(self, embedding: Tensor, attributes: Tensor) -> Tensor:
        images = F.normalize(torch.cat([embedding[:, :-1] @ self.metric, embedding[:, -1:]], 1), dim=1)
        return images[:, :-1] @ F.normalize(self._kernel(attributes) @ self.dual, dim=1).T

    def _whiten(self, moments: Moments, shrink: float) -> Tensor:
        """Returns the classes' whitened means, in the coordinates of their span."""
        means = moments.sums / moments.counts
        within = (moments.products - moments.sums.T @ means) / moments.counts.sum()
        # With one image a class, `within` is nothing but rounding error.
        floor = 1e-3 * moments.products.diagonal().mean() / moments.counts.sum()
        within.diagonal().add_((floor - within.diagonal().mean()).clamp_min(0))
        self.offset, self.factor = means.mean(0), torch.linalg.cholesky(regularized(within, shrink))
        self.basis, coordinates = torch.linalg.qr(self._whitened(means).T)
        return coordinates.T

    def _regress(self, means: Tensor, attributes: Tensor, power: float, ridge: float) -> None:
        self.power, self.anchors = power, signed_power(attributes, power)
        self.spread = self.settings.bandwidth * (2 - 2 * self.anchors @ self.anchors.T).mean().clamp_min(1e-6)
        inverse = torch.linalg.inv(regularized(self._kernel(attributes), ridge))
        dual = inverse @ means
        # Ridge regression's leave-one-out errors, which stand for its errors on unseen classes.
        errors = dual / inverse.diagonal()[:, None]
        covariance = self.settings.distrust * regularized(errors.T @ errors, 0)
        covariance.diagonal().add_(1)
        self.metric = torch.linalg.inv(torch.linalg.cholesky(covariance)).T
        self.dual = dual @ self.metric

    def solve(self, moments: Moments, attributes: Tensor) -> None:
        means = self._whiten(moments, self._options("shrink")[0])
        self._regress(means, attributes, self._options("power")[0], self._options("ridge")[0])

    def fit(self, examples: Examples, classes: Classes) -> None:
        self.solve(self.vector.fit(examples, len(classes.seen)), classes.seen)

    def search(self, examples: Examples, held_out: HeldOut, classes: Classes) -> Candidates:
        for vectors in distinct_vectors(self.task.taps, self._options("vectors")):
            self.vector = PooledVector(self.task.taps, vectors)
            moments = self.vector.fit(examples, len(classes.seen))
            for shrink in self._options("shrink"):
                means, embedding = self._whiten(moments, shrink), self.embed(held_out())
                for power, ridge in product(self._options("power"), self._options("ridge")):
                    self._regress(means, classes.seen, power, ridge)
                    chosen = {"vectors": vectors, "shrink": shrink, "power": power, "ridge": ridge}
                    yield chosen, self.score(embedding, classes.all)
