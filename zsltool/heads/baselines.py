"""`baseline`, both papers' pooled linear model, and `apn`, which adds a prototype for each attribute."""

from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.config.settings import Settings
from zsltool.heads.base import AttentionMaps, Classes, Examples, Head, Losses, Task
from zsltool.heads.layers import AttributeTargets, Centre, cosine, sample


class BaselineSettings(Settings):
    scale: PositiveFloat = 10
    """`s`, which multiplies the cosines."""
    centre_attributes: bool = True
    """Compare with the attributes' square roots, centred on the seen classes' mean."""
    standardize: bool = True
    """Centre the tokens and scale them to unit variance."""
    noise: NonNegativeFloat = 0
    """The deviation of Gaussian noise that is added to the mean token in training. Neither paper adds any."""


class Baseline(Head):
    """The deepest tap's mean token → φ → cosine with each class's attributes."""

    Settings = BaselineSettings
    reads_tokens = False
    training_defaults: ClassVar = {"passes": 20}

    def __init__(self, settings: BaselineSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.standardize = Centre(task.taps[-1].width)
        self.targets = AttributeTargets(task.attributes, settings.centre_attributes)
        self.to_attributes = nn.Linear(task.taps[-1].width, task.attributes, bias=False)
        nn.init.trunc_normal_(self.to_attributes.weight, std=0.01)

    @classmethod
    def blocks_read(cls, offered: tuple[int, ...], settings: Any) -> tuple[int, ...]:
        return offered[-1:]

    def prepare(self, examples: Examples, classes: Classes) -> None:
        self.targets.fit(classes.seen)
        if self.settings.standardize:
            self.standardize.fit(sample(examples, tokens=False).pooled[-1][:, -1])

    def embed(self, features: Features) -> Tensor:
        mean = self.standardize(features.pooled[-1][:, -1])
        if self.training and self.settings.noise:
            mean = mean + self.settings.noise * torch.randn_like(mean)
        return self.to_attributes(mean)

    def score(self, embedding: Tensor, attributes: Tensor) -> Tensor:
        return self.settings.scale * cosine(embedding, self.targets(attributes))

    def losses(self, features: Features, labels: Tensor, classes: Classes) -> Losses:
        return {"cls": F.cross_entropy(self.score(self.embed(features), classes.seen), labels)}


class APNSettings(BaselineSettings):
    lambda_attributes: NonNegativeFloat = 1
    """The weight of `‖â − a_y‖²`."""


class APN(Baseline):
    """The prototypes share only the backbone with φ: they change the scores once it is fine-tuned."""

    Settings = APNSettings
    reads_tokens = True
    training_defaults: ClassVar = {"passes": 10}

    def __init__(self, settings: APNSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.attribute_prototypes = nn.Parameter(2e-4 * torch.rand(task.attributes, task.taps[-1].width))

    def _similarities(self, features: Features) -> Tensor:
        """(B, A, N)."""
        tokens = self.standardize(features.tokens[-1])
        return self.attribute_prototypes @ tokens.mT / (tokens.shape[-1] ** 0.5 if self.settings.standardize else 1)

    def losses(self, features: Features, labels: Tensor, classes: Classes) -> Losses:
        errors = self._similarities(features).max(-1).values.float() - classes.seen[labels]
        local = self.settings.lambda_attributes * errors.square().sum(1).mean()
        return super().losses(features, labels, classes) | {"attributes": local}

    def views(self, features: Features, attributes: Tensor) -> list[AttentionMaps]:
        return [AttentionMaps("Prototypes", self._similarities(features)[0].unflatten(1, self.task.taps[-1].grid))]
