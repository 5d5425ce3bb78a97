"""A departure from both papers: each attribute is read from the tokens that it attends to.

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


def support(attention: Tensor, readings: Tensor, predicted: Tensor) -> Tensor:
    """Attention (A, N), weighted by how much each token speaks for what was predicted (A).

    Attention alone also rests on evidence to the contrary, which would show red on a blue patch.
    """
    return attention * (readings * predicted.sign()[:, None]).relu()
