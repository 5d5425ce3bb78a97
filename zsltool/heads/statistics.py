"""What the closed forms know of the training images: a few sums, whatever their number."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.config.recipe import Tap
from zsltool.heads.base import Examples

Vectors = Literal["class", "last", "ends"]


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


def distinct_vectors(taps: Sequence[Tap], choices: Sequence[Vectors]) -> list[Vectors]:
    """`choices` without those that repeat an earlier one, as all do with one block and no class token."""
    return list({tuple(_picks(taps, choice)): choice for choice in reversed(choices)}.values())[::-1]


class PooledVector(nn.Module):
    """Features → one vector, (B, size): the chosen pooled vectors, each centred and L2-normalised."""

    centre: Tensor

    def __init__(self, taps: Sequence[Tap], vectors: Vectors) -> None:
        super().__init__()
        self.picks = _picks(taps, vectors)
        self.widths = [taps[tap].width for tap, _ in self.picks]
        self.size = sum(self.widths)
        self.register_buffer("centre", torch.zeros(self.size))

    def _joined(self, features: Features) -> Tensor:
        return torch.cat([features.pooled[tap][:, row] for tap, row in self.picks], 1)

    def forward(self, features: Features) -> Tensor:
        parts = (self._joined(features) - self.centre).split(self.widths, 1)
        return torch.cat([F.normalize(part, dim=1) for part in parts], 1)

    def fit(self, examples: Examples, classes: int) -> "Moments":
        counts, sums = _class_sums(examples, self._joined, classes)
        self.centre = sums.sum(0) / counts.sum()
        return self.moments(examples, classes)

    def moments(self, examples: Examples, classes: int) -> "Moments":
        products = self.centre.new_zeros(self.size, self.size)

        def vector_and_products(features: Features) -> Tensor:
            vector = self(features)
            products.addmm_(vector.T, vector)
            return vector

        return Moments(*_class_sums(examples, vector_and_products, classes), products)


class Moments(NamedTuple):
    counts: Tensor
    """Images in each class, (C, 1)."""
    sums: Tensor
    """Each class's sum of vectors, (C, size)."""
    products: Tensor
    """`Σ x xᵀ` over all images."""


def _class_sums(examples: Examples, vector: Callable[[Features], Tensor], classes: int) -> tuple[Tensor, Tensor]:
    sums = None
    for features, labels in examples():
        rows = F.pad(vector(features), (1, 0), value=1)
        sums = (rows.new_zeros(classes, rows.shape[1]) if sums is None else sums).index_add_(0, labels, rows)
    assert sums is not None
    return sums[:, :1], sums[:, 1:]


def regularized(matrix: Tensor, share: float) -> Tensor:
    """`matrix` in units of its mean diagonal, plus `share` times the identity."""
    scaled = matrix / matrix.diagonal().mean().clamp_min(1e-6 / len(matrix))
    scaled.diagonal().add_(share)
    return scaled
