"""An image's key: a digest of its content and its box, never of its path."""

import hashlib
import io
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from zsltool.console import progress
from zsltool.data.images import file_digest
from zsltool.data.record import ImageRef
from zsltool.errors import ZslError
from zsltool.store.files import write_bytes
from zsltool.store.shards import KEY

# A file this fresh could change again within its clock's tick, leaving the same times.
SETTLING_NANOSECONDS = 2 * 10**9


def _key(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32].encode()


def _recall(memo: Path) -> np.ndarray:
    with suppress(Exception), np.load(memo) as stored:  # A lost or damaged memo costs only time.
        return stored["pairs"]
    return np.zeros((2, 1), KEY)


def image_keys(images: Sequence[ImageRef], memo: Path) -> tuple[np.ndarray, list[str]]:
    """Each image's key (empty if its file is unreadable), and a message for each unreadable file.

    `memo` spares reading a file again while its place, size, inode and both of its times are unchanged.
    """
    known_stamps, known_keys = _recall(memo)
    stamps, keys = np.zeros((2, len(images)), KEY)
    settled = time.time_ns() - SETTLING_NANOSECONDS
    for i, (path, box) in enumerate(images):
        with suppress(OSError):
            found = path.stat()
            if found.st_ctime_ns < settled:
                stamps[i] = _key(str(path), box, found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns)
    nearest = np.searchsorted(known_stamps, stamps).clip(max=len(known_stamps) - 1)
    recalled = (known_stamps[nearest] == stamps) & (stamps != b"")
    keys[recalled] = known_keys[nearest[recalled]]

    problems = []
    unknown = np.flatnonzero(~recalled)
    with progress("Reading images", len(unknown)) as advance:
        for i in unknown.tolist():
            path, box = images[i]
            try:
                keys[i] = _key(file_digest(path), box and tuple(map(int, box)))
            except ZslError as error:
                problems.append(str(error))
                stamps[i] = b""
            advance(1)
    if (stamps[unknown] != b"").any():
        content, order = io.BytesIO(), stamps.argsort()
        np.savez(content, pairs=np.stack([stamps[order], keys[order]]))
        with suppress(OSError):  # A cache that someone else owns is still readable.
            write_bytes(memo, content.getbuffer())
    return keys, problems
