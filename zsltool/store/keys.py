"""Memos of images' keys and thumbnails, which spare reading unchanged files again."""

import io
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from zsltool.console import progress
from zsltool.data.copies import THUMBNAIL_BYTES, image_key, read_thumbnails, short_digest
from zsltool.data.record import Box, Dataset, ImageRef
from zsltool.data.vectors import read_vectors, row_keys
from zsltool.errors import ZslError
from zsltool.store.files import write_bytes
from zsltool.store.shards import KEY

# A file this fresh could change again within its clock's tick, leaving the same times.
SETTLING_NANOSECONDS = 2 * 10**9


def _recall(memo: Path, **otherwise: np.ndarray) -> list[np.ndarray]:
    with suppress(Exception), np.load(memo) as stored:  # A lost or damaged memo costs only time.
        return [stored[name] for name in otherwise]
    return list(otherwise.values())


def _remember(memo: Path, **arrays: Any) -> None:
    np.savez(content := io.BytesIO(), **arrays)
    with suppress(OSError):  # A cache that someone else owns is still readable.
        write_bytes(memo, content.getbuffer())


def _stamp(path: Path, box: Box | None = None) -> bytes:
    """Unchanged while the file's place, size, inode and both of its times are. Empty if that proves nothing."""
    with suppress(OSError):
        found = path.stat()
        if found.st_ctime_ns < time.time_ns() - SETTLING_NANOSECONDS:
            return short_digest(str(path), box, found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns)
    return b""


def _look_up(wanted: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each wanted key's place among the sorted known ones, and whether it is there."""
    places = np.searchsorted(known, wanted).clip(max=len(known) - 1)
    return places, (known[places] == wanted) & (wanted != b"")


def vector_keys(dataset: Dataset, memo: Path) -> np.ndarray:
    """`memo` spares reading the file of vectors again."""
    assert dataset.vectors_file
    stamp = _stamp(dataset.vectors_file)
    known, keys = _recall(memo, stamp=np.array(b""), keys=np.zeros(0, KEY))
    if not (stamp and known == stamp and len(keys) == len(dataset.labels)):
        keys = row_keys(read_vectors(dataset.vectors_file, rows=len(dataset.labels)))
        _remember(memo, stamp=stamp, keys=keys)
    return keys


def image_thumbnails(images: Sequence[ImageRef], keys: np.ndarray, memo: Path) -> np.ndarray:
    """What tells the copies of a photograph. `memo` spares decoding an image again."""
    known_keys, known = _recall(memo, keys=np.zeros(1, KEY), thumbnails=np.zeros((1, THUMBNAIL_BYTES), np.uint8))
    places, recalled = _look_up(keys, known_keys)
    thumbnails, unknown = known[places], np.flatnonzero(~recalled)
    if len(unknown):
        thumbnails[unknown] = read_thumbnails([images[i] for i in unknown.tolist()], "Looking for copies")[0]
        _remember(memo, keys=np.sort(keys), thumbnails=thumbnails[keys.argsort()])
    return thumbnails


def image_keys(images: Sequence[ImageRef], memo: Path) -> tuple[np.ndarray, list[str]]:
    """Each image's key (empty if its file is unreadable), and a message for each unreadable file.

    `memo` spares reading an unchanged file again.
    """
    ((known_stamps, known_keys),) = _recall(memo, pairs=np.zeros((2, 1), KEY))
    stamps = np.array([_stamp(*image) for image in images], KEY)
    places, recalled = _look_up(stamps, known_stamps)
    keys = np.where(recalled, known_keys[places], b"")

    problems = []
    unknown = np.flatnonzero(~recalled)
    with progress("Reading images", len(unknown)) as advance:
        for i in unknown.tolist():
            try:
                keys[i] = image_key(images[i])
            except ZslError as error:
                problems.append(str(error))
                stamps[i] = b""
            advance(1)
    if (stamps[unknown] != b"").any():
        _remember(memo, pairs=np.stack([stamps, keys])[:, stamps.argsort()])
    return keys, problems
