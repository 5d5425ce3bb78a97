"""A user's table of classes, and classes added to a trained run."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from zsltool.console import say
from zsltool.data import encoding
from zsltool.data.limits import MAX_CLASSES, within
from zsltool.data.problems import Problems, short_list
from zsltool.data.record import ClassTable
from zsltool.data.tables import Table, name_key, read_table
from zsltool.errors import ZslError


def read_classes(path: Path, problems: Problems, notes: list[str]) -> ClassTable:
    """The classes of a table, none of them marked as seen yet."""
    table = _read(path, problems)
    columns, attributes = encoding.fit(table, problems, notes)
    names = encoding.attribute_names(columns)
    groups = len({name_key(name.partition("::")[0]) if "::" in name else "" for name in names})
    empty = ClassTable((), np.zeros(0, bool), names, np.zeros((0, len(names)), np.float32), groups, columns)
    return _extended(empty, table, attributes, problems)


def add_classes(table: ClassTable, path: Path) -> ClassTable:
    """`table` and, as unseen classes, the rows of the file, whose columns are matched by name."""
    problems, notes = Problems(), list[str]()
    with problems.gathered():
        added = _read(path, problems)
        wanted = [column["column"] for column in table.encoding]
        known = {"class", *map(name_key, wanted)}
        extra = [name for name in added.header if name_key(name) not in known]
        if missing := [name for name in wanted if not added.has(name)]:
            raise ZslError(
                f"{path}, line {added.header_line}: the run's table has columns that this one lacks: "
                f"{short_list(missing, 10)}. Add them, with ? where a value is unknown."
                + (f" Columns that the run does not know: {short_list(extra)}." if extra else "")
            )
        if extra:
            notes.append(f"{path}: passed over columns that the run was not trained on: {short_list(extra)}.")
        table = _extended(table, added, encoding.apply(added, table.encoding, problems, notes), problems)
    problems.raise_any()
    for note in notes:
        say(note)
    return table


def _read(path: Path, problems: Problems) -> Table:
    table = read_table(path, problems)
    within(MAX_CLASSES, len(table.rows), "classes", path)
    if not table.rows:
        raise ZslError(f"{path}: there is no class below the header. Add one row for each class.")
    return table


def _extended(classes: ClassTable, table: Table, attributes: np.ndarray, problems: Problems) -> ClassTable:
    """`classes` and the rows of `table`, each of which must be a class that can be told from the rest."""
    filled = encoding.fill_unknown(attributes, classes.encoding)
    named = {name_key(name): "in the run" for name in classes.names}
    described = {
        _direction(vector): f"the run's class {name!r}"
        for name, vector in zip(classes.names, classes.attributes, strict=True)
    }
    misread = {problem.partition(": '")[0] for problem in problems}
    names, kept = table.column("class"), []
    for row, name in enumerate(names):
        where, line = table.at(row), f"on line {table.lines[row]}"
        if not name:
            problems.append(f"{where}: the class has no name. Name it or remove the row.")
            continue
        if row == len(names) - 1 and name_key(name).rstrip(":") in ("total", "totals", "grand total", "sum", "average"):
            problems.append(f"{where}: {name!r} looks like a summary of the rows above. Remove it, or move it up.")
            continue
        if name_key(name) in named:
            problems.append(f"{where}: the class {name!r} is already {named[name_key(name)]}. Rename or remove it.")
            continue
        named[name_key(name)] = line
        kept.append(row)
        if where in misread:
            continue
        if not np.nan_to_num(attributes[row]).any():
            problems.append(
                f"{where}: every attribute of {name!r} is zero or unknown, so nothing describes it. "
                "Give it a value or remove the row."
            )
        elif twin := described.get(direction := _direction(filled[row])):
            problems.append(
                f"{where}: {name!r} has attributes identical (or in proportion) to those of {twin}, so the "
                "two cannot be told apart. Change a value or add a column in which they differ."
            )
        else:
            described[direction] = f"{name!r} {line}"
    return replace(
        classes,
        names=classes.names + tuple(names[row] for row in kept),
        seen=np.concatenate([classes.seen, np.zeros(len(kept), bool)]),
        attributes=np.concatenate([classes.attributes, filled[kept]]),
    )


def _direction(vector: np.ndarray) -> bytes:
    """Equal for two classes that are equal once L2-normalised, as every head sees them."""
    return np.rint(vector / (np.abs(vector).max() or 1) * 2**16).astype(np.int32).tobytes()
