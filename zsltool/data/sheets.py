"""The cells of a text table or a workbook, as trimmed text, with the line of every row."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

from zsltool.data.limits import MAX_TABLE_BYTES, within

Rows = Iterator[tuple[int, list[str]]]

SAMPLE_ROWS = 50
"""How many rows are looked at to find the separator and the header."""


class Sheet(NamedTuple):
    rows: Rows
    """Only those that hold something."""
    delimiter: str
    """Empty for a workbook."""
    note: str = ""
    """What was chosen in reading it, if the user may want to know."""


def read_sheets(path: Path) -> Iterator[Sheet]:
    """A text file's one sheet, or a workbook's visible sheets, the active one first."""
    within(MAX_TABLE_BYTES, path.stat().st_size, "bytes", path)
    return _workbook_sheets(path) if path.suffix.lower() == ".xlsx" else _text_sheets(path)


def _text_sheets(path: Path) -> Iterator[Sheet]:
    from bs4.dammit import UnicodeDammit

    # Excel writes "Unicode text" as UTF-16 with a byte-order mark, and plain "CSV" in Windows' code page.
    decoded = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"])
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
    # A description can be a whole article.
    csv.field_size_limit(MAX_TABLE_BYTES)

    def regularity(delimiter: str) -> tuple[int, int]:
        widths = Counter(len(cells) for _, cells in islice(_text_rows(text, delimiter), SAMPLE_ROWS))
        return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))

    delimiter = max(",;\t|", key=regularity)
    note = f'read as {encoding}. If some letters look wrong, save it as "CSV UTF-8"'
    yield Sheet(_text_rows(text, delimiter), delimiter, "" if encoding.startswith("utf") else note)


def _text_rows(text: str, delimiter: str) -> Rows:
    lines = (found[0] for found in re.finditer(r"[^\r\n]*(?:\r{0,2}\n|\r)|[^\r\n]+", text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    for row in reader:
        if any(cells := _trimmed(row)):
            yield line, cells
        line = reader.line_num + 1


def _workbook_sheets(path: Path) -> Iterator[Sheet]:
    from openpyxl import load_workbook

    packed = io.BytesIO(path.read_bytes())
    archive = zipfile.ZipFile(packed)
    within(MAX_TABLE_BYTES, sum(member.file_size for member in archive.infolist()), "bytes unpacked", path)
    book = load_workbook(packed, read_only=True, data_only=True)
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    for sheet in sorted(visible, key=lambda sheet: sheet is not book.active):
        note = f"read the sheet {sheet.title!r}. To use another, select it and save the workbook"
        yield Sheet(_workbook_rows(sheet, archive), "", note if len(book.worksheets) > 1 else "")


def _workbook_rows(sheet: Any, archive: zipfile.ZipFile) -> Rows:
    """Every cell of a merged range gets the value that the range shows."""
    from openpyxl.utils import range_boundaries

    # openpyxl gives merged ranges only when it holds every cell as an object, at many times the memory.
    ranges = re.findall(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"', archive.read(sheet._worksheet_path))
    waiting = sorted((range_boundaries(found.decode()) for found in ranges), key=lambda box: -box[1])
    merged: list[tuple[int, int, int, str]] = []
    # Some programs state a wrong extent, and the rows beyond it would be lost.
    sheet.reset_dimensions()
    for line, cells in enumerate(map(_trimmed, sheet.iter_rows(values_only=True)), 1):
        while waiting and waiting[-1][1] <= line:
            left, _, right, bottom = waiting.pop()
            merged.append((left, right, bottom, cells[left - 1] if left <= len(cells) else ""))
        merged = [span for span in merged if span[2] >= line]
        if any(cells):
            for left, right, _, value in merged:
                cells += [""] * (right - len(cells))
                cells[left - 1 : right] = [value] * (right - left + 1)
            yield line, cells


def _trimmed(cells: Iterable[object]) -> list[str]:
    # NFC, because text from macOS can hold an accent as a character of its own.
    return ["" if cell is None else normalize("NFC", str(cell)).strip().strip("\u200b\ufeff\0") for cell in cells]
