"""PSVMA+ whole. Shapes: B images, G granularities, N tokens, A attributes, D channels, C classes."""

from math import prod
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.heads import start
from zsltool.heads.base import AttentionMaps, Classes, Examples, Head, Losses, Task, WeightedMean, total
from zsltool.heads.layers import AttributeTargets, Centre, cosine, full_precision, sample, standardize
from zsltool.heads.psvma.adaptor import enlarge, halve, scaled, scales
from zsltool.heads.psvma.amgf import fusion_weights
from zsltool.heads.psvma.debias import debias
from zsltool.heads.psvma.dsvtm import DSVTM, Granularity
from zsltool.heads.psvma.mixer import MixerBlock
from zsltool.heads.psvma.scgl import scgl
from zsltool.heads.psvma.settings import ModuleSettings, PSVMASettings

_RESIDUAL_ENDS = ("across_attributes.fc2", "across_channels.fc2", "smid.attention.output", "narrow", "smid.mlp.fc2")


class Pass(NamedTuple):
    granularities: list[Granularity]
    predicted: Tensor
    """`φ(f_g)`, (B, G, A), in float32."""
    maps: list[Tensor]
    """Where each granularity found each attribute, (B, A, N)."""


class PSVMA(Head):
    """The embedding is each granularity's predicted attributes."""

    Settings: ClassVar[type[ModuleSettings]] = PSVMASettings
    training_defaults: ClassVar[dict[str, Any]] = {"passes": 1, "min_steps": 40, "lr": 3e-4}
    has_weighted_mean = True

    def __init__(self, settings: ModuleSettings, task: Task) -> None:
        super().__init__(settings, task)
        attributes, taps = task.attributes, task.taps
        width = settings.width or taps[-1].width
        self.input_grids = [tap.grid for tap in taps]
        self.scales = scales(self.input_grids, settings.enlarge)
        self.grids = [scaled(tap.grid, scale) for tap, scale in zip(taps, self.scales, strict=True)]

        self.centre: Any = nn.ModuleList(Centre(tap.width) for tap in taps if settings.standardize)
        if self.scales[0] > 1:
            self.upsample = nn.ConvTranspose2d(taps[0].width, taps[0].width, 2, stride=2)
        self.project = nn.ModuleList(
            nn.Identity() if tap.width == width else nn.Linear(tap.width, width) for tap in taps
        )
        if task.word_vectors is None:
            self.learned_words = nn.Parameter(0.2 * torch.randn(attributes, width))
        else:
            self.word_vectors = nn.Buffer(task.word_vectors.clone(), persistent=False)
            self.word_projection = nn.Linear(task.word_vectors.shape[1], width, bias=False)
            nn.init.trunc_normal_(self.word_projection.weight, std=0.01)
        self.mixer = nn.ModuleList(MixerBlock(attributes, width) for _ in taps)
        self.dsvtm = nn.ModuleList(
            DSVTM(attributes, task.groups, prod(grid), max(int(settings.mix_hidden * scale), 1), width, settings.imse)
            for grid, scale in zip(self.grids, self.scales, strict=True)
        )
        self.to_attributes = nn.Linear(width, attributes, bias=False)
        nn.init.trunc_normal_(self.to_attributes.weight, std=0.01)
        self.targets = AttributeTargets(attributes, settings.centre_attributes)
        for name, parameter in self.named_parameters():
            if settings.zero_residuals and name.rpartition(".")[0].endswith(_RESIDUAL_ENDS):
                nn.init.zeros_(parameter)

    def prepare(self, examples: Examples, classes: Classes) -> None:
        self.targets.fit(classes.seen)
        if self.centre:
            taps = zip(self.centre, sample(examples, tokens=True).tokens, self.input_grids, self.scales, strict=True)
            for centre, tokens, grid, scale in taps:
                # Max-pooling raises the mean, and commutes with centring.
                centre.fit(halve(standardize(tokens), grid) if scale < 1 else standardize(tokens))
            for centre in self.centre[:-1]:
                centre.deviation /= self.settings.shallow_weight
        if self.settings.linear_start:
            self._start(examples, classes)

    def _start(self, examples: Examples, classes: Classes) -> None:
        """While the residual branches are zero, `f_g` is the projection of the mean token."""
        widths = [tap.width for tap in self.task.taps]

        def means(features: Features) -> Tensor:
            return torch.cat([tokens.mean(1) for tokens in self.adapt(features)], 1)

        def loss(joined: Tensor, labels: Tensor) -> Tensor:
            pooled = [project(mean) for project, mean in zip(self.project, joined.split(widths, 1), strict=True)]
            return total(self.class_losses(self.to_attributes(torch.stack(pooled, 1)), labels, classes))

        weights = [*self.project.parameters(), *self.to_attributes.parameters()]
        start.descend(weights, loss, *start.collect(examples, means, tokens=True))

    def inputs(self, features: Features) -> list[Tensor]:
        """Each tap's tokens, (B, N, D)."""
        return features.tokens

    def adapt(self, features: Features) -> list[Tensor]:
        """The multi-scale adaptor: each granularity's `F`, (B, N, D)."""
        adapted = []
        for g, (tokens, grid) in enumerate(zip(self.inputs(features), self.input_grids, strict=True)):
            if self.centre:
                tokens = self.centre[g](standardize(tokens))
            if self.scales[g] != 1:
                tokens = enlarge(tokens, grid, self.upsample) if self.scales[g] > 1 else halve(tokens, grid)
            adapted.append(tokens)
        return adapted

    def words(self) -> Tensor:
        """One vector for each attribute, (A, D)."""
        return self.learned_words if self.task.word_vectors is None else self.word_projection(self.word_vectors)

    def mutual_adaption(self, adapted: list[Tensor]) -> Pass:
        """Each granularity's DSVTM, then `φ`."""
        shared, granularities = self.words(), []
        for mixer, project, dsvtm, tokens in zip(self.mixer, self.project, self.dsvtm, adapted, strict=True):
            shared = mixer(shared)
            granularities.append(dsvtm(shared, project(tokens)))
        pooled = torch.stack([granularity.pooled for granularity in granularities], 1)
        with full_precision(pooled):
            predicted = self.to_attributes(pooled.float())
        return Pass(granularities, predicted, [granularity.affinity for granularity in granularities])

    def forward(self, features: Features) -> Pass:
        return self.mutual_adaption(self.adapt(features))

    def scores(self, predicted: Tensor, attributes: Tensor) -> Tensor:
        """`s · cos(φ(f), a_c)`: (…, A) → (…, C)."""
        return self.settings.scale * cosine(predicted, self.targets(attributes))

    def fuse(self, predicted: Tensor, attributes: Tensor) -> Tensor:
        """Eq. 16 among these candidates, (B, G, A) → (B, A). φ is linear, so `φ(Σ w_g f_g) = Σ w_g φ(f_g)`."""
        weights = fusion_weights(self.scores(predicted, attributes), self.settings.amgf)
        return (weights[..., None] * predicted).sum(1)

    def cross_granularity_loss(self, predicted: Tensor, classes: Classes) -> Losses:
        if not self.settings.lambda_kl or predicted.shape[1] == 1:
            return {}
        values, weights = scgl(self.scores(predicted, classes.seen), self.settings.scgl)
        return {"kl": WeightedMean(self.settings.lambda_kl * values, weights)}

    def class_losses(self, predicted: Tensor, labels: Tensor, classes: Classes) -> Losses:
        """The terms of Eq. 20 that depend only on the scores."""
        settings, fused = self.settings, self.fuse(predicted, classes.seen)
        seen_scores = self.scores(fused, classes.seen)
        losses: Losses = {"cls": F.cross_entropy(seen_scores, labels)}
        losses |= self.cross_granularity_loss(predicted, classes)
        if settings.lambda_deb:
            unseen_scores = self.scores(fused, classes.unseen)
            losses["deb"] = settings.lambda_deb * debias(seen_scores, unseen_scores, settings.debias)
        return losses

    def losses(self, features: Features, labels: Tensor, classes: Classes) -> Losses:
        """Eq. 20. A term whose weight is zero is left out."""
        settings, (granularities, predicted, _) = self.settings, self(features)
        losses = self.class_losses(predicted, labels, classes)
        if settings.lambda_sem and settings.imse:
            peaks = torch.cat([granularity.peaks for granularity in granularities], 1).float()
            losses["sem"] = settings.lambda_sem * (peaks - classes.seen[labels, None]).square().mean((0, 2)).sum()
        return losses

    def embed(self, features: Features) -> Tensor:
        return self(features).predicted.flatten(1)

    def score(self, embedding: Tensor, attributes: Tensor) -> Tensor:
        predicted = embedding.unflatten(1, (len(self.dsvtm), -1))
        return self.scores(self.fuse(predicted, attributes), attributes)

    def attribute_maps(self, result: Pass, attributes: Tensor) -> list[Tensor]:
        """What `views` shows of the first image: (A, N) for each granularity."""
        return [maps[0].float() for maps in result.maps]

    def views(self, features: Features, attributes: Tensor) -> list[AttentionMaps]:
        result = self(features)
        scores = self.scores(result.predicted, attributes)
        weight = fusion_weights(scores, self.settings.amgf)[0]
        views = []
        for g, maps in enumerate(self.attribute_maps(result, attributes)):
            block, grid = self.task.taps[g].block, self.grids[g]
            caption = f"Block {block}, {grid[0]}×{grid[1]}: weight {weight[g]:.2f}"
            views.append(AttentionMaps(caption, maps.unflatten(1, grid)))
        return views
