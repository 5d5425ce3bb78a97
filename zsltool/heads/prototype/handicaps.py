"""A well-known prototype lies closer to every photograph near it, its own or not. Handicaps make up for that.

The constants were chosen on the validation classes of four data sets. docs/learning.md says what each is worth.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from zsltool.heads.prototype.regression import CLASSES_AT_ONCE, spaced

STEEPER = 0.25
"""The cosine with a fully known prototype counts this much more."""
HANDICAP = 0.1
"""What a fully known class's score loses at a typical photograph of its own."""
NEIGHBOURS, CROWDING = 3, 0.12
"""A table-only class loses CROWDING times its mean cosine with this many of the nearest photographed classes."""
LOOK_ALIKE_POWER = 5
"""How sharply a table-only class counts as a copy of a photographed one, as their prototypes come together."""
CERTAINTY_POWER = 1.5
"""Above 1, a class with few photographs is handicapped too little rather than too much: they must not harm it."""
SAME_COSINE, TIE_BREAK = 0.999, 1e-3
"""A table-only class this close to a photographed one loses to it, by at least this much."""


class Typical(NamedTuple):
    """What the training classes are like. The first three are squared lengths in the embedding's space."""

    signal: Tensor
    """Of a class's true mean."""
    noise: Tensor
    """From there to one of its photographs."""
    error: Tensor
    """From there to the mean that its description predicts."""
    nearest: Tensor
    """The cosine of such a predicted mean with the nearest other class."""
    crowding: Tensor
    """Its mean cosine with the nearest few."""

    @classmethod
    def of(cls, means: Tensor, counts: Tensor, scatter: Tensor, errors: Tensor, described: Tensor) -> "Typical":
        """`scatter` sums the photographs' squared distances from their means. Described classes have `errors`."""
        length = means.square().sum(1).mean().clamp_min(1e-12)
        # One imagined photograph gives an answer where every class has a single real one.
        noise = (scatter + length / 2) / (counts.sum() - len(counts) + 1)
        blur = noise * counts.reciprocal().mean()
        signal = (length - blur).clamp_min(length / 10)
        error = (errors.square().sum(1).mean() - blur).nan_to_num(torch.inf).clamp(signal / 10, signal)

        rows = spaced(described.nonzero()[:, 0])
        cosines = F.normalize(means[rows] - spaced(errors), dim=1) @ F.normalize(means, dim=1).T
        cosines[torch.arange(len(rows)), rows] = 0
        near = cosines.topk(min(NEIGHBOURS, len(means))).values
        return cls(signal, noise, error, near[:, 0].median().nan_to_num().clamp_max(0.95), near.mean().nan_to_num())

    @property
    def own_cosine(self) -> Tensor:
        """Of a photograph with its class's true mean."""
        return (self.signal / (self.signal + self.noise)).sqrt()


def certainties(variances: Tensor, typical: Typical) -> Tensor:
    """0 for a prototype as uncertain as a description leaves it, and 1 for a true mean."""

    def cosine_with_truth(variance: Tensor) -> Tensor:
        return (1 - variance / typical.signal).clamp_min(0).sqrt()

    described = cosine_with_truth(typical.error)
    return ((cosine_with_truth(variances) - described) / (1 - described)).clamp_min(0) ** CERTAINTY_POWER


def handicapped(prototypes: Tensor, variances: Tensor, counts: Tensor, typical: Typical) -> Tensor:
    """Rows `[p, h]`, so that a photograph's score is `p · x / |x| − h`."""
    prototypes, certainty = F.normalize(prototypes, dim=1), certainties(variances, typical)
    crowding, photographed = torch.zeros(len(counts)), counts >= 1
    if photographed.any():
        others, their_certainty = prototypes[photographed].T, certainty[photographed]
        for rows in (~photographed).nonzero()[:, 0].split(CLASSES_AT_ONCE):
            near, which = (prototypes[rows] @ others).topk(min(NEIGHBOURS, others.shape[1]))
            crowding[rows] = CROWDING * (near.mean(1) - typical.crowding)
            # Without the same handicap, the copy of a photographed class would win all of that class's photographs.
            closeness = (near[:, 0] - typical.nearest) / (1 - typical.nearest)
            copied = closeness.clamp(0, 1) ** LOOK_ALIKE_POWER * their_certainty[which[:, 0]]
            certainty[rows] = certainty[rows].maximum(copied)
            # Very few seen classes leave nothing to tell the two apart by, and the photographs then decide.
            crowding[rows] = torch.where(near[:, 0] > SAME_COSINE, crowding[rows].clamp_min(TIE_BREAK), crowding[rows])
    handicaps = certainty * (HANDICAP + STEEPER * typical.own_cosine) + crowding
    return torch.cat([prototypes * (1 + STEEPER * certainty[:, None]), handicaps[:, None]], 1)
