"""DPPN whole. Shapes: B images, N tokens, A attributes, D channels, K steps, C classes, N_v values."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.heads.base import Classes, Examples, Head, Losses, Task, View
from zsltool.heads.dppn.pal import PAL
from zsltool.heads.dppn.pcc import PCC
from zsltool.heads.dppn.settings import DPPNSettings
from zsltool.heads.layers import AttributeTargets, Standardize, TwoLayers, cosine, full_precision, sample
from zsltool.heads.readout import Readout

BASE_SCALE = 15
"""What multiplies Base-V2S's cosines in its softmax."""


class DPPN(Head):
    Settings = DPPNSettings
    settings: DPPNSettings

    def __init__(self, settings: DPPNSettings, task: Task) -> None:
        super().__init__(settings, task)
        attributes, steps, last = task.attributes, range(settings.steps), task.taps[-1]
        alike = sum(tap.grid == last.grid for tap in task.taps)
        self.joined = slice(-alike if settings.join_blocks and settings.pal else -1, None)
        inputs = sum(tap.width for tap in task.taps[self.joined])
        size = attributes * settings.values_per_attribute if settings.pal else attributes
        self.targets = AttributeTargets(attributes, settings.centre_attributes)
        if settings.pal:
            self.reduce = nn.Linear(inputs, settings.width, bias=False)
            self.reduce_norm = nn.BatchNorm1d(settings.width)
            self.attribute_prototypes = nn.Parameter(torch.randn(attributes, settings.width))
            self.pal = nn.ModuleList(PAL(settings, attributes) for _ in steps)
        else:
            self.to_attributes = nn.Linear(inputs, attributes)
        self.readout = Readout(attributes, inputs) if settings.pal and settings.readout else None
        self.centre = Standardize(inputs) if settings.pal and settings.standardize else None
        learns_projection = settings.pal and not settings.attributewise
        self.semantic = TwoLayers(attributes, max(size // 2, 1), size, F.leaky_relu) if learns_projection else None
        if settings.pcc:
            self.category_prototypes = nn.Parameter(torch.randn(task.seen_classes, size) * size**-0.5)
            self.pcc = nn.ModuleList(PCC(task.seen_classes, size, attributes, settings.gate) for _ in steps)

    @classmethod
    def blocks_read(cls, offered: tuple[int, ...], settings: DPPNSettings) -> tuple[int, ...]:
        return offered if settings.join_blocks else offered[-1:]

    def prepare(self, examples: Examples, classes: Classes) -> None:
        self.targets.fit(classes.seen)
        if self.centre:
            self.centre.fit(self._tokens(sample(examples, tokens=True)))

    def _tokens(self, features: Features) -> Tensor:
        maps = features.tokens[self.joined]
        return torch.cat([F.layer_norm(m, m.shape[-1:]) for m in maps] if self.centre else maps, -1)

    def localize(self, features: Features) -> tuple[list[Tensor], list[Tensor]]:
        """Each step's `fᵏ` (B, N_v) and attention (B, heads, A, N)."""
        settings = self.settings
        if not settings.pal:
            return [self.to_attributes(features.pooled[-1][:, -1])] * settings.steps, []
        tokens = self.centre(self._tokens(features)) if self.centre else self._tokens(features)
        readings = self.readout(tokens) if self.readout else None
        tokens = self.reduce(tokens)
        tokens = self.reduce_norm(tokens.flatten(0, 1)).view_as(tokens)
        tokens = tokens if settings.standardize else tokens.relu()
        prototypes: Tensor = self.attribute_prototypes
        representations, attentions = [], []
        for step in self.pal:
            prototypes, representation, attention = step(prototypes, tokens)
            if settings.attributewise:
                prototypes = prototypes + self.attribute_prototypes
            if readings is not None:
                read = (attention * readings[:, None]).sum(-1).mean(1)
                representation = representation + read.repeat_interleave(settings.values_per_attribute, 1)
            representations.append(representation)
            attentions.append(attention)
        return representations, attentions

    def category_logits(self, representations: list[Tensor]) -> list[Tensor]:
        """The first category step meets the last representation, as in the authors' implementation."""
        prototypes, all_logits = self.category_prototypes, []
        for step, representation in zip(self.pcc, reversed(representations), strict=True):
            prototypes, logits = step(prototypes, representation)
            all_logits.append(logits)
        return all_logits

    def embed(self, features: Features) -> Tensor:
        return self.localize(features)[0][-1]

    def score(self, embedding: Tensor, attributes: Tensor) -> Tensor:
        """`cos(f, g(a_c))`."""
        targets = self.targets(attributes)
        if self.semantic is None:
            return cosine(embedding, targets.repeat_interleave(embedding.shape[-1] // targets.shape[1], 1))
        with full_precision(targets):
            return cosine(embedding, F.leaky_relu(self.semantic(targets)))

    def losses(self, features: Features, labels: Tensor, classes: Classes) -> Losses:
        representations, _ = self.localize(features)
        cosines = self.score(torch.stack(representations), classes.seen)
        losses: Losses = {}
        if self.settings.pal:
            losses["sa"] = 1 - cosines.take_along_dim(labels[None, :, None], 2).mean()
        else:
            losses["v2s"] = F.cross_entropy(BASE_SCALE * cosines[0], labels)
        if self.settings.pcc:
            logits = self.category_logits(representations)
            losses["cl"] = self.settings.lambda_cl * F.cross_entropy(torch.cat(logits), labels.repeat(len(logits)))
        return losses

    def views(self, features: Features, attributes: Tensor) -> list[View]:
        grid = self.task.taps[-1].grid
        return [
            View(f"Step {step}", attention[0].float().mean(0).unflatten(1, grid))
            for step, attention in enumerate(self.localize(features)[1], 1)
        ]
