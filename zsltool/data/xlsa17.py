"""Data sets in the layout of Xian et al.: CUB, SUN, AwA2 and aPY as their archives unpack, and any like them."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from zsltool.data.counts import COUNTS, counts, departures
from zsltool.data.encoding import strengths
from zsltool.data.limits import MAX_CLASSES, within
from zsltool.data.problems import Problems, reading, short_list
from zsltool.data.record import ClassTable, Dataset, DataSource, ImageRef
from zsltool.data.splits import validation_folds
from zsltool.data.vectors import array_names, read_arrays, strings
from zsltool.errors import ZslError

FEATURES_FILE, SPLITS_FILE, ATTRIBUTES_FILE = "res101.mat", "att_splits.mat", "attributes.txt"


@dataclass(frozen=True)
class Benchmark:
    image_folders: tuple[str, ...]
    """Where the images may be under the data root, the official place first."""
    attribute_files: tuple[str, ...]
    groups: int
    counts: tuple[int, ...]
    """The official ones, in the order of `COUNTS`."""


PROPOSED_SPLIT = {
    "cub": Benchmark(
        ("CUB_200_2011/images",),
        ("attributes.txt", "CUB_200_2011/attributes/attributes.txt", "CUB_200_2011/attributes.txt"),
        28,
        (150, 50, 312, 7057, 1764, 2967),
    ),
    "sun": Benchmark(
        ("images", "SUN/images", "SUNAttributeDB/images"),
        ("SUNAttributeDB/attributes.mat",),
        4,
        (645, 72, 102, 10320, 2580, 1440),
    ),
    "awa2": Benchmark(
        ("Animals_with_Attributes2/JPEGImages",),
        ("Animals_with_Attributes2/predicates.txt",),
        9,
        (40, 10, 85, 23527, 5882, 7913),
    ),
    # The groups are shape, part and material.
    "apy": Benchmark(
        ("VOCdevkit/VOC2008/JPEGImages",), ("attribute_data/attribute_names.txt",), 3, (20, 12, 64, 5932, 1483, 7924)
    ),
}
_YAHOO_IMAGES = "ayahoo_test_images"
_APY_OBJECTS = ("apascal_train.txt", "apascal_test.txt", "ayahoo_test.txt")


class _Split(NamedTuple):
    """What res101.mat and att_splits.mat say."""

    names: list[str]
    values: np.ndarray
    """Classes × attributes."""
    seen: np.ndarray
    labels: np.ndarray
    train: np.ndarray
    test: np.ndarray


def find_mat_files(folder: Path) -> tuple[Path, Path] | None:
    """The files of features and of splits, if the folder is laid out as one of xlsa17's."""
    splits = [folder / name for name in (SPLITS_FILE, "sent_splits.mat") if (folder / name).is_file()]
    return (folder / FEATURES_FILE, splits[0]) if splits and (folder / FEATURES_FILE).is_file() else None


def _read_split(features: Path, splits: Path, problems: Problems, remedy: str) -> _Split:
    def counted_from_one(numbers: np.ndarray, count: int, name: str) -> np.ndarray:
        if not np.isin(numbers, np.arange(1, count + 1)).all():
            raise ValueError(f"{name} must be whole numbers from 1 to {count}, to match {features.name}")
        return numbers.ravel().astype(np.int64) - 1

    with reading(features, remedy):
        (numbers,) = read_arrays(features, "labels")
    with reading(splits, remedy):
        # Not train_loc and val_loc: one release has test images in them, and another lacks them.
        held, places = array_names(splits), ("trainval_loc", "test_seen_loc", "test_unseen_loc")
        values, *parts = read_arrays(splits, "original_att" if "original_att" in held else "att", *places)
        values = values.T.astype(np.float64)
        names = [f"class {number}" for number in range(1, len(values) + 1)]
        if "allclasses_names" in held:
            names = strings(read_arrays(splits, "allclasses_names")[0])
        if len(names) != len(values) or not np.isfinite(values).all():
            raise ValueError(f"its attributes must be finite numbers, with a column for each of {len(names)} classes")
        within(MAX_CLASSES, len(names), "classes", splits)
        labels = counted_from_one(numbers, len(names), "the labels")
        train, test_seen, test_unseen = map(counted_from_one, parts, [len(labels)] * 3, places)
    train, test = np.sort(train), np.sort(np.concatenate([test_seen, test_unseen]))
    seen = np.isin(np.arange(len(names)), labels[train])
    if np.intersect1d(train, test).size or seen[labels[test_unseen]].any():
        problems.append(f"{splits}: test images or classes are in trainval_loc. {remedy}")
    if seen.sum() < 2:
        problems.append(f"{splits}: training needs at least two classes in trainval_loc. {remedy}")
    return _Split(names, values, seen, labels, train, test)


def _dataset(
    source: DataSource, folder: Path, split: _Split, attribute_names: list[str], groups: int, problems: Problems
) -> Dataset:
    encoding, attributes = strengths(attribute_names, split.values)
    groups = min(groups, len(attribute_names))
    classes = ClassTable(tuple(split.names), split.seen, tuple(attribute_names), attributes, groups, encoding)
    folds = _official_folds(folder, classes, problems)
    return Dataset(
        name=Path(source.dataset).name,
        source=source,
        classes=classes,
        images=(),
        labels=split.labels,
        train=split.train,
        test=split.test,
        validation_folds=folds or validation_folds(split.names, split.seen),
        notes=() if folds else (f"{folder} has no valclasses1.txt, so the validation classes are a seeded choice.",),
        vectors_file=Path(source.features) if source.features else None,
    )


def read_mat_folder(source: DataSource, problems: Problems) -> Dataset:
    """Any folder with res101.mat and att_splits.mat. Its features stand in for the images."""
    folder, remedy = Path(source.dataset), "Give files laid out as those of xlsa17."
    files = find_mat_files(folder)
    assert files
    split = _read_split(*files, problems, remedy)
    names = _attribute_names(folder, (ATTRIBUTES_FILE,), split.values.shape[1], [])
    data = _dataset(source, folder, split, names, 1, problems)
    return replace(data, vectors_file=data.vectors_file or files[0])


def read_xlsa17(source: DataSource, problems: Problems) -> Dataset:
    name, root = source.dataset, Path(source.data_root)
    benchmark, folder = PROPOSED_SPLIT[name], root / "xlsa17" / "data" / name.upper()
    remedy = f"Unpack the official archives in {root}, or run: zsltool download --dataset {name}"
    if not folder.is_dir():
        raise ZslError(f"{folder} is missing (from xlsa17.zip; --data-root says where to look). {remedy}")
    features, notes = folder / FEATURES_FILE, list[str]()
    split = _read_split(features, folder / SPLITS_FILE, problems, remedy)
    names = _attribute_names(root, benchmark.attribute_files, split.values.shape[1], notes)
    data = _dataset(source, folder, split, names, benchmark.groups, problems)
    official = dict(zip(COUNTS, benchmark.counts, strict=True))
    unofficial = departures(counts(data.classes, data.labels, data.train, data.test), official)
    data = replace(data, official=not unofficial, notes=(*unofficial, *notes, *data.notes))
    if data.vectors_file:
        return data
    with reading(features, remedy):
        paths = strings(read_arrays(features, "image_files")[0])
    known = len(problems)
    images = _images(source, paths, problems, remedy)
    if len(problems) > known and "features" in array_names(features):
        words = ["zsltool", "extract", "--dataset", name, "--data-root", str(root), "--features", str(features)]
        problems[-1] += f"\nOr do without the images, and use the published features: `{shlex.join(words)}`"
    return replace(data, images=images)


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]


def _attribute_names(root: Path, files: Sequence[str], count: int, notes: list[str]) -> list[str]:
    for path in (root / name for name in files if (root / name).is_file()):
        with reading(path, "Unpack it again from the official archive."):
            lines = strings(read_arrays(path, "attributes")[0]) if path.suffix == ".mat" else _lines(path)
        if len(lines) == count:
            return [re.sub(r"^\d+\s+", "", line) for line in lines]
    notes.append(f"The attributes are numbered: their {count} names are not in {files[0]}.")
    return [f"attribute_{number}" for number in range(1, count + 1)]


def _official_folds(folder: Path, classes: ClassTable, problems: Problems) -> tuple[np.ndarray, ...]:
    remedy = "Restore the file, or remove it."
    seen = {name: label for label, name in enumerate(classes.names) if classes.seen[label]}
    folds = []
    for path in sorted(folder.glob("valclasses[123].txt")):
        with problems.gathered(), reading(path, remedy):
            names = set(_lines(path))
            if strangers := sorted(names - seen.keys()):
                raise ZslError(f"{path}: not among the seen classes: {short_list(strangers)}. {remedy}")
            if 0 < len(names) < len(seen):
                folds.append(np.array(sorted(seen[name] for name in names)))
    return tuple(folds)


def _images(source: DataSource, paths: list[str], problems: Problems, remedy: str) -> list[ImageRef]:
    """The files that `paths`, which are on the authors' cluster, stand for here."""
    root = Path(source.data_root)
    places = [root / name for name in PROPOSED_SPLIT[source.dataset].image_folders]
    if source.dataset == "apy":
        folders, images = [places[0], root / _YAHOO_IMAGES], []
        with problems.gathered():
            images = _apy_objects(root / "attribute_data", folders, paths, remedy)
    else:
        names = [re.sub(f".*/{places[0].name}/+", "", path) for path in paths]
        folders = [next((place for place in places if (place / names[0]).exists()), places[0])]
        images = [ImageRef(folders[0] / name) for name in names]
    if source.dataset == "sun":
        remedy = f"They are the SUN Attribute database's (SUNAttributeDB_Images), not SUN397's. {remedy}"
    if absent := [folder for folder in folders if not folder.is_dir()]:
        problems.append(f"The images are missing: there is no {short_list(absent)}. {remedy}")
    elif lost := [image.path for image in images if not image.path.exists()]:
        problems.append(f"{len(lost):,} of {len(images):,} images are missing: {short_list(lost, 3)}. {remedy}")
    return images


def _apy_objects(annotations: Path, folders: list[Path], paths: list[str], remedy: str) -> list[ImageRef]:
    """aPY's rows are objects, and one photograph can hold both a training and a test object."""
    objects = []
    for name in _APY_OBJECTS:
        with reading(annotations / name, remedy):
            for line in _lines(annotations / name):
                file, _, *corners = line.split(maxsplit=6)[:6]
                left, top, right, bottom = map(int, corners)
                # Counted from 1, with both edges included.
                objects.append(ImageRef(folders["yahoo" in name] / file, (left - 1, top - 1, right, bottom)))
    if [image.path.name for image in objects] != [path.rpartition("/")[2] for path in paths]:
        raise ZslError(f"{annotations}: its objects are not the rows of xlsa17's res101.mat. {remedy}")
    return objects
