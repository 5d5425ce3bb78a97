"""A .csv or .xlsx table as people save it: finding its header, and keeping the line of every row."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

from zsltool.data.cells import decimal_mark
from zsltool.data.limits import MAX_ATTRIBUTES, MAX_CLASSES, within
from zsltool.data.problems import Problems, quoted_list, reading
from zsltool.data.sheets import SAMPLE_ROWS, Rows, Sheet, read_sheets
from zsltool.errors import ZslError

NAMELESS = "(no name)"
"""Stands for the header of a first column that has none, as pandas and R write their row names."""


def name_key(name: str) -> str:
    """The form in which names are compared: letter case, spaces and underscores do not count."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def plain_name(name: str) -> str:
    """A name's words, without a number in front: "010.Red_winged_Blackbird" is "red winged blackbird"."""
    words = re.sub(r"^n?\d+[ .-]+(?=[^\W\d])|['’]s\b", "", name_key(name))
    return " ".join(re.findall(r"\w+", words)) or name_key(name)


@dataclass
class Table:
    path: Path
    header: list[str]
    header_line: int
    rows: list[list[str]]
    lines: list[int]
    delimiter: str
    """Empty for a workbook."""
    units: dict[str, str] = field(default_factory=dict)
    """By the `name_key` of the column, if a row of units lies below the header."""

    def at(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}"

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name_key(name): position for position, name in enumerate(self.header)}

    def has(self, name: str) -> bool:
        return name_key(name) in self._positions

    def spelling(self, name: str) -> str:
        """The header of the column that `name` means."""
        return self.header[self._positions[name_key(name)]]

    def column(self, name: str) -> list[str]:
        position = self._positions[name_key(name)]
        return [row[position] for row in self.rows]

    @cached_property
    def decimal_mark(self) -> str:
        """What the first number that can be read only one way uses. Empty if there is none."""
        return decimal_mark(chain.from_iterable(self.rows))

    def only(self, rows: Sequence[int]) -> "Table":
        return replace(self, rows=[self.rows[row] for row in rows], lines=[self.lines[row] for row in rows])

    def transposed(self) -> "Table":
        """For a table with one column for each class. Every class is then on the header's line."""
        header, *rows = map(list, zip(self.header, *self.rows, strict=True))
        _refuse_repeats(header, f"{self.path}, first column")
        return replace(self, header=header, rows=rows, lines=[self.header_line] * len(rows))


def find_table(folder: Path, stem: str, endings: Sequence[str] = (".csv", ".tsv", ".xlsx")) -> Path | None:
    """The one table named `stem` that `folder` holds, in any letter case."""
    names = {stem + ending for ending in endings}
    with reading(folder, "Check the folder and its permissions."):
        found = sorted(path for path in folder.iterdir() if path.name.lower() in names)
    if len(found) > 1:
        raise ZslError(f"{folder} has both {found[0].name} and {found[1].name}. Keep the one that you mean.")
    return found[0] if found else None


def read_table(path: Path, problems: Problems, notes: list[str]) -> Table:
    """The rows below the header. A title above it is passed over, and so is a sheet that holds no table."""
    with reading(path, 'Save it as "CSV UTF-8" or as an .xlsx workbook.'):
        sheets = ((sheet, list(islice(sheet.rows, SAMPLE_ROWS))) for sheet in read_sheets(path))
        filled = [(sheet, sample) for sheet, sample in sheets if sample]
        if not filled:
            raise ZslError(f"{path} is empty. It needs a header row of column names, and rows below it.")
        sheet, sample = min(filled, key=lambda found: sum(len(set(cells) - {""}) > 1 for _, cells in found[1]) < 2)
        if sheet.note:
            notes.append(f"{path.name}: {sheet.note}.")
        start = _header_place([cells for _, cells in sample])
        return _table(path, sheet, chain(sample[start:], sheet.rows), problems)


def _header_place(rows: Sequence[list[str]]) -> int:
    """The first row that has `class` and another cell, or else the first with a cell for nearly every column."""
    distinct = [set(map(name_key, cells)) - {""} for cells in rows]
    width = max(map(len, distinct))
    enough = max(min(width - 1, 0.8 * width), min(width, 2))
    with_class = (place for place, cells in enumerate(distinct) if "class" in cells and len(cells) > 1)
    return next(chain(with_class, (place for place, cells in enumerate(distinct) if len(cells) >= enough)))


def _refuse_repeats(header: Iterable[str], where: str) -> None:
    met, repeats = set(), []
    for name in header:
        repeats += [name] if name_key(name) in met else []
        met.add(name_key(name))
    if repeats:
        raise ZslError(f"{where}: two columns are named {quoted_list(repeats)}. Rename or remove one.")


def _table(path: Path, sheet: Sheet, rows: Rows, problems: Problems) -> Table:
    """The table whose header is the first of `rows`."""
    header_line, titles = next(rows)
    places = [place for place, name in enumerate(titles) if name]
    # Either the classes or the attributes run across, and which is not known yet.
    within(max(MAX_ATTRIBUTES, MAX_CLASSES), len(places) - 1, "columns", path)
    _refuse_repeats((titles[place] for place in places), f"{path}, line {header_line}")
    if places[0]:
        places.insert(0, places[0] - 1)
    header, width = [titles[place] for place in places], places[-1] + 1
    kept, lines, short, stray = [], [], [], []
    for line, cells in rows:
        # A row of one cell, such as a footnote, has no value that could be in the wrong column.
        is_short = 1 < len(cells) < width and bool(sheet.delimiter)
        cells += [""] * (width - len(cells))
        row = [cells[place] for place in places]
        if is_short:
            short.append(line)
        elif sum(map(bool, cells[places[0] :])) > sum(map(bool, row)):
            stray.append(line)
        elif row != header:
            kept.append(row)
            lines.append(line)
    remedy = "Give it one cell for each named column, and put quotes round a cell that holds the separator."
    problems.add_at(path, short, f"the row has fewer cells than the header. {remedy}")
    problems.add_at(path, stray, f"the row has a value in a column with no name. {remedy}")
    if not header[0] and not any(row[0] for row in kept):
        header, kept = header[1:], [row[1:] for row in kept]
    return Table(path, [name or NAMELESS for name in header], header_line, kept, lines, sheet.delimiter)
