"""HDF5 shards: the features of a few hundred images, written once and never changed.

Every array is contiguous and uncompressed, with one row an image. A random row is then a single read at a
known offset, which needs neither HDF5's global lock nor a map of the file in memory.
"""

import io
import uuid
import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Self

import h5py
import numpy as np

from zsltool.config.recipe import Recipe
from zsltool.data.transforms import WHOLE, Region
from zsltool.errors import ZslError
from zsltool.store.files import damaged, write_bytes

PATTERN = "shard-*.h5"
KEY = "S32"
REGIONS = "regions"
"""An array that is there only if the framing may choose a part of each image: its edges, as shares of the image."""
SHARD_BYTES, SHARD_IMAGES = 2**27, 1024
"""A shard's greatest size: what a kill can cost, and what a writer holds in memory."""
Layout = dict[str, tuple[tuple[int, ...], type[np.generic]]]


def layout(recipe: Recipe) -> Layout:
    """The shape and type of one image's row in each array. A shard has float32 where float16 would overflow."""
    arrays: Layout = {}
    for tap in recipe.taps:
        rows = tap.prefix + tap.patches
        arrays[f"pooled/{tap.block}"] = (
            (tap.pooled, tap.width),
            np.float32 if recipe.storage == "vectors" else np.float16,
        )
        if recipe.storage == "float16":
            arrays[f"tokens/{tap.block}"] = (rows, tap.width), np.float16
        elif recipe.storage == "int8":
            arrays[f"tokens/{tap.block}"] = (rows, tap.width), np.int8
            arrays[f"token_scales/{tap.block}"] = (rows, 1), np.float32
            arrays[f"channel_scales/{tap.block}"] = (1, tap.width), np.float32
    return arrays


def row_bytes(arrays: Layout) -> int:
    return sum(int(np.prod(shape)) * np.dtype(dtype).itemsize for shape, dtype in arrays.values())


def _write_shard(folder: Path, keys: np.ndarray, arrays: Mapping[str, np.ndarray]) -> None:
    # HDF5 does not survive a failed write, so the file is built in memory.
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        file["keys"] = keys
        for name, rows in arrays.items():
            file[name] = rows
            file[f"crc32/{name}"] = np.array([zlib.crc32(row) for row in np.ascontiguousarray(rows)], np.uint32)
    write_bytes(folder / PATTERN.replace("*", uuid.uuid4().hex), content.getbuffer())


class ShardWriter:
    """Gathers rows, and writes each full shard in the background. However its block ends, the rest is written."""

    def __init__(self, folder: Path, recipe: Recipe) -> None:
        self.folder, self.per_shard = folder, min(SHARD_BYTES // row_bytes(layout(recipe)), SHARD_IMAGES)
        self._batches: list[tuple[np.ndarray, Mapping[str, np.ndarray]]] = []
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def add(self, keys: np.ndarray, arrays: Mapping[str, np.ndarray]) -> None:
        self._batches.append((keys, arrays))
        if sum(len(waiting) for waiting, _ in self._batches) + len(keys) > self.per_shard:
            self._flush()

    def _flush(self) -> None:
        if self._writing:
            self._writing.result()
        batches, self._batches = self._batches, []
        self._writing = self._thread.submit(self._write, batches) if batches else None

    def _write(self, batches: list[tuple[np.ndarray, Mapping[str, np.ndarray]]]) -> None:
        keys = np.concatenate([keys for keys, _ in batches])
        arrays = {name: np.concatenate([batch[name] for _, batch in batches]) for name in batches[0][1]}
        batches.clear()
        _write_shard(self.folder, keys, arrays)

    def __exit__(self, *_: object) -> None:
        with self._thread:
            self._flush()
            self._flush()  # It waits for the first.


def _damaged(path: Path) -> ZslError:
    return damaged(path, "Delete this cache file and run `zsltool extract` again: only its images are redone.")


class Shard:
    def __init__(self, path: Path, arrays: Layout) -> None:
        self.path = path
        try:
            with h5py.File(path, "r", locking=False) as file:
                self.keys: np.ndarray = file["keys"][:]
                self.offsets = {name: int(file[name].id.get_offset()) for name in arrays}
                self.types = {name: file[name].dtype for name in arrays}
                self.checksums = {name: file[f"crc32/{name}"][:] for name in arrays}
        except (OSError, KeyError, TypeError, RuntimeError):
            raise _damaged(path) from None

    @cached_property
    def regions(self) -> list[Region]:
        with h5py.File(self.path, "r", locking=False) as file:
            return list(map(tuple, file[REGIONS][:].tolist())) if REGIONS in file else [WHOLE] * len(self.keys)

    def read(self, rows: np.ndarray, places: np.ndarray, into: Mapping[str, np.ndarray]) -> None:
        """Fill `into[name][place]` from each row, checking its sum."""
        with self.path.open("rb", buffering=0) as file:
            for name, batch in into.items():
                is_same_type = batch.dtype == self.types[name]
                for row, place in zip(rows.tolist(), places.tolist(), strict=True):
                    target = batch[place] if is_same_type else np.empty_like(batch[place], self.types[name])
                    file.seek(self.offsets[name] + row * target.nbytes)
                    file.readinto(target)
                    if zlib.crc32(target) != self.checksums[name][row]:
                        raise _damaged(self.path)
                    if not is_same_type:
                        batch[place] = target


def count_rows(folder: Path) -> int:
    return sum(len(Shard(path, {}).keys) for path in folder.glob(PATTERN))


class Rows:
    """The cached rows of a list of images, found by their keys."""

    def __init__(self, folder: Path, recipe: Recipe, keys: np.ndarray) -> None:
        self.recipe, self.layout = recipe, layout(recipe)
        self.shards = [Shard(path, self.layout) for path in sorted(folder.glob(PATTERN))]
        self._types = {
            name: np.result_type(usual, *{shard.types[name] for shard in self.shards})
            for name, (_, usual) in self.layout.items()
        }
        self._stored = np.concatenate([np.empty(0, KEY), *(shard.keys for shard in self.shards)])
        self._order = self._stored.argsort(kind="stable")
        self.starts = np.cumsum([0, *(len(shard.keys) for shard in self.shards)])
        self._find(keys)

    def _find(self, keys: np.ndarray) -> None:
        self.found, self.positions = np.zeros(len(keys), bool), np.zeros(len(keys), np.int64)
        if len(self._stored):
            nearest = np.searchsorted(self._stored, keys, sorter=self._order).clip(max=len(self._stored) - 1)
            self.positions = self._order[nearest]
            self.found = self._stored[self.positions] == keys

    def of(self, keys: np.ndarray) -> "Rows":
        """The rows of other images, without opening the shards again."""
        other = copy(self)
        other._find(keys)
        return other

    def __len__(self) -> int:
        return len(self.found)

    def regions(self, images: np.ndarray) -> list[Region]:
        """The part of each of these images that its rows were computed from."""
        positions = self.positions[images]
        shards = np.searchsorted(self.starts, positions, side="right") - 1
        return [self.shards[at].regions[row] for at, row in zip(shards, positions - self.starts[shards], strict=True)]

    def read(self, images: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
        """The named arrays' rows for these images, in this order. Safe to call from several threads."""
        assert self.found[images].all()
        batch = {name: np.empty((len(images), *self.layout[name][0]), self._types[name]) for name in names}
        positions = self.positions[images]
        shards = np.searchsorted(self.starts, positions, side="right") - 1
        for shard in np.unique(shards):
            places = np.flatnonzero(shards == shard)
            self.shards[shard].read(positions[places] - self.starts[shard], places, batch)
        return batch
