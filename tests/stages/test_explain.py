from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import zsltool
from tests.support import TINY, zsl
from zsltool.data.record import ImageRef
from zsltool.report.overlay import place_map
from zsltool.stages.explain import explanation

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255), "white": (255, 255, 255)}
SPOT = 22


def spotted(size, spots, random):
    pixels = random.integers(0, 60, (size[1], size[0], 3), np.uint8)
    for colour, (x, y) in spots.items():
        pixels[y - SPOT // 2 : y + SPOT // 2, x - SPOT // 2 : x + SPOT // 2] = COLOURS[colour]
    return Image.fromarray(pixels)


@pytest.mark.parametrize("method", ["psvma-hybrid", "dppn-hybrid"])
def test_the_map_peaks_where_the_attribute_was_planted(empty, method):
    random, lines = np.random.default_rng(0), [",".join(["class", *COLOURS])]
    for colours in (*combinations(COLOURS, 1), *combinations(COLOURS, 2)):
        lines.append(",".join([name := "_".join(colours), *(str(int(colour in colours)) for colour in COLOURS)]))
        Path("spots/images", name).mkdir(parents=True)
        for number in range(16):
            spots = {colour: random.integers(16, 84, 2) for colour in colours}
            spotted((100, 100), spots, random).save(f"spots/images/{name}/{number}.png")
    Path("spots/classes.csv").write_text("\n".join(lines))
    zsl("extract", "--dataset", "spots", *TINY, "--image-size", 96)
    zsl("train-head", "--method", method, "--no-calibration", "--epochs", 25)

    classifier = zsltool.load()
    for size, red, blue in (
        ((100, 100), (25, 75), (75, 25)),
        ((260, 100), (105, 25), (155, 75)),
        ((100, 260), (75, 155), (25, 105)),
    ):
        spotted(size, {"red": red, "blue": blue}, random).save("photo.png")
        found = explanation(classifier, ImageRef(Path("photo.png")), [0, 2])
        for attention, planted in zip(found.views[0].maps, (red, blue), strict=True):
            heat = place_map(attention, size, found.box)
            peak = np.unravel_index(np.nanargmax(heat), heat.shape)[::-1]
            assert np.abs(np.subtract(peak, planted)).max() <= SPOT * 0.7


def test_figures_go_where_they_are_sent(work):
    image = "shapes/images/plain_red_star/000.jpg"
    (found,) = zsl("explain", image, "--out", "why.pdf", "--attributes", "Red,texture", "--json").json
    assert list(found["evidence"]) == ["colour::red", "texture::dotted", "texture::plain", "texture::striped"]
    assert Path("why.pdf").read_bytes().startswith(b"%PDF")
    assert found["predicted"] == zsl("predict", image, "--json").json[0]["predictions"][0]["class"]
    zsl("explain", image, image.replace("red", "blue"), "--out", "figures", "--format", "svg")
    assert len(list(Path("figures").glob("*.svg"))) == 2


def test_the_report_has_the_runs_figures_and_a_command_that_repeats_it(work):
    result = zsl("eval", "--json").json
    page = Path(zsl("report", "--json").json["report"]).read_text()
    assert f"{result['zsl']:.1f}" in page and "zsltool train-head" in page and page.count("<section") == 10
    for command in zsltool.load().run.plan.commands:
        zsl(*command.split()[1:], "--cache-dir", "other", "--runs-dir", "again")
    assert zsl("eval", "--runs-dir", "again", "--json").json == result
    Path("shapes").rename("gone")
    assert "photographs are left out" in Path(zsl("report", "--json").json["report"]).read_text()
