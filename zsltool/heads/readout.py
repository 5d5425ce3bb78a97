"""A departure from both papers, made by their hybrids: each attribute is read from the tokens that it attends to.

A deep, narrow head learns to recognise a seen class and recite its attributes. This path is linear in the
backbone's own tokens, so it cannot, and what it learns carries over to unseen classes.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Readout(nn.Module):
    def __init__(self, attributes: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(attributes, width))
        self.bias = nn.Parameter(torch.zeros(attributes))

    def forward(self, tokens: Tensor) -> Tensor:
        """What each token says of each attribute, (B, N, D) → (B, A, N). A head weights it by its attention."""
        return F.linear(tokens, self.weight, self.bias).mT.contiguous()
