"""`psvma-hybrid`, the default: PSVMA+'s modules and a linear readout, blended with the closed form.

Shapes: B images, G granularities, N tokens, A attributes, K queries, D channels, C classes.
"""

from dataclasses import replace
from fractions import Fraction
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.heads.base import Classes, Examples, Known, Losses, Task
from zsltool.heads.directions import Directions, PrincipalTargets
from zsltool.heads.layers import AttributeTargets, cosine, full_precision, regression_loss, sample, standardize
from zsltool.heads.prototype import Prototype, PrototypeSettings
from zsltool.heads.psvma.adaptor import pool, pooling, scaled
from zsltool.heads.psvma.blend import KINDS, blend, kinds
from zsltool.heads.psvma.head import PSVMA, Pass
from zsltool.heads.psvma.settings import ModuleSettings
from zsltool.heads.psvma.whitening import WhitenedCosine
from zsltool.heads.readout import Readout

SHARES = (1.0, 0.9, 0.8, 0.7)
"""What validation chooses `prototype_share` among. The first is used unless another is clearly better."""
RATES = {"readout": 5, "attribute_keys": 10}
"""The learning rates of the readout's weights, as multiples of `lr`."""
WIDE_TABLE_DIRECTIONS = 64


class HybridSettings(ModuleSettings, PrototypeSettings):
    lambda_kl: NonNegativeFloat = 0.1
    """The weight of SCGL's `L_KL`, beside a squared error on the attributes of weight 1. 0 switches SCGL off."""
    side: PositiveInt | None = 8
    """Departure: average neighbouring tokens, until no side of their grid is longer than this. None: keep all."""
    queries: PositiveInt | None = 16
    """Departure: the DSVTMs work on this many principal directions of the class table. None: on each attribute."""
    most_attributes: PositiveInt | None = 400
    """Departure: of a wider table, the head predicts only 64 principal directions. None: no limit."""
    readout: bool = True
    """Departure: add to `φ(f)` a linear reading, for each attribute, of the tokens that it attends to."""
    sharpness: NonNegativeFloat = 1
    """The weight of IMSE's affinity in the readout's attention, beside each attribute's own linear key."""
    whiten: bool = True
    """Departure: the head's cosine is taken after whitening by the seen classes' attributes."""
    prototype_share: Annotated[float, Field(ge=0, le=1)] | None = None
    """Departure: the share of the score that comes from the closed form, `prototype`. None: chosen on validation."""
    reorder: bool = True
    """Departure: the closed form alone decides between seen and unseen classes, and the blend orders each group."""


class PSVMAHybrid(PSVMA):
    """The embedding is each granularity's predicted attributes, then the closed form's own embedding.

    Where the table is wider than `most_attributes`, read "principal directions" for "attributes".
    """

    Settings = HybridSettings
    settings: HybridSettings
    training_defaults: ClassVar = {"passes": 2, "min_steps": 80}

    def __init__(self, settings: HybridSettings, task: Task) -> None:
        is_wide = task.attributes > (settings.most_attributes or task.attributes)
        outputs = min(WIDE_TABLE_DIRECTIONS, task.attributes) if is_wide else task.attributes
        queries = min(settings.queries or outputs, outputs)
        windows = [pooling(tap.grid, settings.side) for tap in task.taps]
        pooled = tuple(
            tap.model_copy(update={"grid": scaled(tap.grid, Fraction(1, window))})
            for tap, window in zip(task.taps, windows, strict=True)
        )
        groups = task.groups if queries == task.attributes else 1
        # PSVMA+'s modules are built for the smaller task that they are given.
        super().__init__(settings, replace(task, taps=pooled, attributes=queries, groups=groups))
        self.task, self.windows, self.outputs = task, windows, outputs

        self.targets = AttributeTargets(task.attributes, settings.centre_attributes)
        if is_wide:
            self.targets = PrincipalTargets(task.attributes, settings.centre_attributes, outputs)
        self.queries = Directions(queries, outputs) if queries < outputs else None
        read = task.taps if settings.readout else ()
        self.readout = nn.ModuleList(Readout(outputs, tap.width) for tap in read)
        self.attribute_keys = nn.ParameterList(torch.zeros(outputs, tap.width) for tap in read)
        self.whitened = WhitenedCosine(task.seen_classes, outputs) if settings.whiten else None
        self.prototype = Prototype(settings, task) if settings.prototype_share != 0 else None

    def rate_factor(self, parameter: str) -> float:
        return RATES.get(parameter.partition(".")[0], 1)

    def prepare(self, examples: Examples, classes: Classes) -> None:
        self.targets.fit(classes.seen)
        if self.centre:
            for centre, tokens in zip(self.centre, self.inputs(sample(examples, tokens=True)), strict=True):
                centre.fit(standardize(tokens))
        for module in (self.queries, self.whitened):
            if module:
                module.fit(self.targets(classes.seen))

    def inputs(self, features: Features) -> list[Tensor]:
        taps = zip(features.tokens, self.task.taps, self.windows, strict=True)
        return [pool(tokens, tap.grid, window) for tokens, tap, window in taps]

    def words(self) -> Tensor:
        words = super().words()
        if self.task.word_vectors is not None:
            if isinstance(self.targets, PrincipalTargets):
                words = self.targets.directions.rows @ words
            if self.queries:
                words = self.queries.rows @ words
        return words

    def forward(self, features: Features) -> Pass:
        """With the readout, a map holds each token's term in the sum that is read of the attribute."""
        adapted = self.adapt(features)
        granularities, predicted, maps = self.mutual_adaption(adapted)
        if self.queries:
            maps = [self.queries.shares() @ affinity for affinity in maps]
            with full_precision(predicted):
                predicted = predicted @ self.queries.rows
        for g, (readout, keys) in enumerate(zip(self.readout, self.attribute_keys, strict=True)):
            logits = (adapted[g] @ keys.T).mT.contiguous().add_(maps[g], alpha=self.settings.sharpness)
            maps[g] = logits.softmax(-1) * readout(adapted[g])
        if self.readout:
            predicted = predicted + torch.stack([terms.sum(-1) for terms in maps], 1)
        return Pass(granularities, predicted, maps)

    def losses(self, features: Features, labels: Tensor, classes: Classes) -> Losses:
        """A squared error stands for `L_cls` and `L_sem`, which teach a head to recite each seen class's row."""
        predicted = self(features).predicted
        errors = regression_loss(predicted, self.targets(classes.seen)[labels, None])
        return {"reg": errors} | self.cross_granularity_loss(predicted, classes)

    def fit(self, examples: Examples, classes: Classes) -> None:
        if self.prototype:
            self.prototype.fit(examples, classes)

    def embed(self, features: Features) -> Tensor:
        predicted = super().embed(features)
        with full_precision(predicted):
            return torch.cat([predicted, self.prototype.embed(features)], 1) if self.prototype else predicted

    def represent(self, known: Known) -> Tensor:
        """Each class's attributes, its kind, then the closed form's row."""
        if not self.prototype:
            return known.attributes
        return torch.cat([known.attributes, kinds(known), self.prototype.represent(known)], 1)

    def head_cosines(self, embedding: Tensor, attributes: Tensor) -> Tensor:
        """The head's own part of the score, (B, C)."""
        predicted = embedding[:, : len(self.dsvtm) * self.outputs].unflatten(1, (len(self.dsvtm), -1))
        return (self.whitened or cosine)(self.fuse(predicted, attributes), self.targets(attributes))

    def score(self, embedding: Tensor, rows: Tensor) -> Tensor:
        settings, count = self.settings, self.task.attributes
        scores = self.head_cosines(embedding, rows[:, :count])
        if self.prototype:
            closed = self.prototype.score(embedding[:, -self.prototype.size :], rows[:, count + KINDS :])
            share = settings.prototype_share or SHARES[0]
            scores = blend(closed, scores, rows[:, count : count + KINDS] > 0, share, settings.reorder)
        return settings.scale * scores

    def scorings(self) -> list[dict[str, Any]]:
        return [{"prototype_share": share} for share in SHARES] if self.settings.prototype_share is None else [{}]

    def attribute_maps(self, result: Pass, attributes: Tensor) -> list[Tensor]:
        maps = super().attribute_maps(result, attributes)
        fused = self.fuse(result.predicted, attributes)[0]
        if isinstance(self.targets, PrincipalTargets):
            rows = self.targets.directions.rows
            maps, fused = [rows.T @ each for each in maps], fused @ rows
        # Attention also rests on evidence against what was predicted, which would show red on a blue patch.
        return [(terms * fused.sign()[:, None]).relu() for terms in maps] if self.readout else maps
