"""`eszsl`: Romera-Paredes and Torr's bilinear model, `V = (XᵀX + αI)⁻¹ XᵀY S (SᵀS + βI)⁻¹`."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat
from torch import Tensor

from zsltool.backbone.features import Features
from zsltool.heads.base import Candidates, Classes, Examples, Head, HeldOut, Task
from zsltool.heads.statistics import PooledVector, VectorSettings, regularized

FEATURE_RIDGES = (3.0, 0.3, 1.0, 10.0, 30.0)
ATTRIBUTE_RIDGES = (1.0, 0.03, 0.1, 0.3, 3.0, 10.0)


class ESZSLSettings(VectorSettings):
    feature_ridge: PositiveFloat | None = None
    """α, in units of the mean diagonal of XᵀX. None: chosen on validation classes."""
    attribute_ridge: PositiveFloat | None = None
    """β, in units of the mean diagonal of SᵀS. None: chosen on validation classes."""


class ESZSL(Head):
    """The ridges are relative and `xV` is normalised, so that γ carries over from a fit on fewer classes."""

    Settings = ESZSLSettings
    reads_tokens = False

    def __init__(self, settings: ESZSLSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.vector = PooledVector(task.taps, settings.vectors)
        self.bilinear = torch.nn.Buffer(torch.zeros(self.vector.size, task.attributes))
        self.feature_ridges = (settings.feature_ridge,) if settings.feature_ridge else FEATURE_RIDGES
        self.attribute_ridges = (settings.attribute_ridge,) if settings.attribute_ridge else ATTRIBUTE_RIDGES

    def embed(self, features: Features) -> Tensor:
        return F.normalize(self.vector(features) @ self.bilinear, dim=1)

    def score(self, embedding: Tensor, attributes: Tensor) -> Tensor:
        return embedding @ attributes.T

    def _solutions(self, examples: Examples, attributes: Tensor) -> Iterator[dict[str, float]]:
        """Set `bilinear` for each pair of ridges in turn. The CPU solves, since Apple's GPU cannot."""
        self.vector.fit_centre(examples)
        _, sums, (products,) = self.vector.moments(examples, len(attributes), [self.vector.size])
        attributes = attributes.cpu()
        sides = {
            ridge: torch.linalg.solve(regularized(attributes.T @ attributes, ridge), attributes.T).T
            for ridge in self.attribute_ridges
        }
        for feature_ridge in self.feature_ridges:
            factor = torch.linalg.cholesky(regularized(products, feature_ridge))
            to_classes = torch.cholesky_solve(sums.T, factor)
            for attribute_ridge, to_attributes in sides.items():
                self.bilinear = (to_classes @ to_attributes).to(self.bilinear.device)
                yield {"feature_ridge": feature_ridge, "attribute_ridge": attribute_ridge}

    def fit(self, examples: Examples, classes: Classes) -> None:
        next(self._solutions(examples, classes.seen))

    def search(self, examples: Examples, held_out: HeldOut, classes: Classes) -> Candidates:
        for chosen in self._solutions(examples, classes.seen):
            yield chosen, self.score(self.embed(held_out()), classes.all)
