"""The multi-scale adaptor: taps of one size → granularities of three sizes."""

from collections.abc import Sequence
from fractions import Fraction
from math import ceil

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zsltool.runtime.onednn import linear

Grid = tuple[int, int]


def scales(grids: Sequence[Grid], enlarged: bool) -> list[float]:
    """Each tap's change of side, shallowest first.

    The deepest of two or more is halved and the shallowest of three or more may be doubled. A convolutional
    network's stages already differ in size, and are kept.
    """
    if len(grids) == 1 or len(set(grids)) > 1:
        return [1] * len(grids)
    return [1, 0.5] if len(grids) == 2 else [2 if enlarged else 1, *[1] * (len(grids) - 2), 0.5]


def scaled(grid: Grid, scale: float | Fraction) -> Grid:
    return ceil(grid[0] * scale), ceil(grid[1] * scale)


def enlarge(tokens: Tensor, grid: Grid, upsample: nn.ConvTranspose2d) -> Tensor:
    """(B, N, D) → (B, 4N, D). A 2×2 transposed convolution of stride 2 is one linear map per token."""
    assert upsample.bias is not None
    quarters = linear(tokens, upsample.weight.permute(2, 3, 1, 0).flatten(0, 2), upsample.bias.repeat(4))
    return quarters.view(len(tokens), *grid, 2, -1).transpose(2, 3).reshape(len(tokens), -1, tokens.shape[-1])


def halve(tokens: Tensor, grid: Grid) -> Tensor:
    """(B, N, D) → (B, N/4, D) by 2×2 max-pooling. An odd grid keeps its last row and column."""
    return F.max_pool2d(tokens.mT.unflatten(2, grid), 2, ceil_mode=True).flatten(2).mT.contiguous()


def pooling(grid: Grid, side: int | None) -> int:
    """The least window with which `pool` brings a grid's longer side down to `side`."""
    return ceil(max(grid) / side) if side else 1


def pool(tokens: Tensor, grid: Grid, window: int) -> Tensor:
    """(B, N, D) → (B, N / window², D) by averaging. The last row and column of windows may be partly filled."""
    if window == 1:
        return tokens
    maps = tokens.unflatten(1, grid).permute(0, 3, 1, 2).contiguous(memory_format=torch.channels_last)
    return F.avg_pool2d(maps, window, ceil_mode=True).flatten(2).mT.contiguous()
