"""Reading ImageNet's 2-hops setting: one folder for each WordNet id, two id lists and class vectors."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from zsltool.data.counts import counts, departures
from zsltool.data.encoding import strengths
from zsltool.data.images import images_under
from zsltool.data.limits import MAX_CLASSES, within
from zsltool.data.problems import Problems, reading, short_list
from zsltool.data.record import ClassTable, Dataset, DataSource, ImageRef
from zsltool.data.splits import held_out_fifth, validation_folds
from zsltool.data.words import read_matrix, read_vectors
from zsltool.errors import ZslError

_OFFICIAL = {"seen_classes": 1000, "unseen_classes": 1549, "train_images": 1_281_167, "test_seen_images": 50_000}
# The dimensions of a word vector form no groups, so any number serves.
_GROUPS = 10


def layout(data_root: Path) -> str:
    return (
        f"ImageNet needs an account at image-net.org. Put in {data_root / 'imagenet'}: 1k.txt and 2-hops.txt "
        "(the seen and the unseen WordNet ids, one to a line), images/<id>/ for every id, val/<id>/ for the "
        "seen classes' test images, and class_vectors.txt (an id and its numbers on each line) or .npy."
    )


@dataclass(frozen=True)
class _PackedImages(Sequence[ImageRef]):
    """Millions of images in tens of bytes each, where a Path takes hundreds."""

    folders: list[Path]
    folder_of: np.ndarray
    names: np.ndarray

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _PackedImages(self.folders, self.folder_of[index], self.names[index])
        return ImageRef(self.folders[self.folder_of[index]] / os.fsdecode(self.names[index]))


def read_imagenet(source: DataSource, problems: Problems) -> Dataset:
    root, remedy = Path(source.data_root, "imagenet"), layout(Path(source.data_root))
    seen_ids, unseen_ids = (_ids(root / name, remedy) for name in ("1k.txt", "2-hops.txt"))
    ids = seen_ids + unseen_ids
    within(MAX_CLASSES, len(ids), "classes", root)
    if repeated := [wnid for wnid, count in Counter(ids).items() if count > 1]:
        raise ZslError(f"{root}: 1k.txt and 2-hops.txt name {short_list(repeated)} twice. List each id once.")
    seen = np.arange(len(ids)) < len(seen_ids)
    vectors = np.zeros((len(ids), 0))
    with problems.gathered():
        vectors = _class_vectors(source, root, ids)
    dimensions = tuple(f"dimension_{number}" for number in range(1, vectors.shape[1] + 1))
    encoding, attributes = strengths(dimensions, vectors, "vector")
    classes = ClassTable(tuple(ids), seen, dimensions, attributes, min(_GROUPS, len(dimensions)), encoding)

    has_val = (root / "val").is_dir()
    folders = [root / "images" / wnid for wnid in ids] + [root / "val" / wnid for wnid in seen_ids if has_val]
    packed, flags = [], []
    for number, folder in enumerate(folders):
        names = images_under(folder)[0] if folder.is_dir() else []
        packed.append(np.array([os.fsencode(name) for name in names], "S"))
        trains = number < len(seen_ids)
        flags.append(held_out_fifth(names) if trains and not has_val else np.full(len(names), not trains))
    folder_of = np.repeat(np.arange(len(folders)), [len(names) for names in packed])
    labels, is_test = folder_of % len(ids), np.concatenate(flags)
    train, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)

    notes = departures(counts(classes, labels, train, test), _OFFICIAL)
    official = not notes
    if empty := [wnid for wnid, names in zip(seen_ids, packed, strict=False) if not len(names)]:
        problems.append(f"{root / 'images'} has no images of the seen classes {short_list(empty)}. {remedy}")
    if empty := [wnid for wnid, names in zip(unseen_ids, packed[len(seen_ids) :], strict=False) if not len(names)]:
        notes.append(f"Unseen classes with no images, which are candidates only: {short_list(empty)}.")
        official = False
    if not has_val:
        notes.append("There is no imagenet/val/, so a seeded fifth of each seen class is its test set.")
    images = _PackedImages(folders, folder_of, np.concatenate(packed))
    folds = validation_folds(ids, seen)
    return Dataset("imagenet", source, classes, images, labels, train, test, folds, official, tuple(notes))


def _ids(path: Path, remedy: str) -> list[str]:
    with reading(path, remedy):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        if not (ids := [line.split()[0] for line in lines if line.strip()]):
            raise ValueError("it is empty")
    return ids


def _class_vectors(source: DataSource, root: Path, ids: list[str]) -> np.ndarray:
    default = min(root.glob("class_vectors.*"), default=root / "class_vectors.txt")
    path = Path(source.class_vectors or default)
    if not path.is_file():
        raise ZslError(f"{path} is missing. Put each id's vector there, or name a file with --class-vectors.")
    if path.suffix.lower() == ".npy":
        vectors = read_matrix(path, len(ids), "id of 1k.txt and then of 2-hops.txt")
        found = dict(zip(ids, vectors, strict=True))
    else:
        found = read_vectors(path, ids)
    if missing := [wnid for wnid in ids if not np.any(found.get(wnid, 0))]:
        raise ZslError(f"{path} has no vector, or only zeros, for {short_list(missing)}. Add them or unlist the ids.")
    return np.stack([found[wnid] for wnid in ids])
