"""Turning the columns of a class table into attributes.

An encoding is plain JSON, stored with a run so that added classes are treated alike. It has one entry a column: its
`column` name, its `kind`, and a `fill` for each of its attributes, which stands in for an unknown cell.

- `category`: one 0/1 attribute for each of its `values`.
- `flag`: yes, no, or a word between them.
- `strength`: one of many columns on a common scale, such as CUB's percentages. They share one `scale`,
  because a scale of its own would inflate a rare attribute.
- `measure`: any other number, in its `unit`, divided by the column's own `scale`. With a `log_floor` it is on a
  log scale. With `grades` it is written in ordered words.
- `vector`: one dimension of an embedding, as given.
- `text`: a description, embedded as zsltool.data.text explains.
- `class`, `ignored`: no attribute. A column of other names keeps them in `names`.
- `constant`: no column, but an attribute that is 1 for every class. Heads see only a row's direction, so a table with
  a row of zeros, or with two rows in proportion, needs it.

With `blank`, an empty cell is none or no, and not unknown.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from zsltool.data import text
from zsltool.data.cells import SPREADSHEET_ERRORS, UNKNOWN, YES_OR_NO, values_of, word_of
from zsltool.data.columns import Column, choose_kind, ignored, is_blank
from zsltool.data.limits import MAX_ATTRIBUTES, within
from zsltool.data.problems import Problems, line_list, quoted_list, short_list
from zsltool.data.quantities import Numbers, read_numbers
from zsltool.data.scales import choose_scales, scaled
from zsltool.data.tables import Table, name_key
from zsltool.data.twins import directions
from zsltool.data.units import unit_in_name

NUMERIC = ("flag", "strength", "measure", "vector")
TRAITS = ("category", *NUMERIC)
_READABLE = ("category", "flag", "strength", "measure")


def attribute_names(encoding: Sequence[Column]) -> tuple[str, ...]:
    return tuple(name for column in encoding for name in _names(column))


def readable(encoding: Sequence[Column]) -> np.ndarray:
    """One flag an attribute: whether it is a trait that a person can look for, and not a dimension of a vector."""
    return np.array([column["kind"] in _READABLE for column in encoding for _ in _names(column)], bool)


def text_column(encoding: Sequence[Column]) -> Column | None:
    return next((column for column in encoding if column["kind"] == "text"), None)


def _names(column: Column) -> list[str]:
    if column["kind"] in ("class", "ignored"):
        return []
    parts = range(len(column["centre"])) if "centre" in column else column.get("values")
    return [column["column"]] if parts is None else [f"{column['column']}::{part}" for part in parts]


def strengths(names: Sequence[str], values: np.ndarray, kind: str = "strength") -> tuple[list[Column], np.ndarray]:
    """The encoding and attributes of classes × columns that are known to be on one scale."""
    scale = float(np.abs(values).max(initial=0)) or 1.0
    attributes = (values / scale).astype(np.float32)
    fills = attributes.mean(0).tolist()
    return [
        {"column": name, "kind": kind, "scale": scale, "fill": [fill]} for name, fill in zip(names, fills, strict=True)
    ], attributes


def fit(
    table: Table, class_column: str, ignore: Collection[str], encoder: str | None, problems: Problems, notes: list[str]
) -> tuple[list[Column], np.ndarray]:
    """Choose an encoding for `table`. Also gives its attributes, all zero for a class that nothing describes."""
    encoding = [choose_kind(table, name, class_column, ignore) for name in table.header]
    widest = max(encoding, key=lambda column: len(_names(column)))["column"]
    within(MAX_ATTRIBUTES, len(attribute_names(encoding)), "attributes", f"{table.path} (most from {widest!r})")
    numbers = {
        column["column"]: read_numbers(table, column["column"], _words(column), problems)
        for column in encoding
        if column["kind"] == "measure"
    }
    choose_scales([column for column in encoding if column["column"] in numbers], numbers)
    blocks = _blocks(table, encoding, numbers, notes)
    for place, column in enumerate(encoding):
        if (block := blocks.get(column["column"])) is None:
            continue
        known = block[~np.isnan(block[:, 0])]
        if (known == known[:1]).all() and column["kind"] != "vector":
            encoding[place] = ignored(column["column"], "the same for every class" if len(known) else "no known value")
            del blocks[column["column"]]
        else:
            column["fill"] = known.mean(0).tolist() if len(known) else [0.0]
    _note_gaps(table, encoding, blocks, notes)
    traits, described = _filled(table, encoding, blocks)
    if _needs_constant(encoding, traits[described]):
        encoding.append({"column": "(every class)", "kind": "constant", "fill": [1.0]})

    if encoder and not text_column(encoding):
        encoding.append({"column": text.NAMES_ONLY, "kind": "text"})
    text_block = None
    # Embedding takes a while, so it waits until the table has no problem.
    if (texts := text_column(encoding)) and table.path not in problems.lines:
        recorded, text_block = text.fit(*_texts(table, texts, class_column, notes), encoder, traits[described])
        texts |= recorded
    return encoding, _joined(encoding, traits, described, text_block)


def apply(
    table: Table, encoding: Sequence[Column], class_column: str, problems: Problems, notes: list[str]
) -> np.ndarray:
    """The attributes of another table under `encoding`, all zero for a class that nothing describes."""
    numbers = {}
    for column in (column for column in encoding if column["kind"] in NUMERIC):
        name = column["column"]
        unit = column.get("unit") or unit_in_name(name)
        numbers[name] = read_numbers(table, name, _words(column), problems, unit, column["scale"])
    _note_other_sizes(table, encoding, numbers, notes)
    blocks = _blocks(table, encoding, numbers, notes)
    _note_gaps(table, encoding, blocks, notes)
    text_block = None
    if (texts := text_column(encoding)) and table.path not in problems.lines:
        text_block = text.apply(*_texts(table, texts, class_column, notes), texts)
    return _joined(encoding, *_filled(table, encoding, blocks), text_block)


def _words(column: Column) -> dict[str, float]:
    return YES_OR_NO | column.get("grades", {})


def _texts(table: Table, column: Column, class_column: str, notes: list[str]) -> tuple[list[str], list[str]]:
    """Each class's name and description."""
    names = table.column(class_column)
    if column["column"] == text.NAMES_ONLY:
        return names, [""] * len(names)
    descriptions = ["" if name_key(cell) in UNKNOWN else cell for cell in table.column(column["column"])]
    if blank := [name for name, description in zip(names, descriptions, strict=True) if not description]:
        notes.append(f"{table.path.name} has no description of {quoted_list(blank)}, so the name stands for it.")
    return names, descriptions


def _blocks(
    table: Table, encoding: Sequence[Column], numbers: dict[str, Numbers], notes: list[str]
) -> dict[str, np.ndarray]:
    """Rows × attributes for each column of traits, NaN where unknown."""
    blocks = {}
    for column in (column for column in encoding if column["kind"] in TRAITS):
        name = column["column"]
        block = scaled(column, numbers[name])[:, None] if name in numbers else _one_hot(table, column, notes)
        if "blank" in column:
            block[[is_blank(cell) for cell in table.column(name)]] = 0
        blocks[name] = block
    return blocks


def _one_hot(table: Table, column: Column, notes: list[str]) -> np.ndarray:
    places = {value: place for place, value in enumerate(column["values"])}
    rows_of = defaultdict(list)
    for row, cell in enumerate(table.column(column["column"])):
        rows_of[cell].append(row)
    block, unmet = np.zeros((len(table.rows), len(places)), np.float32), []
    for cell, rows in rows_of.items():
        # A run of format 1 has values such as "black and white", which were split only at these marks.
        values = [value for part in re.split("[,;/]", name_key(cell)) if (value := part.strip(" ."))]
        if not values or not places.keys() >= set(values):
            values = [] if word_of(cell) in UNKNOWN else values_of(cell)
        unmet += [value for value in values if value not in places]
        if met := [places[value] for value in values if value in places]:
            block[np.ix_(rows, met)] = 1
        else:
            block[rows] = np.nan
    if unmet:
        notes.append(
            f"{table.path.name}: the run has never met {quoted_list(unmet)} in the column {column['column']!r}, "
            f"so that counts as unknown. It knows {short_list(column['values'], 20)}."
        )
    return block


def _filled(table: Table, encoding: Sequence[Column], blocks: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The traits with their unknowns filled in, and a flag for each row that has any known one."""
    columns = [column for column in encoding if column["column"] in blocks]
    described = np.zeros(len(table.rows), bool)
    for column in columns:
        known = ~np.isnan(blocks[column["column"]][:, 0])
        if "blank" in column:
            known &= [bool(cell) for cell in table.column(column["column"])]
        described |= known
    filled = [np.where(np.isnan(block := blocks[column["column"]]), column["fill"], block) for column in columns]
    return np.hstack([np.zeros((len(table.rows), 0)), *filled], dtype=np.float32), described


def _joined(
    encoding: Sequence[Column], traits: np.ndarray, described: np.ndarray, text_block: np.ndarray | None
) -> np.ndarray:
    """All the attributes, in the encoding's order. With text every class is described, if only by its name."""
    kinds = np.array([column["kind"] for column in encoding for _ in _names(column)])
    attributes = np.ones((len(traits), len(kinds)), np.float32)
    attributes[:, np.isin(kinds, TRAITS)] = traits
    if text_block is None:
        attributes[~described] = 0
    else:
        attributes[:, kinds == "text"] = text_block
    return attributes


def _needs_constant(encoding: Sequence[Column], traits: np.ndarray) -> bool:
    if not traits.size or any(column["kind"] in ("vector", "text") for column in encoding):
        return False
    return not traits.any(1).all() or len(set(directions(traits))) < len({row.tobytes() for row in traits})


def _note_gaps(table: Table, encoding: Sequence[Column], blocks: dict[str, np.ndarray], notes: list[str]) -> None:
    unknown, blank, errors = [], [], []
    for column in (column for column in encoding if column["column"] in blocks):
        name = column["column"]
        if rows := np.flatnonzero(np.isnan(blocks[name][:, 0])).tolist():
            unknown.append(f"{len(rows):,} in {name!r} ({line_list([table.lines[row] for row in rows], 3)})")
            cells = table.column(name)
            errors += [cells[row] for row in rows if cells[row].lower() in SPREADSHEET_ERRORS]
        if "blank" in column and column["kind"] == "category" and (count := sum(map(is_blank, table.column(name)))):
            blank.append(f"{count:,} in {name!r}")
    if unknown:
        notes.append(
            f"{table.path.name} has unknown values, which take their column's average: {short_list(unknown, 20)}."
            + (f" Some are a spreadsheet's errors: {quoted_list(errors)}." if errors else "")
        )
    if blank:
        notes.append(f"{table.path.name} has blanks that mean none (write ? for unknown): {short_list(blank, 20)}.")


def _note_other_sizes(table: Table, encoding: Sequence[Column], numbers: dict[str, Numbers], notes: list[str]) -> None:
    """Point out added numbers that may be in another unit. They are used as they are."""
    common = [column for column in encoding if column["kind"] == "strength"]
    separate = [[column] for column in encoding if column["kind"] in ("flag", "measure")]
    for columns in filter(None, [common, *separate]):
        names, first = [column["column"] for column in columns], columns[0]
        largest = max(np.nanmax(np.abs(numbers[name].values), initial=0) for name in names)
        low, high = (
            (first["least"] / 10, first["scale"] * 10)
            if first["kind"] == "measure"
            else (first["scale"] / 50, first["scale"] * 2)
        )
        if largest and not low < largest < high:
            notes.append(
                f"{table.path.name}: {short_list(names, 3)} reaches {largest:g} here and {first['scale']:g} in the "
                "run's table. It is used as written, so check that the unit is the same."
            )
