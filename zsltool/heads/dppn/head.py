"""DPPN whole. Shapes: B images, N tokens, A attributes, D channels, K steps, C classes, N_v values."""

from collections.abc import Iterator
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.heads.base import AttentionMaps, Classes, Examples, Head, Losses, Task
from zsltool.heads.directions import PrincipalTargets
from zsltool.heads.dppn import start
from zsltool.heads.dppn.pal import PAL
from zsltool.heads.dppn.pcc import PCC
from zsltool.heads.dppn.settings import DPPNSettings
from zsltool.heads.layers import (
    AttributeTargets,
    Centre,
    TwoLayers,
    cosine,
    full_precision,
    own_precision,
    sample,
    standardize,
)
from zsltool.heads.start import collect, descend

BASE_SCALE = 15
"""What multiplies Base-V2S's cosines in its softmax."""


class DPPN(Head):
    """The embedding is the last step's representation."""

    Settings: ClassVar[type[DPPNSettings]] = DPPNSettings
    training_defaults: ClassVar[dict[str, Any]] = {"passes": 1, "min_steps": 40, "lr": 1e-3}
    settings: DPPNSettings

    def __init__(self, settings: DPPNSettings, task: Task, blocks: int = 1) -> None:
        """It reads the last `blocks` taps, which must be of one size."""
        super().__init__(settings, task)
        steps, inputs = range(settings.steps), task.taps[-1].width
        self.attributes = attributes = min(settings.directions or task.attributes, task.attributes)
        self.blocks, self.size = blocks, attributes * settings.values_per_attribute if settings.pal else attributes
        self.targets = AttributeTargets(attributes, settings.centre_attributes)
        if attributes < task.attributes:
            self.targets = PrincipalTargets(task.attributes, settings.centre_attributes, attributes)
        self.centre: Any = nn.ModuleList(Centre(inputs) for _ in range(blocks) if settings.standardize and settings.pal)
        self.semantic: TwoLayers | None = None
        if settings.pal:
            self.reduce = nn.Linear(inputs, settings.width, bias=False)
            self.reduce_norm = nn.BatchNorm1d(settings.width)
            self.attribute_prototypes = nn.Parameter(torch.randn(attributes, settings.width))
            self.pal: Any = nn.ModuleList(PAL(settings, attributes) for _ in steps)
            self.semantic = TwoLayers(attributes, max(self.size // 2, 1), self.size, F.leaky_relu)
        else:
            self.to_attributes = nn.Linear(inputs, attributes)
        if settings.pcc:
            self.category_prototypes = nn.Parameter(torch.randn(task.seen_classes, self.size) * self.size**-0.5)
            self.pcc = nn.ModuleList(PCC(task.seen_classes, self.size, attributes, settings.gate) for _ in steps)

    @classmethod
    def blocks_read(cls, offered: tuple[int, ...], settings: Any) -> tuple[int, ...]:
        return offered[-1:]

    def prepare(self, examples: Examples, classes: Classes) -> None:
        self.targets.fit(classes.seen)
        if self.centre:
            for centre, tokens in zip(self.centre, sample(examples, tokens=True).tokens[-self.blocks :], strict=True):
                centre.fit(standardize(tokens))
        if self.settings.linear_start and not self.settings.pal:
            self._start_without_pal(examples, classes)
        elif self.settings.linear_start and self.semantic is not None:
            self._start(examples, classes)

    def _start_without_pal(self, examples: Examples, classes: Classes) -> None:
        layer = self.to_attributes

        def loss(means: Tensor, labels: Tensor) -> Tensor:
            return F.cross_entropy(BASE_SCALE * self.cosines(means @ layer.weight.T, classes.seen), labels)

        means, labels = collect(examples, lambda features: features.pooled[-1][:, -1], tokens=False)
        nn.init.trunc_normal_(layer.weight, std=0.01)
        descend([layer.weight], loss, means - means.mean(0), labels)
        layer.bias.copy_(-layer.weight @ means.mean(0))

    def _start(self, examples: Examples, classes: Classes) -> None:
        assert self.semantic is not None
        means, labels = collect(examples, lambda features: self.inputs(features)[-1].mean(1), tokens=True)
        start.start_projection(self.semantic)
        directions = start.discriminants(means, labels, self.semantic, self.targets(classes.seen))
        start.start_reduction(self.reduce, self.reduce_norm, directions, self.inputs(sample(examples, tokens=True))[-1])
        deviation = (self.reduce_norm(self.reduce(means)) - self.reduce_norm.bias).square().mean().sqrt()
        for step in self.pal:
            start.start_step(step, self.reduce_norm.bias, deviation.clamp_min(1e-3), self.attributes)
        # An image whose one token is its mean gets nearly its own representation, at little cost.
        parts = zip(means[:, None].split(256), labels.split(256), strict=True)
        self._solve(((self.steps(*self.reduced([part]))[0][-1], truth) for part, truth in parts), classes)

    def embedded(self, examples: Examples) -> Iterator[tuple[Tensor, Tensor]]:
        """One pass of embeddings and labels, computed in the tokens' own precision."""
        for features, labels in examples(tokens=True):
            with own_precision(features):
                embedding = self.embed(features)
            yield embedding.float(), labels

    def fit(self, examples: Examples, classes: Classes) -> None:
        if self.settings.linear_start and self.semantic is not None:
            self._solve(self.embedded(examples), classes)

    def _solve(self, batches: Iterator[tuple[Tensor, Tensor]], classes: Classes) -> None:
        assert self.semantic is not None
        sums = classes.seen.new_zeros(len(classes.seen), self.size)
        for representations, labels in batches:
            sums += F.one_hot(labels, len(sums)).float().T @ F.normalize(representations, dim=1)
        start.solve_projection(self.semantic, self.targets(classes.seen), sums)

    def inputs(self, features: Features) -> list[Tensor]:
        """The tokens of each block that it reads, (B, N, the backbone's width)."""
        maps = features.tokens[-self.blocks :]
        if not self.centre:
            return maps
        return [centre(standardize(tokens)) for centre, tokens in zip(self.centre, maps, strict=True)]

    def reduced(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        """`X` for each of them, (B, N, D)."""
        reduced = torch.stack([self.reduce(tokens) for tokens in inputs])
        reduced = self.reduce_norm(reduced.flatten(0, 2)).view_as(reduced)
        return (reduced.relu() if self.settings.rectify else reduced).unbind()

    def localize(self, features: Features) -> tuple[list[Tensor], list[Tensor]]:
        """Each step's `fᵏ` (B, N_v) and attention (B, heads, A, N)."""
        if not self.settings.pal:
            return [self.to_attributes(features.pooled[-1][:, -1])] * self.settings.steps, []
        return self.steps(*self.reduced(self.inputs(features)))

    def steps(self, tokens: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """`localize`, from `X`."""
        prototypes: Tensor = self.attribute_prototypes
        representations, attentions = [], []
        for step in self.pal:
            prototypes, representation, attention = step(prototypes, tokens)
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

    def cosines(self, representation: Tensor, attributes: Tensor) -> Tensor:
        """`cos(f, g(a_c))`. Without `g`, each attribute is compared with its own values."""
        targets = self.targets(attributes)
        if self.semantic is None:
            return cosine(representation, targets.repeat_interleave(self.size // targets.shape[1], 1))
        with full_precision(targets):
            return cosine(representation, F.leaky_relu(self.semantic(targets)))

    def score(self, embedding: Tensor, attributes: Tensor) -> Tensor:
        return self.cosines(embedding, attributes)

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
        grid, found = self.task.taps[-1].grid, [heads[0].float().mean(0) for heads in self.localize(features)[1]]
        if isinstance(self.targets, PrincipalTargets):
            found = [self.targets.directions.shares() @ maps for maps in found]
        return [AttentionMaps(f"Step {step}", maps.unflatten(1, grid)) for step, maps in enumerate(found, 1)]
