import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import zsltool
from tests.support import TINY, zsl
from zsltool.data.record import ImageRef
from zsltool.report.overlay import peak
from zsltool.report.verdict import verdict
from zsltool.stages.explainer import Explainer

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255), "white": (255, 255, 255)}
SPOT = 22


def spotted(size, spots, random):
    pixels = random.integers(0, 60, (size[1], size[0], 1), np.uint8).repeat(3, 2)
    for colour, (x, y) in spots.items():
        pixels[y - SPOT // 2 : y + SPOT // 2, x - SPOT // 2 : x + SPOT // 2] = COLOURS[colour]
    return Image.fromarray(pixels)


@pytest.fixture(scope="module")
def spots(tmp_path_factory):
    """Classes of one or two coloured spots. Nothing in a picture says whether its class is nocturnal."""
    folder, random = tmp_path_factory.mktemp("spots"), np.random.default_rng(0)
    lines = [",".join(["class", *COLOURS, "nocturnal"])]
    for row, colours in enumerate((*combinations(COLOURS, 1), *combinations(COLOURS, 2))):
        flags = [*(colour in colours for colour in COLOURS), row in (0, 1, 5, 8, 9)]
        lines.append(",".join([name := "_".join(colours), *(str(int(flag)) for flag in flags)]))
        (folder / "spots/images" / name).mkdir(parents=True)
        for number in range(16):
            places = {colour: random.integers(16, 84, 2) for colour in colours}
            spotted((100, 100), places, random).save(folder / f"spots/images/{name}/{number}.png")
    (folder / "spots/classes.csv").write_text("\n".join(lines))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        zsl("extract", "--dataset", "spots", *TINY, "--image-size", 96)
        zsl("train-head", "--method", "prototype", "--name", "spots", "--no-calibration")
    return folder


@pytest.fixture
def run(spots, empty):
    """The run alone, far from its data and its cache."""
    return shutil.copytree(spots / "runs/spots", empty / "moved")


def photograph(name, size=(100, 100), **places):
    spotted(size, places, np.random.default_rng(1)).save(name)
    return name


@pytest.mark.parametrize("size", [(100, 100), (150, 100), (100, 150)])
def test_a_trait_is_found_where_it_was_planted(run, size):
    red, blue = (25, size[1] - 25), (size[0] - 25, 25)
    photograph("both.png", size, red=red, blue=blue)
    (found,) = zsl("explain", "both.png", "--run", run, "--attributes", "red,blue,green", "--json").json
    assert np.abs(np.subtract([found["where"]["red"], found["where"]["blue"]], [red, blue])).max() <= SPOT * 0.7
    assert found["observed"]["green"] < 0.5 * min(found["observed"]["red"], found["observed"]["blue"])
    assert found["nearest"] == []


def test_reasons_come_from_the_photograph_and_not_from_the_row(run):
    images = [photograph("red.png", red=(58, 58)), photograph("blue.png", blue=(58, 58))]
    for _ in ("computed", "from the cache"):
        done = zsl("predict", *images, "--run", run, "--top", 10, "--json")
        red, blue = ({p["class"]: p["attributes"] for p in item["predictions"]} for item in done.json)
        assert (red["red_blue"], blue["red_blue"], red["green"]) == (["red"], ["blue"], [])
    assert "Reused" in done.err


def test_a_trait_that_cannot_be_seen_is_no_reason(run):
    (found,) = zsl(
        "explain", photograph("a.png", red=(40, 40)), "--run", run, "--attributes", "red,nocturnal", "--json"
    ).json
    assert found["reading"] == {"red": "measured", "nocturnal": "unreliable"}
    assert found["evidence"]["nocturnal"] == 0


def test_added_classes_and_updates_keep_the_reasons(run):
    Path("more.csv").write_text("class,red,green,blue,white,nocturnal\nmany,1,1,1,0,0")
    zsl("update", "--run", run, "--add-classes", "more.csv")
    (item,) = zsl("predict", photograph("a.png", green=(40, 40)), "--top", 11, "--json").json
    assert {p["class"]: p["attributes"] for p in item["predictions"]}["many"] == ["green"]


def test_the_parts_of_the_lead_add_up_and_name_the_handicap(work):
    classifier, image = zsltool.load(), ImageRef(Path("shapes/images/plain_red_star/000.jpg"))
    classifier.model = classifier.model.with_decision(threshold=None)
    for gamma in (0, 0.5, 100):
        classifier.gamma = gamma
        first, second = classifier.predict(image, top=2)[0]["predictions"]
        lead = Explainer(classifier)(image).lead
        assert lead.traits + lead.look + lead.handicap == pytest.approx(first["score"] - second["score"], abs=1e-3)
    classifier.gamma = -100
    scores = {p["seen"]: p["score"] for p in reversed(classifier.predict(image, top=27)[0]["predictions"])}
    classifier.gamma = scores[True] - 100 - scores[False] + 1e-3
    found = Explainer(classifier)(image)
    assert (found.predicted.seen, found.runner_up.seen, found.lead.decided_by) == (False, True, "handicap")


def test_the_map_of_the_score_rests_on_the_spot(run):
    found = Explainer(zsltool.load(run))(ImageRef(Path(photograph("a.png", red=(72, 24)))))
    assert np.abs(np.subtract(peak(found.resemblance, found.box), (72, 24))).max() <= SPOT


def test_a_convolutional_backbone_is_explained_too(work):
    zsl("extract", "--dataset", "shapes", "--backbone", "test_resnet", "--weights", "random", "--image-size", 96)
    zsl("train-head", "--method", "eszsl", "--no-calibration")
    found = Explainer(zsltool.load())(ImageRef(Path("shapes/images/plain_red_star/000.jpg")), attributes=[0])
    assert found.resemblance.shape == found.traits[0].map.shape == (3, 3) and found.resemblance.max() > 0


def test_a_run_without_tokens_says_that_it_names_no_traits(work):
    zsl("extract", "--dataset", "shapes", *TINY, "--storage", "pooled", "--cache-dir", "small")
    zsl("train-head", "--cache-dir", "small", "--no-calibration")
    done = zsl("predict", image := "shapes/images/plain_red_star/000.jpg", "--json")
    assert "no token maps" in done.err and not any(p["attributes"] for p in done.json[0]["predictions"])
    (found,) = zsl("explain", image, "--json").json
    assert found["evidence"] == found["where"] == {}
    assert "no attention maps" in zsl("explain", image, "--views", status=2).err


def test_figures_go_where_they_are_sent(work):
    image = "shapes/images/plain_red_star/000.jpg"
    (found,) = zsl("explain", image, "--out", "why.pdf", "--attributes", "Red,texture", "--views", "--json").json
    assert list(found["evidence"]) == ["colour::red", "texture::dotted", "texture::plain", "texture::striped"]
    assert found["nearest"][0] == {"image": str(Path(image).resolve()), "class": "plain_red_star"}
    assert Path("why.pdf").read_bytes().startswith(b"%PDF")
    assert found["predicted"] == zsl("predict", image, "--json").json[0]["predictions"][0]["class"]
    zsl("explain", image, image.replace("red", "blue"), "--out", "figures", "--format", "svg")
    assert len(list(Path("figures").glob("*.svg"))) == 2


def test_views_show_traits_where_none_tells_the_two_classes_apart(work, monkeypatch):
    monkeypatch.setattr("zsltool.model.reasons.Traits.telling", lambda *_: ([], []))
    explanation = Explainer(zsltool.load(), views=True)(ImageRef(Path("shapes/images/plain_red_star/000.jpg")))
    assert explanation.traits and all(len(view.maps) == len(explanation.traits) for view in explanation.views)


def test_a_labelled_photograph_is_said_to_be_remembered(work):
    Path("examples/plain_blue_star").mkdir(parents=True)
    image = ImageRef(Path(shutil.copy("shapes/images/plain_red_star/001.jpg", "examples/plain_blue_star")))
    assert "remembers" not in verdict(Explainer(zsltool.load())(image))
    assert "remembers" in verdict(Explainer(zsltool.load(zsltool.update(examples="examples").name))(image))


def test_the_report_has_the_runs_figures_and_a_command_that_repeats_it(work):
    result = zsl("eval", "--json").json
    page = Path(zsl("report", "--json").json["report"]).read_text()
    assert f"{result['zsl']:.1f}" in page and "zsltool train-head" in page and page.count("<section") == 10
    assert "<td>colour</td>" in page
    for command in zsltool.load().run.plan.commands:
        zsl(*command.split()[1:], "--cache-dir", "other", "--runs-dir", "again")
    assert zsl("eval", "--runs-dir", "again", "--json").json == result
    Path("shapes").rename("gone")
    assert "photographs are left out" in Path(zsl("report", "--json").json["report"]).read_text()
