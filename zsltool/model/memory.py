"""What `update` adds to a trained model. Embeddings here are the closed form's."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from zsltool.heads.base import Photographs

RECALL_COSINE = 0.9
"""A labelled photograph starts to speak for an image that is this close to it, and decides for its own copy."""


class Memory(NamedTuple):
    added: Photographs
    examples: Tensor
    """The labelled photographs, L2-normalised, (N, D). A class's mean alone would soon forget a correction."""
    labels: Tensor

    def to(self, device: torch.device) -> "Memory":
        return self._replace(examples=self.examples.to(device), labels=self.labels.to(device))

    def for_classes(self, count: int) -> Photographs:
        """`added`, with nothing for the classes that have joined since."""
        extra = count - len(self.added.counts)
        return Photographs(F.pad(self.added.counts, (0, extra)), F.pad(self.added.sums, (0, 0, 0, extra)))

    def nearest(self, embedding: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's cosine with its nearest example, and that example's place."""
        return (F.normalize(embedding, dim=1) @ self.examples.T).max(1)

    def recalled(self, embedding: Tensor, scores: Tensor, classes: Tensor, gamma: float) -> Tensor:
        """`scores` of the candidate `classes`, raised where an image is nearly a copy of an example."""
        cosines, places = self.nearest(embedding)
        closeness = ((cosines - RECALL_COSINE) / (1 - RECALL_COSINE)).clamp(0, 1) ** 3
        enough_to_win = 1.25 * (scores.amax(1) - scores.amin(1) + abs(gamma))
        return scores + (closeness * enough_to_win)[:, None] * (self.labels[places][:, None] == classes)
