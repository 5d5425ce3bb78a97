"""Stand-in descriptions, for methods that score a class only by its attributes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zsltool.heads.base import Examples, Known, Task
from zsltool.heads.statistics import PooledVector, regularized

RIDGE = 0.1


class StandIns(nn.Module):
    """Gives each seen class without a description the attributes that its mean vector predicts.

    The prediction is a ridge regression over the seen classes that have one.
    """

    rows: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.rows = nn.Buffer(torch.zeros(task.seen_classes, task.attributes))

    def fit(self, vector: PooledVector, examples: Examples, seen: Tensor) -> None:
        described = seen.any(1).cpu()
        if described.all():
            return
        means = F.normalize(vector.moments(examples, len(seen), vector.widths).sums, dim=1)
        donors, attributes = means[described], seen.cpu()[described]
        weights = torch.linalg.solve(regularized(donors @ donors.T, RIDGE), donors @ means.T).T
        predicted = attributes.mean(0) + weights @ (attributes - attributes.mean(0))
        self.rows = F.normalize(predicted, dim=1).masked_fill(described[:, None], 0).to(seen.device)

    def of_seen(self, seen: Tensor) -> Tensor:
        return seen + self.rows

    def of_known(self, known: Known) -> Tensor:
        attributes = known.attributes.clone()
        attributes[known.seen] = self.of_seen(attributes[known.seen])
        return attributes
