"""Small pieces that several heads share."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def full_precision(like: Tensor) -> AbstractContextManager[None]:
    """Leave autocast: scores and losses are always float32."""
    return torch.autocast(like.device.type, enabled=False)


def cosine(vectors: Tensor, classes: Tensor) -> Tensor:
    """(…, E) against (C, E) → (…, C), in float32."""
    with full_precision(vectors):
        return F.normalize(vectors.float(), dim=-1) @ F.normalize(classes.float(), dim=-1).T


class TwoLayers(nn.Module):
    """`fc2(activation(fc1(x)))` over the last axis."""

    def __init__(
        self, inputs: int, hidden: int, outputs: int, activation: Callable[[Tensor], Tensor] = F.gelu
    ) -> None:
        super().__init__()
        self.fc1 = nn.Linear(inputs, hidden)
        self.fc2 = nn.Linear(hidden, outputs)
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(self.activation(self.fc1(x)))
