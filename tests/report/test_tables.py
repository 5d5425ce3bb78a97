import csv
import io
import shutil
import subprocess
import sys

import numpy as np
import pytest
from markdown_it import MarkdownIt

from zsltool.errors import UsageError
from zsltool.report.tables import Interval, Spread, Table, csv_writer, print_table, render

RESULTS = Table(
    ("Variant", "H", "γ", "Parameters"),
    [("full", Spread(74.56, 0.31), -1.2345, np.int64(12000)), ("plain", Spread(60.0), float("nan"), None)],
    title="Table V",
    formats={"γ": ".2f"},
)


def names(*texts):
    return Table(("Class",), [(text,) for text in texts])


def test_markdown_formats_numbers_and_aligns_them():
    assert render(RESULTS, ".md").splitlines() == [
        "**Table V**",
        "",
        "| Variant | H | γ | Parameters |",
        "| --- | --- | ---: | ---: |",
        "| full | 74.6 ± 0.3 | -1.23 | 12000 |",
        "| plain | 60.0 | – | – |",
    ]


def test_markdown_reads_back_as_the_same_text():
    texts = ["a|b", "<b>x</b>", "*x* _y_ `z` ~~w~~", "![x](y)", "&amp;", "ends in \\", r"\|"]
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(render(names(*texts), ".md"))
    cells = [[(part.type, part.content) for part in token.children] for token in tokens if token.children]
    assert cells[1:] == [[("text", text)] for text in texts]


def test_csv_keeps_numbers_whole_and_gives_deviations_a_column():
    assert list(csv.reader(io.StringIO(render(RESULTS, ".CSV")))) == [
        ["Variant", "H", "H deviation", "γ", "Parameters"],
        ["full", "74.56", "0.31", "-1.2345", "12000"],
        ["plain", "60.0", "", "", ""],
    ]


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t1", "\r1"])
def test_csv_rows_hold_no_formula(formula):
    stream = io.StringIO(newline="")
    csv_writer(stream)([formula, 'a,"b"\n=c', np.float32(-0.1)])
    stream.seek(0)
    assert list(csv.reader(stream)) == [["'" + formula, 'a,"b"\n=c', "-0.1"]]


def test_latex_is_a_booktabs_table_in_ascii():
    text = render(RESULTS, ".tex")
    assert text.isascii()
    assert "\\caption{Table V}\\smallskip\n\\begin{tabular}{llrr}\n\\toprule\nVariant & H & $\\gamma$" in text
    assert r"full & 74.6 $\pm$ 0.3 & -1.23 & 12000 \\" in text


def test_latex_escapes_names():
    text = render(names(r"\input{x}", "50% a_b & #1 $x^2$ ~", "[1em]", "*"), ".tex")
    assert text.splitlines()[5:-2] == [
        r"\textbackslash{}input\{x\} \\",
        r"50\% a\_b \& \#1 \$x\textasciicircum{}2\$ \textasciitilde{} \\",
        r"{[}1em] \\",
        r"{*} \\",
    ]


def test_a_pipe_gets_each_name_whole_and_harmless(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    monkeypatch.setenv("COLUMNS", "40")
    long = "word " * 99 + "end"
    print_table(names(long, "[bold]x[/] :smile:", "a\x1b[2Jb\nc\udcff"))
    lines = [line.strip() for line in capsys.readouterr().out.splitlines()]
    assert lines[2:] == [long, "[bold]x[/] :smile:", r"a\x1b[2Jb\nc\udcff"]


def test_a_terminal_folds_long_names_and_loses_nothing(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("COLUMNS", "40")
    print_table(names("z" * 100))
    assert [line.count("z") for line in capsys.readouterr().out.splitlines()[2:]] == [40, 40, 20]


def test_an_unknown_suffix_names_the_known_ones():
    with pytest.raises(UsageError, match=r"\.md, \.csv, \.tex"):
        render(RESULTS, ".xlsx")


def test_tables_and_content_load_without_matplotlib():
    code = "import sys, zsltool.report.content; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


GROUPED = Table(
    ("Variant", "H", "95%", "H", "95%", *"abcd"),
    [("“ours” --x é Δ", Spread(74.56, 0.31, bold=True), Interval(70.0, 79.0), Spread(5), None, 1, 2, 3, 4)],
    "Results",
    groups=("", "birds", "birds", "R&D", "R&D", *[""] * 4),
    caption="# One seed.",
    notes=["1. first_note", "- 50% `of` it", "    indented"],
)


def test_headings_bold_and_notes_are_in_every_format():
    markdown = render(GROUPED, ".md")
    assert "| birds H | birds 95% | R\\&D H |" in markdown and "| **74.6 ± 0.3** | 70.0–79.0 |" in markdown
    page = MarkdownIt().enable("table").render(markdown)
    assert page.endswith("<p># One seed.</p>\n<p>1. first_note</p>\n<p>- 50% `of` it</p>\n<p>indented</p>\n")
    [line] = csv.DictReader(io.StringIO(render(GROUPED, ".csv")))
    assert (line["birds 95% low"], line["birds 95% high"]) == ("70.0", "79.0") and "first_note" in line["Caption"]
    latex = render(GROUPED, ".tex")
    assert r"\cmidrule(lr){2-3} \cmidrule(lr){4-5}" in latex and r"\textbf{74.6 $\pm$ 0.3}" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_latex_compiles(tmp_path, packages):
    body = render(GROUPED, ".tex") + render(names(r"\input{x}", "50% a_b & #1 $x^2$ ~", "[1em]", '*"'), ".tex")
    document = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document, encoding="utf-8")
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper.tex"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout


def test_a_narrow_terminal_continues_a_table_below_and_keeps_numbers_whole(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("COLUMNS", "44")
    print_table(GROUPED)
    text = capsys.readouterr().out
    assert text.count("“ours” --x é Δ") == 2 and "74.6 ± 0.3" in text and "R&D" in text
