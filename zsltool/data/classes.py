"""A user's table of classes, and classes added to a trained run."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from zsltool.console import say
from zsltool.data import encoding
from zsltool.data.columns import DESCRIPTION, Column
from zsltool.data.limits import MAX_ATTRIBUTES, MAX_CLASSES, within
from zsltool.data.matching import match_names, with_class_column
from zsltool.data.problems import Problems, line_list, quoted_list, short_list
from zsltool.data.record import ClassTable
from zsltool.data.tables import Table, name_key, read_table
from zsltool.data.text import NAMES_ONLY
from zsltool.data.twins import twin_notes
from zsltool.errors import ZslError

_SUMMARIES = ("total", "totals", "grand total", "sum", "average", "mean")


def read_classes(
    path: Path,
    problems: Problems,
    notes: list[str],
    photographed: Collection[str] = (),
    class_column: str | None = None,
    ignore: Sequence[str] = (),
    text_encoder: str | None = None,
    merge_rows: bool = False,
) -> ClassTable:
    """The classes of a table, none of them marked as seen yet. `photographed` names those that have images."""
    table, class_column = with_class_column(read_table(path, problems, notes), class_column, photographed)
    ignored = _columns_named(ignore, table, problems)
    table = _class_rows(table, class_column, photographed, problems, notes)
    if not text_encoder and not (table.has(DESCRIPTION) and DESCRIPTION not in ignored):
        table = _without_bare_names(table, class_column, photographed, notes)
    if not merge_rows:
        table = _without_repeats(table, class_column, ", or average them with --merge-rows", problems)
    columns, attributes = encoding.fit(table, class_column, ignored, text_encoder, problems, notes)
    attribute_names = encoding.attribute_names(columns)
    if not attribute_names and path not in problems.lines:
        unused = [f"{column['column']!r} ({column['reason']})" for column in columns if "reason" in column]
        raise ZslError(
            f"{path}: no column describes the classes. Add columns of traits, or one named description."
            + (f" These are not traits: {short_list(unused)}." if unused else "")
        )
    spelled, by_class = table.column(class_column), _rows_by_class(table, class_column)
    names, lines = [spelled[rows[0]] for rows in by_class], [table.lines[rows[0]] for rows in by_class]
    if len(names) < len(attributes):
        attributes = np.stack([_average(attributes[rows]) for rows in by_class])
    has_images = set(match_names(photographed, names).values())
    if blank := [row for row in _undescribed(table, attributes, problems) if row not in has_images]:
        notes.append(_left_out(path, [names[row] for row in blank], [lines[row] for row in blank]))
    kept = np.delete(np.arange(len(names)), blank)
    groups = len({name_key(name.partition("::")[0]) if "::" in name else "" for name in attribute_names})
    return ClassTable(
        tuple(names[row] for row in kept), np.zeros(len(kept), bool), attribute_names, attributes[kept], groups, columns
    )


def add_classes(classes: ClassTable, path: Path) -> ClassTable:
    """`classes` and, as unseen ones, the rows of the file, whose columns are matched by name."""
    problems, notes = Problems(), list[str]()
    with problems.gathered():
        table, class_column = _like_the_run(read_table(path, problems, notes), classes.encoding, notes)
        table = _without_repeats(_class_rows(table, class_column, (), problems, notes), class_column, "", problems)
        names, in_run = table.column(class_column), set(map(name_key, classes.names))
        attributes = encoding.apply(table, classes.encoding, class_column, problems, notes)
        faults = {
            "is already in the run. Rename or remove it": [
                row for row, name in enumerate(names) if name_key(name) in in_run
            ],
            "has no known value, so nothing describes it. Give it one": _undescribed(table, attributes, problems),
        }
        for fault, rows in faults.items():
            lines = [table.lines[row] for row in rows]
            problems.add_at(path, lines, f"the class {quoted_list(names[row] for row in rows)} {fault}.")
    problems.raise_any()
    columns = [_with_other_names(column, table, names) for column in classes.encoding]
    extended = replace(with_classes(classes, names, attributes), encoding=columns)
    for note in notes + twin_notes(extended.names, extended.attributes, first=len(classes.names)):
        say(note)
    return extended


def with_classes(classes: ClassTable, names: Sequence[str], attributes: np.ndarray | None = None) -> ClassTable:
    """`classes` and some unseen ones. Without `attributes` they have no description, which is a row of zeros."""
    rows = np.zeros((len(names), len(classes.attribute_names)), np.float32) if attributes is None else attributes
    return replace(
        classes,
        names=(*classes.names, *names),
        seen=np.concatenate([classes.seen, np.zeros(len(names), bool)]),
        attributes=np.concatenate([classes.attributes, rows]),
    )


def _columns_named(ignore: Sequence[str], table: Table, problems: Problems) -> set[str]:
    """The `name_key`s of the columns meant. The option splits a header such as "Weight, kg" at its comma."""

    def parts(name: str) -> set[str]:
        return set(map(name_key, name.split(",")))

    given = {part for name in ignore for part in parts(name)}
    meant = [name for name in table.header if parts(name) <= given]
    if absent := [name for name in ignore if not any(parts(name) <= parts(header) for header in meant)]:
        problems.append(
            f"{table.path}: no column is named {quoted_list(absent)}. Give --ignore some of "
            f"{quoted_list(table.header, 10)}, or '' for none."
        )
    return set(map(name_key, meant))


def _like_the_run(table: Table, columns: Sequence[Column], notes: list[str]) -> tuple[Table, str]:
    """The added table with one row a class, and its class column. It must have all the run's traits."""
    traits = [column["column"] for column in columns if column["kind"] in encoding.TRAITS]
    texts = [column["column"] for column in columns if column["kind"] == "text" and column["column"] != NAMES_ONLY]
    down_the_side = {name_key(row[0]) for row in table.rows}
    if sum(name_key(name) in down_the_side for name in traits) > sum(map(table.has, traits)):
        table = table.transposed()
    in_run = {name_key(column["column"]) for column in columns}
    extra = [name for name in table.header if name_key(name) not in in_run]
    own = [column["column"] for column in columns if column["kind"] == "class"]
    named = [name for name in (*own, "class") if table.has(name) and name_key(name) not in map(name_key, traits)]
    class_column = table.spelling(named[0]) if named else extra[0] if len(extra) == 1 else None
    extra = [name for name in extra if name != class_column]
    missing = [name for name in traits + texts if not table.has(name)] + ([] if class_column else own or ["class"])
    if missing or not class_column:
        raise ZslError(
            f"{table.path}, line {table.header_line}: the run's table has columns that this one lacks: "
            f"{short_list(missing, 10)}. Add them, with ? where a value is unknown."
            + (f" Columns that the run does not know: {short_list(extra)}." if extra else "")
        )
    if extra:
        notes.append(f"{table.path.name}: passed over columns that the run was not trained on: {short_list(extra)}.")
    return table, class_column


def _with_other_names(column: Column, table: Table, names: Sequence[str]) -> Column:
    if "names" not in column or not table.has(column["column"]):
        return column
    added = {name: cell for name, cell in zip(names, table.column(column["column"]), strict=True) if cell}
    return column | {"names": column["names"] | added}


def _class_rows(
    table: Table, class_column: str, photographed: Collection[str], problems: Problems, notes: list[str]
) -> Table:
    """The rows that are classes: not a row of units, a total or a stray remark."""
    within(MAX_CLASSES, len(table.rows), "classes", table.path)
    within(MAX_ATTRIBUTES, len(table.header) - 1, "columns", table.path)
    names = table.column(class_column)
    kept, nameless, passed_over = [], [], []
    for row, (name, cells) in enumerate(zip(names, table.rows, strict=True)):
        is_summary = row == len(names) - 1 and name_key(name).rstrip(":") in _SUMMARIES
        if name and not (is_summary and not match_names(photographed, [name])):
            kept.append(row)
        elif row == 0 and not any(cell[:1].isdigit() for cell in cells):
            units = (cell.strip("-–()[] ") for cell in cells)
            table = replace(table, units=dict(zip(map(name_key, table.header), units, strict=True)))
            notes.append(f"{table.path.name}: line {table.lines[row]} is read as the columns' units.")
        elif is_summary or 2 * sum(map(bool, cells)) < len(cells):
            passed_over.append(table.lines[row])
        else:
            nameless.append(table.lines[row])
    if passed_over:
        notes.append(f"{table.path.name}: passed over {line_list(passed_over)}, with a total or with no class's name.")
    problems.add_at(table.path, nameless, "the class has no name. Name it or remove the row.")
    if not kept:
        raise ZslError(f"{table.path}: there is no class below the header. Add one row for each class.")
    return table.only(kept)


def _without_bare_names(table: Table, class_column: str, photographed: Collection[str], notes: list[str]) -> Table:
    """Drop rows of one cell, such as footnotes, before their blanks can change how a column is read."""
    has_images = set(match_names(photographed, table.column(class_column)).values())
    bare = [row for row, cells in enumerate(table.rows) if cells.count("") == len(cells) - 1 and row not in has_images]
    if len(bare) in (0, len(table.rows)):
        return table
    notes.append(_left_out(table.path, [max(table.rows[row]) for row in bare], [table.lines[row] for row in bare]))
    return table.only(np.delete(np.arange(len(table.rows)), bare).tolist())


def _left_out(path: Path, names: Sequence[str], lines: Sequence[int]) -> str:
    return f"{path.name}: left out {quoted_list(names)} ({line_list(lines)}), with no known value and no image."


def _rows_by_class(table: Table, class_column: str) -> list[list[int]]:
    rows_of = defaultdict(list)
    for row, name in enumerate(table.column(class_column)):
        rows_of[name_key(name)].append(row)
    return list(rows_of.values())


def _without_repeats(table: Table, class_column: str, other_remedy: str, problems: Problems) -> Table:
    names, by_class = table.column(class_column), _rows_by_class(table, class_column)
    repeats = [rows for rows in by_class if len(rows) > 1]
    earlier = [f"{names[rows[1]]!r} is already on line {table.lines[rows[0]]}" for rows in repeats]
    lines = sorted(table.lines[row] for rows in repeats for row in rows[1:])
    problems.add_at(table.path, lines, f"the class {short_list(earlier)}. Keep one row for each class{other_remedy}.")
    return table.only([rows[0] for rows in by_class])


def _average(rows: np.ndarray) -> np.ndarray:
    """The mean of those rows that describe anything."""
    return rows.sum(0) / max(int(rows.any(1).sum()), 1)


def _undescribed(table: Table, attributes: np.ndarray, problems: Problems) -> list[int]:
    """The rows of zeros. While some line cannot be read, descriptions are not embedded, so none is known to be."""
    return [] if table.path in problems.lines else np.flatnonzero(~attributes.any(1)).tolist()
