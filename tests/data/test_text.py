import sys

import numpy as np
import pytest

from tests.data.reading import kinds, read
from zsltool.data import sentences
from zsltool.data.classes import add_classes
from zsltool.data.encoding import readable
from zsltool.errors import ZslError

DESCRIBED = "class,Description\nx,It is red. It sings.\ny,It is blue.\nz,It is green. It is striped.\n"
WITH_TRAITS = "class,Description,legs,wings\nx,It is red.,2,yes\ny,It is blue.,4,no\nz,,6,yes\n"


@pytest.fixture
def no_extra(monkeypatch):
    def no_extra():
        sentences._load.cache_clear()
        monkeypatch.setitem(sys.modules, "sentence_transformers", None)

    return no_extra


def test_descriptions_alone_describe_classes_and_added_ones_alike(write, encoder):
    table = read(write(DESCRIBED), text_encoder=encoder)
    assert kinds(table)["Description"] == "text" and table.attributes.shape == (3, 16)
    assert not readable(table.encoding).any()
    # The encoder knows neither name, so only the description can tell.
    added = add_classes(table, write("class,description\nw,It is blue.\n", "new.csv"))
    np.testing.assert_allclose(added.attributes[3], table.attributes[1], atol=1e-6)
    assert np.abs(table.attributes[0] - table.attributes[1]).max() > 0.01


@pytest.mark.parametrize("beginning", ["It sings. " * 300, "it sings " * 600], ids=["sentences", "no full stop"])
def test_the_end_of_a_long_article_counts(write, encoder, beginning):
    rows = "".join(f"{name},{beginning}{ending}\n" for name, ending in zip("xyz", ("red", "blue", "red"), strict=True))
    x, y, z = read(write("class,description\n" + rows), text_encoder=encoder).attributes
    assert (x == z).all() and np.abs(x - y).max() > 1e-6


def test_text_beside_traits_leaves_them_alone_and_counts_less(write, encoder):
    both = read(path := write(WITH_TRAITS), notes := [], text_encoder=encoder)
    traits = readable(both.encoding)
    np.testing.assert_array_equal(both.attributes[:, traits], read(path, ignore=["description"]).attributes[:, :2])
    spreads = [np.sqrt(both.attributes[:, block].var(0).sum()) for block in (~traits, traits)]
    assert spreads[0] / spreads[1] == pytest.approx(0.125, rel=1e-4)
    assert "no description of 'z'" in notes[0]


def test_names_alone_count_when_an_encoder_is_asked_for(write, encoder):
    table = read(write("class\n1.red_star\nblue star\n"), text_encoder=encoder)
    added = add_classes(table, write("class\nRed-Star!\n", "new.csv"))
    np.testing.assert_allclose(added.attributes[2], table.attributes[0], atol=1e-6)
    assert table.attributes[0].any()


def test_a_table_read_before_needs_no_encoder(write, encoder, no_extra):
    first = read(write(DESCRIBED), text_encoder=encoder)
    no_extra()
    np.testing.assert_array_equal(read(write(DESCRIBED), text_encoder=encoder).attributes, first.attributes)
    with pytest.raises(ZslError, match=r"zsltool\[text\].*--ignore description"):
        read(write(DESCRIBED + "w,It is dotted.\n"), text_encoder=encoder)


def test_traits_need_no_encoder(write, no_extra):
    no_extra()
    assert read(write(WITH_TRAITS), ignore=["description"]).attribute_names == ("legs", "wings")


def test_an_encoder_that_cannot_be_loaded_is_named(write, encoder, tmp_path):
    with pytest.raises(ZslError, match=r"nowhere.*cannot be loaded.*--text-encoder"):
        read(write(DESCRIBED), text_encoder=str(tmp_path / "nowhere"))
