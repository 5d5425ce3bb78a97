"""The four stages, through the command line."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import zsltool
from tests.layouts import write_benchmark
from tests.support import QUICK, ROOT, TINY, record, same_tensors, settings, weights, zsl
from zsltool.data.shapes import draw_shapes
from zsltool.data.sources import BENCHMARKS
from zsltool.heads.registry import METHODS

EXAMPLE = f"{ROOT}/examples/linear_regression_head.py:LinearRegression"
CLOSED_FORMS = ("eszsl", "sae", "prototype")


@pytest.mark.parametrize("name", BENCHMARKS)
def test_each_benchmark_runs_through_the_bare_stages(empty, name):
    write_benchmark(empty / "data", name)
    assert zsl("extract", "--dataset", name, *TINY, "--json").json == {"extracted": 72, "reused": 0}
    zsl("train-head", *QUICK)
    zsl("finetune")
    result = zsl("eval", "--sweep-gamma", "--json").json
    assert "finetune" in result["run"] and result["gamma_source"] == "validation"
    assert result["test_tuned"]["harmonic"] >= result["harmonic"]
    assert any("Not the official split" in note for note in result["notes"])
    assert zsl("extract", "--json").json == {"extracted": 0, "reused": 72}


def assert_predict_agrees_with_eval(run, rows):
    found = zsl("predict", *(f"shapes/{row[0]}" for row in rows), "--run", run, "--top", 1, "--json").json
    classifier = zsltool.load(run)
    outcomes, names = classifier.run.outcomes()[0], classifier.classes.names
    best = [item["predictions"][0] for item in found]
    assert [p["class"] for p in best] == [names[row] for row in outcomes.predictions(classifier.gamma)]
    assert [p["probability"] for p in best] == pytest.approx(outcomes.probability, abs=0.01)


@pytest.mark.parametrize("method", [*METHODS, EXAMPLE])
def test_every_method_trains_saves_reloads_evaluates_and_predicts(work, method):
    closed = method in CLOSED_FORMS
    zsl("train-head", "--method", method, "--name", "it", *(() if closed else ("--epochs", 15, *settings(folds=1))))
    result = zsl("eval", "--json").json
    assert result["method"] == method and result["zsl"] > 100 / 6

    rows = [line.split(",") for line in Path("shapes/images.csv").read_text().split() if line.endswith("test")]
    assert_predict_agrees_with_eval("it", rows)
    assert Path(zsl("explain", f"shapes/{rows[0][0]}", "--json").json[0]["figure"]).stat().st_size > 10_000
    zsl("finetune", "--name", "tuned", "--epochs", 1, *settings(keep_better=False))
    assert any(name.startswith("backbone.") for name in weights("tuned"))
    assert_predict_agrees_with_eval("tuned", rows)


@pytest.mark.parametrize("options", [("--method", "prototype"), (*QUICK, *settings(track_test=True))])
def test_test_images_change_neither_weights_nor_gamma(work, options):
    zsl("train-head", "--name", "before", *options)
    random = np.random.default_rng(0)
    for line in Path("shapes/images.csv").read_text().split():
        if line.endswith("test"):
            Image.fromarray(random.integers(0, 256, (40, 40, 3), np.uint8)).save(f"shapes/{line.split(',')[0]}")
    assert zsl("extract", "--json").json["extracted"] == 51
    zsl("train-head", "--name", "after", *options)
    assert same_tensors(weights("before"), weights("after"))
    assert record("before")["gamma"] == record("after")["gamma"]
    assert record("before")["test"] != record("after")["test"]


def test_the_seed_decides_the_result(work):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        zsl("train-head", "--name", name, "--seed", seed, *QUICK, "--no-calibration")
    assert same_tensors(weights("a"), weights("b")) and not same_tensors(weights("a"), weights("c"))
    assert record("a")["gamma_source"] == "uncalibrated"


@pytest.mark.parametrize("storage", ["int8", "pooled"])
def test_smaller_caches(work, storage):
    zsl("train-head", "--method", "prototype", "--name", "full")
    zsl("extract", "--dataset", "shapes", *TINY, "--storage", storage)
    small, full = sorted(zsl("cache", "--json").json, key=lambda entry: entry["bytes"])
    assert small["current"] and small["images"] == full["images"] == 135
    zsl("cache", "remove", full["name"])
    zsl("train-head", "--method", "prototype", "--name", "small")
    assert record("small")["test"] == record("full")["test"]
    done = zsl("train-head", "--method", "psvma-hybrid", *QUICK, status=int(storage == "pooled"))
    assert ("lacks token maps" in done.err) == (storage == "pooled")


def test_word_vectors_are_kept_in_the_run(work):
    np.save("words.npy", np.random.default_rng(0).normal(size=(9, 5)))
    zsl("train-head", "--word-vectors", "words.npy", "--name", "words", *QUICK)
    Path("words.npy").unlink()
    assert weights("words")["head.word_projection.weight"].shape == (32, 5)
    zsl("finetune")
    assert len(zsl("predict", "shapes/images/plain_red_star", "--json").json) == 5


def test_without_unseen_images_validation_gives_the_estimate(work):
    listing = Path("shapes/images.csv")
    rows = [line.split(",") for line in listing.read_text().split()]
    trained = {"class"} | {name for _, name, split in rows if split == "train"}
    listing.write_text("\n".join(",".join(row) for row in rows if row[1] in trained))
    zsl("train-head", "--method", "prototype", "--name", "it")
    result = zsl("eval", "--sweep-gamma", "--json").json
    unseen, seen = record("it")["validation"]["unseen"], record("it")["test"]["seen"]
    assert result["measured_on"] == "validation" and result["estimated"] == ["unseen", "harmonic", "zsl", "ausuc"]
    assert (result["unseen"], result["seen"]) == (unseen, seen) and seen != result["validation"]["seen"]
    assert result["harmonic"] == pytest.approx(2 * unseen * seen / (unseen + seen))
    assert result["intervals"]["harmonic"][0] <= result["harmonic"] <= result["intervals"]["harmonic"][1]
    printed = zsl("eval").out
    assert printed.index(f"{seen:.1f}") < printed.index("validation estimate") and "too few classes" in printed
    assert result["test_tuned"] is None
    page = Path(zsl("report", "--json").json["report"]).read_text()
    assert page.partition("<strong>")[2].startswith(f"{seen:.1f}") and "estimated from validation" in page


def test_two_seen_classes_and_no_unseen_one(work):
    for name in ("plain_red_star", "plain_blue_circle"):
        shutil.copytree(f"shapes/images/{name}", f"two/images/{name}")
    Path("two/classes.csv").write_text("class,red,round\nplain_red_star,yes,no\nplain_blue_circle,no,yes\n")
    assert zsl("extract", "--dataset", "two", *TINY, "--json").json == {"extracted": 0, "reused": 10}
    for method in METHODS:
        done = zsl("train-head", "--method", method, "--json", *(() if method in CLOSED_FORMS else ("--epochs", 2)))
        assert "too few seen classes" in done.err and done.json["gamma"] == 0 and done.json["harmonic"] is None
    assert zsl("eval", "--json").json["seen"] == 100


@pytest.mark.parametrize("each", [1, 3])
def test_one_or_two_training_images_a_class(empty, each):
    draw_shapes(empty / "few", images_per_class=each, size=48)
    zsl("extract", "--dataset", "few", *TINY)
    for method, head in METHODS.items():
        result = zsl("train-head", "--method", method, "--json", *(() if head.is_closed_form() else QUICK)).json
        assert result["gamma_source"] == ("uncalibrated" if each == 1 else "validation")


def test_eval_and_help_import_no_torch(work):
    code = "import sys, zsltool.cli\ntry: zsltool.cli.main()\nfinally: print('torch' in sys.modules, file=sys.stderr)"
    for words in (["eval", "--sweep-gamma"], ["--help"], ["runs"]):
        done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True, check=True)
        assert done.stderr.endswith("False\n")
    assert Path("runs/base/sweep.png").is_file() and Path("runs/base/sweep.csv").is_file()


@pytest.mark.parametrize(
    ("words", "status", "expected"),
    [
        ("extract --dataset nowhere", 1, "is not a folder"),
        ("extract --dataset sun", 1, "zsltool download"),
        ("extract --dataset shapes --backbone vit_base_patch16_22", 2, "vit_base_patch16_224"),
        ("extract --dataset shapes --backbone test_vit2", 1, "--weights FILE"),
        ("extract --dataset shapes --backbone test_vit --weights shapes/classes.csv", 1, "does not fit"),
        ("train-head --cache-dir other", 1, "zsltool extract"),
        ("train-head --set widht=3", 2, "did you mean 'width'"),
        ("train-head --epochs 0", 2, "epochs=0"),
        ("train-head --method dpn", 2, "did you mean dppn"),
        ("train-head --set blocks=1", 1, "--blocks 1,3,4,6"),
        ("train-head --name ../out", 2, "cannot name a run"),
        ("train-head --device cuda:99", 2, "no device"),
        ("train-head --set unfreeze=2", 2, "only finetune reads 'unfreeze'"),
        ("ablate --grid backbone_lr=1e-4,1e-5", 2, "--stage finetune"),
        ("train-head --method prototype --epochs 2", 2, "no gradient steps"),
        ("train-head --method baseline --word-vectors words.npy", 2, "reads no word vectors"),
        ("finetune --set width=5", 2, "--fresh-head"),
        ("finetune --set folds=2", 2, "continues the folds"),
        ("finetune --runs-dir other", 1, "zsltool train-head"),
        ("eval --run nothing", 1, "zsltool runs"),
        ("ablate psvma", 2, "psvma-components"),
        ("ablate --grid widht=1,2", 2, "did you mean 'width'"),
        ("predict shapes/classes.csv", 1, "not an image"),
        ("explain shapes/images/plain_red_star --attributes colur", 2, "colour::"),
    ],
)
def test_bad_input_gets_one_message(work, words, status, expected):
    done = zsl(*words.split(), status=status)
    assert expected in done.err.partition("Error: ")[2] and not done.out
    assert [run["name"] for run in zsl("runs", "--json").json] == ["base"]
