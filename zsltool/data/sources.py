"""From what a user typed to a data set: naming it, opening it and checking it."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from zsltool.console import progress
from zsltool.data.counts import counts
from zsltool.data.folder import read_folder
from zsltool.data.imagenet import read_imagenet
from zsltool.data.images import file_digest, open_image
from zsltool.data.problems import Problems
from zsltool.data.record import Dataset, DataSource, ImageRef
from zsltool.data.splits import MIN_SEEN_FOR_VALIDATION
from zsltool.data.xlsa17 import PROPOSED_SPLIT, read_xlsa17
from zsltool.errors import UsageError, ZslError

_READERS = dict.fromkeys(PROPOSED_SPLIT, read_xlsa17) | {"imagenet": read_imagenet}
BENCHMARKS = tuple(_READERS)
_IMAGES_AT_ONCE = 256


@dataclass
class Findings:
    seen_classes: int = 0
    unseen_classes: int = 0
    attributes: int = 0
    train_images: int = 0
    test_seen_images: int = 0
    test_unseen_images: int = 0
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def make_source(
    dataset: str, data_root: Path, unseen: Sequence[str] = (), class_vectors: Path | None = None
) -> DataSource:
    """A benchmark's name wins over a folder of that name, which `./NAME` reaches."""
    name = dataset.lower() if dataset.lower() in BENCHMARKS else _absolute(Path(dataset))
    held_out = tuple(filter(None, map(str.strip, unseen)))
    if held_out and name in BENCHMARKS:
        raise UsageError(f"--unseen is for your own data: {name} has its official split. Leave it out.")
    if class_vectors and name != "imagenet":
        raise UsageError("--class-vectors is for --dataset imagenet only. Leave it out.")
    return DataSource(name, _absolute(data_root), held_out, _absolute(class_vectors) if class_vectors else None)


def _absolute(path: Path) -> str:
    return str(path.expanduser().resolve())


def _read(source: DataSource, problems: Problems) -> Dataset | None:
    with problems.gathered():
        if source.dataset not in BENCHMARKS and not Path(source.dataset).is_dir():
            raise ZslError(
                f"{source.dataset} is not a folder. If it has moved, give its new place. --dataset takes a folder "
                f"with classes.csv and images/, or one of {', '.join(BENCHMARKS)}."
            )
        return _READERS.get(source.dataset, read_folder)(source, problems)
    return None


def open_dataset(source: DataSource) -> Dataset:
    """The data set, without decoding any image. Raises one ZslError with every problem."""
    problems = Problems()
    dataset = _read(source, problems)
    problems.raise_any()
    assert dataset is not None
    return dataset


def check_dataset(source: DataSource) -> Findings:
    """What the data set holds and all that is wrong with it, every image decoded."""
    problems = Problems()
    if (dataset := _read(source, problems)) is None:
        return Findings(problems=list(problems))
    notes = [*dataset.notes]
    # aPY has no list of images when its boxes are missing.
    leaked = leaks(dataset, _decode_all(dataset.images, problems)) if dataset.images else []
    if source.dataset not in BENCHMARKS:
        problems += leaked
    elif leaked:
        notes.append(f"The benchmark has {len(leaked):,} test images that are in train too. {leaked[0]}")
    sizes = counts(dataset.classes, dataset.labels, dataset.train, dataset.test)
    if not dataset.validation_folds:
        notes.append(
            f"With fewer than {MIN_SEEN_FOR_VALIDATION} seen classes none can be held out for validation, "
            "so γ cannot be calibrated."
        )
    if not sizes["test_unseen_images"]:
        notes.append("No unseen class has test images, so only validation classes can estimate U and H.")
    return Findings(**sizes, problems=list(problems), notes=notes)


def leaks(dataset: Dataset, keys: np.ndarray) -> list[str]:
    """A message for each test image that is a training image too, given one content key an image."""
    train = dataset.train[keys[dataset.train] != b""]
    train = train[np.argsort(keys[train], kind="stable")]
    copies = dataset.test[np.isin(keys[dataset.test], keys[train])]
    originals = train[np.searchsorted(keys[train], keys[copies])]
    remedy = "" if dataset.source.dataset in BENCHMARKS else " Remove one of the two."

    def describe(index: int) -> str:
        return f"{dataset.images[index].path} ({dataset.classes.names[dataset.labels[index]]})"

    return [
        f"The same image is in both train and test: {describe(original)} and {describe(copy)}.{remedy}"
        for original, copy in zip(originals, copies, strict=True)
    ]


def _decode_all(images: Sequence[ImageRef], problems: Problems) -> np.ndarray:
    """One content key an image, empty for one that is broken or missing."""
    keys, broken = np.zeros(len(images), "S32"), dict[int, str]()

    def decode(index: int) -> None:
        image = images[index]
        try:
            # The reader has reported a missing file already, but not a link that leads nowhere.
            if os.path.lexists(image.path):
                open_image(image)
                keys[index] = hashlib.sha256(file_digest(image.path) + repr(image.box).encode()).digest()
        except ZslError as error:
            broken[index] = str(error)

    with ThreadPoolExecutor(os.cpu_count()) as pool, progress("Checking", len(images)) as advance:
        for start in range(0, len(images), _IMAGES_AT_ONCE):
            for _ in pool.map(decode, range(len(images))[start : start + _IMAGES_AT_ONCE]):
                advance(1)
    problems.extend(dict.fromkeys(broken[index] for index in sorted(broken)))
    return keys
