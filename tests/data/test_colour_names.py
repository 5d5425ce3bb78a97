import numpy as np
import pytest

from zsltool.data.colour_names import COLOURS, NEUTRAL, named_colours, part_named, patch_colours


def test_names_are_matched_by_whole_words():
    names = ["has_wing_color::Gray", "red wing", "colour::black and white", "predator", "red list::rare", "brown"]
    found = [np.array(COLOURS)[flags].tolist() for flags in named_colours(names)]
    assert found == [["grey"], ["red"], ["black", "white"], [], [], ["brown", "buff", "rufous"]]
    assert named_colours(["brown", "buff", "rufous"]).sum(1).tolist() == [1, 1, 1]


def test_a_parts_traits_share_its_name():
    assert set(map(part_named, ["has_wing_color::red", "Wing pattern::plain", "dark red wing"])) == {"wing"}


@pytest.mark.parametrize(("colour", "rgb"), [("red", (255, 0, 0)), ("green", (0, 255, 0)), ("yellow", (250, 220, 0))])
def test_a_colour_is_found_in_its_own_patch(colour, rgb):
    pixels = np.zeros((1, 20, 30, 3), np.uint8)
    pixels[0, 10:, :10] = rgb
    assert np.array(COLOURS)[patch_colours(pixels, (2, 3))[0].argmax(1)].tolist() == [
        *["black"] * 3,
        colour,
        "black",
        "black",
    ]


def test_no_grey_has_any_hue():
    greys = np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 16, 16, 3)
    shares = patch_colours(greys, (16, 16))[0]
    np.testing.assert_allclose(shares[:, np.isin(COLOURS, NEUTRAL)].sum(1), 1, atol=1e-6)
