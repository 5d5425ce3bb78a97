"""A loss for the backbone alone: each image's pooled vector should lie nearest its own class's mean.

A closed form has no loss of its own, and this is the vector that it reads. docs/fine-tuning.md has the figures.
Shapes: D channels, C classes.
"""

from collections.abc import Iterable, Iterator
from itertools import tee

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from zsltool.backbone.features import Features
from zsltool.config.settings import FinetuneSettings
from zsltool.features.arrays import Batch
from zsltool.features.sets import FeatureSet, Seed, partners
from zsltool.heads.base import Examples, Losses
from zsltool.heads.layers import cosine
from zsltool.model.model import Model
from zsltool.training.step import Objective

SCALE = 32
"""Multiplies the cosines. A low scale pulls each class into a point, and unseen classes are then told apart worse."""


def _vectors(features: Features) -> Tensor:
    """The last block's class token, or its mean if it has none."""
    return features.pooled[-1][:, 0]


class MeansObjective(Objective):
    """Cosine cross-entropy against the class means of `examples`, which stay fixed. `images` are their places."""

    def __init__(
        self, model: Model, features: FeatureSet, examples: Examples, images: np.ndarray, settings: FinetuneSettings
    ) -> None:
        super().__init__(model, features)
        sums, labels = torch.zeros(len(self.classes.seen), features.taps[-1].width), []
        for found, truth in examples():
            labels.append(truth.cpu())
            sums.index_add_(0, labels[-1], _vectors(found).cpu())
        self.settings, self.label_of = settings, torch.zeros(int(images.max()) + 1, dtype=torch.long)
        self.label_of[images] = torch.cat(labels)
        centre, counts = sums.sum(0) / len(images), torch.cat(labels).bincount(minlength=len(sums))
        self.centre = centre.to(model.hardware.device)
        self.means = (sums - counts[:, None] * centre).to(model.hardware.device)

    def batches(self, requests: Iterable[tuple[np.ndarray, Seed]]) -> Iterator[Batch]:
        """Mixed here, before a batch is cut into parts, so that `accumulate` changes nothing."""
        requests, again = tee(requests)
        to_device = self.model.hardware.to_device
        for batch, (images, seed) in zip(self.features.batches(requests, False), again, strict=True):
            own = np.random.default_rng(seed).random() if self.settings.mix else 1.0
            randoms = [np.random.default_rng([*seed, image]) for image in images.tolist()]
            yield self.features.mixed(batch, own, self.settings.token_share, randoms) | {
                "partner_labels": to_device(partners(self.label_of[images])),
                "own_shares": to_device(torch.full((len(images),), own)),
            }

    def forward(self, batch: Batch, labels: Tensor) -> Losses:
        scores = SCALE * cosine(_vectors(self.features(batch)) - self.centre, self.means)
        own, partner = (F.cross_entropy(scores, each, reduction="none") for each in (labels, batch["partner_labels"]))
        return {"means": partner.lerp(own, batch["own_shares"]).mean()}
