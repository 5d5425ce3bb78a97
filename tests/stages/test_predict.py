import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import zsltool
from tests.support import QUICK, TINY, record, zsl

FOLDER = "shapes/images/plain_red_star"


@pytest.mark.parametrize("options", [("--method", "prototype"), QUICK])
def test_a_moved_run_gains_classes_as_if_it_had_always_had_them(work, options, monkeypatch):
    zsl("train-head", "--name", "whole", *options)
    table = zsltool.load().classes
    missing = [name for name, seen in zip(table.names, table.seen, strict=True) if not seen][:3]
    photos = [work / "shapes/images" / name for name in missing]
    expected = zsl("predict", *photos, "--top", 27, "--json").json

    rows = Path("shapes/classes.csv").read_text().split()
    added = [row.split(",")[::-1] for row in rows if row.split(",")[0] in ("class", *missing)]
    for path in (Path("shapes/classes.csv"), Path("shapes/images.csv")):
        path.write_text("\n".join(row for row in path.read_text().split() if not any(n in row for n in missing)))
    zsl("train-head", "--name", "fewer", *options)
    shutil.move("runs/fewer", "elsewhere/fewer")
    for folder in ("cache", "runs"):
        shutil.rmtree(folder)
    Path("shapes/classes.csv").unlink()
    monkeypatch.chdir("elsewhere")
    Path("more.csv").write_text("\n".join(";".join(row) for row in [[name.upper() for name in added[0]], *added[1:]]))

    found = zsl("predict", *photos, "--run", "fewer", "--add-classes", "more.csv", "--top", 27, "--json").json
    for one, other in zip(expected, found, strict=True):
        first, second = ({p["class"]: p["score"] for p in item["predictions"]} for item in (one, other))
        assert second == pytest.approx(first, abs=1e-3)
    assert zsltool.load("fewer", add_classes="more.csv").predict(photos, top=27) == found


def test_json_csv_and_table_agree_and_apply_gamma(work):
    items = zsl("predict", FOLDER, "--top", 27, "--json").json
    assert [item["image"] for item in items] == sorted(map(str, Path(FOLDER).iterdir()))
    best = items[0]["predictions"]
    assert [p["score"] for p in best] == sorted((p["score"] for p in best), reverse=True)
    rows = list(csv.DictReader(io.StringIO(zsl("predict", FOLDER, "--top", 2, "--csv").out)))
    assert [row["class"] for row in rows] == [p["class"] for item in items for p in item["predictions"][:2]]
    assert best[0]["class"] in zsl("predict", FOLDER, "--top", 1).out

    classifier = zsltool.load()
    classifier.gamma = 0
    raw = {p["class"]: p["score"] for p in classifier.predict(FOLDER, top=27)[0]["predictions"]}
    assert [raw[p["class"]] - record("base")["gamma"] * p["seen"] for p in best] == pytest.approx(
        [p["score"] for p in best]
    )


def test_an_open_image_gets_its_files_answer(work):
    classifier, path = zsltool.load("runs/base"), f"{FOLDER}/000.jpg"
    assert classifier.predict(Image.open(path)) == classifier.predict(path)
    assert (
        classifier.predict(np.array(Image.open(path)))[0]["predictions"] == classifier.predict(path)[0]["predictions"]
    )


def test_unreadable_images_are_reported_after_the_others_are_written(work):
    Path(FOLDER, "000.jpg").write_text("no picture")
    done = zsl("predict", FOLDER, "absent.png", "--out", "found.json", status=1)
    assert "000.jpg" in done.err and "absent.png" in done.err
    assert len(json.loads(Path("found.json").read_text())) == 4


def test_names_stay_text(work):
    name = "=1+[bold]<b>$x^$"
    for path in (Path("shapes/classes.csv"), Path("shapes/images.csv")):
        path.write_text(path.read_text().replace("plain_red_star,", f"{name},"))
    zsl("extract", "--dataset", "shapes", *TINY)
    zsl("train-head", "--method", "prototype")
    assert name in zsl("predict", FOLDER, "--top", 27).out
    assert f",'{name}," in zsl("predict", FOLDER, "--top", 27, "--csv").out
    page = Path(zsl("report", "--json").json["report"]).read_text()
    assert "&lt;b&gt;$x^$" in page and name not in page
