"""The options that say how to read a class table, through the real commands."""

import csv
import io
import json
from pathlib import Path

import numpy as np

from tests.support import QUICK, TINY, zsl
from zsltool.data.folder import read_as
from zsltool.data.record import ClassTable
from zsltool.data.sources import make_source, open_dataset

PHOTOGRAPH = "shapes/images/plain_red_star/001.jpg"


def rewrite(header, row):
    """Give the shapes another table, with `row` of each class's number, name, shape, colour and texture."""
    path = Path("shapes/classes.csv")
    classes = [line.split(",") for line in path.read_text().splitlines()[1:]]
    path.write_text("\n".join([header, *(row.format(number, *cells) for number, cells in enumerate(classes))]))


def kinds(*options):
    return [column["kind"] for column in zsl("check", "--dataset", "shapes", *options, "--json").json["columns"]]


def test_check_shows_the_reading_and_the_data_set_remembers_the_options(work):
    rewrite('id,Figure,Latin name,shape,colour,"Texture, outer"', "{0},{1},Figura {1},{2},{3},{4}")
    assert kinds() == ["ignored", "class", "ignored", "category", "category", "category"]
    done = zsl("check", "--dataset", "shapes", "--ignore", "texture, outer", "--class-column", "figure")
    assert ["colour", "category", "blue,", "green,", "red"] in map(str.split, done.out.splitlines())
    assert "'plain_red_circle' = 'striped_red_circle' = 'dotted_red_circle'" in done.out
    assert "--class-column figure --ignore texture,outer" in done.err

    zsl("extract", "--dataset", "shapes", "--ignore", "shape", *TINY)
    assert (kinds()[3], kinds("--ignore", "")[3]) == ("ignored", "category")
    zsl("train-head", "--method", "prototype")
    best = zsl("predict", PHOTOGRAPH, "--json").json[0]["predictions"][0]
    assert best["other_names"] == {"Latin name": f"Figura {best['class']}"}
    assert not any(name.startswith("shape") for name in best["attributes"])
    assert next(csv.DictReader(io.StringIO(zsl("predict", PHOTOGRAPH, "--csv").out)))["other_names"].startswith("Fig")


def test_a_benchmark_takes_no_table_option(empty):
    assert "--ignore is for a class table" in zsl("check", "--dataset", "cub", "--ignore", "x", status=2).err


def test_a_run_from_descriptions_alone_takes_described_classes(work, encoder):
    rewrite("class,description", "{1},It is {3}. It is {4} {2}.")
    zsl("extract", "--dataset", "shapes", "--text-encoder", encoder, *TINY)
    zsl("train-head", "--method", "prototype")
    Path("more.csv").write_text("class,description\nRed plain star,It is red. It is plain star.\n")
    found = zsl("predict", PHOTOGRAPH, "--add-classes", "more.csv", "--top", 28, "--json").json[0]["predictions"]
    assert "Red plain star" in [prediction["class"] for prediction in found]
    assert not any(prediction["attributes"] for prediction in found)
    assert "have no names" in zsl("train-head", "--method", "psvma+", "--word-vectors", "text", status=2).err


def test_the_text_encoder_gives_word_vectors(work, encoder):
    zsl("extract", "--text-encoder", encoder)
    zsl("train-head", "--method", "psvma+", "--word-vectors", "text", "--name", "worded", *QUICK, "--set", "width=8")
    with np.load("runs/worded/classes.npz") as stored:
        assert stored["word_vectors"].shape[1] == 16 and len(np.unique(stored["word_vectors"], axis=0)) >= 9


def test_a_run_of_format_1_goes_on_reading_its_table_as_it_did(empty):
    stored = json.loads(Path(__file__).parents[1].joinpath("data/tables/format-1.json").read_text())
    Path("classes.csv").write_text(stored["added"])
    for name in ("owl", "tit"):
        Path("images", name).mkdir(parents=True)
        Path("images", name, "0.jpg").touch()
    names = tuple(stored["attribute_names"])
    trained = ClassTable((), np.zeros(0, bool), names, np.zeros((0, len(names)), np.float32), 1, stored["encoding"])
    data = open_dataset(make_source(".", empty, ignore=["description"]))
    np.testing.assert_allclose(read_as(data, trained).classes.attributes, stored["attributes"], atol=1e-6)
