import pytest

from tests.data.reading import kinds, read, values


@pytest.fixture
def column(write):
    """Read a table with this column, and one other."""

    def column(header, cells):
        rows = "".join(f"c{number}\t{cell}\t{2 + number % 2}\n" for number, cell in enumerate(cells))
        return read(write(f"class\t{header}\tother\n{rows}"))

    return column


@pytest.mark.parametrize(
    "cell",
    [
        *("15", "15.0 cm", "15CM", "150 mm", "0,15 m", "1.5e1", "１５", "15 centimetres", "15 cm (5.9 in)", "15+"),
        *("10-20", "10 – 20 cm", "10cm-20cm", "10 to 20", "100 mm - 0.2 m", "[10, 20]", "(10-20) cm", "-5-35"),
        *("ca. 15", "c.15 cm", "~15", "about 15", "<15", "≥ 15 cm", "Up to 15", "15 ± 2 cm", "5.905512 in"),
        *("0 ft 5.905512 in", "0'5.905512\""),
    ],
)
def test_a_length_as_people_type_it(column, cell):
    assert values(column("length (cm)", ["30", "20", cell]), "length (cm)")[2] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2 kg", "500 g", "1 kg"], [1, 0.25, 0.5]),
        (["20 °C", "50 °F", "5 C"], [1, 0.5, 0.25]),
        (["4 eggs", "1 egg", "none"], [1, 0.25, 0]),
        (["4", "-999", "Varies", "2"], [1, 0.75, 0.75, 0.5]),
        (["4", "varies", "varies", "2", "varies"], [1, 0.75, 0.75, 0.5, 0.75]),
        (["1½ in", "1 1/2 in", "¾ in", "3 in"], [0.5, 0.5, 0.25, 1]),
        (["Yes", "sometimes", "no", "yes (males)"], [1, 0.5, 0, 1]),
        (["T", "F", "T"], [1, 0, 1]),
        (["+", "-", "+"], [1, 0, 1]),
        (["✓", "", "?", "✓", ""], [1, 0, 0.5, 1, 0]),
        (["none", "Low", "medium", "high", "very high"], [0, 0.4, 0.6, 0.8, 1]),
    ],
)
def test_a_column_of_numbers(column, cells, expected):
    assert values(column("x", cells), "x") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["black and white", "['Black', 'red']", "red (male)"], ["black", "red", "white"]),
        (["4a", "5b", "4a"], ["4a", "5b"]),
        (["f", "x", "n"], ["f", "n", "x"]),
        (["none", "none", "none", "none", "tuft"], ["none", "tuft"]),
        (["2-spotted", "7-spotted", "plain"], ["2-spotted", "7-spotted", "plain"]),
        (["short", "forked", "long"], ["forked", "long", "short"]),
    ],
)
def test_a_category(column, cells, expected):
    assert [name[3:] for name in column("x", cells).attribute_names if name.startswith("x::")] == expected


@pytest.mark.parametrize(
    ("header", "cells", "kind"),
    [
        ("SpecID", [28, 37, 38], "ignored"),
        ("page", ["https://example.org/a", "https://example.org/b"], "ignored"),
        ("surveyed", ["2024-04-08", "2024-04-09"], "ignored"),
        ("Diet-Source", ["Ref_1", "Ref_1", "Ref_7"], "ignored"),
        ("food source", ["nectar", "nectar", "seeds"], "category"),
        ("Welsh", [f"enw{letter}" for letter in "abcdefghijkl"], "ignored"),
        ("epithet", [f"a{number // 2 if number < 90 else number}" for number in range(250)], "ignored"),
        ("leaf number", [1, 2, 3, 4, 5], "number"),
        ("family name", ["crows", "crows", "owls"], "category"),
    ],
)
def test_what_is_a_trait(column, header, cells, kind):
    assert kinds(column(header, cells))[header] == kind
