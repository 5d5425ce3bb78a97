"""`dppn-hybrid`: DPPN, with departures that let it learn from frozen features in a few epochs."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.heads.base import Classes, Examples, Known, Task
from zsltool.heads.dppn.head import DPPN
from zsltool.heads.dppn.regressed import Regressed
from zsltool.heads.dppn.settings import DPPNSettings
from zsltool.heads.readout import Readout


class DPPNHybridSettings(DPPNSettings):
    values_per_attribute: PositiveInt = DPPNSettings.changed("values_per_attribute", 1)
    heads: PositiveInt = DPPNSettings.changed("heads", 1)
    lambda_cl: NonNegativeFloat = DPPNSettings.changed("lambda_cl", 0.01)
    rectify: bool = DPPNSettings.changed("rectify", False)
    directions: PositiveInt | None = DPPNSettings.changed("directions", None)
    linear_start: bool = DPPNSettings.changed("linear_start", False)

    attributewise: bool = True
    """Departure: each attribute has its own `shrink`, whose values are compared with that attribute alone,
    in place of the learned projection `g`; and every step's query includes `P⁰`."""
    readout: bool = True
    """Departure: add to each attribute's values a linear reading of the backbone's tokens that it attends to."""
    block_per_step: bool = True
    """Departure: the steps read the cached blocks of a ViT in turn, and not all the last one; and the mean of
    their representations is scored, and not the last alone."""
    regress: bool = True
    """Departure: score against prototypes that are regressed from the attributes onto the seen classes' mean
    representations, as the `prototype` method does with pooled features."""


class OwnShrink(nn.Module):
    """A linear layer for each attribute, (B, A, D) → (B, A, d)."""

    def __init__(self, attributes: int, width: int, values: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(attributes, width, values) * 0.1 * width**-0.5)
        self.bias = nn.Parameter(torch.zeros(attributes, 1, values))

    def forward(self, prototypes: Tensor) -> Tensor:
        return self.bias.baddbmm(prototypes.transpose(0, 1), self.weight).transpose(0, 1)


class DPPNHybrid(DPPN):
    Settings = DPPNHybridSettings
    training_defaults: ClassVar = {"passes": 4, "lr": 3e-3}
    settings: DPPNHybridSettings

    def __init__(self, settings: DPPNHybridSettings, task: Task) -> None:
        last = task.taps[-1]
        alike = sum((tap.grid, tap.width) == (last.grid, last.width) for tap in task.taps)
        super().__init__(settings, task, min(alike, settings.steps) if settings.block_per_step else 1)
        attributes = self.attributes
        if settings.pal and settings.attributewise:
            self.semantic = None
            for step in self.pal:
                # Centred attributes have both signs, and so must what is compared with them directly.
                step.activation = nn.Identity()
                if settings.aggregate == "concatenate":
                    step.shrink = OwnShrink(attributes, settings.width, settings.values_per_attribute)
        readouts = self.blocks if settings.pal and settings.readout else 0
        self.readout = nn.ModuleList(Readout(attributes, last.width) for _ in range(readouts))
        self.regressed = Regressed(task, self.size) if settings.regress else None

    @classmethod
    def blocks_read(cls, offered: tuple[int, ...], settings: DPPNHybridSettings) -> tuple[int, ...]:
        return offered if settings.block_per_step else offered[-1:]

    def localize(self, features: Features) -> tuple[list[Tensor], list[Tensor]]:
        settings = self.settings
        if not settings.pal:
            return super().localize(features)
        inputs = self.inputs(features)
        reduced = self.reduced(inputs)
        readings = [readout(tokens) for readout, tokens in zip(self.readout, inputs, strict=False)]
        prototypes: Tensor = self.attribute_prototypes
        representations, attentions = [], []
        for k, step in enumerate(self.pal):
            block = k * self.blocks // settings.steps
            prototypes, representation, attention = step(prototypes, reduced[block])
            if settings.attributewise:
                prototypes = prototypes + self.attribute_prototypes
            if readings:
                read = (attention * readings[block][:, None]).sum(-1).mean(1)
                representation = representation + read.repeat_interleave(settings.values_per_attribute, 1)
            representations.append(representation)
            attentions.append(attention)
        return representations, attentions

    def embed(self, features: Features) -> Tensor:
        if not self.settings.block_per_step:
            return super().embed(features)
        return F.normalize(torch.stack(self.localize(features)[0]).float(), dim=-1).mean(0)

    def fit(self, examples: Examples, classes: Classes) -> None:
        if self.regressed:
            self.regressed.fit(self.embedded(examples), classes.seen)

    def represent(self, known: Known) -> Tensor:
        return self.regressed.prototype.represent(known) if self.regressed else known.attributes

    def score(self, embedding: Tensor, rows: Tensor) -> Tensor:
        return (self.regressed or self.cosines)(embedding, rows)
