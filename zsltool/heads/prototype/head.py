"""The closed form: a class is what is known of it, be that a description, photographs or both.

Shapes: B images, C classes, A attributes, D values in an embedding. docs/learning.md derives the scores.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.heads.base import Classes, Examples, Head, Known, Photographs, Task
from zsltool.heads.layers import Stored
from zsltool.heads.prototype.handicaps import Typical, handicapped
from zsltool.heads.prototype.regression import Regression, regress, spaced
from zsltool.heads.prototype.settings import PrototypeSettings
from zsltool.heads.prototype.space import distrusting, whitening, within_class_scatters
from zsltool.heads.statistics import PooledVector

FAINT = 1e-3
"""Less than this much of a photograph counts as none. Unlabelled photographs are shared out among classes."""
_NEVER = 2
"""The handicap of a class of which nothing is known, as when corrections have taken all its photographs."""


class Prototype(Head):
    """The embedding is a linear map of the pooled vectors, so a class's photographs add up to a count and a sum."""

    Settings = PrototypeSettings
    settings: PrototypeSettings
    reads_tokens = False

    def __init__(self, settings: PrototypeSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.vector = PooledVector(task.taps, settings.vectors)
        self.size = size = self.vector.size
        self.offset: Tensor = nn.Buffer(torch.zeros(size))
        self.projection: Tensor = nn.Buffer(torch.zeros(size, size))
        self.photographs = Stored(Photographs(torch.zeros(0), torch.zeros(0, size)))
        self.regression = Stored(Regression.of_nothing(task.attributes, size))
        self.typical = Stored(Typical(*(torch.ones(()) for _ in Typical._fields)))

    @property
    def has_photographs(self) -> bool:
        """False before `fit`, and in a run of format 1, which kept only its regression."""
        return bool(len(self.photographs.counts))

    def embed(self, features: Features) -> Tensor:
        return (self.vector(features) - self.offset) @ self.projection

    def score(self, embedding: Tensor, rows: Tensor) -> Tensor:
        return F.normalize(embedding, dim=1) @ rows[:, :-1].T - rows[:, -1]

    def familiarity(self, embedding: Tensor, rows: Tensor) -> Tensor:
        """How much each image looks like the class in its own row. It is about 0 for features drawn at random.

        It is the score, plus how much nearer to the prototype's direction the image is than random features are.
        """
        parts = zip(self.projection.split(self.vector.widths), self.vector.widths, strict=True)
        random_distance = sum(part.square().sum() / width for part, width in parts)
        along = (embedding * F.normalize(rows[:, :-1], dim=1)).sum(1).clamp_min(0)
        scores = (F.normalize(embedding, dim=1) * rows[:, :-1]).sum(1) - rows[:, -1]
        return scores + 1 - (embedding.square().sum(1) - along.square()) / random_distance

    def represent(self, known: Known) -> Tensor:
        """Each class's prototype, then its handicap, (C, D + 1)."""
        attributes, typical = known.attributes.cpu(), self.typical.on_cpu()
        counts, sums = self.photographs_of(known)
        means, described = sums / counts.clamp_min(FAINT)[:, None], attributes.any(1)
        fitted = described & (counts >= FAINT)
        regression = self.regression.on_cpu()
        if known.added:
            regression = regress(attributes[fitted], means[fitted], counts[fitted], self.settings)

        expected = regression.predict(attributes)
        if self.has_photographs:
            expected[fitted] = means[fitted] - regression.left_out_errors(expected[fitted], means[fitted])
            expected[~described] = 0
        # A Gaussian prior around what the description says, and n photographs, give this mean and variance.
        variance = torch.where(described, typical.error, typical.signal)
        gain = counts * variance / (counts * variance + typical.noise)
        prototypes = expected.lerp(means, gain[:, None])
        rows = handicapped(prototypes, variance * (1 - gain), counts, typical)
        if self.has_photographs:
            rows[~described & (counts < 1), -1] = _NEVER
        return rows.to(known.attributes.device)

    def photographs_of(self, known: Known) -> Photographs:
        """Those that it was trained on and those added since, for each of the classes."""
        counts, sums = torch.zeros(len(known.seen)), torch.zeros(len(known.seen), self.size)
        if self.has_photographs:
            counts[known.seen], sums[known.seen] = self.photographs.on_cpu()
        return (
            Photographs(counts + known.added.counts, sums + known.added.sums)
            if known.added
            else Photographs(counts, sums)
        )

    def fit(self, examples: Examples, classes: Classes) -> None:
        self.vector.fit_centre(examples)
        self.solve(examples, classes.seen)

    def solve(self, examples: Examples, attributes: Tensor) -> None:
        """From one pass over the examples. The linear algebra runs on the CPU, since Apple's GPU lacks most of it."""
        settings, widths, device = self.settings, self.vector.widths, self.offset.device
        moments = self.vector.moments(examples, len(attributes), widths)
        attributes, counts = attributes.cpu(), moments.counts
        scatters = within_class_scatters(moments, widths)
        weights = [1 if is_main else settings.side_weight for is_main in self.vector.is_main]
        blocks = [
            weight * whitening(scatter / counts.sum(), products / counts.sum(), settings.shrink)
            for weight, scatter, products in zip(weights, scatters, moments.products, strict=True)
        ]
        projection = torch.block_diag(*blocks)
        means = moments.sums / counts[:, None]
        offset = means.mean(0)
        whitened = (means - offset) @ projection

        described = attributes.any(1)
        regression = regress(attributes[described], whitened[described], counts[described], settings)
        errors = regression.left_out_errors(regression.predict(attributes[described]), whitened[described])
        # The regression is linear in the means, so it need not be solved again in the final space.
        distrust = distrusting(spaced(errors), settings.distrust)
        projection, means, errors, dual = (distrust(rows) for rows in (projection, whitened, errors, regression.dual))

        scatter = (projection * (torch.block_diag(*scatters) @ projection)).sum()
        typical = Typical.of(means, counts, scatter, errors, described)
        self.offset, self.projection = offset.to(device), projection.to(device)
        self.photographs = Stored(Photographs(counts, means * counts[:, None])).to(device)
        self.regression = Stored(regression._replace(dual=dual)).to(device)
        self.typical = Stored(typical).to(device)
