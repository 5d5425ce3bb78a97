"""What a backbone gives and a head reads."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from zsltool.config.recipe import Tap


class Features(NamedTuple):
    """A batch of images: one entry a tap, shallowest first."""

    tokens: list[Tensor]
    """Patch tokens, (B, N, D), in row-major order. Empty for a head that reads only pooled vectors."""
    pooled: list[Tensor]
    """float32, (B, 1 or 2, D): the class token, if there is one, then the mean patch token."""

    @classmethod
    def of(cls, maps: Sequence[Tensor], taps: Sequence[Tap]) -> "Features":
        """From whole token maps, their class and register tokens included."""
        tokens = [whole[:, tap.prefix :] for whole, tap in zip(maps, taps, strict=True)]
        means = [patches.mean(1, keepdim=True, dtype=torch.float32) for patches in tokens]
        pooled = [
            torch.cat([whole[:, : tap.pooled - 1].float(), mean], 1)
            for whole, mean, tap in zip(maps, means, taps, strict=True)
        ]
        return cls(tokens, pooled)

    @classmethod
    def join(cls, batches: Sequence["Features"]) -> "Features":
        return cls(*([torch.cat(tap) for tap in zip(*kind, strict=True)] for kind in zip(*batches, strict=True)))
