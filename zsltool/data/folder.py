"""Reading a user's own data: classes.csv, images/<class>/ and, optionally, images.csv."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache
from pathlib import Path

import numpy as np

from zsltool.data.classes import read_classes
from zsltool.data.images import entries, file_digest, images_under, is_image, passed_over
from zsltool.data.problems import Problems, short_list
from zsltool.data.record import Box, Dataset, DataSource, ImageRef
from zsltool.data.splits import held_out_fifth, validation_folds
from zsltool.data.tables import Table, find_table, name_key, read_table
from zsltool.errors import ZslError

_BOX_COLUMNS = ("x", "y", "width", "height")
_IS_TEST = {"train": False, "training": False, "test": True, "testing": True}


@dataclass
class _Sample:
    image: ImageRef
    class_name: str
    is_test: bool
    where: str
    """The folder or line that gives the class."""


def read_folder(source: DataSource, problems: Problems) -> Dataset:
    root, notes = Path(source.dataset), list[str]()
    classes, samples = None, list[_Sample]()
    with problems.gathered():
        if not (table := find_table(root, "classes")):
            raise ZslError(
                f"{root} has no classes.csv or classes.xlsx. Add one with the header "
                "class,<attribute>,<attribute>,… and one row for each class."
            )
        classes = read_classes(table, problems, notes)
    with problems.gathered():
        if listing := find_table(root, "images"):
            samples = list(_listed(read_table(listing, problems), problems, notes))
        else:
            samples = _in_class_folders(root / "images", problems, notes)
    if classes is None or table is None:
        raise ZslError(problems.pop())

    label_of = {name_key(name): label for label, name in enumerate(classes.names)}
    mentions = dict.fromkeys(source.unseen, "--unseen") | {s.class_name: s.where for s in samples[::-1]}
    for name, where in sorted(mentions.items()):
        if name_key(name) not in label_of:
            close = [classes.names[label_of[match]] for match in get_close_matches(name_key(name), label_of, 1)]
            hint = f" (the nearest is {close[0]!r})" if close else ""
            problems.append(f"{where}: {name!r} has no row in {table.name}{hint}. Add one or mend the name.")
    samples = [sample for sample in samples if name_key(sample.class_name) in label_of]
    labels = np.array([label_of[name_key(sample.class_name)] for sample in samples], np.int64)
    held_out = [label_of.get(name_key(name), -1) for name in source.unseen]
    is_test = np.array([sample.is_test for sample in samples], bool) | np.isin(labels, held_out)
    seen = np.isin(np.arange(len(classes.names)), labels[~is_test])
    if seen.sum() < 2 and not problems:
        problems.append(
            f"{root}: training needs images of at least two classes, and there are {seen.sum()}. "
            "Put them in images/<class>/, or mark them train in images.csv."
        )
    return Dataset(
        name=root.name,
        source=source,
        classes=replace(classes, seen=seen),
        images=[sample.image for sample in samples],
        labels=labels,
        train=np.flatnonzero(~is_test),
        test=np.flatnonzero(is_test),
        validation_folds=validation_folds(classes.names, seen),
        notes=tuple(notes),
    )


def _in_class_folders(images: Path, problems: Problems, notes: list[str]) -> list[_Sample]:
    if not images.is_dir():
        raise ZslError(f"{images} is missing. Put each class's pictures in images/<class>/.")
    samples, loose, others = [], list[str](), list[str]()
    for entry in entries(images):
        if not entry.is_dir():
            (loose if is_image(entry.name, images) else others).append(entry.name)
            continue
        names, unread = images_under(Path(entry))
        others += [f"{entry.name}/{name}" for name in unread]
        for name, is_test in zip(names, held_out_fifth(names).tolist(), strict=True):
            samples.append(_Sample(ImageRef(Path(entry, name)), entry.name, is_test, entry.path))
    if loose:
        problems.append(f"{images}: in no class's folder: {short_list(loose)}. Move each to images/<class>/.")
    if others:
        notes.append(passed_over(others))
    _keep_copies_together(samples)
    return samples


def _keep_copies_together(samples: list[_Sample]) -> None:
    """Put byte-identical files on one side of the split. Only files of equal size need to be read."""
    by_size = defaultdict(list)
    # An unreadable file is reported when the images are decoded.
    for sample in samples:
        with suppress(OSError):
            by_size[sample.image.path.stat().st_size].append(sample)
    sides: dict[bytes, bool] = {}
    for sample in (sample for alike in by_size.values() if len(alike) > 1 for sample in alike):
        with suppress(ZslError):
            sample.is_test = sides.setdefault(file_digest(sample.image.path), sample.is_test)


def _listed(table: Table, problems: Problems, notes: list[str]) -> Iterator[_Sample]:
    root = table.path.parent
    boxed = any(map(table.has, _BOX_COLUMNS))
    wanted = ("path", "class", "split", *(_BOX_COLUMNS if boxed else ()))
    if missing := [name for name in wanted if not table.has(name)]:
        raise ZslError(
            f"{table.path}, line {table.header_line}: no column named {short_list(missing)}. "
            "The header is path,class,split, and x,y,width,height if there are boxes."
        )

    @cache
    def on_disk() -> dict[str, Path]:
        return {name_key(name): root / name for name in images_under(root)[0]}

    earlier: dict[ImageRef, str] = {}
    mentioned = set()
    for row, (name, class_name, split, *box) in enumerate(zip(*map(table.column, wanted), strict=True)):
        where, relative = table.at(row), Path(name.replace("\\", "/"))
        # A table made on Windows or macOS need not spell a name as the file does.
        path = root / relative if (root / relative).is_file() else on_disk().get(name_key(relative.as_posix()))
        mentioned.add(path)
        with problems.gathered():
            if name_key(split) not in _IS_TEST:
                raise ZslError(f"{where}: the split is {split!r}. Write train or test.")
            if path is None:
                problems.append(f"{where}: there is no file {name!r}. Give its path from {root}.")
            image = ImageRef(path or root / relative, _box(table, where, box))
            if image in earlier:
                raise ZslError(f"{where}: {name} is listed as {split} and {earlier[image]}. Keep one row.")
            earlier[image] = f"also, on line {table.lines[row]}, as {split}"
            yield _Sample(image, class_name, _IS_TEST[name_key(split)], where)
    present = images_under(root / "images")[0] if (root / "images").is_dir() else []
    if unused := [name for name in present if root / "images" / name not in mentioned]:
        notes.append(f"Passed over images that {table.path.name} does not list: {short_list(unused)}.")


def _box(table: Table, where: str, cells: list[str]) -> Box | None:
    if not any(cells):
        return None
    with suppress(ValueError):
        x, y, width, height = map(table.number, cells)
        # A box in fractions of the image would otherwise be a crop of one pixel.
        if min(width, height) >= 1 and max(width, height) > 1:
            return round(x), round(y), round(x) + round(width), round(y) + round(height)
    raise ZslError(
        f"{where}: the box is ({', '.join(cells)}). Give x, y, width and height as plain numbers of pixels, "
        "or leave all four empty."
    )
