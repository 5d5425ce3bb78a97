"""`sae`: Kodirov, Xiang and Gong's semantic autoencoder (2017), which minimises `‖X − WᵀS‖² + λ‖WX − S‖²`."""

from collections.abc import Iterator
from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.heads.base import Candidates, Classes, Examples, Head, HeldOut, Known, Task
from zsltool.heads.statistics import PooledVector, VectorSettings
from zsltool.heads.undescribed import StandIns

ENCODER_WEIGHTS = (1.0, 0.03, 0.1, 0.3, 3.0, 10.0, 30.0, 100.0, 1000.0)
SPACES = ("features", "attributes")


class SAESettings(VectorSettings):
    encoder_weight: PositiveFloat | None = None
    """λ, the weight of the encoder's error beside the decoder's. None: chosen on validation classes."""
    compare: Literal["features", "attributes"] | None = None
    """Where cosines are taken. features: the image against each decoded class, `Wᵀs`. attributes: the encoded
    image, `Wx`, against each class. None: chosen on validation classes."""


class SAE(Head):
    Settings = SAESettings
    reads_tokens = False
    encoder: Tensor

    def __init__(self, settings: SAESettings, task: Task) -> None:
        super().__init__(settings, task)
        self.vector, self.stand_ins = PooledVector(task.taps, settings.vectors), StandIns(task)
        self.encoder = nn.Buffer(torch.zeros(task.attributes, self.vector.size))
        self.encoder_weights = (settings.encoder_weight,) if settings.encoder_weight else ENCODER_WEIGHTS
        self.spaces = (settings.compare,) if settings.compare else SPACES
        self.space = self.spaces[0]

    def embed(self, features: Features) -> Tensor:
        vectors = self.vector(features)
        return F.normalize(vectors @ self.encoder.T if self.space == "attributes" else vectors, dim=1)

    def represent(self, known: Known) -> Tensor:
        attributes = self.stand_ins.of_known(known)
        return attributes if self.space == "attributes" else F.normalize(attributes @ self.encoder, dim=1)

    def score(self, embedding: Tensor, attributes: Tensor) -> Tensor:
        return embedding @ attributes.T

    def _solutions(self, examples: Examples, seen: Tensor) -> Iterator[dict[str, Any]]:
        """Solve the Sylvester equation `SSᵀ W + λ W XXᵀ = (1 + λ) SXᵀ` for each candidate in turn.

        In the eigenvectors of SSᵀ and XXᵀ it is one division for each entry of W, whatever λ is.
        """
        self.vector.fit_centre(examples)
        self.stand_ins.fit(self.vector, examples, seen)
        counts, sums, (products,) = self.vector.moments(examples, len(seen), [self.vector.size])
        attributes = self.stand_ins.of_seen(seen).cpu().double()
        of_attributes, left = torch.linalg.eigh(attributes.T * counts @ attributes)
        of_features, right = torch.linalg.eigh(products.double())
        target = left.T @ attributes.T @ sums.double() @ right
        for weight in self.encoder_weights:
            divisors = of_attributes[:, None] + weight * of_features
            # Where neither matrix has any variance, the equation leaves W free, and it stays 0.
            solution = torch.where(divisors > 1e-6 * divisors.mean(), (1 + weight) * target / divisors, 0)
            self.encoder = (left @ solution @ right.T).to(self.encoder)
            for space in self.spaces:
                self.space = space
                yield {"encoder_weight": weight, "compare": space}

    def fit(self, examples: Examples, classes: Classes) -> None:
        next(self._solutions(examples, classes.seen))

    def search(self, examples: Examples, held_out: HeldOut, classes: Classes) -> Candidates:
        for chosen in self._solutions(examples, classes.seen):
            yield chosen, self.score(self.embed(held_out()), self.represent(classes.known))
