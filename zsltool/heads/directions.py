"""A class table's principal directions. They keep a head's cost low, however wide the table is."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zsltool.heads.layers import AttributeTargets, full_precision


class Directions(nn.Module):
    rows: Tensor
    """Orthonormal, (K, A). With fewer than K classes, the last are zero."""

    def __init__(self, count: int, attributes: int) -> None:
        super().__init__()
        self.rows = nn.Buffer(torch.zeros(count, attributes))

    def fit(self, seen: Tensor) -> None:
        """From the seen classes' centred attributes, (C, A)."""
        found = torch.linalg.svd(seen.cpu(), full_matrices=False).Vh[: len(self.rows)]
        self.rows[: len(found)] = found

    def shares(self) -> Tensor:
        """How each attribute is divided among the directions, (A, K)."""
        return F.normalize(self.rows.T.square(), p=1)


class PrincipalTargets(AttributeTargets):
    """Class attributes as coordinates along the seen classes' principal directions, (C, K)."""

    def __init__(self, attributes: int, centred: bool, count: int) -> None:
        super().__init__(attributes, centred)
        self.directions = Directions(count, attributes)

    def fit(self, seen: Tensor) -> None:
        super().fit(seen)
        self.directions.fit(super().forward(seen))

    def forward(self, attributes: Tensor) -> Tensor:
        with full_precision(attributes):
            return super().forward(attributes) @ self.directions.rows.T
