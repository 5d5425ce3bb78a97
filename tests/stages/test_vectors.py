"""Features from anywhere: files of vectors in, xlsa17's layout out, and arrays in memory."""

import pickle
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.io import loadmat, savemat
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import zsltool
from tests.layouts import write_benchmark
from tests.support import QUICK, zsl

RANDOM = np.random.default_rng(0)
ATTRIBUTES, LABELS = RANDOM.random((30, 6)), np.arange(30).repeat(10)
VECTORS = (ATTRIBUTES @ RANDOM.normal(size=(6, 16)))[LABELS] + 0.05 * RANDOM.normal(size=(300, 16))
NAMES = np.array([f"kind {number}" for number in range(30)])
IS_TEST = (LABELS >= 24) | (np.arange(300) % 5 == 0)
UNSEEN = ("--unseen", ",".join(NAMES[24:]))


@pytest.fixture
def own(empty):
    Path("own").mkdir()
    rows = [",".join([name, *map(str, values)]) for name, values in zip(NAMES, ATTRIBUTES, strict=True)]
    Path("own/classes.csv").write_text("\n".join(["class,a,b,c,d,e,f", *rows]))
    np.savez("x.npz", features=VECTORS, labels=NAMES[LABELS])


def listing():
    rows = [f"{name},{'test' if test else 'train'}" for name, test in zip(NAMES[LABELS], IS_TEST, strict=True)]
    Path("own/images.csv").write_text("\n".join(["class,split", *rows]))


def harmonic(*words):
    zsl("extract", *words)
    return zsl("train-head", "--json").json["harmonic"]


def test_every_kind_of_file_gives_the_same_result(own):
    np.savez("rows.npz", features=VECTORS, labels=LABELS)
    savemat("x.mat", {"features": VECTORS.T, "labels": LABELS[:, None] + 1})
    found = {harmonic("--dataset", "own", "--features", file, *UNSEEN) for file in ("x.npz", "rows.npz", "x.mat")}
    assert len(found) == 1 and found.pop() > 70
    listing()
    np.save("x.npy", VECTORS)
    assert (
        harmonic("--dataset", "own", "--features", "x.npy") == harmonic("--dataset", "own", "--features", "x.npz") > 70
    )


def test_what_reads_pooled_vectors_works_and_the_rest_says_why_not(own):
    zsl("extract", "--dataset", "own", "--features", "x.npz", *UNSEEN)
    assert zsl("extract", "--json").json == {"extracted": 0, "reused": 300}
    assert "so the method is prototype" in zsl("train-head").err
    np.save("new.npy", VECTORS[-3:])
    items = zsl("predict", "new.npy", "--json").json
    assert [(item["image"], item["predictions"][0]["class"]) for item in items] == [
        (f"new.npy:{row}", "kind 29") for row in range(3)
    ]
    assert zsltool.load().predict(VECTORS[-3:])[0]["predictions"] == items[0]["predictions"]
    assert "given vectors" in Path(zsl("report", "--json").json["report"]).read_text()
    zsl("ablate", "--grid", "method=eszsl,prototype")
    zsl("train-head", "--method", "baseline", *QUICK)
    for words, status, cause in (
        ("train-head --method dppn", 1, "reads token maps"),
        ("finetune", 1, "no backbone"),
        ("finetune --fresh-head", 1, "no backbone"),
        ("explain own/classes.csv", 1, "given vectors"),
        ("predict photo.jpg", 2, "cannot read photographs"),
        ("extract --dataset own --features x.npz --backbone resnet50", 2, "leave out --backbone"),
    ):
        assert cause in zsl(*words.split(), status=status).err
    np.save("narrow.npy", VECTORS[:3, :5])
    assert "trained on 16" in zsl("predict", "narrow.npy", status=1).err


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"features": VECTORS[:-1], "labels": LABELS}, "299 rows of features, and there are 300 labels"),
        ({"features": VECTORS.reshape(300, 4, 4), "labels": LABELS}, "shape (300, 4, 4)"),
        ({"features": np.where(LABELS[:, None] == 1, np.inf, VECTORS), "labels": LABELS}, "NaN or infinity in rows"),
        ({"features": VECTORS, "labels": LABELS + 1}, "labels run from 1 to 30"),
        ({"features": VECTORS, "labels": NAMES[LABELS].astype(object)}, "pickled"),
        ({"features": VECTORS.astype(object), "labels": LABELS}, "pickled"),
        ({"x": VECTORS, "labels": LABELS}, "has no features"),
        ({"features": VECTORS}, "Nothing gives the class"),
    ],
)
def test_a_wrong_file_gets_one_message(own, arrays, cause):
    np.savez("bad.npz", **arrays)
    assert cause in zsl("extract", "--dataset", "own", "--features", "bad.npz", status=1).err


def test_a_pickle_is_never_loaded_and_labels_must_match_the_listing(own):
    listing()
    np.savez("x.npz", features=VECTORS, labels=LABELS[::-1])
    assert "row for row" in zsl("extract", "--dataset", "own", "--features", "x.npz", status=1).err
    for name in ("x.npy", "x.npz"):
        Path(name).write_bytes(pickle.dumps(VECTORS))
        assert "never loaded" in zsl("extract", "--dataset", "own", "--features", name, status=1).err


def test_exported_features_are_a_data_set_with_the_same_result(own):
    listing()
    direct = harmonic("--dataset", "own", "--features", "x.npz")
    zsl("export", "--format", "xlsa17", "--out", "out")
    features, splits = loadmat("out/res101.mat"), loadmat("out/att_splits.mat")
    np.testing.assert_allclose(features["features"].T, VECTORS, rtol=1e-6)
    assert features["labels"].ravel().tolist() == (LABELS + 1).tolist()
    assert splits["test_unseen_loc"].ravel().tolist() == list(range(241, 301))
    assert harmonic("--dataset", "out") == direct

    bare = {key: splits[key] for key in ("att", "trainval_loc", "test_seen_loc", "test_unseen_loc")}
    Path("flo").mkdir()
    savemat("flo/att_splits.mat", bare)
    savemat("flo/res101.mat", {key: features[key] for key in ("features", "labels")})
    assert harmonic("--dataset", "flo") > 70


def test_a_backbones_features_are_exported_and_a_run_on_images_refuses_vectors(work):
    zsl("export", "--format", "xlsa17", "--out", "out")
    assert loadmat("out/res101.mat")["features"].shape == (3 * 64, 135)
    assert zsl("check", "--dataset", "out", "--json").json["unseen_classes"] == 6
    assert "reads photographs" in zsl("predict", "out/res101.mat", status=2).err


def test_a_benchmark_without_images_offers_its_features(empty):
    write_benchmark(empty / "data", "cub")
    shutil.rmtree("data/CUB_200_2011/images")
    stored = loadmat(path := "data/xlsa17/data/CUB/res101.mat")
    arrays = {key: stored[key] for key in ("image_files", "labels")}
    savemat(path, arrays | {"features": VECTORS[: len(stored["labels"])].T})
    offered = zsl("extract", "--dataset", "cub", status=1).err.split("`")[1]
    assert zsl(*shlex.split(offered)[1:], "--json").json == {"extracted": 72, "reused": 0}
    assert zsl("train-head", "--json").json["dataset"] == "cub"


def test_the_estimator_works_in_scikit_learn_without_a_file_or_a_word(empty, capfd):
    estimator = zsltool.ZeroShotClassifier(dict(zip(NAMES, ATTRIBUTES, strict=True)))
    pipeline = clone(make_pipeline(StandardScaler(), estimator)).fit(VECTORS[~IS_TEST], NAMES[LABELS[~IS_TEST]])
    assert pipeline.score(VECTORS[LABELS >= 24], NAMES[LABELS[LABELS >= 24]]) > 0.7
    probabilities = pickle.loads(pickle.dumps(pipeline)).predict_proba(VECTORS)
    np.testing.assert_allclose(probabilities.sum(1), 1)
    assert (pipeline.classes_[probabilities.argmax(1)] == pipeline.predict(VECTORS)).all()
    assert not list(empty.iterdir()) and capfd.readouterr() == ("", "")


def test_the_estimator_takes_numbers_for_classes_and_refuses_what_is_wrong():
    estimator = zsltool.ZeroShotClassifier(dict(enumerate(ATTRIBUTES)), "baseline", {"epochs": 2, "folds": 1})
    assert estimator.fit(VECTORS[:200], LABELS[:200]).predict(VECTORS).dtype.kind == "i"
    with pytest.raises(ValueError, match="trained on 16"):
        estimator.predict(VECTORS[:, :4])
    with pytest.raises(ValueError, match="descriptions lacks: 30"):
        estimator.fit(VECTORS, LABELS + 1)
    with pytest.raises(ValueError, match="token maps"):
        estimator.set_params(method="psvma+").fit(VECTORS, LABELS)


def test_with_two_seen_classes_an_unseen_one_does_not_take_over():
    descriptions = {"zebra": [1, 1, 0], "horse": [0, 1, 0], "tiger": [1, 0, 1]}
    y, random = np.repeat(["horse", "tiger"], 20), np.random.default_rng(0)
    X = np.array([descriptions[name] for name in y]) @ random.normal(size=(3, 32)) + 0.2 * random.normal(size=(40, 32))
    assert zsltool.ZeroShotClassifier(descriptions).fit(X, y).score(X, y) == 1
