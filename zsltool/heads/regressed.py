"""A departure from the paper: predicted attributes are compared with what is predicted for such a class.

Some attributes cannot be seen and others are predicted twice over, so a class's own attributes are a poor
prototype of its images' predictions. The `prototype` method, given predictions for features, mends both.
"""

from collections.abc import Iterator
from dataclasses import replace

from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.config.recipe import Tap
from zsltool.heads.base import Task
from zsltool.heads.prototype import Prototype, PrototypeSettings

SHRINK = 2.0


def _as_features(predicted: Tensor) -> Features:
    return Features([], [predicted[:, None]])


class Regressed(nn.Module):
    def __init__(self, settings: PrototypeSettings, task: Task) -> None:
        super().__init__()
        tap = Tap(block=1, grid=(1, 1), width=task.attributes, prefix=0)
        self.prototype = Prototype(settings.model_copy(update={"shrink": SHRINK}), replace(task, taps=(tap,)))

    def fit(self, batches: Iterator[tuple[Tensor, Tensor]], attributes: Tensor) -> None:
        """From one pass of predictions and labels. The predictions' targets were centred already."""
        examples = ((_as_features(predicted), labels) for predicted, labels in batches)
        self.prototype.solve(self.prototype.vector.moments(lambda tokens=False: examples, len(attributes)), attributes)

    def forward(self, predicted: Tensor, attributes: Tensor) -> Tensor:
        """(B, A) against the candidates' attributes (C, A) → cosines, (B, C)."""
        return self.prototype.score(self.prototype.embed(_as_features(predicted)), attributes)
