"""AMGF, adaptive multi-granularity fusion (Eq. 15–17)."""

import torch
from torch import Tensor


def certainties(scores: Tensor) -> Tensor:
    """`C_g`: each granularity's scores of the candidate classes, (B, G, C) → (B, G)."""
    return scores.softmax(-1).max(-1).values


def fusion_weights(scores: Tensor, adaptive: bool) -> Tensor:
    """`w_g`, (B, G). Without AMGF they are equal."""
    certainty = certainties(scores) if adaptive else torch.ones_like(scores[..., 0])
    return certainty / certainty.sum(1, keepdim=True)
