"""What a photograph shows of each trait, read without the head and without knowing its class.

Shapes: B images, N patches, D channels, P places, A attributes, K colours. docs/explanations.md has the method.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from zsltool.backbone.features import Features
from zsltool.data.colour_names import patch_colours

_BACKGROUND_SHARE, _DISCOUNT = 0.35, 0.95
"""This share of the patches, those least like the subject, count as background. Their colours are discounted."""
_FAINTEST = 0.02
"""How bright a patch without the trait stays in a map, so that a trait that is absent shows where it was sought."""


def smoothed(maps: Tensor) -> Tensor:
    """Maps (…, height, width), blurred by half a patch, so that several bright patches outweigh a stray one."""
    weights = maps.new_tensor([0.25, 0.5, 0.25])
    return F.conv2d(maps.reshape(-1, 1, *maps.shape[-2:]), weights.outer(weights)[None, None], padding=1).view_as(maps)


class Patches(NamedTuple):
    """All that the reader is given of some photographs."""

    tokens: Tensor
    """The last block's, each standardised, (B, N, D)."""
    subject: Tensor
    """Attention on the patches that resemble the image's own summary, (B, N)."""
    colours: Tensor
    """Each patch's share of each colour, (B, N, K)."""

    @classmethod
    def of(cls, features: Features, pixels: np.ndarray, grid: tuple[int, int]) -> "Patches":
        """`pixels` are bytes, (B, height, width, 3), of the regions that the features cover."""
        tokens = features.tokens[-1].float()
        tokens = F.layer_norm(tokens, tokens.shape[2:])
        likeness = torch.einsum("bnd,bd->bn", tokens, features.pooled[-1][:, 0])
        subject = F.normalize((2 * F.layer_norm(likeness, likeness.shape[1:]) - 1).sigmoid(), p=1, dim=1)
        colours = torch.from_numpy(patch_colours(pixels, grid)).to(tokens.device)
        # A patch on the subject's outline holds some background, and a bird before a black wall is not black.
        is_background = (likeness <= likeness.quantile(_BACKGROUND_SHARE, dim=1, keepdim=True)).float()
        background = F.normalize(is_background, p=1, dim=1)[:, None] @ colours
        return cls(tokens, subject, F.normalize(colours * (1 - _DISCOUNT * background), p=1, dim=2))

    def attention(self, keys: Tensor) -> Tensor:
        """On the place of each of `keys`, then on the subject as a whole, (B, P + 1, N)."""
        return torch.cat([(self.tokens @ keys.T).mT.softmax(2), self.subject[:, None]], 1)


class Reader(NamedTuple):
    """A trait is the mean, over its place, of each patch's own reading.

    A colour is read from the patch's pixels alone, and any other trait from its token alone.
    """

    keys: Tensor
    """Each finds the patches of one part, (P, D)."""
    places: Tensor
    """Each attribute's row of `keys`, or P for the whole subject, (A,)."""
    colour_weights: Tensor
    """(A, K)."""
    token_weights: Tensor
    """(A, D)."""
    offsets: Tensor
    skill: Tensor
    """The correlation of each reading with the table, on classes that were held out. NaN where it has none."""
    is_reliable: Tensor
    """Whether the skill is enough for the attribute to be a reason."""

    def to(self, device: torch.device) -> "Reader":
        return Reader(*(tensor.to(device) for tensor in self))

    def _terms(self, patches: Patches, chosen: slice | list[int]) -> tuple[Tensor, Tensor]:
        """The attention on each patch, and each patch's reading, both (B, chosen attributes, N)."""
        readings = patches.colours @ self.colour_weights[chosen].T + patches.tokens @ self.token_weights[chosen].T
        return patches.attention(self.keys)[:, self.places[chosen]], readings.mT

    def observe(self, patches: Patches) -> Tensor:
        """(B, A), on the scale of the class table."""
        attention, readings = self._terms(patches, slice(None))
        return (attention * readings).sum(2) + self.offsets

    def maps(self, patches: Patches, attributes: list[int], grid: tuple[int, int]) -> Tensor:
        """What each patch adds to a colour, or to another trait beyond the median patch, (B, attributes, *grid)."""
        attention, readings = self._terms(patches, attributes)
        is_colour = self.colour_weights[attributes].any(1, keepdim=True)
        above = (readings - torch.where(is_colour, 0, readings.median(2, keepdim=True).values)).relu()
        terms = attention * (above / above.amax(2, keepdim=True).clamp_min(1e-6) + _FAINTEST)
        return smoothed(terms.unflatten(2, grid))
