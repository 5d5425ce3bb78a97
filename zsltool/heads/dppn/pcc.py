"""PCC, progressive category classification: one step updates the seen classes' prototypes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zsltool.heads.layers import TwoLayers


class PCC(nn.Module):
    def __init__(self, classes: int, size: int, attributes: int, gate: bool) -> None:
        super().__init__()
        self.gate = TwoLayers(size, attributes, size, F.relu) if gate else None
        self.update = TwoLayers(size, size, size, F.relu) if gate else None
        self.offset = nn.Parameter(torch.empty(classes, size).uniform_(-(size**-0.5), size**-0.5))
        self.logit_bias = nn.Parameter(torch.zeros(classes))

    def forward(self, prototypes: Tensor, representation: Tensor) -> tuple[Tensor, Tensor]:
        """`Cᵏ⁻¹` (C, N_v) and `f` (B, N_v) → `Cᵏ` and the logits (B, C)."""
        if self.gate is not None and self.update is not None:
            prototypes = self.update(prototypes) * self.gate(prototypes).sigmoid()
        prototypes = self.offset + prototypes
        return prototypes, F.linear(representation, prototypes, self.logit_bias).float()
