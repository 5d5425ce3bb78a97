"""Finding a small subject from a backbone's last token map, in plain tensor operations.

A subject is a square of patches that are unlike the rest of the frame. docs/framing.md has the method and its figures.
Token maps are whole, (B, prefix + N, D). Regions are (B, 4): left, top, right and bottom, as shares of the frame.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from zsltool.config.recipe import Search
from zsltool.data.transforms import SPARE_PIXELS

_LONG = 2
"""A frame is long if one side is more than this many times the other."""
_SIDE_STEP = 2**-0.25
_LARGEST_AREA = 0.6
_SIZE_POWER = 0.8
"""At 0.5 the best square is the one that fits the map best, and that takes in some of the subject's surroundings."""
_LEAST_FIT = 0.33
"""Under this correlation between the map and its best square, the subject is taken to fill a long frame."""
_USUAL_FIT, _LEEWAY = 0.45, 0.4
"""The limits hold at this correlation, and rise at this rate with it. On an even ground all patches are more alike."""


class Candidate(NamedTuple):
    """The square that stands out most in each frame."""

    regions: Tensor
    is_promising: Tensor
    """Whether it is worth a second look, (B,)."""
    surroundings: Tensor
    """The direction of the patches outside it, (B, D)."""
    leeway: Tensor
    """What is added to the limits, (B,)."""

    def only(self, frames: list[int]) -> "Candidate":
        return Candidate(*(values[frames] for values in self))


def _standardized(values: Tensor) -> Tensor:
    return (values - values.mean(1, keepdim=True)) / values.std(1, keepdim=True).clamp_min(1e-6)


def _spans(lengths: Tensor, cells: int) -> tuple[Tensor, Tensor]:
    """Slide spans of these lengths, (B, K), along a side.

    Returns their starts, (B, K, places), and how much of each cell they cover, (B, K, places, cells).
    """
    starts = torch.linspace(0, 1, 2 * cells + 1, device=lengths.device) * (1 - lengths[..., None])
    edges = torch.linspace(0, 1, cells + 1, device=lengths.device)
    ends = starts + lengths[..., None]
    return starts, (ends[..., None].minimum(edges[1:]) - starts[..., None].maximum(edges[:-1])).clamp_min(0) * cells


def best_square(saliency: Tensor, sizes: Tensor, sides: int) -> tuple[Tensor, Tensor]:
    """The square that stands out most in maps of mean zero, (B, rows, columns), of frames of `sizes`, (B, 2).

    Returns its region, and how much of each patch it covers, (B, N).
    """
    shrunk = _SIDE_STEP ** torch.arange(sides, device=sizes.device)
    widths, heights = ((sizes.amin(1) / sizes[:, axis])[:, None] * shrunk for axis in (0, 1))
    (lefts, across), (tops, down) = _spans(widths, saliency.shape[2]), _spans(heights, saliency.shape[1])
    areas = (widths * heights)[..., None, None]
    scores = down @ saliency[:, None] @ across.transpose(2, 3) / (areas * (1 - areas)) ** _SIZE_POWER
    best = torch.where(areas <= _LARGEST_AREA, scores, -torch.inf).flatten(1).argmax(1)
    rows, columns = scores.shape[2:]
    frame, side = torch.arange(best.shape[0], device=best.device), best // (rows * columns)
    row, column = best // columns % rows, best % columns
    left, top = lefts[frame, side, column], tops[frame, side, row]
    regions = torch.stack([left, top, left + widths[frame, side], top + heights[frame, side]], 1)
    return regions.clamp(0, 1), (down[frame, side, row, :, None] * across[frame, side, column, None]).flatten(1)


def _parts(tokens: Tensor, search: Search) -> tuple[Tensor, Tensor]:
    """The patch tokens, and the vector that sums them up: the class token, or else their mean."""
    tokens, count = tokens.float(), search.grid[0] * search.grid[1]
    return tokens[:, -count:], tokens[:, 0] if tokens.shape[1] > count else tokens.mean(1)


def _is_long(sizes: Tensor) -> Tensor:
    return sizes.amax(1) > _LONG * sizes.amin(1)


def can_gain(sizes: Tensor, side: int, search: Search) -> Tensor:
    """Whether each frame lost much in becoming a square of this side: its shape, or details that can be found."""
    is_large = sizes.amin(1) >= SPARE_PIXELS * side
    return _is_long(sizes) | is_large if search.limits else _is_long(sizes)


def propose(tokens: Tensor, sizes: Tensor, search: Search) -> Candidate:
    """From the first look, at whole frames whose widths and heights are `sizes`."""
    patches, summary = _parts(tokens, search)
    directions, norms = F.normalize(patches, dim=2), patches.norm(dim=2)
    likeness = torch.einsum("bnd,bd->bn", directions, F.normalize(directions.mean(1), dim=1))
    saliency = (
        search.summary_weight * _standardized(torch.einsum("bnd,bd->bn", patches, summary))
        + search.norm_weight * _standardized(norms)
        - _standardized(likeness)
    )
    regions, covered = best_square(saliency.unflatten(1, search.grid), sizes, search.sides)
    fit = (_standardized(saliency) * _standardized(covered)).mean(1)
    is_promising, leeway = _is_long(sizes), _LEEWAY * (fit - _USUAL_FIT)
    if search.limits:
        plainness = ((likeness + norms / norms.mean(1, keepdim=True)) * covered).sum(1) / covered.sum(1)
        is_promising = is_promising | (plainness < search.limits.plainness + leeway)
    else:
        is_promising = is_promising & (fit > _LEAST_FIT)
    surroundings = F.normalize(torch.einsum("bnd,bn->bd", directions, 1 - covered), dim=1)
    return Candidate(regions, is_promising, surroundings, leeway)


def shows_subject(tokens: Tensor, candidate: Candidate, search: Search) -> Tensor:
    """Whether each second look shows a thing of its own, (B,).

    A piece of a larger subject, or of a scene, resembles its surroundings, and its patches resemble each other.
    """
    if not search.limits:
        return torch.ones_like(tokens[:, 0, 0], dtype=torch.bool)
    patches, summary = _parts(tokens, search)
    uniformity = F.normalize(patches, dim=2).mean(1).norm(dim=1)
    return F.cosine_similarity(summary, candidate.surroundings) + uniformity < search.limits.sameness + candidate.leeway
