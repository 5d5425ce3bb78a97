"""The training photographs that a new one is most like, where the data and its features are still at hand."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from zsltool.config.workspace import Location, Workspace
from zsltool.data.record import Dataset, ImageRef
from zsltool.data.sources import open_dataset
from zsltool.errors import ZslError
from zsltool.store.cache import Cache
from zsltool.store.run import RunFolder
from zsltool.workflow.inputs import run_source

MOST_SEARCHED = 50_000


@dataclass(frozen=True)
class TrainingPhotographs:
    data: Dataset
    images: np.ndarray
    centre: np.ndarray
    directions: np.ndarray
    """Of each image's pooled vector, from the centre."""

    @classmethod
    def of(cls, run: RunFolder, dataset: Location, workspace: Workspace) -> Self | None:
        cache, name = Cache(workspace.cache_dir), f"pooled/{max(run.record.settings['blocks'])}"
        if not (entry := cache.entry(run.plan.recipe)).exists:
            return None
        try:
            data = open_dataset(run_source(run, dataset, workspace))
            rows = entry.rows(keys := cache.keys(data)[0])
            trained_on = run.training_keys()
            images = data.train if trained_on is None else np.flatnonzero(np.isin(keys, trained_on))
            images = np.random.default_rng(0).permutation(images[rows.found[images]])[:MOST_SEARCHED]
            vectors = rows.read(images, [name])[name][:, 0].astype(np.float32)
        except ZslError:
            return None
        if not len(images):
            return None
        vectors -= (centre := vectors.mean(0))
        return cls(data, images, centre, vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12))

    def nearest(self, vector: np.ndarray, count: int) -> list[tuple[ImageRef, str]]:
        """Each with its class. `vector` is the pretrained backbone's first pooled vector."""
        found = self.images[np.argsort(self.directions @ (self.centre - vector))[:count]].tolist()
        return [(self.data.images[image], self.data.classes.names[self.data.labels[image]]) for image in found]
