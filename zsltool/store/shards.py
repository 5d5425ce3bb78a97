"""HDF5 shards: the features of a few hundred images, written once and never changed.

Every array is contiguous and uncompressed, with one row an image. A random row is then a single read at a
known offset, which needs neither HDF5's global lock nor a map of the file in memory.
"""

import io
import uuid
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import h5py
import numpy as np

from zsltool.config.recipe import Recipe
from zsltool.errors import ZslError
from zsltool.store.files import damaged, write_bytes

PATTERN = "shard-*.h5"
KEY = "S32"
Layout = dict[str, tuple[tuple[int, ...], type[np.generic]]]


def layout(recipe: Recipe) -> Layout:
    """The shape and type of one image's row in each array."""
    arrays: Layout = {}
    for tap in recipe.taps:
        rows = tap.prefix + tap.patches
        arrays[f"pooled/{tap.block}"] = (tap.pooled, tap.width), np.float16
        if recipe.storage == "float16":
            arrays[f"tokens/{tap.block}"] = (rows, tap.width), np.float16
        elif recipe.storage == "int8":
            arrays[f"tokens/{tap.block}"] = (rows, tap.width), np.int8
            arrays[f"token_scales/{tap.block}"] = (rows, 1), np.float32
            arrays[f"channel_scales/{tap.block}"] = (1, tap.width), np.float32
    return arrays


def row_bytes(arrays: Layout) -> int:
    return sum(int(np.prod(shape)) * np.dtype(dtype).itemsize for shape, dtype in arrays.values())


def write_shard(folder: Path, keys: np.ndarray, arrays: Mapping[str, np.ndarray]) -> None:
    # HDF5 does not survive a failed write, so the file is built in memory.
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        file["keys"] = keys
        for name, rows in arrays.items():
            file[name] = rows
            file[f"crc32/{name}"] = np.array([zlib.crc32(row) for row in rows], np.uint32)
    write_bytes(folder / PATTERN.replace("*", uuid.uuid4().hex), content.getbuffer())


def _damaged(path: Path) -> ZslError:
    return damaged(path, "Delete this cache file and run `zsltool extract` again: only its images are redone.")


class Shard:
    def __init__(self, path: Path, arrays: Layout) -> None:
        self.path = path
        try:
            with h5py.File(path, "r", locking=False) as file:
                self.keys: np.ndarray = file["keys"][:]
                self.offsets = {name: int(file[name].id.get_offset()) for name in arrays}
                self.checksums = {name: file[f"crc32/{name}"][:] for name in arrays}
        except (OSError, KeyError, TypeError, RuntimeError):
            raise _damaged(path) from None

    def read(self, rows: np.ndarray, places: np.ndarray, into: Mapping[str, np.ndarray]) -> None:
        """Fill `into[name][place]` from each row, checking its sum."""
        with self.path.open("rb", buffering=0) as file:
            for name, batch in into.items():
                for row, place in zip(rows.tolist(), places.tolist(), strict=True):
                    target = batch[place]
                    file.seek(self.offsets[name] + row * target.nbytes)
                    file.readinto(target)
                    if zlib.crc32(target) != self.checksums[name][row]:
                        raise _damaged(self.path)


def count_rows(folder: Path) -> int:
    return sum(len(Shard(path, {}).keys) for path in folder.glob(PATTERN))


class Rows:
    """The cached rows of a list of images, found by their keys."""

    def __init__(self, folder: Path, recipe: Recipe, keys: np.ndarray) -> None:
        self.recipe, self.layout = recipe, layout(recipe)
        self.shards = [Shard(path, self.layout) for path in sorted(folder.glob(PATTERN))]
        stored = np.concatenate([np.empty(0, KEY), *(shard.keys for shard in self.shards)])
        self.starts = np.cumsum([0, *(len(shard.keys) for shard in self.shards)])
        self.found = np.zeros(len(keys), bool)
        self.positions = np.zeros(len(keys), np.int64)
        if len(stored):
            order = stored.argsort(kind="stable")
            self.positions = order[np.searchsorted(stored, keys, sorter=order).clip(max=len(stored) - 1)]
            self.found = stored[self.positions] == keys

    def __len__(self) -> int:
        return len(self.found)

    def read(self, images: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
        """The named arrays' rows for these images, in this order. Safe to call from several threads."""
        assert self.found[images].all()
        batch = {name: np.empty((len(images), *self.layout[name][0]), self.layout[name][1]) for name in names}
        positions = self.positions[images]
        shards = np.searchsorted(self.starts, positions, side="right") - 1
        for shard in np.unique(shards):
            places = np.flatnonzero(shards == shard)
            self.shards[shard].read(positions[places] - self.starts[shard], places, batch)
        return batch
