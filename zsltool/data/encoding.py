"""Turning the columns of a class table into attributes of comparable size.

An encoding is plain JSON, one entry a column: its `column` name, its `kind`, and a `fill` that stands in
for an unknown cell.

- `category`: one 0/1 attribute for each of its `values`.
- `flag`: yes or no.
- `strength`: one of many columns on a common scale, such as CUB's percentages. They share one `scale`,
  because a scale of its own would inflate a rare attribute.
- `measure`: any other number, divided by the column's own `scale`. `least` is its smallest value.
"""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from zsltool.data.limits import MAX_ATTRIBUTES, within
from zsltool.data.problems import Problems, short_list
from zsltool.data.tables import Table, name_key

Column = dict[str, Any]

_UNKNOWN = {"", "?", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "unknown"}
# Yes is the top of whatever scale its column turns out to have.
_YES = np.inf
_FLAGS = dict.fromkeys(("yes", "y", "true"), _YES) | dict.fromkeys(("no", "n", "false"), 0.0)
_TICKS = {"x", "✓", "✔", "+", "*"}
# Also "12 mm" and "<5", which must be refused rather than each become a category.
_MEANT_AS_NUMBER = re.compile(r"[-+−<>~≈$€£(. ,]*\d")


def attribute_names(encoding: Sequence[Column]) -> tuple[str, ...]:
    names = []
    for column in encoding:
        name = column["column"]
        names += [f"{name}::{value}" for value in column["values"]] if "values" in column else [name]
    return tuple(names)


def strengths(names: Sequence[str], values: np.ndarray) -> tuple[list[Column], np.ndarray]:
    """The encoding and attributes of classes × columns that are known to be on one scale."""
    scale = float(np.abs(values).max(initial=0)) or 1.0
    attributes = (values / scale).astype(np.float32)
    fills = attributes.mean(0).tolist()
    return [
        {"column": name, "kind": "strength", "scale": scale, "fill": [fill]}
        for name, fill in zip(names, fills, strict=True)
    ], attributes


def fit(table: Table, problems: Problems, notes: list[str]) -> tuple[list[Column], np.ndarray]:
    """Choose an encoding for `table`. Also gives its attributes, NaN where unknown."""
    encoding: list[Column] = []
    for name in table.header:
        if name_key(name) == "class":
            continue
        known = [cell for cell in map(name_key, table.column(name)) if cell not in _UNKNOWN]
        if 2 * sum(cell in _FLAGS or bool(_MEANT_AS_NUMBER.match(cell)) for cell in known) >= len(known):
            encoding.append({"column": name})
        else:
            encoding.append({"column": name, "kind": "category", "values": sorted({*chain(*map(_words, known))})})
            if len(table.rows) > 4 and len(set(known)) in (1, len(known)) and not _is_ticked(encoding[-1]):
                notes.append(f"{table.path.name}: {name!r} is read as a category. If it holds remarks, remove it.")
    within(MAX_ATTRIBUTES, len(attribute_names(encoding)), "attributes", table.path)
    numbers = _numbers(table, encoding, problems)
    _choose_scales([column for column in encoding if column["column"] in numbers], numbers)
    blocks = _blocks(table, encoding, numbers, problems, notes)
    for column, block in zip(encoding, blocks, strict=True):
        known_rows = block[~np.isnan(block[:, 0])]
        # In a column of ticks and blanks, the average would tick every class.
        varied = len(known_rows) and (known_rows != known_rows[0]).any()
        column["fill"] = known_rows.mean(0).tolist() if varied else [0.0] * block.shape[1]
    return encoding, np.hstack(blocks)


def apply(table: Table, encoding: Sequence[Column], problems: Problems, notes: list[str]) -> np.ndarray:
    """The attributes of another table under `encoding`, NaN where unknown."""
    numbers = _numbers(table, encoding, problems)
    common = [column for column in encoding if column["kind"] == "strength"]
    separate = [[column] for column in encoding if column["kind"] in ("flag", "measure")]
    for columns in filter(None, [common, *separate]):
        names = [column["column"] for column in columns]
        largest = max(_finite(numbers[name]).max(initial=0) for name in names)
        scale, measure = columns[0]["scale"], columns[0]["kind"] == "measure"
        # Percentages where the run had fractions, or the reverse. A measure may simply be small.
        factor = 0.01 if scale <= 1 and 2 < largest <= 100 else 1
        factor = 100 if not measure and 10 < scale <= 100 and 0 < largest <= 1 else factor
        if factor != 1:
            numbers |= {name: numbers[name] * factor for name in names}
            given = "0–100" if factor < 1 else "0–1"
            notes.append(f"{table.path}: read {short_list(names, 3)} as {given}, and converted to the run's scale.")
        elif largest and not (columns[0]["least"] / 10 if measure else scale / 50) < largest < scale * 10:
            notes.append(
                f"{table.path}: {short_list(names, 3)} reaches {largest:g} here and {scale:g} in the run's table. "
                "Check that the unit is the same."
            )
    return np.hstack(_blocks(table, encoding, numbers, problems, notes))


def fill_unknown(attributes: np.ndarray, encoding: Sequence[Column]) -> np.ndarray:
    fills = [fill for column in encoding for fill in column["fill"]]
    return np.where(np.isnan(attributes), fills, attributes).astype(np.float32)


def _words(cell: str) -> list[str]:
    """A category's cell may hold several values: "black/white", "woods, scrub"."""
    return [word for part in re.split("[,;/]", name_key(cell)) if (word := part.strip(" ."))]


def _is_ticked(column: Column) -> bool:
    return len(column.get("values", ())) == 1 and column["values"][0] in _TICKS


def _finite(values: np.ndarray) -> np.ndarray:
    return np.abs(values[np.isfinite(values)])


def _numbers(table: Table, encoding: Sequence[Column], problems: Problems) -> dict[str, np.ndarray]:
    numbers = {}
    for name in (column["column"] for column in encoding if "values" not in column):
        values = numbers[name] = np.full(len(table.rows), np.nan)
        for row, cell in enumerate(table.column(name)):
            if (word := cell.lower()) in _UNKNOWN:
                continue
            try:
                values[row] = _FLAGS[word] if word in _FLAGS else table.number(cell)
            except ValueError as fault:
                problems.append(
                    f"{table.at(row)}: {cell!r} in the numeric column {name!r} {fault}. Write a number "
                    "without a unit, yes, no or ?; or use words throughout the column."
                )
    return numbers


def _choose_scales(columns: Sequence[Column], numbers: dict[str, np.ndarray]) -> None:
    graded, ranges = [], []
    numbered = [column for column in columns if re.fullmatch(r"\D*\d+", column["column"])]
    if len(numbered) >= 16 and 2 * sum((numbers[c["column"]] < 0).any() for c in numbered) > len(numbered):
        # An embedding: a divisor for each dimension would change which classes are near each other.
        for column in numbered:
            column |= {"kind": "strength", "scale": 1.0}
    for column in (column for column in columns if "kind" not in column):
        sizes = _finite(numbers[column["column"]])
        top = float(sizes.max(initial=0)) or 1.0
        is_flag = top in (1, 100) and np.isin(sizes, (0, top)).all()
        column |= {"kind": "flag" if is_flag else "measure", "scale": top, "least": float(sizes.min(initial=top))}
        if not is_flag and top <= 100:
            graded.append(column)
            ranges.append((sizes.min(), top))
    # Strengths run from about nothing to much of one scale; lengths and weights seldom all do.
    largest = max((high for _, high in ranges), default=0)
    spanning = sum(low <= largest / 10 and high >= largest / 3 for low, high in ranges)
    if spanning >= 3 and 2 * spanning > len(graded):
        for column in graded:
            column |= {"kind": "strength", "scale": largest}


def _blocks(
    table: Table, encoding: Sequence[Column], numbers: dict[str, np.ndarray], problems: Problems, notes: list[str]
) -> list[np.ndarray]:
    """Rows × attributes for each column."""
    blocks, unknown = [], []
    for column in encoding:
        name = column["column"]
        if name in numbers:
            block = np.where(numbers[name] == _YES, 1, numbers[name] / column["scale"])[:, None]
        else:
            block = _one_hot(table, name, column["values"], problems)
        blocks.append(block)
        cells = [at for at in zip(table.lines, table.column(name), strict=True) if at[1] or not _is_ticked(column)]
        unknown += [f"{name!r} on line {line}" for line, cell in cells if cell.lower() in _UNKNOWN]
    if unknown:
        notes.append(f"{table.path.name} has unknown values, filled in from their columns: {short_list(unknown)}.")
    return blocks


def _one_hot(table: Table, name: str, values: list[str], problems: Problems) -> np.ndarray:
    positions = {value: position for position, value in enumerate(values)}
    block = np.zeros((len(table.rows), len(values)))
    for row, cell in enumerate(table.column(name)):
        if name_key(cell) in _UNKNOWN:
            block[row] = np.nan
        elif set(words := _words(cell)) <= positions.keys():
            block[row, [positions[word] for word in words]] = 1
        else:
            block[row] = np.nan
            problems.append(
                f"{table.at(row)}: the run has never met {cell!r} in the column {name!r}. "
                f"Write one of {short_list(values, 20)}, or ? for unknown."
            )
    return block
