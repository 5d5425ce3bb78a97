"""Reading CUB, SUN, AwA2 and aPY under the Proposed Split of Xian et al., as their archives unpack."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from zsltool.data.counts import COUNTS, counts, departures
from zsltool.data.encoding import strengths
from zsltool.data.problems import Problems, reading, short_list
from zsltool.data.record import ClassTable, Dataset, DataSource, ImageRef
from zsltool.data.splits import validation_folds
from zsltool.errors import ZslError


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


def read_xlsa17(source: DataSource, problems: Problems) -> Dataset:
    name, root = source.dataset, Path(source.data_root)
    benchmark, folder = PROPOSED_SPLIT[name], root / "xlsa17" / "data" / name.upper()
    remedy = f"Unpack the official archives in {root}, or run: zsltool download --dataset {name}"
    if not folder.is_dir():
        raise ZslError(f"{folder} is missing (from xlsa17.zip; --data-root says where to look). {remedy}")
    with reading(folder / "res101.mat", remedy):
        files, numbers = _matrices(folder / "res101.mat", "image_files", "labels")
        paths, labels = _strings(files), numbers.ravel().astype(np.int64) - 1
    with reading(folder / "att_splits.mat", remedy):
        # Not train_loc and val_loc: one release has test images in them, and another lacks them.
        keys = ("allclasses_names", "original_att", "trainval_loc", "test_seen_loc", "test_unseen_loc")
        cells, values, *parts = _matrices(folder / "att_splits.mat", *keys)
        names, values = _strings(cells), values.T.astype(np.float64)
        train, test_seen, test_unseen = (part.ravel().astype(np.int64) - 1 for part in parts)
        train, test = np.sort(train), np.sort(np.concatenate([test_seen, test_unseen]))
        if max(train.max(), test.max()) >= len(paths) or not labels.max() < len(names) == len(values):
            raise ValueError("it does not belong with res101.mat")
    seen = np.isin(np.arange(len(names)), labels[train])
    if np.intersect1d(train, test).size or seen[labels[test_unseen]].any():
        problems.append(f"{folder / 'att_splits.mat'}: test images or classes are in trainval_loc. {remedy}")

    notes: list[str] = []
    attribute_names = _attribute_names(root, benchmark, values.shape[1], notes)
    encoding, attributes = strengths(attribute_names, values)
    groups = min(benchmark.groups, len(attribute_names))
    classes = ClassTable(tuple(names), seen, tuple(attribute_names), attributes, groups, encoding)
    official = dict(zip(COUNTS, benchmark.counts, strict=True))
    unofficial = departures(counts(classes, labels, train, test), official)
    folds = _official_folds(folder, classes, problems, remedy)
    if not folds:
        notes.append(f"{folder} has no valclasses1.txt, so the validation classes are a seeded choice.")
    return Dataset(
        name=name,
        source=source,
        classes=classes,
        images=_images(source, paths, problems, remedy),
        labels=labels,
        train=train,
        test=test,
        validation_folds=folds or validation_folds(names, seen),
        official=not unofficial,
        notes=(*unofficial, *notes),
    )


def _matrices(path: Path, *keys: str) -> list[np.ndarray]:
    from scipy.io import loadmat

    with path.open("rb") as file:
        found = loadmat(file, variable_names=keys)
    if missing := [key for key in keys if key not in found]:
        raise ValueError(f"it has no {short_list(missing)}")
    return [found[key] for key in keys]


def _strings(cells: np.ndarray) -> list[str]:
    return [cell.item().strip() for cell in cells.ravel()]


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]


def _attribute_names(root: Path, benchmark: Benchmark, count: int, notes: list[str]) -> list[str]:
    for path in (root / name for name in benchmark.attribute_files if (root / name).is_file()):
        with reading(path, "Unpack it again from the official archive."):
            lines = _strings(_matrices(path, "attributes")[0]) if path.suffix == ".mat" else _lines(path)
        if len(lines) == count:
            return [re.sub(r"^\d+\s+", "", line) for line in lines]
    notes.append(f"The attributes are numbered: their {count} names are not in {benchmark.attribute_files[0]}.")
    return [f"attribute_{number}" for number in range(1, count + 1)]


def _official_folds(folder: Path, classes: ClassTable, problems: Problems, remedy: str) -> tuple[np.ndarray, ...]:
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
