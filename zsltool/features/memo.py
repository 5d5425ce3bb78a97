"""Pooled vectors that a backbone has computed, kept on the disk until its weights change."""

import tempfile
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import IO

import numpy as np
import torch
from torch import Tensor

from zsltool.config.recipe import Tap


class PooledMemo:
    """A closed form passes over the training images several times, and only the first needs the backbone."""

    def __init__(self, taps: Sequence[Tap]) -> None:
        self.taps, self.sizes = taps, [tap.pooled * tap.width for tap in taps]
        self.known = np.zeros(0, bool)

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def clear(self) -> None:
        self.known[:] = False

    def holds(self, images: np.ndarray) -> bool:
        return bool(len(images) and images.max() < len(self.known) and self.known[images].all())

    def write(self, images: np.ndarray, pooled: Sequence[Tensor]) -> None:
        rows = torch.cat([vectors.flatten(1) for vectors in pooled], 1).cpu().numpy()
        for image, row in zip(images.tolist(), rows, strict=True):
            self._file.seek(image * row.nbytes)
            self._file.write(row.tobytes())
        if images.max() >= len(self.known):
            self.known = np.pad(self.known, (0, images.max() + 1))
        self.known[images] = True

    def read(self, images: np.ndarray) -> list[Tensor]:
        rows = np.empty((len(images), sum(self.sizes)), np.float32)
        for image, row in zip(images.tolist(), rows, strict=True):
            self._file.seek(image * row.nbytes)
            row[:] = np.frombuffer(self._file.read(row.nbytes), np.float32)
        parts = torch.from_numpy(rows).split(self.sizes, 1)
        return [part.unflatten(1, (tap.pooled, -1)) for part, tap in zip(parts, self.taps, strict=True)]
