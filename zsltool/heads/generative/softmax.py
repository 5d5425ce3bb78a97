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
    points: Tensor, labels: Tensor, classes: int, epochs: int, rate: float, random: torch.Generator
) -> Tensor:
    """Rows for `logits`, by Adam on the cross-entropy. The few `epochs` are all that regularises them."""
    points = F.pad(points, (0, 1), value=1)
    rows = points.new_zeros(classes, points.shape[1])
    optimizer = torch.optim.Adam([rows], rate, betas=(0.5, 0.999), fused=True)
    for _ in range(epochs):
        order = torch.randperm(len(points), generator=random).to(points.device)
        for batch in order.tensor_split(math.ceil(len(points) / BATCH_SIZE)):
            inputs = points.index_select(0, batch)
            errors = (inputs @ rows.T).softmax(1) - F.one_hot(labels[batch], classes)
            rows.grad = errors.T @ inputs / len(batch)
            optimizer.step()
    return rows.detach()
