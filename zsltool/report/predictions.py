"""`predict`'s items as JSON, CSV, a workbook or a table. Each format takes them one at a time."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from zsltool.console import printable
from zsltool.errors import ZslError
from zsltool.report.tables import Table, csv_writer, print_table

Items = Iterable[dict[str, Any]]
SUFFIXES = (".csv", ".json", ".xlsx")
COLUMNS = ("image", "rank", "class", "score", "seen", "attributes", "probability", "answer", "other_names")
_IMAGES_A_TABLE, _ROWS_A_SHEET = 64, 2**20 - 1


def answer_text(item: dict[str, Any]) -> str:
    return item["answer"] or ("(unsure)" if item["unsure"] else "(none of these)")


def _rows(items: Items) -> Iterator[tuple[Any, ...]]:
    for item in items:
        for rank, p in enumerate(item["predictions"], 1):
            seen, reasons = "yes" if p["seen"] else "no", "; ".join(p["attributes"])
            answer, others = answer_text(item), "; ".join(p.get("other_names", {}).values())
            yield item["image"], rank, p["class"], p["score"], seen, reasons, p["probability"], answer, others


def write_json(items: Items, file: TextIO) -> None:
    file.write("[")
    try:
        for number, item in enumerate(items):
            file.write((",\n" if number else "\n") + json.dumps(item))
    finally:
        file.write("\n]\n")


def write_csv(items: Items, file: TextIO) -> None:
    write = csv_writer(file)
    for row in chain([COLUMNS], _rows(items)):
        write(row)


TEXT_WRITERS: dict[str, Callable[[Items, TextIO], None]] = {".json": write_json, ".csv": write_csv}


def print_predictions(items: Items) -> None:
    remaining = iter(items)
    while some_items := list(islice(remaining, _IMAGES_A_TABLE)):
        rows = [
            (
                *((image, answer) if rank == 1 else ("", "")),
                f"{name} ({others})" if others else name,
                probability,
                score,
                seen,
                reasons,
            )
            for image, rank, name, score, seen, reasons, probability, answer, others in _rows(some_items)
        ]
        titles = ("Image", "Answer", "Class", "Probability", "Score", "Seen", "Attributes")
        print_table(Table(titles, rows, number_format=".3f"))


def _write_workbook(items: Items, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("Predictions")
    sheet.freeze_panes = "A2"

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, printable(value).encode(errors="backslashreplace").decode())
        text.data_type = "s"  # A name that starts with = stays text.
        return text

    for number, row in enumerate(chain([COLUMNS], _rows(items))):
        if number > _ROWS_A_SHEET:
            raise ZslError("These predictions need more rows than a worksheet has. Lower --top, or write a .csv.")
        sheet.append(list(map(cell, row)))
    book.save(path)


def save_predictions(items: Items, path: Path) -> None:
    """In the format that the path's ending names."""
    if path.suffix.lower() == ".xlsx":
        _write_workbook(items, path)
        return
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        TEXT_WRITERS[path.suffix.lower()](items, file)
