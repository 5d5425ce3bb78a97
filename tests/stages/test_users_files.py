"""No command replaces or deletes what the user did not mean."""

import shutil
from pathlib import Path

import pytest

from tests.support import TINY, record, zsl

IMAGE = "shapes/images/plain_red_star/000.jpg"


@pytest.mark.parametrize(
    ("words", "out", "written"),
    [
        ("eval", "mine.png", "mine.csv"),
        ("eval", "mine.csv", "mine.csv"),
        ("ablate --grid method=prototype", "mine.csv", "mine.csv"),
        (f"explain {IMAGE}", "mine.png", "mine.png"),
        (f"predict {IMAGE}", "mine.csv", "mine.csv"),
        ("export --format xlsa17", ".", "att_splits.mat"),
    ],
)
def test_out_replaces_only_its_own_unedited_file(work, words, out, written):
    command, path = (*words.split(), "--out", out), Path(written)
    path.write_text("mine")
    before = set(work.iterdir())
    assert "--overwrite" in zsl(*command, status=2).err
    assert path.read_text() == "mine" and set(work.iterdir()) == before
    zsl(*command, "--overwrite")
    zsl(*command)
    path.write_bytes(edited := path.read_bytes() + b"my remark")
    zsl(*command, status=2)
    assert path.read_bytes() == edited


def test_one_command_does_not_replace_anothers_output(work):
    zsl("predict", IMAGE, "--out", "results.csv")
    assert "results.csv exists" in zsl("eval", "--out", "results.png", status=2).err
    Path("page.html").write_text("mine")
    assert "page.html exists" in zsl("report", "--out", "page.html", status=2).err


@pytest.mark.parametrize("name", ["", " "])
def test_an_empty_name_removes_nothing(work, name):
    zsl("runs", "remove", name, status=2)
    zsl("cache", "remove", name, status=1)
    assert len(zsl("runs", "--json").json) == len(zsl("cache", "--json").json) == 1


@pytest.mark.parametrize("name", ["linked", "runs/linked/"])
def test_removing_a_linked_run_removes_only_the_link(work, name):
    shutil.copytree("runs/base", "archive")
    Path("runs/linked").symlink_to(work / "archive")
    zsl("runs", "remove", name)
    assert (
        not Path("runs/linked").is_symlink() and zsl("eval", "--run", "archive", "--json").json["harmonic"] is not None
    )


def test_part_of_a_name_finds_a_run_but_removes_none(work):
    assert zsl("eval", "--run", "as", "--json").json["run"] == "base"
    zsl("runs", "remove", "as", status=1)
    shutil.copytree("runs/base", "runs/last")
    assert "base, last" in zsl("eval", "--run", "as", status=1).err


def test_a_folder_here_wins_over_a_namesake_elsewhere(work, monkeypatch):
    shutil.copytree("shapes", "other/shapes")
    zsl("extract", "--dataset", "other/shapes", *TINY)
    zsl("train-head", "--dataset", "shapes", "--method", "prototype", "--name", "it")
    assert record("it")["plan"]["source"]["dataset"] == str(work / "shapes")
    monkeypatch.chdir("runs")
    assert "Several data sets" in zsl("train-head", "--dataset", "shapes", "--cache-dir", "../cache", status=2).err
