"""PAL, progressive attribute localization: one step adapts the attribute prototypes to an image."""

import torch.nn.functional as F
from torch import Tensor, nn

from zsltool.heads.dppn.settings import DPPNSettings
from zsltool.heads.layers import TwoLayers


class PAL(nn.Module):
    def __init__(self, settings: DPPNSettings, attributes: int) -> None:
        super().__init__()
        self.settings = settings
        width, values = settings.width, settings.values_per_attribute
        self.attention = nn.MultiheadAttention(width, settings.heads, settings.attention_dropout)
        self.refine = TwoLayers(width, width, width, F.relu) if settings.refine else None
        self.shrink: nn.Module = nn.Linear(
            width, values if settings.aggregate == "concatenate" else attributes * values
        )
        self.activation: nn.Module = nn.LeakyReLU()

    def _attend(self, prototypes: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """`self.attention`, written out so that `P⁰`, which has no batch axis, is projected only once."""
        layer = self.attention
        query, key, value = (
            F.linear(x, weight, bias).unflatten(-1, (layer.num_heads, -1)).transpose(-2, -3)
            for x, weight, bias in zip(
                (prototypes, tokens, tokens), layer.in_proj_weight.chunk(3), layer.in_proj_bias.chunk(3), strict=True
            )
        )
        weights = ((query * layer.head_dim**-0.5) @ key.mT).softmax(-1)
        mixed = F.dropout(weights, layer.dropout, self.training) @ value
        return layer.out_proj(mixed.transpose(1, 2).flatten(2)), weights

    def forward(self, prototypes: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`Pᵏ⁻¹` (…, A, D) and `X` (B, N, D) → `Pᵏ` (B, A, D), `fᵏ` (B, N_v) and the attention (B, heads, A, N)."""
        prototypes, weights = self._attend(prototypes, tokens)
        if self.refine is not None:
            prototypes = prototypes + self.refine(prototypes)
        match self.settings.aggregate:
            case "concatenate":
                values = self.shrink(prototypes).flatten(1)
            case "sum":
                values = self.shrink(prototypes.sum(1))
            case "max":
                values = self.shrink(prototypes.max(1).values)
        return prototypes, self.activation(values), weights
