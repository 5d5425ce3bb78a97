"""Probabilities, the answer none, sorting, and testing on other photographs."""

import json
import shutil
from pathlib import Path

import pytest
from openpyxl import load_workbook

import zsltool
from tests.support import QUICK, record, zsl
from zsltool.cli import _Stopped
from zsltool.data.labelled import folder_names, read_labelled
from zsltool.features.encoder import Encoder

FOLDER = "shapes/images/plain_red_star"


def set_threshold(value):
    Path("runs/base/run.json").write_text(json.dumps(record("base") | {"threshold": value}))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_an_answer_is_the_best_class_or_none_or_unsure(work):
    set_threshold(-1e9)
    items = zsl("predict", FOLDER, "--top", 27, "--json").json
    assert all(item["answer"] == item["predictions"][0]["class"] for item in items)
    assert [sum(p["probability"] for p in item["predictions"]) for item in items] == pytest.approx([1] * 5, abs=1e-4)
    least = sorted(item["predictions"][0]["probability"] for item in items)[2] - 1e-6
    items = zsl("predict", FOLDER, "--min-probability", least, "--json").json
    assert (
        sorted((item["unsure"], item["answer"] is None) for item in items) == [(False, False)] * 3 + [(True, True)] * 2
    )
    set_threshold(1e9)
    assert {(item["answer"], item["unsure"]) for item in zsl("predict", FOLDER, "--json").json} == {(None, False)}
    assert zsl("eval", "--json").json["answered_none"] == 100


def test_gamma_can_be_given(work):
    for gamma, seen in ((-1000, True), (1000, False)):
        assert {item["predictions"][0]["seen"] for item in zsl("predict", FOLDER, "--gamma", gamma, "--json").json} == {
            seen
        }


def test_a_run_without_calibration_claims_no_probability(work):
    assert zsl("train-head", *QUICK, "--no-calibration", "--json").json["calibration_error"] is None
    done = zsl("predict", FOLDER, "--json")
    assert done.json[0]["predictions"][0]["probability"] is None and "no calibrated probabilities" in done.err


def test_a_workbook_holds_numbers_and_names_stay_text(work):
    Path("more.csv").write_text("class,shape,colour,texture\n=1+1,star,?,?\n")
    zsl("predict", FOLDER, "--add-classes", "more.csv", "--top", 28, "--out", "found.xlsx")
    titles, *rows = load_workbook("found.xlsx").active.iter_rows()
    columns = {title.value: column for title, *column in zip(titles, *rows, strict=True)}
    assert {cell.data_type for cell in columns["class"]} == {"s"} and "=1+1" in [
        cell.value for cell in columns["class"]
    ]
    assert sum(cell.value for cell in columns["probability"]) == pytest.approx(5, abs=1e-3)


def test_sorting_copies_every_photograph_once_and_respects_a_persons_moves(work):
    folders, before = (FOLDER, "shapes/images/plain_blue_star"), contents("shapes")
    items = zsl("predict", *folders, "--sort-into", "sorted", "--min-probability", 0, "--json").json
    expected = sorted((item["answer"] or "_none", Path(item["image"]).read_bytes()) for item in items)
    assert sorted((path.parent.name, data) for path, data in contents("sorted").items()) == expected
    Path("sorted/mended").mkdir()
    next(iter(contents("sorted"))).rename("sorted/mended/renamed.jpg")
    mended = contents("sorted")
    assert "There already: 10" in zsl("predict", *folders, "--sort-into", "sorted").err
    assert contents("sorted") == mended and contents("shapes") == before
    assert "folder apart" in zsl("predict", "shapes", "--sort-into", "shapes/sorted", status=2).err
    set_threshold(-1e9)
    zsl("predict", FOLDER, "--sort-into", "strict", "--min-probability", 1)
    assert len(list(Path("strict/_unsure").iterdir())) == 5


def test_any_name_gets_a_folder_of_its_own_that_leads_back_to_it(work):
    names = ["../up", "a/b", "a:b", "CON", "_none", ".hidden", "dot.", "x" * 300, "robin"]
    for folder in folder_names(names):
        Path("sorted", folder).mkdir(parents=True)
        shutil.copy(f"{FOLDER}/000.jpg", Path("sorted", folder))
    assert sorted(name for _, name in read_labelled(Path("sorted"), names)) == sorted(names)


def test_an_interrupted_prediction_goes_on_from_its_features(work, monkeypatch):
    look, sizes, limit = Encoder.look, [], 3

    def counted(self, decoded):
        if len(sizes) == limit:
            raise _Stopped(130)
        sizes.append(len(decoded.readable))
        return look(self, decoded)

    monkeypatch.setattr(Encoder, "look", counted)
    zsl("predict", "shapes/images", "--out", "found.json", status=130)
    done, limit = sum(sizes), None
    assert f"Reused the features of {done} of 135" in zsl("predict", "shapes/images", "--out", "found.json").err
    assert zsl("predict", "shapes/images", "--json").json == json.loads(Path("found.json").read_text())
    assert sum(sizes) == 135


def test_other_photographs_are_scored_without_those_learned_from(work):
    own = zsl("eval", "--json").json
    shutil.copytree(FOLDER, "shapes/images/stranger")
    for dataset in ("shapes", "shapes/images"):
        found = zsltool.evaluate(dataset=dataset)
        assert [found[key] for key in ("unseen", "seen", "zsl")] == [own[key] for key in ("unseen", "seen", "zsl")]
        assert "Left out, as photographs that the run has learned from: 84." in found["notes"]
    assert "Left out, as classes that the run does not have: stranger." in found["notes"]


def test_classes_that_are_never_named_are_pointed_out(work):
    done = zsl("eval", "--gamma", 1000)
    weak = zsl("eval", "--gamma", 1000, "--json").json["weak_classes"]
    assert sum(each["accuracy"] == 0 for each in weak) >= 21
    assert f"hardly ever named: {weak[0]['class']} (taken for {weak[0]['taken_for']})" in done.out


def test_a_label_can_be_taken_back_and_a_misspelt_folder_is_refused(work):
    for name in ("plain_red_star", "plain_blue_star"):
        shutil.copytree(f"shapes/images/{name}", f"sorted/{name}")
    assert "Updated with 10 labelled" in zsl("update", "--examples", "sorted").out
    Path("sorted/plain_blue_star").rename("sorted/_none")
    assert "Updated with 5 labelled" in zsl("update", "--examples", "sorted").out
    Path("sorted/_none").rename("sorted/plain_bleu_star")
    assert "nearly the class 'plain_blue_star'" in zsl("update", "--examples", "sorted", status=1).err
