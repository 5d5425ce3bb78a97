"""A departure from the paper: the semantic projection `g` is fitted in closed form, after training.

Some attributes cannot be seen and others are predicted twice over, so a class's own attributes are a poor
prototype of its images' representations. The `prototype` method, given those for features, mends both.
"""

from collections.abc import Iterator
from dataclasses import replace

from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.config.recipe import Tap
from zsltool.heads.base import Task
from zsltool.heads.prototype import Prototype, PrototypeSettings


def _as_features(representation: Tensor) -> Features:
    return Features([], [representation[:, None]])


class Regressed(nn.Module):
    def __init__(self, task: Task, size: int) -> None:
        super().__init__()
        tap = Tap(block=1, grid=(1, 1), width=size, prefix=0)
        self.prototype = Prototype(PrototypeSettings(), replace(task, taps=(tap,)))

    def fit(self, batches: Iterator[tuple[Tensor, Tensor]], attributes: Tensor) -> None:
        """From one pass of representations and labels."""
        examples = ((_as_features(representation), labels) for representation, labels in batches)
        self.prototype.solve(lambda tokens=False: examples, attributes)

    def forward(self, representation: Tensor, rows: Tensor) -> Tensor:
        """(B, N_v) against the rows that the closed form's `represent` gives → (B, C)."""
        return self.prototype.score(self.prototype.embed(_as_features(representation)), rows)
