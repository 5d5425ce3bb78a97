"""DPPN whole. Shapes: B images, N tokens, A attributes, D channels, K steps, C classes, N_v values."""

from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.heads.base import AttentionMaps, Classes, Examples, Head, Known, Losses, Task
from zsltool.heads.dppn.pal import PAL
from zsltool.heads.dppn.pcc import PCC
from zsltool.heads.dppn.regressed import Regressed
from zsltool.heads.dppn.settings import DPPNSettings
from zsltool.heads.layers import AttributeTargets, Centre, TwoLayers, cosine, full_precision, sample, standardize
from zsltool.heads.readout import Readout

BASE_SCALE = 15
"""What multiplies Base-V2S's cosines in its softmax."""


class DPPN(Head):
    Settings = DPPNSettings
    settings: DPPNSettings
    training_defaults: ClassVar = {"passes": 4, "lr": 3e-3}

    def __init__(self, settings: DPPNSettings, task: Task) -> None:
        super().__init__(settings, task)
        attributes, steps, last = task.attributes, range(settings.steps), task.taps[-1]
        alike = sum((tap.grid, tap.width) == (last.grid, last.width) for tap in task.taps)
        self.blocks = min(alike, settings.steps) if settings.block_per_step else 1
        inputs, blocks = last.width, range(self.blocks if settings.pal else 0)
        size = attributes * settings.values_per_attribute if settings.pal else attributes
        self.targets = AttributeTargets(attributes, settings.centre_attributes)
        if settings.pal:
            self.reduce = nn.Linear(inputs, settings.width, bias=False)
            self.reduce_norm = nn.BatchNorm1d(settings.width)
            self.attribute_prototypes = nn.Parameter(torch.randn(attributes, settings.width))
            self.pal = nn.ModuleList(PAL(settings, attributes) for _ in steps)
        else:
            self.to_attributes = nn.Linear(inputs, attributes)
        self.readout = nn.ModuleList(Readout(attributes, inputs) for _ in blocks if settings.readout)
        self.centre: Any = nn.ModuleList(Centre(inputs) for _ in blocks if settings.standardize)
        learns_projection = settings.pal and not settings.attributewise
        self.semantic = TwoLayers(attributes, max(size // 2, 1), size, F.leaky_relu) if learns_projection else None
        self.regressed = Regressed(task, size) if settings.regress else None
        if settings.pcc:
            self.category_prototypes = nn.Parameter(torch.randn(task.seen_classes, size) * size**-0.5)
            self.pcc = nn.ModuleList(PCC(task.seen_classes, size, attributes, settings.gate) for _ in steps)

    @classmethod
    def blocks_read(cls, offered: tuple[int, ...], settings: DPPNSettings) -> tuple[int, ...]:
        return offered if settings.block_per_step else offered[-1:]

    def prepare(self, examples: Examples, classes: Classes) -> None:
        self.targets.fit(classes.seen)
        if self.centre:
            for centre, tokens in zip(self.centre, sample(examples, tokens=True).tokens[-self.blocks :], strict=True):
                centre.fit(standardize(tokens))

    def localize(self, features: Features) -> tuple[list[Tensor], list[Tensor]]:
        """Each step's `fᵏ` (B, N_v) and attention (B, heads, A, N)."""
        settings, maps = self.settings, features.tokens[-self.blocks :]
        if not settings.pal:
            return [self.to_attributes(features.pooled[-1][:, -1])] * settings.steps, []
        if self.centre:
            maps = [centre(standardize(tokens)) for centre, tokens in zip(self.centre, maps, strict=True)]
        readings = [readout(tokens) for readout, tokens in zip(self.readout, maps, strict=False)]
        reduced = torch.stack([self.reduce(tokens) for tokens in maps])
        reduced = self.reduce_norm(reduced.flatten(0, 2)).view_as(reduced)
        inputs = (reduced if settings.standardize else reduced.relu()).unbind()

        prototypes: Tensor = self.attribute_prototypes
        representations, attentions = [], []
        for k, step in enumerate(self.pal):
            block = k * self.blocks // settings.steps
            prototypes, representation, attention = step(prototypes, inputs[block])
            if settings.attributewise:
                prototypes = prototypes + self.attribute_prototypes
            if readings:
                read = (attention * readings[block][:, None]).sum(-1).mean(1)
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
        representations = self.localize(features)[0]
        if self.settings.block_per_step:
            return F.normalize(torch.stack(representations).float(), dim=-1).mean(0)
        return representations[-1]

    def fit(self, examples: Examples, classes: Classes) -> None:
        def embedded(features: Features) -> Tensor:
            tokens = features.tokens[-1]
            with torch.autocast(tokens.device.type, torch.bfloat16, enabled=tokens.dtype == torch.bfloat16):
                return self.embed(features).float()

        if self.regressed:
            self.regressed.fit(((embedded(batch), labels) for batch, labels in examples(tokens=True)), classes.seen)

    def represent(self, known: Known) -> Tensor:
        return self.regressed.prototype.represent(known) if self.regressed else known.attributes

    def score(self, embedding: Tensor, rows: Tensor) -> Tensor:
        return (self.regressed or self.cosines)(embedding, rows)

    def cosines(self, embedding: Tensor, attributes: Tensor) -> Tensor:
        """`cos(f, g(a_c))`."""
        targets = self.targets(attributes)
        if self.semantic is None:
            return cosine(embedding, targets.repeat_interleave(embedding.shape[-1] // targets.shape[1], 1))
        with full_precision(targets):
            return cosine(embedding, F.leaky_relu(self.semantic(targets)))

    def losses(self, features: Features, labels: Tensor, classes: Classes) -> Losses:
        representations, _ = self.localize(features)
        cosines = self.cosines(torch.stack(representations), classes.seen)
        losses: Losses = {}
        if self.settings.pal:
            losses["sa"] = 1 - cosines.take_along_dim(labels[None, :, None], 2).mean()
        else:
            losses["v2s"] = F.cross_entropy(BASE_SCALE * cosines[0], labels)
        if self.settings.pcc:
            logits = self.category_logits(representations)
            losses["cl"] = self.settings.lambda_cl * F.cross_entropy(torch.cat(logits), labels.repeat(len(logits)))
        return losses

    def views(self, features: Features, attributes: Tensor) -> list[AttentionMaps]:
        grid = self.task.taps[-1].grid
        return [
            AttentionMaps(f"Step {step}", attention[0].float().mean(0).unflatten(1, grid))
            for step, attention in enumerate(self.localize(features)[1], 1)
        ]
