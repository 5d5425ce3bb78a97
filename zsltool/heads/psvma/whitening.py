"""A departure from the paper: predicted and true attributes are compared after whitening.

Seen classes vary along a few directions, in which attributes come in familiar bundles. An unseen class
stands out by a new combination, which lies across them. Whitening gives that its due weight.
"""

import torch
from torch import Tensor, nn

from zsltool.heads.layers import cosine

SHRINK = 0.5
"""Added to the covariance, in units of its mean variance."""


class WhitenedCosine(nn.Module):
    directions: Tensor
    damping: Tensor

    def __init__(self, seen_classes: int, attributes: int) -> None:
        super().__init__()
        rank = min(seen_classes, attributes)
        self.directions, self.damping = nn.Buffer(torch.zeros(rank, attributes)), nn.Buffer(torch.zeros(rank))

    def fit(self, seen: Tensor) -> None:
        """From the seen classes' centred attributes, (C, A)."""
        _, values, directions = torch.linalg.svd(seen.cpu(), full_matrices=False)
        variances = values.square() / seen.square().sum(0).mean().cpu().clamp_min(1e-12)
        self.directions.copy_(directions)
        self.damping.copy_(1 - (1 + variances / SHRINK).rsqrt())

    def _whiten(self, vectors: Tensor) -> Tensor:
        return vectors - (vectors @ self.directions.T * self.damping) @ self.directions

    def forward(self, predicted: Tensor, targets: Tensor) -> Tensor:
        """(B, A) against (C, A) → (B, C)."""
        return cosine(self._whiten(predicted), self._whiten(targets))
