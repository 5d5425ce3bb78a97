"""Reading a user's own data: classes.csv, images/<class>/ and, optionally, images.csv."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress
from pathlib import Path

import numpy as np

from zsltool.data.cells import number_of, word_of
from zsltool.data.classes import add_classes, read_classes, with_classes
from zsltool.data.images import images_by_folder, images_under, passed_over
from zsltool.data.matching import is_misspelling, match_names, nearest_name
from zsltool.data.problems import Problems, quoted_list, short_list
from zsltool.data.record import TABLE_OPTIONS, Box, ClassTable, Dataset, DataSource, ImageRef
from zsltool.data.splits import held_out_fifth, validation_folds
from zsltool.data.tables import Table, find_table, name_key, read_table
from zsltool.data.vectors import read_labels
from zsltool.errors import ZslError

_BOX_COLUMNS = ("x", "y", "width", "height")
_BAD_BOX = "the box is {}. Give x, y, width and height as plain numbers of pixels, or leave all four empty."
_MOST_UNLISTED = 1000
"""More classes than this without a row, or more than have one, mean that the table is the wrong one."""
_NAMED_SINGLY = 10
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
        if source.features:
            samples = _in_vectors(Path(source.features), root, problems, notes)
        elif listing := find_table(root, "images"):
            samples = list(_listed(read_table(listing, problems, notes), problems, notes))
        else:
            samples = _in_class_folders(root / "images", problems, notes)
    photographed = {sample.class_name: sample.where for sample in reversed(samples)}
    with problems.gathered():
        table = _class_table(root)
        classes = read_classes(
            table, problems, notes, photographed, **{name: getattr(source, name) for name in TABLE_OPTIONS}
        )
    if classes is None:
        raise ZslError(problems.pop())

    trained_on = {sample.class_name for sample in samples if not sample.is_test}
    classes = _with_unlisted(classes, table, photographed, trained_on, problems)
    label_of = match_names(photographed, classes.names) | match_names(source.unseen, classes.names)
    _report_unlisted(
        dict.fromkeys((n for n in source.unseen if n not in label_of), "--unseen"), classes, table, problems
    )
    samples = [sample for sample in samples if sample.class_name in label_of]
    labels = np.array([label_of[sample.class_name] for sample in samples], np.int64)
    held_out = [label_of.get(name, -1) for name in source.unseen]
    is_test = np.array([sample.is_test for sample in samples], bool) | np.isin(labels, held_out)
    seen = np.isin(np.arange(len(classes.names)), labels[~is_test])
    _check_descriptions(classes, seen, table, problems, notes)
    if seen.sum() < 2 and not problems:
        problems.append(
            f"{root}: training needs images of at least two classes, and there are {seen.sum()}. "
            "Put them in images/<class>/, or mark them train in images.csv."
        )
    return Dataset(
        name=root.name,
        source=source,
        classes=replace(classes, seen=seen),
        images=[] if source.features else [sample.image for sample in samples],
        labels=labels,
        train=np.flatnonzero(~is_test),
        test=np.flatnonzero(is_test),
        validation_folds=validation_folds(classes.names, seen),
        notes=tuple(notes),
        split="given" if find_table(root, "images") else "ours",
        vectors_file=Path(source.features) if source.features else None,
    )


def read_as(data: Dataset, trained: ClassTable) -> Dataset:
    """`data` with its table read as a run of format 1 read it, by rules that have since changed."""

    def names_class_column(classes: ClassTable) -> bool:
        return any(column["kind"] == "class" for column in classes.encoding)

    if names_class_column(trained) or not names_class_column(data.classes):
        return data
    no_classes = trained.subset(np.zeros(0, int), np.zeros(0, bool))
    classes = add_classes(no_classes, _class_table(Path(data.source.dataset)))
    return (
        replace(data, classes=replace(classes, seen=data.classes.seen)) if classes.names == data.classes.names else data
    )


def _class_table(root: Path) -> Path:
    if table := find_table(root, "classes") or find_table(root, "classes", [".txt"]):
        return table
    raise ZslError(
        f"{root} has no classes.csv or classes.xlsx. Add one with the header "
        "class,<attribute>,<attribute>,… and one row for each class."
    )


def _with_unlisted(
    classes: ClassTable, table: Path, photographed: dict[str, str], trained_on: set[str], problems: Problems
) -> ClassTable:
    """`classes` and those that have training images but no row, unless that looks like a mistake."""
    matched = match_names(photographed, classes.names)
    unlisted = {name: photographed[name] for name in sorted(photographed) if name not in matched}
    added = {}
    if len(unlisted) <= min(len(matched), _MOST_UNLISTED):
        taken = set(matched.values())
        free = [name_key(name) for row, name in enumerate(classes.names) if row not in taken]
        added = {name_key(name): name for name in unlisted if name in trained_on and not is_misspelling(name, free)}
    _report_unlisted(
        {name: at for name, at in unlisted.items() if name_key(name) not in added}, classes, table, problems
    )
    return with_classes(classes, list(added.values()))


def _report_unlisted(places: dict[str, str], classes: ClassTable, table: Path, problems: Problems) -> None:
    """One problem for each of the first few names, and one for all the rest."""
    names = list(places)
    for name in names[:_NAMED_SINGLY]:
        close = nearest_name(name, classes.names)
        hint = f" (the nearest is {close!r})" if close else ""
        problems.append(f"{places[name]}: {name!r} has no row in {table.name}{hint}. Add one or mend the name.")
    if rest := names[_NAMED_SINGLY:]:
        problems.append(
            f"{len(rest):,} more classes have no row in {table.name}: {quoted_list(rest)}. "
            "If another column has their names, give it as --class-column."
        )


def _check_descriptions(
    classes: ClassTable, seen: np.ndarray, table: Path, problems: Problems, notes: list[str]
) -> None:
    """A class needs a description or training images."""
    if table in problems.lines:
        return
    names, blank = np.array(classes.names, object), ~classes.attributes.any(1)
    if (blank & seen).any():
        notes.append(f"{table.name} does not describe {quoted_list(names[blank & seen])}: known from images alone.")
    if (blank & ~seen).any():
        problems.append(
            f"{table}: nothing describes {quoted_list(names[blank & ~seen])}, and no image of it is for training. "
            "Give it a row with some values."
        )


def _in_class_folders(images: Path, problems: Problems, notes: list[str]) -> list[_Sample]:
    if not images.is_dir():
        raise ZslError(f"{images} is missing. Put each class's pictures in images/<class>/.")
    by_class, loose, others = images_by_folder(images)
    samples = []
    for class_name, names in by_class.items():
        folder = images / class_name
        for name, is_test in zip(names, held_out_fifth(names).tolist(), strict=True):
            samples.append(_Sample(ImageRef(folder / name), class_name, is_test, str(folder)))
    if loose:
        problems.append(f"{images}: in no class's folder: {short_list(loose)}. Move each to images/<class>/.")
    if others:
        notes.append(passed_over(others))
    return samples


def _in_vectors(path: Path, root: Path, problems: Problems, notes: list[str]) -> list[_Sample]:
    """One for each row of a file of vectors. The rows follow images.csv, the file's own labels, or the folders."""
    labels = read_labels(path, lambda: read_classes(_class_table(root), Problems(), [], {}).names)
    if listing := find_table(root, "images"):
        samples = list(_listed(read_table(listing, problems, notes), problems, notes, needs_files=False))
        names = [name_key(sample.class_name) for sample in samples]
        if labels and not problems and list(map(name_key, labels)) != names:
            raise ZslError(f"The labels in {path} are not the classes in {listing}, row for row. Mend one of them.")
        return samples
    if labels is None:
        if (root / "images").is_dir():
            return _in_class_folders(root / "images", problems, notes)
        raise ZslError(
            f"Nothing gives the class of each row of {path}. Save labels beside the features in a .npz, "
            f"or add {root / 'images.csv'} with the columns class and split."
        )
    rows_of = defaultdict(list)
    for row, name in enumerate(labels):
        rows_of[name].append(row)
    tests = {row for rows in rows_of.values() for row in compress(rows, held_out_fifth(list(map(str, rows))))}
    return [_Sample(ImageRef(path), name, row in tests, str(path)) for row, name in enumerate(labels)]


def _listed(table: Table, problems: Problems, notes: list[str], needs_files: bool = True) -> Iterator[_Sample]:
    root = table.path.parent
    boxed = any(map(table.has, _BOX_COLUMNS))
    wanted = ("path" if needs_files else "class", "class", "split", *(_BOX_COLUMNS if boxed else ()))
    if missing := [name for name in wanted if not table.has(name)]:
        raise ZslError(
            f"{table.path}, line {table.header_line}: no column named {short_list(missing)}. "
            "The header is path,class,split, and x,y,width,height if there are boxes."
        )

    @cache
    def on_disk() -> dict[str, Path]:
        return {name_key(name): root / name for name in images_under(root)[0]}

    earlier: dict[ImageRef, str] = {}
    mentioned, faults = set(), defaultdict(list)
    for row, (name, class_name, split, *box) in enumerate(zip(*map(table.column, wanted), strict=True)):
        line, relative = table.lines[row], Path(name.replace("\\", "/"))
        # A table made on Windows or macOS need not spell a name as the file does.
        is_there = not needs_files or (root / relative).is_file()
        path = root / relative if is_there else on_disk().get(name_key(relative.as_posix()))
        mentioned.add(path)
        image = ImageRef(path or root / relative, _box(box, table.decimal_mark or "."))
        if (is_test := _IS_TEST.get(word_of(split))) is None:
            faults["the split is {}. Write train or test."].append((line, repr(split)))
        elif not class_name:
            faults["{} has no class. Give it one."].append((line, repr(name)))
        elif any(box) and not image.box:
            faults[_BAD_BOX].append((line, f"({', '.join(box)})"))
        elif needs_files and image in earlier:
            faults["{}. Keep one row."].append((line, f"{name} is listed as {split} and {earlier[image]}"))
        else:
            if path is None:
                faults["there is no file {}. Give its path from this table's folder."].append((line, repr(name)))
            earlier[image] = f"also, on line {line}, as {split}"
            yield _Sample(image, class_name, is_test, table.at(row))
    for message, found in faults.items():
        lines, examples = zip(*found, strict=True)
        problems.add_at(table.path, lines, message.format(short_list(list(dict.fromkeys(examples)))))
    present = images_under(root / "images")[0] if needs_files and (root / "images").is_dir() else []
    if unused := [name for name in present if root / "images" / name not in mentioned]:
        notes.append(f"Passed over images that {table.path.name} does not list: {short_list(unused)}.")


def _box(cells: list[str], decimal_mark: str) -> Box | None:
    """None if the cells are empty, or are no box."""
    with suppress(ValueError):
        x, y, width, height = (number_of(" ".join(cell.split()), decimal_mark) for cell in cells)
        # A box in fractions of the image would otherwise be a crop of one pixel.
        if min(width, height) >= 1 and max(width, height) > 1:
            return round(x), round(y), round(x) + round(width), round(y) + round(height)
    return None
