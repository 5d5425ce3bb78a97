"""One table for the terminal, Markdown, CSV and LaTeX. Text cells stay text in each."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import TextIO

import rich.box
import rich.console
import rich.table
from rich.text import Text

from zsltool.console import printable
from zsltool.errors import UsageError

MISSING = "–"
_PIPE_WIDTH = 1_000_000
_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@＝＋－＠]")
_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|~&$]")
_LATEX = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    # At the start of a row, these would be read as arguments of the \\ before them.
    | {char: "{" + char + "}" for char in "[*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", MISSING: "--"}
    | {"±": r"$\pm$", "×": r"$\times$", "−": "$-$", "γ": r"$\gamma$", "λ": r"$\lambda$", "ℓ": r"$\ell$"}
)


@dataclass(frozen=True)
class Spread:
    """A mean over seeds, shown as `mean ± deviation`. CSV gives the deviation its own column."""

    mean: float
    deviation: float | None = None


Cell = str | float | Spread | None


def one_line(text: str) -> str:
    """`text` with line breaks, control characters and a file name's undecodable bytes spelled out."""
    return printable(text).replace("\n", r"\n").encode(errors="backslashreplace").decode()


@dataclass(frozen=True)
class Table:
    """Rows of text, numbers and gaps (None or NaN).

    Floats take `number_format`, or their column's entry in `formats` (keyed by its title). Integers are
    written in full unless `formats` names their column. CSV keeps every digit.
    """

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    title: str = ""
    number_format: str = ".1f"
    formats: Mapping[str, str] = field(default_factory=dict)

    def numeric(self) -> list[bool]:
        """Whether each column is free of text, and so is aligned on the right."""
        return [not any(isinstance(row[at], str) for row in self.rows) for at in range(len(self.columns))]

    def lines(self) -> list[list[str]]:
        """The column titles and then each row, as unescaped text."""
        return [
            [self._text(cell, column) for cell, column in zip(row, self.columns, strict=True)]
            for row in (self.columns, *self.rows)
        ]

    def _text(self, cell: Cell, column: str) -> str:
        if isinstance(cell, str):
            return one_line(cell)
        if isinstance(cell, Spread):
            parts = [cell.mean] if cell.deviation is None else [cell.mean, cell.deviation]
            return " ± ".join(self._text(part, column) for part in parts)
        if cell is None or math.isnan(cell):
            return MISSING
        return format(cell, self.formats.get(column, "" if isinstance(cell, Integral) else self.number_format))


def print_table(table: Table) -> None:
    """Print to standard output. A terminal folds long cells; a pipe gets each row whole on one line."""
    console = rich.console.Console()
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    titles, *rows = table.lines()
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title, numeric in zip(titles, table.numeric(), strict=True):
        grid.add_column(Text(title), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        grid.add_row(*map(Text, row))
    if table.title:
        console.print(Text(one_line(table.title), style="bold"))
    console.print(grid)


def csv_writer(stream: TextIO) -> Callable[[Iterable[str | float | None]], None]:
    """A function that writes one row, titles included, to `stream`.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(newline="")  # Windows would otherwise double each line's end.
    writer = csv.writer(stream)

    def field_of(cell: str | float | None) -> str:
        if isinstance(cell, str):
            return "'" + cell if _FORMULA.match(cell) else cell
        return "" if cell is None or math.isnan(cell) else str(cell)

    def write(row: Iterable[str | float | None]) -> None:
        writer.writerow(map(field_of, row))

    return write


def _csv(table: Table) -> str:
    columns: list[list[str | float | None]] = []
    for at, title in enumerate(table.columns):
        cells = [row[at] for row in table.rows]
        columns.append([title, *(cell.mean if isinstance(cell, Spread) else cell for cell in cells)])
        if any(isinstance(cell, Spread) for cell in cells):
            columns.append([f"{title} deviation", *(getattr(cell, "deviation", None) for cell in cells)])
    stream = io.StringIO()
    write = csv_writer(stream)
    for row in zip(*columns, strict=True):
        write(row)
    return stream.getvalue()


def _markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", text)

    titles, *rows = ([escape(text) for text in line] for line in table.lines())
    rule = ["---:" if numeric else "---" for numeric in table.numeric()]
    heading = f"**{escape(one_line(table.title))}**\n\n" if table.title else ""
    return heading + "".join(f"| {' | '.join(line)} |\n" for line in (titles, rule, *rows))


def _latex(table: Table) -> str:
    titles, *rows = (" & ".join(text.translate(_LATEX) for text in line) + r" \\" for line in table.lines())
    alignment = "".join("r" if numeric else "l" for numeric in table.numeric())
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", titles, r"\midrule", *rows]
    lines += [r"\bottomrule", r"\end{tabular}"]
    if table.title:
        caption = rf"\caption{{{one_line(table.title).translate(_LATEX)}}}"
        lines = [r"\begin{table}", r"\centering", caption, *lines, r"\end{table}"]
    return "\n".join([r"% Needs \usepackage{booktabs}", *lines, ""])


RENDERERS = {".md": _markdown, ".csv": _csv, ".tex": _latex}


def render(table: Table, suffix: str) -> str:
    """The text of a file with this suffix. Write it as UTF-8 with `newline=""`."""
    if suffix.lower() not in RENDERERS:
        raise UsageError(f"A table cannot be saved as {suffix!r}. End the name in {', '.join(RENDERERS)}.")
    return RENDERERS[suffix.lower()](table)
