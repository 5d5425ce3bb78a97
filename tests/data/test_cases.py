"""Whole tables as people make them, each with its right reading."""

import numpy as np
import pytest

from tests.data.reading import TABLES, kinds, read, values
from zsltool.data.classes import add_classes
from zsltool.data.encoding import readable
from zsltool.data.readings import column_readings, other_names
from zsltool.data.twins import twin_notes


def twins(table):
    return " ".join(twin_notes(table.names, table.attributes))


def test_a_field_guide_is_read_as_it_stands():
    table = read(TABLES / "field-guide.csv", notes := [], photographed=["Mallard", "Blue Jay"])
    assert len(table.names) == 28 and not notes and readable(table.encoding).all()
    named = [name for name, kind in kinds(table).items() if kind in ("class", "ignored")]
    assert named == ["Species", "Latin name", "IUCN", "Notes"]
    readings = {column["name"]: column["reading"] for column in column_readings(table.encoding)}
    assert (readings["Length"], readings["Weight (g)"]) == ("8 to 146 cm", "4 to 6,750 g, on a log scale")
    assert values(table, "Length")[0] == pytest.approx(20 / 146)
    assert [values(table, "Migratory")[row] for row in (1, 0, 10)] == [1, 0.5, 0]
    assert other_names(table.encoding, "Mallard") == {"Latin name": "Anas platyrhynchos"}


def test_bracketed_lists():
    table = read(TABLES / "bracketed-lists.csv")
    assert table.attribute_names == ("colour::n", "colour::w", "colour::y", "size")
    np.testing.assert_allclose(table.attributes[1:3], [[1, 1, 0, 0.5], [1, 1, 0, 1]])


@pytest.mark.parametrize("header", ["about", "temper"])
def test_remarks_are_no_traits(write, header):
    assert kinds(read(write((TABLES / "remarks.csv").read_text().replace("about", header))))[header] == "ignored"


def test_an_id_does_not_hide_twins():
    table = read(TABLES / "id-column.csv")
    assert table.attribute_names == ("hair", "eggs") and "'a' = 'e'; 'b' = 'c'" in twins(table)


def test_a_wide_range_is_on_a_log_scale():
    table = read(TABLES / "wide-range.csv")
    assert np.diff(values(table, "mass")).min() > 0.25 and not twins(table)


def test_a_blank_in_an_optional_category_is_none():
    table = read(TABLES / "blank-means-none.csv", notes := [])
    assert values(table, "type2::flying") == [0, 1, 1, 0, 0] and "2 in 'type2'" in notes[0]


def test_twins_are_kept_and_named():
    table = read(TABLES / "twins.csv")
    assert table.names == tuple("abcd") and "only photographs can tell them apart: 'c' = 'd'." in twins(table)


def test_percentages_and_fractions_are_equal():
    expected = np.array([50, 50, 20, 20, 10, 80, 80, 5]) / 80
    np.testing.assert_allclose(values(read(TABLES / "percent-and-fraction.csv"), "x"), expected, rtol=1e-6)


def test_a_heavier_added_class_is_not_rescaled():
    weights = np.array(values(add_classes(read(TABLES / "plain.csv"), TABLES / "added-heavier.csv"), "weight kg"))
    np.testing.assert_allclose(weights[-2:] / weights[1] * 0.9, [11, 0.45], rtol=1e-6)


def test_spreadsheet_errors_are_unknown():
    table = read(TABLES / "spreadsheet-errors.csv", notes := [])
    np.testing.assert_allclose(values(table, "x"), np.array([1.4 / 3] * 5 + [0.5, 0.2, 0.7]) / 0.7, rtol=1e-6)
    assert "5 in 'x'" in notes[0] and "#DIV/0!" in notes[0]


@pytest.mark.parametrize("name", ["transposed.csv", "hidden-first-sheet.xlsx", "two-sheets.xlsx", "merged.xlsx"])
def test_other_layouts_give_the_plain_table(name):
    table, plain = read(TABLES / name, notes := [], photographed=["robin", "kiwi"]), read(TABLES / "plain.csv")
    assert (table.names, table.attribute_names) == (plain.names, plain.attribute_names)
    np.testing.assert_array_equal(table.attributes, plain.attributes)
    assert any("the sheet 'Sheet'" in note for note in notes) == ("sheet" in name)


@pytest.mark.parametrize(("stem", "shift"), [("d", 0), ("", 0), ("feature_", 9)])
def test_an_embedding_stays_as_given(write, stem, shift):
    vectors = np.random.default_rng(0).normal(shift, np.linspace(0.1, 2, 24), (6, 24)).round(4)
    header = ",".join(["class", *(f"{stem}{number}" for number in range(24))])
    table = read(write("\n".join([header, *(f"c{n},{','.join(map(str, row))}" for n, row in enumerate(vectors))])))
    np.testing.assert_array_equal(table.attributes, vectors.astype(np.float32))
    assert set(kinds(table).values()) == {"class", "vector"} and not readable(table.encoding).any()


def test_the_flowers_embedding_stays_as_given(shared):
    path = shared / "data/flowers102/classes.csv"
    given = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(1, 1025)).astype(np.float32)
    np.testing.assert_array_equal(read(path).attributes, given)
