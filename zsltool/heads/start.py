"""The linear start of the papers' heads on frozen features.

Both heads begin as a linear function of each image's mean token. That function can be fitted on the means alone,
which costs a hundredth of the same steps on the tokens. The training of the whole head goes on from there.
"""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from zsltool.backbone.features import Features
from zsltool.config.presets import START_NOISE
from zsltool.heads.base import Examples
from zsltool.heads.layers import own_precision

MOST_IMAGES = 50_000
STEPS, BATCH, RATE = 300, 128, 3e-3


def collect(examples: Examples, mean: Callable[[Features], Tensor], tokens: bool) -> tuple[Tensor, Tensor]:
    """`mean` of the training images, in float32, and their labels."""
    found, count = [], 0
    for features, labels in examples(tokens):
        with own_precision(features):
            found.append((mean(features).float(), labels))
        if (count := count + len(labels)) >= MOST_IMAGES:
            break
    means, labels = (torch.cat(parts)[:MOST_IMAGES] for parts in zip(*found, strict=True))
    return means, labels


@torch.enable_grad()
def descend(weights: Iterable[Tensor], loss: Callable[[Tensor, Tensor], Tensor], means: Tensor, labels: Tensor) -> None:
    """Minimise the `loss` of batches of noisy means and their labels, by Adam with a cosine schedule."""
    optimizer, spread = torch.optim.Adam(weights, RATE, fused=True), START_NOISE * means.std(0, correction=0)
    for step in range(STEPS):
        optimizer.param_groups[0]["lr"] = RATE * (1 + math.cos(math.pi * step / STEPS)) / 2
        batch = torch.randint(len(labels), (BATCH,))
        loss(means[batch] + spread * torch.randn(BATCH, len(spread)).to(means.device), labels[batch]).backward()
        optimizer.step()
        optimizer.zero_grad()
