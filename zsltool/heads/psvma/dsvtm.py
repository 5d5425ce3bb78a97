"""DSVTM, the dual semantic-visual transformer module: IMSE adapts the attributes, SMID the tokens.

Shapes: B images, N tokens, A attributes, D channels.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zsltool.heads.layers import TwoLayers, standardize
from zsltool.heads.psvma.attention import Attention

IMSE_PASSES = 2


class MLP(TwoLayers):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__(width, hidden, width)
        self.norm = nn.LayerNorm(width)
        nn.init.xavier_uniform_(self.fc1.weight)
        nn.init.xavier_uniform_(self.fc2.weight)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(self.norm(x))


class IMSE(nn.Module):
    """Instance-motivated semantic encoder (Eq. 1–5): shared attributes `S` → this image's `Ŝ`."""

    def __init__(self, attributes: int, groups: int, width: int) -> None:
        super().__init__()
        self.attention = Attention(width)
        self.gate = TwoLayers(attributes, max(attributes // groups, 1), attributes)
        self.mlp = MLP(width, width)

    def forward(self, shared: Tensor, tokens: Tensor) -> tuple[Tensor, list[Tensor]]:
        """`S` (A, D) and standardized tokens (B, N, D) → `Ŝ` (B, A, D) and each pass's affinity (B, A, N)."""
        attend = self.attention.over(tokens, len(shared), IMSE_PASSES)
        adapted, affinities = None, []
        for _ in range(IMSE_PASSES):
            # The first pass's queries have no batch axis: they are projected once for all images.
            queries = shared if adapted is None else shared + adapted
            attended, affinity = attend(standardize(queries))
            attended = queries + attended
            gated = attended * (1 + self.gate(attended.max(-1).values).sigmoid()[..., None])
            adapted = self.mlp(gated) + gated + attended
            affinities.append(affinity)
        assert adapted is not None
        return adapted, affinities


class PatchMix(nn.Module):
    """Three layers over the token axis, (B, N, D) → (B, N, D)."""

    def __init__(self, tokens: int, hidden: int, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(tokens, hidden)
        self.select = nn.Linear(hidden, hidden)
        self.narrow = nn.Linear(hidden, tokens)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.narrow(F.gelu(self.select(F.gelu(self.expand(self.norm(tokens).mT.contiguous()))))).mT


class SMID(nn.Module):
    """Semantic-motivated instance decoder (Eq. 6–10): tokens `F` → the mean of `F̂` over tokens."""

    def __init__(self, tokens: int, hidden: int, width: int) -> None:
        super().__init__()
        self.attention = Attention(width)
        self.patch_mix = PatchMix(tokens, hidden, width)
        self.mlp = MLP(width, 4 * width)

    def forward(self, tokens: Tensor, standardized: Tensor, adapted: Tensor) -> tuple[Tensor, Tensor]:
        """`F` twice (B, N, D) and `Ŝ` (B, A, D) → `f` (B, D) and the affinity (B, N, A)."""
        attended, affinity = self.attention.over(standardize(adapted), tokens.shape[1])(standardized)
        tokens = tokens + attended
        tokens = tokens + self.patch_mix(tokens)
        # Only the mean over tokens is used, and a linear layer commutes with it.
        # A sum's backward pass, unlike a mean's, divides no large tensor.
        hidden, count = F.gelu(self.mlp.fc1(self.mlp.norm(tokens))).sum(1), tokens.shape[1]
        return tokens.sum(1) / count + self.mlp.fc2(hidden / count), affinity


class Granularity(NamedTuple):
    """What one DSVTM computes."""

    pooled: Tensor
    """`f_g`, (B, D)."""
    adapted: Tensor
    """`Ŝ`, (B, A, D)."""
    peaks: Tensor
    """Each IMSE pass's affinity peak, (B, passes, A). No passes without IMSE."""
    affinity: Tensor
    """The last affinity between attributes and tokens, (B, A, N)."""


class DSVTM(nn.Module):
    def __init__(self, attributes: int, groups: int, tokens: int, hidden: int, width: int, imse: bool) -> None:
        super().__init__()
        self.imse = IMSE(attributes, groups, width) if imse else None
        self.smid = SMID(tokens, hidden, width)

    def forward(self, shared: Tensor, tokens: Tensor) -> Granularity:
        """`S` (A, D) and `F` (B, N, D)."""
        # The five norms that read F differ only in scale and bias, so F is normalised once.
        standardized = standardize(tokens)
        if self.imse is None:
            adapted = shared.expand(len(tokens), -1, -1)
            pooled, affinity = self.smid(tokens, standardized, adapted)
            return Granularity(pooled, adapted, pooled.new_zeros(len(tokens), 0, len(shared)), affinity.mT)
        adapted, affinities = self.imse(shared, standardized)
        pooled, _ = self.smid(tokens, standardized, adapted)
        peaks = torch.stack([affinity.max(-1).values for affinity in affinities], 1)
        return Granularity(pooled, adapted, peaks, affinities[-1])
