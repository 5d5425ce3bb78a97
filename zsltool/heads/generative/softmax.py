"""The linear softmax classifier in which every generative method ends."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

BATCH_SIZE = 256


def logits(points: Tensor, rows: Tensor) -> Tensor:
    """(N, E) against each class's weights and bias, (C, E + 1) → (N, C)."""
    return F.linear(points, rows[:, :-1], rows[:, -1])


def fit_softmax(
    points: Tensor,
    labels: Tensor,
    classes: int,
    epochs: int,
    rate: float,
    random: torch.Generator,
    rival: Tensor | None = None,
) -> Tensor:
    """Rows for `logits`, by Adam on the cross-entropy. The few `epochs` are all that regularises them.

    `rival` gives each point a fixed logit for one more class, whose label is `classes`.
    """
    rows = points.new_zeros(classes, points.shape[1] + 1)
    rival = points.new_full(labels.shape, -math.inf) if rival is None else rival
    optimizer = torch.optim.Adam([rows], rate, betas=(0.5, 0.999), fused=True)
    for _ in range(epochs):
        order = torch.randperm(len(points), generator=random).to(points.device)
        for batch in order.tensor_split(math.ceil(len(points) / BATCH_SIZE)):
            inputs = F.pad(points[batch], (0, 1), value=1)
            probabilities = torch.cat([inputs @ rows.T, rival[batch, None]], 1).softmax(1)
            errors = probabilities - F.one_hot(labels[batch], classes + 1)
            rows.grad = errors[:, :classes].T @ inputs / len(batch)
            optimizer.step()
    return rows.detach()
