"""Copies of one photograph, saved again at another size or quality, and keeping them out of the test."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from PIL import Image

from zsltool.console import progress
from zsltool.data.images import file_digest, open_image
from zsltool.data.problems import short_list
from zsltool.data.record import Dataset, ImageRef
from zsltool.errors import ZslError

GREY_SIDE, COLOUR_SIDE = 24, 4
THUMBNAIL_BYTES = GREY_SIDE**2 + 3 * COLOUR_SIDE**2
COLOUR_TOLERANCE, GREY_TOLERANCE = 8, 20
"""How many of the 255 levels any one cell of two copies' thumbnails may differ by."""
NOISE = 0.08
"""How far two copies' grey thumbnails may be apart, as a share of their contrast."""
_DECODED_SIDE = 256
_NEIGHBOURS, _IMAGES_AT_ONCE = 6, 256


def short_digest(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32].encode()


def image_key(image: ImageRef) -> bytes:
    """A digest of the file's content and the box, never of the path."""
    return short_digest(file_digest(image.path), image.box and tuple(map(int, image.box)))


def thumbnail(image: Image.Image) -> np.ndarray:
    """A small grey picture, then a smaller one in colour."""
    small = image.resize((GREY_SIDE, GREY_SIDE), Image.Resampling.BILINEAR)
    return np.frombuffer(small.convert("L").tobytes() + small.reduce(GREY_SIDE // COLOUR_SIDE).tobytes(), np.uint8)


def read_thumbnails(images: Sequence[ImageRef], title: str) -> tuple[np.ndarray, dict[int, str]]:
    """Each image's thumbnail. One that cannot be decoded has a blank, and a message under its index."""
    thumbnails, broken = np.zeros((len(images), THUMBNAIL_BYTES), np.uint8), dict[int, str]()

    def decode(index: int) -> None:
        try:
            thumbnails[index] = thumbnail(open_image(images[index], _DECODED_SIDE))
        except ZslError as error:
            broken[index] = str(error)

    with ThreadPoolExecutor(os.cpu_count()) as pool, progress(title, len(images)) as advance:
        for start in range(0, len(images), _IMAGES_AT_ONCE):
            for _ in pool.map(decode, range(len(images))[start : start + _IMAGES_AT_ONCE]):
                advance(1)
    return thumbnails, dict(sorted(broken.items()))


def _alike(thumbnails: np.ndarray) -> np.ndarray:
    """Pairs of indices, (pairs, 2). A picture without contrast is like no other."""
    from scipy.spatial import KDTree

    grey, colour = thumbnails[:, : GREY_SIDE**2], thumbnails[:, GREY_SIDE**2 :]
    _, nearest = KDTree(colour).query(colour, _NEIGHBOURS, p=np.inf, distance_upper_bound=COLOUR_TOLERANCE + 0.5)
    pairs = np.column_stack([np.arange(len(grey)).repeat(_NEIGHBOURS), nearest.ravel()])
    pairs = pairs[(pairs[:, 1] < len(grey)) & (pairs[:, 0] != pairs[:, 1])]
    confirmed = [pairs[:0]]
    for part in np.array_split(pairs, len(pairs) // 10_000 + 1):
        one, other = grey[part.T].astype(np.float32)
        gaps = one - other
        confirmed.append(part[(gaps.std(1) < NOISE * one.std(1)) & (np.abs(gaps).max(1, initial=0) <= GREY_TOLERANCE)])
    return np.concatenate(confirmed)


def find_originals(keys: np.ndarray, thumbnails: np.ndarray | None) -> np.ndarray:
    """For each image, the first one that is the same photograph: itself, unless it is a copy."""
    _, first, same = np.unique(keys, return_index=True, return_inverse=True)
    originals = np.where(keys == b"", np.arange(len(keys)), first[same])
    if thumbnails is None or not len(pairs := _alike(thumbnails[first])):
        return originals
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends = np.r_[first[pairs], np.column_stack([np.arange(len(keys)), originals])].T
    groups = connected_components(coo_array((np.ones(ends.shape[1]), ends), (len(keys),) * 2), directed=False)[1]
    return np.unique(groups, return_index=True)[1][groups]


def without_leaks(data: Dataset, originals: np.ndarray) -> Dataset:
    """The data set with no photograph in both train and test, and a note on each kind of copy.

    Where the split is ours, a copy goes where its original does. Otherwise it is left out of the test.
    """

    def describe(*images: int) -> str:
        names = [
            os.path.relpath(data.images[i].path, data.source.dataset) if data.images else f"row {i}" for i in images
        ]
        return " and ".join(
            f"{name} ({data.classes.names[data.labels[i]]})" for name, i in zip(names, images, strict=True)
        )

    labels, is_test = data.labels, np.isin(np.arange(len(originals)), data.test)
    if data.split == "ours":
        is_test = np.where(labels == labels[originals], is_test[originals], is_test)
        # A seen class must keep a training image, even if all of its photographs are one.
        is_test &= np.isin(labels, labels[~is_test]) | ~data.classes.seen[labels]
    train = np.flatnonzero(~is_test)
    trained = np.full(len(originals), -1)
    trained[originals[train]] = train
    is_leaked, notes = is_test & (trained[originals] >= 0), []
    if is_leaked.any():
        pairs = [describe(i, trained[originals[i]]) for i in np.flatnonzero(is_leaked).tolist()]
        notes.append(f"Left out of the test, as copies of training images: {short_list(pairs, 3)}.")
    if len(mixed := np.flatnonzero(labels != labels[originals])):
        pairs = [describe(originals[i], i) for i in mixed.tolist()]
        notes.append(f"The same photograph is filed under two classes: {short_list(pairs, 3)}.")
    return replace(
        data,
        train=train,
        test=np.flatnonzero(is_test & ~is_leaked),
        originals=originals,
        notes=(*data.notes, *notes),
    )
