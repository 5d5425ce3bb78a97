"""What the closed forms know of the training images: a few sums, whatever their number."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.config.recipe import Tap
from zsltool.config.settings import Settings
from zsltool.heads.base import Examples

Vectors = Literal["class", "last", "ends", "mixed"]


class VectorSettings(Settings):
    vectors: Vectors = "class"
    """The pooled vectors to read. class: each block's class token (or mean, if it has none). last: the last
    block's. ends: all vectors of the first and last blocks. mixed: `class`, and all vectors of the last block."""


def _picks(taps: Sequence[Tap], vectors: Vectors) -> list[tuple[int, int]]:
    """Each chosen vector's tap, and its row among that tap's pooled vectors."""
    last = len(taps) - 1
    match vectors:
        case "class":
            return [(tap, 0) for tap in range(len(taps))]
        case "last":
            return [(last, 0)]
        case "ends":
            return [(tap, row) for tap in sorted({0, last}) for row in range(taps[tap].pooled)]
        case "mixed":
            return [(tap, 0) for tap in range(last)] + [(last, row) for row in range(taps[last].pooled)]


class PooledVector(nn.Module):
    """Features → one vector, (B, size): the chosen pooled vectors, each centred and L2-normalised."""

    centre: Tensor

    def __init__(self, taps: Sequence[Tap], vectors: Vectors) -> None:
        super().__init__()
        self.picks = _picks(taps, vectors)
        self.widths = [taps[tap].width for tap, _ in self.picks]
        self.is_main = [pick == (len(taps) - 1, 0) for pick in self.picks]
        self.size = sum(self.widths)
        self.register_buffer("centre", torch.zeros(self.size))

    def _joined(self, features: Features) -> Tensor:
        return torch.cat([features.pooled[tap][:, row] for tap, row in self.picks], 1)

    def forward(self, features: Features) -> Tensor:
        parts = (self._joined(features) - self.centre).split(self.widths, 1)
        return torch.cat([F.normalize(part, dim=1) for part in parts], 1)

    def fit_centre(self, examples: Examples) -> None:
        total, count = torch.zeros(self.size, dtype=torch.float64), 0
        for features, labels in examples():
            total, count = total + self._joined(features).sum(0).cpu(), count + len(labels)
        self.centre = (total / count).float().to(self.centre.device)

    def moments(self, examples: Examples, classes: int, widths: Sequence[int]) -> "Moments":
        """`widths` cuts the vector into the parts whose products are wanted."""
        counts, sums = torch.zeros(classes), torch.zeros(classes, self.size)
        products = [self.centre.new_zeros(width, width) for width in widths]
        for features, labels in examples():
            vectors, labels = self(features), labels.cpu()
            for product, part in zip(products, vectors.split(list(widths), 1), strict=True):
                product.addmm_(part.T, part)
            # On a GPU, `index_add_` adds in no fixed order, so two runs would differ.
            counts.index_add_(0, labels, torch.ones(len(labels)))
            sums.index_add_(0, labels, vectors.cpu())
        return Moments(counts, sums, [product.cpu() for product in products])


class Moments(NamedTuple):
    """They are on the CPU."""

    counts: Tensor
    """Images in each class, (C,)."""
    sums: Tensor
    """Each class's sum of vectors, (C, size)."""
    products: list[Tensor]
    """`Σ x xᵀ` over all images, for each part of the vector."""


def regularized(matrix: Tensor, share: float) -> Tensor:
    """`matrix` in units of its mean diagonal, plus `share` times the identity."""
    scaled = matrix / matrix.diagonal().mean().clamp_min(1e-6 / len(matrix))
    scaled.diagonal().add_(share)
    return scaled
