import json
import re
from dataclasses import replace

import numpy as np
import pytest
from openpyxl import Workbook

from tests.data.reading import TABLES, kinds, read, values
from zsltool.data.classes import add_classes
from zsltool.data.readings import other_names
from zsltool.data.record import ClassTable
from zsltool.errors import ZslError

HEADER = "class,colour,length,head::crest,head::mask\n"
CLEAN = HEADER + "wren,brown,100,0,0.25\njay,blue,400,1,0.5\nrobin,red,140.5,0,0\n"
NAMES = ("colour::blue", "colour::brown", "colour::red", "length", "head::crest", "head::mask")
EXPECTED = [[0, 1, 0, 0.25, 0, 0.5], [1, 0, 0, 1, 1, 1], [0, 0, 1, 0.35125, 0, 0]]
PERCENT = np.array([[100, 0, 40, 2], [0, 80, 5, 0], [30, 4, 90, 3]])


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
    "thousands commas": CLEAN.replace("100", '"1,000"').replace("400", '"4,000"').replace("140.5", '"1,405"'),
    "Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "another class header": "Birds,2024\n" + CLEAN.replace("class", "Species"),
    "no class header": CLEAN.replace("class", ""),
    "groups above the header": "Looks,,Size,,\n" + CLEAN.replace("class", "Species"),
    "totals": CLEAN + "Total,,640.5,1,0.75\n",
    "footnote": CLEAN + "Source: our survey\n",
    "units row": CLEAN.replace(HEADER, HEADER + ",,mm,-,-\n").replace("400", "40 cm"),
    "percent signs": CLEAN.replace("0.25", "25%").replace("0.5\nr", "50 %\nr"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(write, form):
    table = read(write(FORMS[form]), photographed=["wren", "jay"])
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
    "duplicate": (CLEAN + "Wren,red,1,1,1\n", "line 5: the class 'Wren' is already on line 2"),
    "stray word": (CLEAN.replace("400", "big"), "line 3: 'big' in the column 'length'"),
    "infinity": (CLEAN.replace("400", "1e999"), "line 3: '1e999'"),
    "thousands": ('class,a\nx,"1,400"\ny,3\n', "line 2: '1,400'.*could be 1400"),
    "thousands point": ("class;a\nx;1.400\ny;3\n", "line 2: '1.400'.*could be 1400"),
    "two kinds of unit": ("class,a\nx,12 mm\ny,15 mm\nz,3 kg\n", "line 4: '3 kg'.*converted to 'mm'.*--ignore 'a'"),
    "no unit among several": ("class,a\nx,12 mm\ny,15 cm\nz,3\n", "line 4: '3'.*has no unit"),
    "one unit among bare numbers": (CLEAN.replace("400", "4k"), "line 3: '4k'.*most of the column has none"),
    "fraction or percentage": ("class,a\nx,2%\ny,0.5\nz,3%\n", "line 3: '0.5'.*fraction or a percentage"),
    "range turned into a date": (CLEAN.replace("400", "3-Jun"), "line 3: '3-Jun'.*is a date"),
    "no trait": ("class,id,legs\nx,7,2\ny,9,2\n", "no column describes.*'legs' .the same for every class"),
    "no class column": ("bird,legs\nx,1\ny,2\n", "line 1: no column holds.*'jay'.*--class-column"),
    "unquoted comma": (CLEAN.replace("0.25", "0,25"), "line 2: the row has a value in a column with no name"),
    "short row": (CLEAN + "crow,black\n", "line 5: the row has fewer cells"),
    "no name": (CLEAN + ",red,1,1,1\n", "line 5: the class has no name"),
    "repeated column": (CLEAN.replace("length", "Colour"), "line 1: two columns are named"),
    "no header": (CLEAN.removeprefix(HEADER), "no header row"),
    "empty": ("", "is empty"),
    "only a header": (HEADER, "no class below the header"),
    "too wide": ("class," + ",".join(f"a{n}" for n in range(20_001)), "over the limit of 20,000"),
    "too long": ("class,a\n" + "x,1\n" * 100_001, "over the limit of 100,000"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_names_file_line_and_cause(write, fault):
    text, message = FAULTS[fault]
    with pytest.raises(ZslError, match=message) as raised:
        read(write(text), photographed=["wren", "jay"])
    assert "classes.csv" in str(raised.value)


def test_too_many_bytes_are_refused_unread(write, monkeypatch):
    monkeypatch.setattr("zsltool.data.sheets.MAX_TABLE_BYTES", 10)
    with pytest.raises(ZslError, match="bytes is over the limit"):
        read(write(CLEAN))


def test_unknown_values_are_reported_and_take_the_average(write):
    table = read(write(CLEAN.replace("red,140.5,0", "?,,1")), notes := [])
    np.testing.assert_allclose(table.attributes[2], [0.5, 0.5, 0.625, 1, 0])
    assert "1 in 'colour' (line 4), 1 in 'length' (line 4)" in notes[0]


def test_a_cell_may_hold_several_values_and_ticks_need_no_note(write):
    table = read(write('class,home,crest\na,woods,x\nb,"Woods, sea",\nc,sea,\nd,sea/town,\ne,sea,X\n'), notes := [])
    assert table.attribute_names == ("home::sea", "home::town", "home::woods", "crest") and not notes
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


def test_added_numbers_on_another_scale_are_pointed_out_and_left_alone(write, capsys):
    table = add_classes(read(write(numeric(PERCENT))), write(numeric([[0.1, 0.6, 0, 1]], "new"), "new.csv"))
    np.testing.assert_allclose(table.attributes[3], [0.001, 0.006, 0, 0.01], rtol=1e-6)
    assert "reaches 1 here and 100" in capsys.readouterr().err


def test_an_added_measure_in_another_unit_is_pointed_out(write, capsys):
    add_classes(read(write(CLEAN)), write(HEADER + "crow,red,0.45,1,0.5\n", "new.csv"))
    assert "length reaches 0.45 here and 400" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "crow,?,,,\n", "line 2: the class 'crow' has no known value"),
        (HEADER + "crow,red,45 cm,0,0\n", "line 2: '45 cm'.*the run's table had none"),
        (HEADER + "Jay,red,450,0,0\n", "line 2: the class 'Jay' is already in the run"),
        (HEADER.replace("colour", "color") + "crow,red,450,0,0\n", "line 1:.*lacks: colour.*know: color"),
    ],
)
def test_a_fault_in_added_classes(write, text, message):
    with pytest.raises(ZslError, match=rf"new\.csv, {message}"):
        add_classes(read(write(CLEAN)), write(text, "new.csv"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_accents_survive_each_way_that_excel_saves(write, encoding):
    assert read(write(CLEAN.replace("jay", "Grünfink’s ñ").encode(encoding))).names[1] == "Grünfink’s ñ"


def test_one_problem_names_all_the_bad_cells_of_a_column(write):
    rows = "".join(f"c{n},{n if n % 3 else 'lots'}\n" for n in range(30))
    with pytest.raises(ZslError, match=r"^[^\n]*lines 2, 5, 8, 11, 14 and 5 more: 'lots' in the column 'eggs'[^\n]*$"):
        read(write("class,eggs\n" + rows))


def test_the_class_column_is_the_one_that_matches_the_images(write):
    path = write("Class,Latin,English,legs\nAves,Pica pica,magpie,2\nMammalia,Lepus timidus,hare,4\n")
    assert read(path, photographed=["001.Magpie"]).names == ("magpie", "hare")
    assert kinds(read(path, photographed=["hare"]))["Class"] == "category"
    table = read(path, photographed=["hare"], class_column="latin", ignore=["class"])
    assert (table.names, table.attribute_names[0]) == (("Pica pica", "Lepus timidus"), "legs")
    for option in ({"class_column": "Welsh"}, {"ignore": ["Welsh"]}):
        with pytest.raises(ZslError, match=r"no column is named 'Welsh'.*'English'"):
            read(path, **option)


@pytest.mark.parametrize("rows", ["x,0,0\ny,1,0\nz,0,1\n", "x,1,2\ny,2,4\nz,5,1\n"], ids=["zeros", "in proportion"])
def test_different_rows_stay_different_once_normalised(write, rows):
    attributes = read(write("class,a,b\n" + rows)).attributes
    unit = attributes / np.linalg.norm(attributes, axis=1, keepdims=True)
    assert (unit @ unit.T)[np.triu_indices(3, 1)].max() < 0.99


def test_a_blank_row_is_kept_only_for_a_class_with_images(write):
    table = read(write(CLEAN + "emu,,,,\nmoa,?,?,?,?\n"), notes := [], photographed=["emu"])
    assert table.names[3:] == ("emu",) and not table.attributes[3].any()
    assert "left out 'moa' (line 6)" in notes[-1]


def test_rows_of_one_class_are_averaged_on_request(write):
    path = write("class,colour,size\ncat,red,2\nCat,grey,4\ndog,red,4\n")
    with pytest.raises(ZslError, match="--merge-rows"):
        read(path)
    table = read(path, merge_rows=True)
    assert (table.names, table.attributes.tolist()) == (("cat", "dog"), [[0.5, 0.5, 0.75], [0, 1, 1]])


def test_an_unmet_value_is_unknown_and_a_twin_is_named(write, capsys):
    added = write(HEADER + "crow,black,450,0,0\nrook,black/red,450,0,0\npie,blue,400,1,0.5\n", "new.csv")
    table = add_classes(read(write(CLEAN)), added)
    np.testing.assert_allclose(table.attributes[3:5, :3], [[1 / 3] * 3, [0, 0, 1]], rtol=1e-6)
    said = capsys.readouterr().err
    assert "never met 'black' in the column 'colour'" in said and "'jay' = 'pie'" in said


def test_added_classes_get_the_runs_units_scales_and_other_names(write):
    run = read(TABLES / "field-guide.csv", photographed=["Mallard"])
    header, *rows = (TABLES / "field-guide.csv").read_text().splitlines()
    row = rows[13].replace("Mallard,Anas p", "Duck,Anas q").replace("50-65 cm,1000-1300", "0.575 m,1.15 kg")
    table = add_classes(run, write(f"{header}\n{row}\n"))
    np.testing.assert_allclose(table.attributes[-1], run.attributes[13], rtol=1e-6)
    assert other_names(table.encoding, "Duck") == {"Latin name": "Anas qlatyrhynchos"}


def test_an_added_table_may_be_transposed(write):
    added = write("class,crow\ncolour,red\nlength,200\nhead::crest,yes\nhead::mask,0\n", "new.csv")
    table = add_classes(read(write(CLEAN)), added)
    assert (table.names[3], values(table, "length")[3]) == ("crow", 0.5)


def test_an_encoding_of_format_1_keeps_its_meaning(write):
    """The file holds an encoding that version 0.1.0 chose, and the attributes that it gave to an added table."""
    stored = json.loads((TABLES / "format-1.json").read_text())
    names = tuple(stored["attribute_names"])
    run = ClassTable((), np.zeros(0, bool), names, np.zeros((0, len(names)), np.float32), 1, stored["encoding"])
    np.testing.assert_allclose(add_classes(run, write(stored["added"])).attributes, stored["attributes"], atol=1e-6)
