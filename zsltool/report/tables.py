"""One table for the terminal, Markdown, CSV and LaTeX. Text cells stay text in each."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby, zip_longest
from numbers import Integral
from typing import Any, TextIO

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
_MARKDOWN_BLOCK_START = re.compile(r"^\s*(\d*)([#+\-=.)])")
_GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
}
_LATEX = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    # At the start of a row, these would be read as arguments of the \\ before them.
    | {char: "{" + char + "}" for char in "[*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", MISSING: "--"}
    | {"±": r"$\pm$", "×": r"$\times$", "−": "$-$", "ℓ": r"$\ell$"}
    | {"`": r"\textasciigrave{}", '"': r"\texttt{\char34}"}
    | {letter: rf"$\{name.title() if letter.isupper() else name}$" for letter, name in _GREEK.items()}
)
_LATEX_WIDE = 8
"""A table with more columns than this spans both columns of a page."""


@dataclass(frozen=True)
class Spread:
    """A mean over seeds, shown as `mean ± deviation`. CSV gives the deviation its own column."""

    mean: float
    deviation: float | None = None
    bold: bool = False


@dataclass(frozen=True)
class Interval:
    """Shown as `low–high`. CSV gives each end a column."""

    low: float
    high: float


Cell = str | float | Spread | Interval | None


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
    groups: Sequence[str] = ()
    """For each column, the heading that it shares with its neighbours, or an empty text."""
    caption: str = ""
    """Sentences that follow the title."""
    notes: Sequence[str] = ()

    def spans(self) -> list[tuple[str, range]]:
        """Each heading and its columns. A column without a heading stands alone."""
        groups = self.groups or [""] * len(self.columns)
        runs = [(heading, len(list(run))) for heading, run in groupby(groups)]
        sizes = [part for heading, size in runs for part in ([(heading, size)] if heading else [("", 1)] * size)]
        ends = accumulate(size for _, size in sizes)
        return [(one_line(heading), range(end - size, end)) for (heading, size), end in zip(sizes, ends, strict=True)]

    def full_titles(self) -> list[str]:
        """For formats that have one line of titles."""
        return [" ".join(filter(None, pair)) for pair in zip_longest(self.groups, self.columns)]

    def bold(self) -> list[list[bool]]:
        return [[isinstance(cell, Spread) and cell.bold for cell in row] for row in self.rows]

    def numeric(self) -> list[bool]:
        """Whether each column is free of text."""
        return [not any(isinstance(row[at], str) for row in self.rows) for at in range(len(self.columns))]

    def flush_right(self) -> list[bool]:
        """Numbers are aligned on the right. Means are on the left if some in a column lack their deviation."""
        columns = ([row[at] for row in self.rows] for at in range(len(self.columns)))
        kinds = [{cell.deviation is None for cell in column if isinstance(cell, Spread)} for column in columns]
        mixed = any(len(kind) > 1 for kind in kinds)
        return [numeric and not (mixed and kind) for numeric, kind in zip(self.numeric(), kinds, strict=True)]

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
        if isinstance(cell, Interval):
            return f"{self._text(cell.low, column)}–{self._text(cell.high, column)}"
        if cell is None or math.isnan(cell):
            return MISSING
        return format(cell, self.formats.get(column, "" if isinstance(cell, Integral) else self.number_format))


def _terminal_grid(table: Table, spans: Sequence[tuple[str, range]]) -> rich.table.Table:
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    (titles, *rows), right, places = table.lines(), table.flush_right(), [at for _, span in spans for at in span]
    for heading, span in spans:
        for at in span:
            title = f"{heading}\n{titles[at]}" if heading and at == span.start else titles[at]
            grid.add_column(Text(title), justify="right" if right[at] else "left", overflow="fold")
    for row, bold in zip(rows, table.bold(), strict=True):
        grid.add_row(*(Text(row[at], style="bold" if bold[at] else "") for at in places))
    return grid


def print_table(table: Table) -> None:
    """Print to standard output. A pipe gets each row whole on one line.

    A terminal folds long texts, and continues a wide table of numbers below, with its first column again.
    """
    console = rich.console.Console()
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    first, *others = table.spans()
    parts, unlimited = [[first]], console.options.update_width(_PIPE_WIDTH)
    can_split = console.is_terminal and all(table.numeric()[1:])
    for span in others:
        if can_split and len(parts[-1]) > 1:
            width = console.measure(_terminal_grid(table, [*parts[-1], span]), options=unlimited).maximum
            parts += [[first]] if width > console.width else []
        parts[-1].append(span)
    if table.title:
        console.print(Text(one_line(table.title), style="bold"))
    for part in parts:
        console.print(_terminal_grid(table, part), *([] if part is parts[-1] else [""]))
    for text in filter(None, (table.caption, *table.notes)):
        console.print(Text(one_line(text)))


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
    """The caption and notes have a last column, since CSV has no other place for them."""
    columns: list[list[Any]] = []
    for at, title in enumerate(table.full_titles()):
        cells = [row[at] for row in table.rows]
        if any(isinstance(cell, Interval) for cell in cells):
            columns += [[f"{title} {end}", *(getattr(cell, end, None) for cell in cells)] for end in ("low", "high")]
            continue
        columns.append([title, *(cell.mean if isinstance(cell, Spread) else cell for cell in cells)])
        if any(isinstance(cell, Spread) for cell in cells):
            columns.append([f"{title} deviation", *(getattr(cell, "deviation", None) for cell in cells)])
    if table.caption:
        columns.append(["Caption", " ".join([f"{table.title}.", table.caption, *table.notes])])
    stream = io.StringIO()
    write = csv_writer(stream)
    for row in zip_longest(*columns):
        write(row)
    return stream.getvalue()


def _marked_up(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    """The rows' escaped texts, with the bold ones put into the pattern `bold`."""
    return [
        [bold.format(escape(text)) if is_bold else escape(text) for text, is_bold in zip(*row, strict=True)]
        for row in zip(table.lines()[1:], table.bold(), strict=True)
    ]


def _markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", one_line(text))

    def paragraph(text: str) -> str:
        return _MARKDOWN_BLOCK_START.sub(r"\1\\\2", escape(text).strip())

    rule = ["---:" if right else "---" for right in table.flush_right()]
    lines = [list(map(escape, table.full_titles())), rule, *_marked_up(table, escape, "**{}**")]
    heading = [f"**{escape(table.title)}**"] if table.title else []
    grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n\n".join([*heading, grid, *map(paragraph, filter(None, (table.caption, *table.notes)))]) + "\n"


def _latex_text(text: str) -> str:
    return re.sub("-(?=-)", "\0", one_line(text)).translate(_LATEX).replace("\0", "-{}")


def _tabular(table: Table) -> list[str]:
    def line(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    head = [line(map(_latex_text, table.columns))]
    if any(table.groups):
        spans = table.spans()
        headings = line(rf"\multicolumn{{{len(span)}}}{{c}}{{{_latex_text(heading)}}}" for heading, span in spans)
        rules = " ".join(rf"\cmidrule(lr){{{span.start + 1}-{span.stop}}}" for heading, span in spans if heading)
        head = [headings, rules, *head]
    alignment = "".join("r" if right else "l" for right in table.flush_right())
    rows = map(line, _marked_up(table, _latex_text, r"\textbf{{{}}}"))
    return [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", *head, r"\midrule", *rows, r"\bottomrule"]


def _latex(table: Table) -> str:
    lines, kind = [*_tabular(table), r"\end{tabular}"], "table"
    needs = r"% Needs \usepackage{booktabs}"
    if len(table.columns) > _LATEX_WIDE:
        needs += r". With \usepackage{graphicx}, a table that is too wide shrinks to fit."
        fit = r"\providecommand{\resizebox}[3]{#3}\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
        lines, kind = [r"{\small\setlength{\tabcolsep}{4pt}%", fit, *lines[:-1], lines[-1] + "}}"], "table*"
    if table.notes:
        notes = (rf"{_latex_text(note)}\par" for note in table.notes)
        lines += [r"\par\smallskip", r"\begin{minipage}{\linewidth}\footnotesize", *notes, r"\end{minipage}"]
    if table.title:
        caption = _latex_text(f"{table.title}. {table.caption}" if table.caption else table.title)
        lines = [rf"\begin{{{kind}}}", r"\centering", rf"\caption{{{caption}}}\smallskip", *lines, rf"\end{{{kind}}}"]
    return "\n".join([needs, *lines, ""])


RENDERERS = {".md": _markdown, ".csv": _csv, ".tex": _latex}


def render(table: Table, suffix: str) -> str:
    """The text of a file with this suffix. Write it as UTF-8 with `newline=""`."""
    if suffix.lower() not in RENDERERS:
        raise UsageError(f"A table cannot be saved as {suffix!r}. End the name in {', '.join(RENDERERS)}.")
    return RENDERERS[suffix.lower()](table)
