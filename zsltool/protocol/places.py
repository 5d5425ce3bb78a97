"""Finding where each part lies, from nothing but the colours that the table gives it.

A part's attention can match its colours only by resting on patches whose pixels have them, so it learns the part,
and not the species. Shapes: B images, N patches, P places, A colour attributes, K colours.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from zsltool.model.reader import Patches

DIRECTIONS, BASIS_IMAGES = 64, 128
"""Attention reads this many principal directions of the tokens, which are found on this many images."""
BATCH, FEWEST_STEPS, MOST_STEPS, RATE = 32, 20, 120, 0.06
DECAY, OVERLAP = 0.01, 0.25
"""The weights of two penalties: on long keys, and on parts that rest on the same patches."""


class PlaceFinder:
    def __init__(self, sample: Patches, places: Tensor, colours: Tensor, targets: Tensor) -> None:
        """Each attribute has one of `places`, flags in `colours`, (A, K), and each image's value in `targets`."""
        self.places, self.colours, self.patch_colours = places, colours, sample.colours
        self.count = len(places.unique())
        self.basis = (
            _basis(sample.tokens[:BASIS_IMAGES].float()) if self.count else torch.zeros(sample.tokens.shape[2], 0)
        )
        self.tokens = torch.cat([part.float() @ self.basis for part in sample.tokens.split(BATCH)])
        centred = targets - targets.mean(0)
        same_place = (places[:, None] == places).float()
        self.targets = centred / (centred.square().mean(0) @ same_place / same_place.sum(0)).sqrt().clamp_min(1e-6)
        # A yellow bird is yellow in most parts. Given that, attention must explain what is special to its own part.
        others = (colours @ colours.T > 0) * (1 - same_place)
        self.elsewhere = self.targets @ others / others.sum(0).clamp_min(1)

    def keys(self, rows: Tensor) -> Tensor:
        """(P, D), fitted on these images."""
        return self._fit(rows) @ self.basis.T

    def shares(self, rows: Tensor, fitted_on: Tensor) -> Tensor:
        """Each attribute's colour at its place, (B, A), when the places are found on other images."""
        return self._look(rows, self._fit(fitted_on))[1]

    def _look(self, rows: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        attention = (self.tokens[rows] @ keys.T).mT.contiguous().softmax(2)
        return attention, ((attention @ self.patch_colours[rows])[:, self.places] * self.colours).sum(2)

    @torch.enable_grad()
    def _fit(self, rows: Tensor) -> Tensor:
        keys = torch.zeros(self.count, self.basis.shape[1])
        if not self.count:
            return keys
        gains, borrowed = torch.ones(self.colours.shape[1]), torch.zeros(self.count)
        steps, random = min(max(len(rows), FEWEST_STEPS), MOST_STEPS), torch.Generator().manual_seed(0)
        optimiser = _Adam([keys, gains, borrowed])
        for step in range(steps):
            batch = rows[torch.randint(len(rows), (BATCH,), generator=random)]
            attention, shares = self._look(batch, keys)
            predicted = 5 * (shares - shares.mean(0)) * (self.colours @ gains / self.colours.sum(1)).abs()
            errors = predicted + borrowed[self.places] * self.elsewhere[batch] - self.targets[batch]
            unit = F.normalize(attention, dim=2)
            penalties = DECAY * keys.square().sum(1).mean() + OVERLAP * (unit @ unit.mT).mean()
            optimiser.descend(errors.square().mean() + penalties, RATE * min(1, 2 * (1 - step / steps)))
        return keys.detach()


def _basis(tokens: Tensor) -> Tensor:
    """The directions in which one image's patches differ most, half whitened, (D, DIRECTIONS)."""
    centred = (tokens - tokens.mean(1, keepdim=True)).flatten(0, 1)
    values, vectors = torch.linalg.eigh(centred.T @ centred / len(centred))
    spreads = values[-DIRECTIONS:].clamp_min(1e-6).sqrt()
    return vectors[:, -DIRECTIONS:] / (spreads * spreads.mean()).sqrt()


class _Adam:
    """torch's own optimisers import its compiler, which takes longer than this whole fit."""

    def __init__(self, parameters: list[Tensor]) -> None:
        self.parameters, self.steps = [parameter.requires_grad_() for parameter in parameters], 0
        self.moments = [(torch.zeros_like(parameter), torch.zeros_like(parameter)) for parameter in parameters]

    def descend(self, loss: Tensor, rate: float) -> None:
        gradients, self.steps = torch.autograd.grad(loss, self.parameters), self.steps + 1
        rate *= (1 - 0.99**self.steps) ** 0.5 / (1 - 0.9**self.steps)
        for parameter, gradient, (mean, square) in zip(self.parameters, gradients, self.moments, strict=True):
            parameter.data -= rate * mean.lerp_(gradient, 0.1) / (square.lerp_(gradient**2, 0.01).sqrt() + 1e-8)
