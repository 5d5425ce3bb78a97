"""update, on drawn shapes and a tiny random backbone."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import zsltool
from tests.support import QUICK, ROOT, record, zsl
from zsltool.store.run import RunFolder


@pytest.fixture
def trained(work):
    zsl("train-head", "--method", "prototype", "--name", "closed")
    return RunFolder(Path("runs/closed"))


def file_under(folder, name, *paths):
    Path(folder, name).mkdir(parents=True, exist_ok=True)
    for path in paths:
        shutil.copy(path, Path(folder, name, f"{path.parent.name}-{path.name}"))


def photographs(run, seen):
    """The photographs of each class, for the classes of one kind."""
    names = [name for name, is_seen in zip(run.classes.names, run.classes.seen, strict=True) if is_seen == seen]
    return {name: sorted(Path("shapes/images", name).iterdir()) for name in names}


def answers(*paths, run=None):
    return [item["answer"] for item in zsltool.load(run).predict(paths)]


def scores(run):
    items = zsltool.load(run).predict("shapes/images", top=100)
    return np.array([[p["score"] for p in sorted(item["predictions"], key=lambda p: p["class"])] for item in items])


def noise(folder, count):
    Path(folder).mkdir(parents=True)
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 60, (count, 48, 48, 3), np.uint8)):
        Image.fromarray(pixels + np.array([190, 0, 190], np.uint8)).save(Path(folder, f"{number}.png"))
    return sorted(Path(folder).iterdir())


@pytest.mark.parametrize("parent", ["closed", "base"])
def test_predict_sort_mend_and_update(trained, parent):
    truth = {path: name for name, paths in photographs(trained, seen=False).items() for path in paths}
    for path in truth:
        file_under("card", "", path)
    before = {path: path.read_bytes() for path in Path("runs", parent).iterdir()}
    assert answers(*truth, run=parent) != list(truth.values())

    zsl("predict", "card", "--run", parent, "--sort-into", "sorted")
    for copy in list(Path("sorted").glob("*/*")):
        folder = Path("sorted", copy.name.partition("-")[0])
        folder.mkdir(exist_ok=True)
        copy.rename(folder / copy.name)
    noise("sorted/_none/junk", 1)
    shutil.rmtree("cache")
    Path("shapes").rename("elsewhere")
    assert "passed over" in zsl("update", "--run", parent, "--examples", "sorted").err

    assert answers("card") == [path.name.partition("-")[0] for path in sorted(Path("card").iterdir())]
    assert {path: path.read_bytes() for path in Path("runs", parent).iterdir()} == before


def test_labelled_test_images_leave_the_test_and_help_the_rest(trained):
    unseen = photographs(trained, seen=False)
    for name, paths in unseen.items():
        file_under("shots", name, *paths[:2])
    result, run = zsl("update", "--examples", "shots", "--name", "two", "--json").json, RunFolder(Path("runs/two"))
    assert len(run.outcomes()[1]) == len(trained.outcomes()[1]) - 2 * len(unseen)
    assert (run.classes.seen == trained.classes.seen).all()
    assert result["zsl"] > trained.record.test["zsl"]
    assert result["transductive"]
    assert "has learned from every" in zsl("eval", "--dataset", "shots", status=1).err
    zsl("report")


@pytest.mark.parametrize("parent", ["closed", "base"])
def test_a_new_class_needs_only_photographs(trained, parent):
    paths = noise("new", 5)
    file_under("examples", "static", *paths[:3])
    assert "known only from their photographs: static" in zsl("update", "--run", parent, "--examples", "examples").err
    assert answers(*paths[3:]) == ["static"] * 2
    assert "static" not in answers("shapes/images")
    assert not zsl("eval", "--json").json["transductive"]


def test_updates_chain_and_no_photograph_counts_twice(trained):
    (first, ones), (second, others) = list(photographs(trained, seen=False).items())[:2]
    file_under("a", first, *ones[:2])
    file_under("a", second, ones[2])
    file_under("b", first, ones[1], ones[2])
    file_under("b", second, others[0])
    Image.open(ones[0]).save(f"b/{first}/saved-again.png")
    file_under("right", first, *ones[:3])
    file_under("right", second, others[0])
    zsl("update", "--examples", "a")
    zsl("update", "--examples", "b", "--unlabelled", ones[0], "--name", "chained")
    zsl("update", "--examples", "right", "--run", "closed", "--name", "at-once")
    np.testing.assert_allclose(scores("chained"), scores("at-once"), atol=1e-3)
    assert "4 labelled and 0 unlabelled" in " ".join(record("chained")["notes"])

    once = zsltool.update("closed", examples="right")
    assert zsltool.update(examples="right") == once


def test_a_training_photograph_moves_and_is_not_added(trained):
    (first, ones), (second, _) = list(photographs(trained, seen=True).items())[:2]
    file_under("moved", second, *ones)
    run = zsltool.update(examples="moved")
    counts = dict(zip(run.classes.names, run.arrays("examples.npz")["counts"], strict=True))
    assert (counts[first], counts[second]) == (-4, 5)
    assert answers(*ones) == [second] * 5
    file_under("back", first, *ones)
    assert np.abs(zsltool.update(examples="back").arrays("examples.npz")["counts"]).sum() == 1


@pytest.mark.parametrize("options", [("--transductive",), ("--unlabelled", "shapes/images")])
def test_every_result_of_a_run_that_saw_its_test_images_says_so(trained, options):
    zsl("update", *options, "--name", "first")
    assert (scores("first") != scores("closed")).any()
    noise("more/static", 1)
    assert "ransductive" in zsl("update", "--examples", "more", "--name", "second").out
    assert zsl("eval", "--json").json["transductive"]
    assert "transductive" in zsl("eval", "--sweep-gamma").out
    assert "transductive" in zsl("predict", "more").err
    assert "transductive" in zsl("runs", "compare", "closed", "second").out
    assert [run["transductive"] for run in zsltool.list_runs(["closed", "second"])] == [False, True]


def test_added_rows_stay_and_can_be_given_photographs(trained):
    header, first, *_ = Path("shapes/classes.csv").read_text().splitlines()
    (table := Path("more.csv")).write_text(f"{header}\nstatic,{first.partition(',')[2]}\n")
    expected = zsltool.load("closed", add_classes=table).classes.names
    zsl("update", "--add-classes", table)
    file_under("examples", expected[-1], *(paths := noise("new", 3))[:2])
    assert zsltool.update(examples="examples").classes.names == expected
    assert answers(paths[2]) == [expected[-1]]


def test_bad_input_gets_one_message(trained):
    (first, ones), (second, _) = list(photographs(trained, seen=False).items())[:2]
    assert "nothing to learn from" in zsl("update", status=2).err
    assert "is not a folder" in zsl("update", "--examples", "absent", status=1).err
    file_under("twice", first, ones[0])
    file_under("twice", second, ones[0])
    assert "filed under two classes" in zsl("update", "--examples", "twice", status=1).err
    file_under("typed", f"{first}x", ones[0])
    assert f"nearly the class {first!r}" in zsl("update", "--examples", "typed", "--run", "base", status=1).err
    zsl("update", "--transductive", "--run", "base")
    assert "is an update" in zsl("finetune", status=1).err
    zsl("train-head", "--method", "baseline", *QUICK)
    assert "--method prototype" in zsl("update", "--transductive", status=1).err
    assert len(zsltool.list_runs()) == 4


def test_a_run_of_format_1_must_be_trained_again(empty):
    with tarfile.open(ROOT / "tests/store/format-1.tar.xz") as archive:
        archive.extractall(filter="data")
    assert "earlier zsltool" in zsl("update", "--run", "prototype", "--transductive", status=1).err
