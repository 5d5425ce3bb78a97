"""Which images each step sees, and at what rate. Both depend on the step alone, so resuming is exact."""

import math
from collections.abc import Iterator

import numpy as np

from zsltool.config.settings import TrainingSettings

WARM_UP = 0.05
MOST_REPEATS = 10


class Schedule:
    def __init__(self, settings: TrainingSettings, labels: np.ndarray, seed: int) -> None:
        self.settings, self.labels, self.seed = settings, labels, seed
        self.batch_size = settings.batch_size if settings.images_per_class else min(settings.batch_size, len(labels))
        self.per_epoch = settings.steps_per_epoch or math.ceil(len(labels) / self.batch_size)
        fewest = min(math.ceil(settings.min_steps / self.per_epoch), MOST_REPEATS * settings.passes)
        most = max(settings.max_steps // self.per_epoch, 1)
        self.epochs = settings.epochs or min(max(settings.passes, fewest), most)
        self.steps = self.epochs * self.per_epoch

    def rate(self, step: int) -> float:
        """The share of the full learning rate."""
        if self.settings.decay_every:
            return 0.1 ** (step // self.per_epoch // self.settings.decay_every)
        return min((step + 1) / (WARM_UP * self.steps), 1) * (1 + math.cos(math.pi * step / self.steps)) / 2

    def batches(self, start: int = 0) -> Iterator[np.ndarray]:
        """Positions in `labels` for each step from `start` on. Every batch is full."""
        first, skipped = divmod(start, self.per_epoch)
        for epoch in range(first, self.epochs):
            random = np.random.default_rng([self.seed, epoch])
            draw = self._by_class if self.settings.images_per_class else self._shuffled
            yield from draw(random)[skipped if epoch == first else 0 :]

    def _shuffled(self, random: np.random.Generator) -> np.ndarray:
        return np.resize(random.permutation(len(self.labels)), (self.per_epoch, self.batch_size))

    def _by_class(self, random: np.random.Generator) -> np.ndarray:
        members = np.split(self.labels.argsort(kind="stable"), np.bincount(self.labels).cumsum()[:-1])
        each = self.settings.images_per_class or 1
        classes = math.ceil(self.batch_size / each)

        def batch() -> np.ndarray:
            chosen = np.resize(random.permutation(len(members)), classes)
            return np.concatenate([np.resize(random.permutation(members[c]), each) for c in chosen])

        return np.stack([batch()[: self.batch_size] for _ in range(self.per_epoch)])
