"""The feature cache: one entry a recipe, and a record of which were extracted last."""

import re
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from zsltool.config.recipe import Recipe, fingerprint
from zsltool.data.record import Dataset, DataSource
from zsltool.errors import ZslError
from zsltool.store import shards
from zsltool.store.files import checksum, damaged, locked, read_record, remove_own, write_bytes, write_record
from zsltool.store.keys import image_keys, image_thumbnails, vector_keys

RECIPE, BACKBONE = "recipe.json", "backbone.safetensors"
_ENTRY_NAME = re.compile(r".+-[0-9a-f]{16}")


def source_of(stored: dict[str, Any]) -> DataSource:
    return replace(DataSource(**stored), unseen=tuple(stored["unseen"]), ignore=tuple(stored.get("ignore", ())))


@dataclass(frozen=True)
class Entry:
    """The features of any number of images, from any data sets, under one recipe."""

    folder: Path

    @property
    def _remedy(self) -> str:
        return f"Run `zsltool cache remove {self.folder.name}`, then `zsltool extract`."

    @property
    def exists(self) -> bool:
        return (self.folder / RECIPE).is_file()

    @property
    def recipe(self) -> Recipe:
        try:
            recipe = Recipe.model_validate(read_record(self.folder / RECIPE, self._remedy).get("recipe"))
        except ValidationError:
            recipe = None
        if recipe is None or not self.folder.name.endswith(recipe.key):
            raise damaged(self.folder / RECIPE, self._remedy)
        return recipe

    def create(self, recipe: Recipe, backbone: Callable[[], bytes] | None = None) -> None:
        """Unless it exists. The weights are kept, so that a run can have them wherever they first came from."""
        with nullcontext() if self.exists else locked(self.folder):
            if not self.exists:
                record: dict[str, Any] = {"recipe": recipe.model_dump(mode="json")}
                if backbone:
                    write_bytes(self.folder / BACKBONE, backbone())
                    record["backbone"] = checksum(self.folder / BACKBONE)
                write_record(self.folder / RECIPE, record)

    def writer(self) -> shards.ShardWriter:
        return shards.ShardWriter(self.folder, self.recipe)

    def backbone_file(self) -> Path:
        path = self.folder / BACKBONE
        if not path.is_file() or checksum(path) != read_record(self.folder / RECIPE, self._remedy).get("backbone"):
            raise damaged(path, self._remedy)
        return path

    def rows(self, keys: np.ndarray) -> shards.Rows:
        return shards.Rows(self.folder, self.recipe, keys)

    def remove(self) -> None:
        remove_own(self.folder, (shards.PATTERN, BACKBONE, RECIPE))


@dataclass(frozen=True)
class Extraction:
    """A data set whose features were extracted into an entry."""

    source: DataSource
    entry: Entry
    choices: dict[str, Any]
    """The options of `extract` that chose the recipe."""


@dataclass(frozen=True)
class Cache:
    folder: Path

    @property
    def _index(self) -> Path:
        return self.folder / "zsltool-index"

    def entry(self, recipe: Recipe) -> Entry:
        name = re.sub(r"[^\w.-]", "_", recipe.backbone)  # A name on Hugging Face has a colon and a slash.
        return Entry(self.folder / f"{name}-{recipe.key}")

    def entries(self) -> list[Entry]:
        found = (Entry(path) for path in sorted(self.folder.glob("*")) if _ENTRY_NAME.fullmatch(path.name))
        return [entry for entry in found if entry.exists and not entry.folder.is_symlink()]

    def _memo(self, kind: str, source: DataSource) -> Path:
        return self._index / kind / f"{fingerprint([source.dataset, source.data_root])[:16]}.npz"

    def keys(self, dataset: Dataset) -> tuple[np.ndarray, list[str]]:
        """Each image's content key, and a message for each that cannot be read."""
        if dataset.vectors_file:
            return vector_keys(dataset, self._memo("vector-keys", dataset.source)), []
        return image_keys(dataset.images, self._memo("keys", dataset.source))

    def thumbnails(self, dataset: Dataset) -> np.ndarray:
        return image_thumbnails(dataset.images, dataset.keys, self._memo("thumbnails", dataset.source))

    def extractions(self) -> list[Extraction]:
        """Those whose entry still exists, the current one first."""
        path = self._index / "extractions.json"
        if not path.is_file():
            return []
        remedy = "Delete it and run `zsltool extract` again: no features are lost."
        try:
            found = [
                Extraction(source_of(item["source"]), Entry(self.folder / item["entry"]), item["choices"])
                for item in read_record(path, remedy)["extractions"]
            ]
        except (KeyError, TypeError):
            raise damaged(path, remedy) from None
        return [extraction for extraction in found if extraction.entry.exists]

    def make_current(self, latest: Extraction) -> None:
        with locked(self._index):
            earlier = [e for e in self.extractions() if (e.source, e.entry) != (latest.source, latest.entry)]
            items = [
                {"source": asdict(e.source), "entry": e.entry.folder.name, "choices": e.choices}
                for e in (latest, *earlier)
            ]
            write_record(self._index / "extractions.json", {"extractions": items})

    def find(self, name: str) -> Entry:
        """The entry with this name, or the only one whose name contains it."""
        entries = self.entries()
        matches = [e for e in entries if e.folder.name == name] or [e for e in entries if name in e.folder.name]
        matches = matches if name.strip() else []
        if len(matches) != 1:
            count = "Several cache entries match" if matches else "No cache entry matches"
            raise ZslError(f"{count} '{name}' in {self.folder}. `zsltool cache` lists their names.")
        return matches[0]
