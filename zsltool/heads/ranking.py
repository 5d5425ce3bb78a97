"""`devise`, `ale` and `sje`: one bilinear score, `F(x, y) = θ(x)ᵀ W φ(y)`, under three ranking losses.

The losses are as Xian, Lampert, Schiele and Akata (2018) set them side by side.
"""

from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.heads.base import Classes, Examples, Head, Known, Losses, Task
from zsltool.heads.layers import full_precision
from zsltool.heads.statistics import PooledVector, VectorSettings
from zsltool.heads.undescribed import StandIns


class RankingSettings(VectorSettings):
    margin: PositiveFloat = 1
    """Δ, by which an image's own class should lead each other class."""
    centre_attributes: bool = True
    """Centre the attributes on the seen classes' mean, and normalise them again."""


class Ranking(Head):
    """No term regularises W: as in the papers, stopping early does."""

    Settings = RankingSettings
    reads_tokens = False
    training_defaults: ClassVar = {"optimizer": "sgd", "batch_size": 64, "weight_decay": 0, "passes": 5}
    attribute_mean: Tensor

    def __init__(self, settings: RankingSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.vector, self.stand_ins = PooledVector(task.taps, settings.vectors), StandIns(task)
        self.attribute_mean = nn.Buffer(torch.zeros(task.attributes))
        self.bilinear = nn.Parameter(torch.zeros(self.vector.size, task.attributes))

    def penalty(self, violations: Tensor) -> Tensor:
        """`[Δ + F(x, y) − F(x, yₙ)]₊` for each class y, (B, C) → each image's loss. It is 0 for the true class yₙ."""
        raise NotImplementedError

    def prepare(self, examples: Examples, classes: Classes) -> None:
        self.vector.fit_centre(examples)
        self.stand_ins.fit(self.vector, examples, classes.seen)
        if self.settings.centre_attributes:
            self.attribute_mean = self.stand_ins.of_seen(classes.seen).mean(0)

    def embed(self, features: Features) -> Tensor:
        with full_precision(self.bilinear):
            return F.normalize(self.vector(features), dim=1) @ self.bilinear

    def represent(self, known: Known) -> Tensor:
        return self._centred(self.stand_ins.of_known(known))

    def _centred(self, attributes: Tensor) -> Tensor:
        return torch.where(attributes.any(1, keepdim=True), F.normalize(attributes - self.attribute_mean, dim=1), 0)

    def score(self, embedding: Tensor, attributes: Tensor) -> Tensor:
        with full_precision(embedding):
            return embedding @ attributes.T

    def losses(self, features: Features, labels: Tensor, classes: Classes) -> Losses:
        scores = self.score(self.embed(features), self._centred(self.stand_ins.of_seen(classes.seen)))
        violations = F.relu(self.settings.margin + scores - scores.gather(1, labels[:, None]))
        return {"ranking": self.penalty(violations.scatter(1, labels[:, None], 0)).mean()}


class DeViSE(Ranking):
    """Frome et al. (2013): every violation counts alike."""

    training_defaults: ClassVar = Ranking.training_defaults | {"lr": 0.1}

    def penalty(self, violations: Tensor) -> Tensor:
        return violations.sum(1)


class ALE(Ranking):
    """Akata, Perronnin, Harchaoui and Schmid (2016): the mean of the r violations, times `1 + 1/2 + … + 1/r`."""

    training_defaults: ClassVar = Ranking.training_defaults | {"lr": 1}

    def penalty(self, violations: Tensor) -> Tensor:
        rank = violations.count_nonzero(1).clamp_min(1)
        harmonic_numbers = torch.arange(1, violations.shape[1] + 1, device=rank.device).reciprocal().cumsum(0)
        return harmonic_numbers[rank - 1] / rank * violations.sum(1)


class SJE(Ranking):
    """Akata, Reed, Walter, Lee and Schiele (2015): only the worst violation counts."""

    training_defaults: ClassVar = Ranking.training_defaults | {"lr": 3}

    def penalty(self, violations: Tensor) -> Tensor:
        return violations.amax(1)
