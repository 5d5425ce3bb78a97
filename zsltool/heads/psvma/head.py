"""PSVMA+ whole. Shapes: B images, G granularities, N tokens, A attributes, D channels, C classes."""

from math import prod
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.heads.base import AttentionMaps, Classes, Examples, Head, Known, Losses, Task, WeightedMean
from zsltool.heads.layers import (
    AttributeTargets,
    Centre,
    cosine,
    full_precision,
    regression_loss,
    sample,
    standardize,
)
from zsltool.heads.prototype import Prototype
from zsltool.heads.psvma.adaptor import enlarge, halve, scaled, scales
from zsltool.heads.psvma.amgf import certainties, fusion_weights
from zsltool.heads.psvma.debias import debias
from zsltool.heads.psvma.dsvtm import DSVTM, Granularity
from zsltool.heads.psvma.mixer import MixerBlock
from zsltool.heads.psvma.scgl import scgl
from zsltool.heads.psvma.settings import PSVMASettings
from zsltool.heads.psvma.whitening import WhitenedCosine
from zsltool.heads.readout import Readout, support

SHARES = (0.8, 0.65, 0.5, 0.25)
"""What validation chooses `prototype_share` among. Without validation, the first is used."""
_RESIDUAL_ENDS = ("across_attributes.fc2", "across_channels.fc2", "smid.attention.output", "narrow", "smid.mlp.fc2")


class Pass(NamedTuple):
    granularities: list[Granularity]
    predicted: Tensor
    """`φ(f_g)`, (B, G, A), in float32."""


class PSVMA(Head):
    """The embedding is each granularity's predicted attributes, then the closed form's own embedding."""

    Settings = PSVMASettings
    settings: PSVMASettings
    has_weighted_mean = True
    training_defaults: ClassVar = {"passes": 4}

    def __init__(self, settings: PSVMASettings, task: Task) -> None:
        super().__init__(settings, task)
        attributes, taps = task.attributes, task.taps
        width = settings.width or taps[-1].width
        self.scales = scales([tap.grid for tap in taps], settings.enlarge)
        self.grids = [scaled(tap.grid, scale) for tap, scale in zip(taps, self.scales, strict=True)]

        self.centre = nn.ModuleList(Centre(tap.width) for tap in taps if settings.standardize)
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

        self.readout: Any = nn.ModuleList(Readout(attributes, tap.width) for tap in taps if settings.readout)
        self.targets = AttributeTargets(attributes, settings.centre_attributes)
        self.whitened = WhitenedCosine(task) if settings.whiten else None
        self.prototype = Prototype(settings, task) if settings.prototype_share != 0 else None
        for name, parameter in self.named_parameters():
            if settings.zero_residuals and name.rpartition(".")[0].endswith(_RESIDUAL_ENDS):
                nn.init.zeros_(parameter)

    def rate_factor(self, parameter: str) -> float:
        return self.settings.readout_rate if parameter.startswith("readout.") else 1

    def prepare(self, examples: Examples, classes: Classes) -> None:
        self.targets.fit(classes.seen)
        if self.whitened:
            self.whitened.fit(self.targets(classes.seen))
        if self.centre:
            for centre, tokens in zip(self.centre, sample(examples, tokens=True).tokens, strict=True):
                centre.fit(standardize(tokens))  # type: ignore[operator]

    def shared_attributes(self) -> list[Tensor]:
        """Each granularity's `S`, (A, D). It does not depend on the image."""
        shared = self.learned_words if self.task.word_vectors is None else self.word_projection(self.word_vectors)
        return [shared := block(shared) for block in self.mixer]

    def adapt(self, tokens: Tensor, g: int) -> Tensor:
        """The multi-scale adaptor, for granularity `g`."""
        if self.centre:
            tokens = self.centre[g](standardize(tokens))
        grid, scale = self.task.taps[g].grid, self.scales[g]
        return enlarge(tokens, grid, self.upsample) if scale > 1 else halve(tokens, grid) if scale < 1 else tokens

    def attention(self, affinity: Tensor) -> Tensor:
        """Where the readout looks for each attribute, (…, A, N)."""
        return (self.settings.sharpness * affinity).softmax(-1)

    def forward(self, features: Features) -> Pass:
        granularities, predicted = [], []
        for g, shared in enumerate(self.shared_attributes()):
            tokens = self.adapt(features.tokens[g], g)
            granularities.append(result := self.dsvtm[g](shared, self.project[g](tokens)))
            read = (self.attention(result.affinity) * self.readout[g](tokens)).sum(-1) if self.readout else 0
            with full_precision(tokens):
                predicted.append(self.to_attributes(result.pooled.float()) + read)
        return Pass(granularities, torch.stack(predicted, 1))

    def scores(self, predicted: Tensor, attributes: Tensor) -> Tensor:
        """`s · cos(φ(f), a_c)`: (…, A) → (…, C)."""
        return self.settings.scale * cosine(predicted, self.targets(attributes))

    def fuse(self, predicted: Tensor, scores: Tensor) -> Tensor:
        """Eq. 16, (B, G, A) → (B, A). φ is linear, so `φ(Σ w_g f_g) = Σ w_g φ(f_g)`."""
        return (fusion_weights(scores, self.settings.amgf)[..., None] * predicted).sum(1)

    def losses(self, features: Features, labels: Tensor, classes: Classes) -> Losses:
        """Eq. 20. A term whose weight is zero is left out."""
        settings, (granularities, predicted) = self.settings, self(features)
        scores = self.scores(predicted, classes.seen)
        fused = self.fuse(predicted, scores)
        seen_scores = self.scores(fused, classes.seen)
        losses: Losses = {}
        if settings.lambda_cls:
            losses["cls"] = settings.lambda_cls * F.cross_entropy(seen_scores, labels)
        if settings.lambda_reg:
            losses["reg"] = settings.lambda_reg * regression_loss(predicted, self.targets(classes.seen)[labels, None])
        if settings.lambda_sem and settings.imse:
            peaks = torch.cat([granularity.peaks for granularity in granularities], 1).float()
            losses["sem"] = settings.lambda_sem * (peaks - classes.seen[labels, None]).square().mean((0, 2)).sum()
        if settings.lambda_kl and len(granularities) > 1:
            values, weights = scgl(scores, settings.scgl)
            losses["kl"] = WeightedMean(settings.lambda_kl * values, weights)
        if settings.lambda_deb:
            losses["deb"] = settings.lambda_deb * debias(
                seen_scores, self.scores(fused, classes.unseen), settings.debias
            )
        return losses

    def fit(self, examples: Examples, classes: Classes) -> None:
        if self.prototype:
            self.prototype.fit(examples, classes)

    def embed(self, features: Features) -> Tensor:
        predicted = self(features).predicted.flatten(1)
        with full_precision(predicted):
            return torch.cat([predicted, self.prototype.embed(features)], 1) if self.prototype else predicted

    def represent(self, known: Known) -> Tensor:
        return torch.cat([known.attributes, self.prototype.represent(known)], 1) if self.prototype else known.attributes

    def score(self, embedding: Tensor, rows: Tensor) -> Tensor:
        attributes, prototypes = rows[:, : self.task.attributes], rows[:, self.task.attributes :]
        size = len(self.dsvtm) * self.task.attributes
        predicted = embedding[:, :size].unflatten(1, (len(self.dsvtm), -1))
        fused = self.fuse(predicted, self.scores(predicted, attributes))
        cosines = (self.whitened or cosine)(fused, self.targets(attributes))
        if self.prototype:
            share = self.settings.prototype_share or SHARES[0]
            cosines = cosines.lerp(self.prototype.score(embedding[:, size:], prototypes), share)
        return self.settings.scale * cosines

    def scorings(self) -> list[dict[str, Any]]:
        return [{"prototype_share": share} for share in SHARES] if self.settings.prototype_share is None else [{}]

    def views(self, features: Features, attributes: Tensor) -> list[AttentionMaps]:
        granularities, predicted = self(features)
        scores = self.scores(predicted, attributes)
        certainty, weight = certainties(scores)[0], fusion_weights(scores, self.settings.amgf)[0]
        views = []
        for g, (granularity, tap, grid) in enumerate(zip(granularities, self.task.taps, self.grids, strict=True)):
            maps = granularity.affinity[0].float()
            if self.readout:
                readings = self.readout[g](self.adapt(features.tokens[g], g))[0]
                maps = support(self.attention(maps), readings, self.fuse(predicted, scores)[0])
            caption = f"Block {tap.block}, {grid[0]}×{grid[1]}: certainty {certainty[g]:.2f}, weight {weight[g]:.2f}"
            views.append(AttentionMaps(caption, maps.unflatten(1, grid)))
        return views
