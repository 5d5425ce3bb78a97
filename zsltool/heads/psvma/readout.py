"""A departure from the paper: each attribute is read from the tokens that it attends to.

`φ(f)` sees only the mean of a narrow token map. This path is linear in the backbone's own tokens, so it
cannot recognise a seen class and recite its attributes, and what it learns carries over to unseen ones.
"""

import torch
from torch import Tensor, nn


class Readout(nn.Module):
    def __init__(self, attributes: int, width: int, sharpness: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(attributes, width))
        self.bias = nn.Parameter(torch.zeros(attributes))
        self.sharpness = sharpness

    def attention(self, affinity: Tensor) -> Tensor:
        return (self.sharpness * affinity).softmax(-1)

    def forward(self, tokens: Tensor, affinity: Tensor) -> Tensor:
        """Tokens (B, N, D) and the affinity (B, A, N) → (B, A)."""
        return (self.attention(affinity) * (tokens @ self.weight.T).mT).sum(-1) + self.bias
