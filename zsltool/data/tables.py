"""Reading a .csv or .xlsx table as people save it, with the line of every row."""

import csv
import io
import math
import re
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from zsltool.data.limits import MAX_ATTRIBUTES, MAX_TABLE_BYTES, within
from zsltool.data.problems import Problems, reading
from zsltool.errors import ZslError

_Rows = Iterator[tuple[int, list[str]]]

_HEADER_SEARCH_ROWS = 50
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,'\s])\d{3}(?:\1\d{3}){0,5}((?!\1)[.,]\d+)?")
_THOUSANDS_OR_DECIMAL = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")


def name_key(name: str) -> str:
    """The form in which names are compared: letter case, spaces and underscores do not count."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


@dataclass
class Table:
    path: Path
    header: list[str]
    header_line: int
    rows: list[list[str]]
    lines: list[int]
    delimiter: str
    """Empty for a workbook."""

    def at(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}"

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name_key(name): position for position, name in enumerate(self.header)}

    def has(self, name: str) -> bool:
        return name_key(name) in self._positions

    def column(self, name: str) -> list[str]:
        position = self._positions[name_key(name)]
        return [row[position] for row in self.rows]

    def number(self, cell: str) -> float:
        """The cell's value. Raises ValueError, whose text says what the cell is instead."""
        text = cell.removesuffix("%").rstrip().replace("−", "-")
        if (grouped := _GROUPED.fullmatch(text)) and (
            grouped[1] not in ".," or grouped[2] or text.count(grouped[1]) > 1
        ):
            return float(text.replace(grouped[1], "").replace(",", "."))
        if not _NUMBER.fullmatch(text) or math.isinf(value := float(text.replace(",", "."))):
            raise ValueError("is not a plain number")
        if (grouped := _THOUSANDS_OR_DECIMAL.fullmatch(text)) and grouped[1] != self._decimal_mark:
            whole = text.replace(grouped[1], "")
            raise ValueError(f"could be {whole} or a decimal (give a decimal one digit more or fewer)")
        return value

    @cached_property
    def _decimal_mark(self) -> str:
        """What the numbers that can be read only one way use; failing those, the delimiter's custom."""
        numbers = (cell for row in self.rows for cell in row if _NUMBER.fullmatch(cell))
        for cell in numbers:
            if (mark := re.search("[.,]", cell)) and not _THOUSANDS_OR_DECIMAL.fullmatch(cell):
                return mark[0]
        return "," if self.delimiter == ";" else "."


def find_table(folder: Path, stem: str) -> Path | None:
    """The one of `stem`.csv, .tsv and .xlsx that `folder` holds, in any letter case."""
    names = {stem + ending for ending in (".csv", ".tsv", ".xlsx")}
    with reading(folder, "Check the folder and its permissions."):
        found = sorted(path for path in folder.iterdir() if path.name.lower() in names)
    if len(found) > 1:
        raise ZslError(f"{folder} has both {found[0].name} and {found[1].name}. Keep the one that you mean.")
    return found[0] if found else None


def read_table(path: Path, problems: Problems) -> Table:
    """The rows below the header, which is the first row with a `class` cell and another."""
    with reading(path, 'Save it as "CSV UTF-8" or as an .xlsx workbook.'):
        within(MAX_TABLE_BYTES, path.stat().st_size, "bytes", path)
        for delimiter, rows in _sheets(path) if path.suffix.lower() == ".xlsx" else _dialects(path):
            filled = ((line, cells) for line, cells in rows if any(cells))
            for line, cells in islice(filled, _HEADER_SEARCH_ROWS):
                if "class" in map(name_key, cells) and sum(map(bool, cells)) > 1:
                    return _filled(Table(path, cells, line, [], [], delimiter), filled, problems)
    raise ZslError(
        f"{path}: no header row found. The table needs a row of column names, one of them 'class', "
        "separated by commas, semicolons or tabs. If the classes' column has another name, rename it."
    )


def _dialects(path: Path) -> Iterator[tuple[str, _Rows]]:
    text = path.read_text(encoding="utf-8-sig")
    for delimiter in ",;\t|":
        yield delimiter, _text_rows(text, delimiter)


def _text_rows(text: str, delimiter: str) -> _Rows:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for cells in reader:
        yield line, _trimmed(cells)
        line = reader.line_num + 1


def _sheets(path: Path) -> Iterator[tuple[str, _Rows]]:
    from openpyxl import load_workbook

    packed = io.BytesIO(path.read_bytes())
    unpacked = sum(member.file_size for member in zipfile.ZipFile(packed).infolist())
    within(MAX_TABLE_BYTES, unpacked, "bytes unpacked", path)
    for sheet in load_workbook(packed, read_only=True, data_only=True).worksheets:
        # Some programs state a wrong extent, and the rows beyond it would be lost.
        sheet.reset_dimensions()
        yield "", enumerate(map(_trimmed, sheet.iter_rows(values_only=True)), 1)


def _trimmed(cells: Iterable[object]) -> list[str]:
    return ["" if cell is None else str(cell).strip().strip("\u200b\ufeff") for cell in cells]


def _filled(table: Table, rows: _Rows, problems: Problems) -> Table:
    where = f"{table.path}, line {table.header_line}"
    named = [position for position, name in enumerate(table.header) if name]
    within(MAX_ATTRIBUTES, len(named) - 1, "columns", where)
    table.header = [table.header[position] for position in named]
    for position, name in enumerate(table.header):
        if table._positions[name_key(name)] != position:
            raise ZslError(f"{where}: two columns are named {name!r}. Rename or remove one.")
    # Nameless columns on the left are a margin, or the row numbers that pandas and R write.
    first, width = named[0], named[-1] + 1
    for line, cells in rows:
        short = len(cells) < width and bool(table.delimiter)
        cells += [""] * (width - len(cells))
        kept = [cells[position] for position in named]
        if short or sum(map(bool, cells[first:])) > sum(map(bool, kept)):
            fault = "fewer cells than the header" if short else "a value in a column with no name"
            problems.append(
                f"{table.path}, line {line}: the row has {fault}. Give it one cell for each named column, "
                "and put quotes round a cell that holds the separator."
            )
        elif kept != table.header:
            table.rows.append(kept)
            table.lines.append(line)
    return table
