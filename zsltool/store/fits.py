"""The weights of a run's fits: those that it starts from, those under way, and those that are finished."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zsltool.runtime.hardware import Hardware
from zsltool.store import files, migrations, prototype_migration
from zsltool.store.records import FINAL, History
from zsltool.store.run import CHECKPOINT, EMBEDDINGS, TENSORBOARD, RunFolder
from zsltool.store.weights import read_tensors, write_tensors

_REMEDY = "Delete it, and this fit starts again."


def read_fit(run: RunFolder, fit: str = FINAL) -> dict[str, Tensor]:
    """A finished run's weights."""
    tensors = _as_stored(run, fit)
    if run.format == 1:
        tensors = prototype_migration.weights(tensors, run.record.settings)
    return migrations.weights(tensors, run.stored)


def read_test_embeddings(run: RunFolder, images: np.ndarray) -> Tensor:
    """Those of some of a finished run's test images."""
    stored = torch.from_numpy(run.rows(EMBEDDINGS, images))
    return prototype_migration.embeddings(stored, _as_stored(run, FINAL)) if run.format == 1 else stored


def _as_stored(run: RunFolder, fit: str) -> dict[str, Tensor]:
    return read_tensors(run.verified(f"{fit}.safetensors"), run.remedy)[0]


def write_fit(run: RunFolder, fit: str, tensors: Mapping[str, Tensor]) -> None:
    write_tensors(run.folder / f"{fit}.safetensors", tensors, None)


def inherit_fit(run: RunFolder, parent: RunFolder, fit: str) -> None:
    """Give a run its parent's weights, by a link where it can."""
    name = f"{fit}.safetensors"
    if parent.has(name) and parent.format == files.FORMAT:
        files.share(parent.verified(name), run.folder / name)
    elif parent.has(name):
        write_fit(run, fit, read_fit(parent, fit))


@dataclass(frozen=True)
class Checkpoint:
    """The state of a fit that is under way. Without a `path`, nothing is kept."""

    path: Path | None
    fit: str

    @property
    def log_folder(self) -> Path | None:
        return self.path.with_name(TENSORBOARD) / self.fit if self.path else None

    def write(self, tensors: Mapping[str, Tensor], notes: dict[str, Any]) -> None:
        if self.path:
            write_tensors(self.path, tensors, notes | {"fit": self.fit})

    def read(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        found = read_tensors(self.path, _REMEDY) if self.path and self.path.is_file() else None
        return found if found and found[1]["fit"] == self.fit else None


@dataclass(frozen=True)
class Fits:
    """A draft is a finished fit of an unfinished run. Without a `run`, nothing is kept."""

    run: RunFolder | None = None
    parent: RunFolder | None = None
    """Each fit continues from the parent's fit of the same name."""

    @property
    def parent_folds(self) -> tuple[int, ...] | None:
        return self.parent.record.folds if self.parent else None

    def start(self, fit: str) -> dict[str, Tensor] | None:
        """A closed form's calibration fits are not kept, since they are soon solved again."""
        is_kept = self.parent and (fit == FINAL or self.parent.has(f"{fit}.safetensors"))
        return read_fit(self.parent, fit) if self.parent and is_kept else None

    def checkpoint(self, fit: str) -> Checkpoint:
        return Checkpoint(self.run.folder / CHECKPOINT if self.run else None, fit)

    def _draft_file(self, fit: str) -> Path:
        assert self.run
        return self.run.folder / f"draft-{fit}.safetensors"

    def draft(self, fit: str, hardware: Hardware) -> tuple[dict[str, Tensor], History] | None:
        if self.run and hardware.broadcast(self._draft_file(fit).is_file()):
            return read_tensors(self._draft_file(fit), _REMEDY)
        return None

    def save_draft(self, fit: str, tensors: Mapping[str, Tensor], history: History) -> None:
        if self.run:
            write_tensors(self._draft_file(fit), tensors, history)

    def keep_draft(self, fit: str) -> None:
        """Make a draft part of the finished run. A closed form has none."""
        if self.run and self._draft_file(fit).is_file():
            files.share(self._draft_file(fit), self.run.folder / f"{fit}.safetensors")
