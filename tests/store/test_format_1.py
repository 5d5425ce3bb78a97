"""What the first release stored opens whole, and gives the answers that it gave then."""

import json
import tarfile
from pathlib import Path

import pytest

from tests.support import QUICK, zsl

METHODS = {
    "default": "psvma-hybrid",
    "head-alone": "psvma-hybrid",
    "tuned": "psvma-hybrid",
    "dppn": "dppn-hybrid",
    "paper-psvma": "psvma+",
    "paper-dppn": "dppn",
    **{name: name for name in ("baseline", "apn", "eszsl", "prototype")},
}


@pytest.fixture
def answers(empty):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(filter="data")
    return json.loads(Path("answers.json").read_text())


def scores(items):
    return {(item["image"], p["class"]): p["score"] for item in items for p in item["predictions"]}


@pytest.mark.parametrize("run", METHODS)
def test_a_run_gives_the_same_answers(answers, run):
    before = {path: path.read_bytes() for path in Path("runs", run).iterdir()}
    expected, found = answers[run], zsl("eval", "--run", run, "--json").json
    for key in ("unseen", "seen", "harmonic", "zsl", "ausuc", "gamma", "gamma_source", "validation"):
        assert found[key] == expected["eval"][key]
    assert found["method"] == METHODS[run]
    photographs = [item["image"] for item in expected["predict"]]
    predicted = zsl("predict", *photographs, "--run", run, "--add-classes", "more.csv", "--top", 28, "--json").json
    assert scores(predicted) == pytest.approx(scores(expected["predict"]), abs=0.02 * max(scores(predicted).values()))
    assert [item["answer"] for item in predicted] == [item["predictions"][0]["class"] for item in expected["predict"]]
    assert {path: path.read_bytes() for path in Path("runs", run).iterdir()} == before


def test_every_command_works_on_them(answers):
    assert {run["status"] for run in zsl("runs", "--json").json} == {"finished"}
    assert "scale=20" in Path(zsl("report", "--ablation", "scales", "--json").json["report"]).read_text()
    zsl("report", "--run", "tuned", "--dataset", "shapes")
    zsl("explain", "shapes/images/plain_red_star/001.jpg", "--run", "default")
    for run in ("default", "tuned"):
        assert zsl("finetune", "--run", run, "--dataset", "shapes", "--json").json["method"] == "psvma-hybrid"
    zsl("runs", "remove", "tuned")
    assert not Path("runs/tuned").exists()


def test_the_cache_is_used_as_it_is(answers):
    index = Path("cache/zsltool-index/extractions.json")
    stored = json.loads(index.read_text())
    stored["extractions"][0]["source"]["dataset"] = str(Path("shapes").resolve())
    index.write_text(json.dumps(stored))
    assert zsl("extract", "--json").json == {"extracted": 0, "reused": 81}
    assert zsl("train-head", *QUICK, "--json").json["gamma_source"] == "validation"
