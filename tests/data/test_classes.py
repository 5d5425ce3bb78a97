import json
import re
from dataclasses import replace

import numpy as np
import pytest
from openpyxl import Workbook

from zsltool.data.classes import add_classes, read_classes
from zsltool.data.problems import Problems
from zsltool.errors import ZslError

HEADER = "class,colour,length,head::crest,head::mask\n"
CLEAN = HEADER + "wren,brown,100,0,0.25\njay,blue,400,1,0.5\nrobin,red,140.5,0,0\n"
NAMES = ("colour::blue", "colour::brown", "colour::red", "length", "head::crest", "head::mask")
EXPECTED = [[0, 1, 0, 0.25, 0, 0.5], [1, 0, 0, 1, 1, 1], [0, 0, 1, 0.35125, 0, 0]]
PERCENT = np.array([[100, 0, 40, 2], [0, 80, 5, 0], [30, 4, 90, 3]])


@pytest.fixture
def write(tmp_path):
    def write(text, name="classes.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


def read(path, notes=None):
    problems = Problems()
    table = read_classes(path, problems, [] if notes is None else notes)
    problems.raise_any()
    return replace(table, encoding=json.loads(json.dumps(table.encoding, allow_nan=False)))


def numeric(rows, prefix="c"):
    return "class,a,b,c,d\n" + "".join(f"{prefix}{n},{','.join(map(str, r))}\n" for n, r in enumerate(rows))


FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "padding": CLEAN.replace(",", " ,\u00a0 "),
    "title row": "Garden birds, by class; 2024\n\n" + CLEAN,
    "one-word title": "Class,,,,\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "row numbers": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "letter case": CLEAN.replace("class", "CLASS").replace("blue", "Blue"),
    "yes and no": CLEAN.replace(",0,", ",No,").replace(",1,", ",YES,"),
    "true and false": CLEAN.replace(",0,", ",FALSE,").replace(",1,", ",true,"),
    "0 to 100": CLEAN.replace("0.25", "25").replace("1,0.5", "100,50"),
    "a full stop": CLEAN.replace("blue", "blue."),
    "thousands": CLEAN.replace("100", "100 000").replace("400", '"400,000.0"').replace("140.5", '"140.500,0"'),
    "percent signs": CLEAN.replace("0.25", "25%").replace("0.5\nr", "50 %\nr"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(write, form):
    table = read(write(FORMS[form]))
    assert (table.names, table.attribute_names, table.groups) == (("wren", "jay", "robin"), NAMES, 3)
    np.testing.assert_allclose(table.attributes, EXPECTED, rtol=1e-6)


def test_a_workbook_gives_the_clean_result(tmp_path):
    book = Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    rows = [["wren", "brown", 100, False, 0.25], ["jay", "blue", 400, True, 0.5], ["robin", "red", 140.5, 0, 0]]
    for row in [["Birds"], [], HEADER.strip().split(","), *rows]:
        sheet.append([None, *row])
    book.save(path := tmp_path / "classes.xlsx")
    np.testing.assert_allclose(read(path).attributes, EXPECTED, rtol=1e-6)
    sheet["D5"] = "long"
    book.save(path)
    with pytest.raises(ZslError, match="line 5: 'long'"):
        read(path)


FAULTS = {
    "totals": (CLEAN + "Total,,640.5,1,0.75\n", "line 5: 'Total' looks like a summary"),
    "duplicate": (CLEAN + "Wren,red,1,1,1\n", "line 5: the class 'Wren' is already on line 2"),
    "all zero": ("class,a,b\nx,1,0\ny,0,no\n", "line 3: every attribute of 'y' is zero"),
    "all unknown": (CLEAN + "emu,,,,\n", "line 5: every attribute of 'emu' is zero or unknown"),
    "twins": (CLEAN + "crow,blue,400,yes,0.5\n", "line 5: 'crow' has attributes identical.*'jay' on line 3"),
    "stray word": (CLEAN.replace("400", "big"), "line 3: 'big' in the numeric column 'length'"),
    "units": ("class,a\nx,12 mm\ny,15 mm\n", "(?s)line 2: '12 mm'.*line 3: '15 mm'"),
    "infinity": (CLEAN.replace("400", "1e999"), "line 3: '1e999'"),
    "thousands": (CLEAN.replace("400", '"1,400"'), "line 3: '1,400'.*could be 1400"),
    "thousands point": ("class;a;b\nx;1.400;0,5\ny;3;1\n", "line 2: '1.400'.*could be 1400"),
    "unquoted comma": (CLEAN.replace("0.25", "0,25"), "line 2: the row has a value in a column with no name"),
    "short row": (CLEAN + "crow,black\n", "line 5: the row has fewer cells"),
    "no name": (CLEAN + ",red,1,1,1\n", "line 5: the class has no name"),
    "repeated column": (CLEAN.replace("length", "Colour"), "line 1: two columns are named"),
    "no header": (CLEAN.removeprefix(HEADER), "no header row"),
    "empty": ("", "no header row"),
    "only a header": (HEADER, "no class below the header"),
    "not UTF-8": (CLEAN.replace("jay", "geai à").encode("cp1252"), "CSV UTF-8"),
    "too wide": ("class," + ",".join(f"a{n}" for n in range(20_001)), "over the limit of 20,000"),
    "too long": ("class,a\n" + "x,1\n" * 100_001, "over the limit of 100,000"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_names_file_line_and_cause(write, fault):
    text, message = FAULTS[fault]
    with pytest.raises(ZslError, match=message) as raised:
        read(write(text))
    assert "classes.csv" in str(raised.value)


def test_too_many_bytes_are_refused_unread(write, monkeypatch):
    monkeypatch.setattr("zsltool.data.tables.MAX_TABLE_BYTES", 10)
    with pytest.raises(ZslError, match="bytes is over the limit"):
        read(write(CLEAN))


def test_unknown_values_are_reported_and_take_the_average(write):
    table = read(write(CLEAN.replace("red,140.5,0", "?,,1")), notes := [])
    np.testing.assert_allclose(table.attributes[2], [0.5, 0.5, 0.625, 1, 0])
    assert "'colour' on line 4, 'length' on line 4" in notes[0]


def test_a_cell_may_hold_several_values_and_ticks_need_no_note(write):
    table = read(write('class,home,crest\na,woods,x\nb,"Woods, sea",\nc,sea,\nd,sea/town,\ne,sea,X\n'), notes := [])
    assert table.attribute_names == ("home::sea", "home::town", "home::woods", "crest::x") and not notes
    assert table.attributes[[1, 3, 4]].tolist() == [[1, 0, 1, 0], [1, 1, 0, 0], [1, 0, 0, 1]]


def test_blanks_beside_ticks_are_not_ticks(write):
    assert read(write("class,a,b\nx,x,\ny,,yes\n")).attributes.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("scale", [1, 100])
def test_a_common_scale_keeps_rare_attributes_small(write, scale):
    np.testing.assert_allclose(read(write(numeric(PERCENT / scale))).attributes, PERCENT / 100, rtol=1e-6)


def test_measures_in_different_units_count_alike(write):
    table = read(write(numeric([[90, 0.2, 12, -4], [60, 0.4, 30, 2], [45, 0.1, 6, 1]])))
    np.testing.assert_allclose(np.abs(table.attributes).max(0), 1)


def test_added_classes_are_matched_by_name_and_encoded_alike(write, capsys):
    added = write("Head::Mask;notes;Class;LENGTH;colour;head::crest\n0,5;shy;crow;800;Red;yes\n0;;tit;?;blue;0\n")
    table = add_classes(replace(read(write(CLEAN, "run.csv")), seen=np.ones(3, bool)), added)
    assert (table.names[3:], table.seen.tolist()) == (("crow", "tit"), [True] * 3 + [False] * 2)
    expected = [*EXPECTED, [0, 0, 1, 2, 1, 1], [1, 0, 0, 0.53375, 0, 0]]
    np.testing.assert_allclose(table.attributes, expected, rtol=1e-6)
    assert table.attributes.dtype == np.float32
    assert "not trained on: notes" in capsys.readouterr().err


@pytest.mark.parametrize("trained", [1, 100])
@pytest.mark.parametrize("given", [1, 100])
def test_added_classes_may_be_on_the_other_scale(write, trained, given):
    row = np.array([[10, 60, 0, 1]])
    table = add_classes(read(write(numeric(PERCENT / trained))), write(numeric(row / given, "new"), "new.csv"))
    np.testing.assert_allclose(table.attributes[3:], row / 100, rtol=1e-6)


def test_an_added_measure_in_another_unit_is_pointed_out(write, capsys):
    add_classes(read(write(CLEAN)), write(HEADER + "crow,red,0.45,1,0.5\n", "new.csv"))
    assert "length reaches 0.45 here and 400" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "crow,black,450,0,0\n", "line 2: the run has never met 'black'.*blue, brown, red"),
        (HEADER + "Jay,red,450,0,0\n", "line 2: the class 'Jay' is already in the run"),
        (HEADER + "crow,blue,400,1,0.5\n", "line 2: 'crow' has attributes identical.*run's class 'jay'"),
        (HEADER.replace("colour", "color") + "crow,red,450,0,0\n", "line 1:.*lacks: colour.*know: color"),
    ],
)
def test_a_fault_in_added_classes(write, text, message):
    with pytest.raises(ZslError, match=rf"new\.csv, {message}"):
        add_classes(read(write(CLEAN)), write(text, "new.csv"))
