"""From what a user typed to a data set: naming it, opening it and checking it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from zsltool.config.workspace import Location
from zsltool.data.copies import find_originals, image_key, read_thumbnails, without_leaks
from zsltool.data.counts import counts
from zsltool.data.folder import read_folder
from zsltool.data.imagenet import read_imagenet
from zsltool.data.problems import Problems
from zsltool.data.readings import column_readings
from zsltool.data.record import TABLE_OPTIONS, Dataset, DataSource
from zsltool.data.splits import MIN_SEEN_FOR_VALIDATION
from zsltool.data.twins import twin_notes
from zsltool.data.vectors import read_vectors, row_keys
from zsltool.data.xlsa17 import PROPOSED_SPLIT, find_mat_files, read_mat_folder, read_xlsa17
from zsltool.errors import UsageError, ZslError

_READERS = dict.fromkeys(PROPOSED_SPLIT, read_xlsa17) | {"imagenet": read_imagenet}
BENCHMARKS = tuple(_READERS)


@dataclass
class Findings:
    seen_classes: int = 0
    unseen_classes: int = 0
    attributes: int = 0
    train_images: int = 0
    test_seen_images: int = 0
    test_unseen_images: int = 0
    columns: list[dict[str, str]] = field(default_factory=list)
    """How each column of a user's class table was read."""
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def make_source(
    dataset: str,
    data_root: Path,
    unseen: Sequence[str] = (),
    class_vectors: Location = None,
    features: Location = None,
    class_column: str | None = None,
    ignore: Sequence[str] = (),
    merge_rows: bool = False,
    text_encoder: Location = None,
) -> DataSource:
    """A benchmark's name wins over a folder of that name, which `./NAME` reaches."""
    name = dataset.lower() if dataset.lower() in BENCHMARKS else _absolute(dataset)
    held_out = tuple(filter(None, map(str.strip, unseen)))
    if held_out and (name in BENCHMARKS or find_mat_files(Path(name))):
        raise UsageError(f"--unseen is for your own data: {name} has its official split. Leave it out.")
    if class_vectors and name != "imagenet":
        raise UsageError("--class-vectors is for --dataset imagenet only. Leave it out.")
    if features and name == "imagenet":
        raise UsageError("ImageNet's images have no fixed order. Put the features in a folder with res101.mat.")
    vectors, given = (_absolute(path) if path else None for path in (class_vectors, features))
    encoder = _absolute(text_encoder) if text_encoder and Path(text_encoder).expanduser().is_dir() else text_encoder
    reading = (class_column or None, tuple(ignore), merge_rows, str(encoder) if encoder else None)
    if any(reading) and (name in BENCHMARKS or find_mat_files(Path(name))):
        option = next(option for option, value in zip(TABLE_OPTIONS, reading, strict=True) if value)
        raise UsageError(f"--{option.replace('_', '-')} is for a class table, and {name} has none. Leave it out.")
    return DataSource(name, _absolute(data_root), held_out, vectors, given, *reading)


def _absolute(path: str | os.PathLike[str]) -> str:
    return str(Path(path).expanduser().resolve())


def _read(source: DataSource, problems: Problems) -> Dataset | None:
    with problems.gathered():
        if source.dataset in BENCHMARKS:
            return _READERS[source.dataset](source, problems)
        if not (folder := Path(source.dataset)).is_dir():
            raise ZslError(
                f"{source.dataset} is not a folder. If it has moved, give its new place. --dataset takes a folder "
                f"with classes.csv and images/, or one of {', '.join(BENCHMARKS)}."
            )
        if find_mat_files(folder):
            return read_mat_folder(source, problems)
        return read_folder(source, problems)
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
    with problems.gathered():
        dataset = _with_contents_checked(dataset, problems)
    notes = [*dataset.notes, *twin_notes(dataset.classes.names, dataset.classes.attributes)]
    sizes = counts(dataset.classes, dataset.labels, dataset.train, dataset.test)
    if not dataset.validation_folds:
        notes.append(
            f"With fewer than {MIN_SEEN_FOR_VALIDATION} seen classes none can be held out for validation, "
            "so γ cannot be calibrated."
        )
    if not sizes["test_unseen_images"]:
        notes.append("No unseen class has test images, so only validation classes can estimate U and H.")
    has_table = any(column["kind"] == "class" for column in dataset.classes.encoding)
    columns = column_readings(dataset.classes.encoding) if has_table else []
    return Findings(**sizes, columns=columns, problems=list(problems), notes=notes)


def _with_contents_checked(dataset: Dataset, problems: Problems) -> Dataset:
    if dataset.vectors_file:
        originals = find_originals(row_keys(read_vectors(dataset.vectors_file, rows=len(dataset.labels))), None)
    elif images := dataset.images:  # aPY has no list of images when its boxes are missing.
        thumbnails, broken = read_thumbnails(images, "Checking")
        # The reader has reported a missing file already, but not a link that leads nowhere.
        problems.extend(dict.fromkeys(text for i, text in broken.items() if os.path.lexists(images[i].path)))
        keys = np.array([b"" if i in broken else image_key(image) for i, image in enumerate(images)], "S32")
        originals = find_originals(keys, thumbnails)
    else:
        return dataset
    if dataset.split != "published":
        return without_leaks(dataset, originals)
    copies = np.isin(originals[dataset.test], originals[dataset.train]).sum()
    note = f"The published split is used as it is. Test images that are copies of training images: {copies:,}."
    return replace(dataset, notes=(*dataset.notes, note)) if copies else dataset
