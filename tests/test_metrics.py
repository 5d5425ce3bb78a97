import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import zsl
from zsltool.metrics import Curve, Outcomes, choose_gamma


def brute_force(scores, labels, seen, gamma):
    right = (scores - gamma * seen).argmax(1) == labels
    unseen, seen = (
        100 * np.mean([right[labels == c].mean() for c in np.flatnonzero(among)]) for among in (~seen, seen)
    )
    return unseen, seen, 2 * unseen * seen / (unseen + seen) if unseen + seen else 0


def sample(seed, classes, images, coarse=False):
    random = np.random.default_rng(seed)
    labels = np.r_[np.arange(classes), random.integers(0, classes, images)]
    scores = random.normal(size=(len(labels), classes)) + np.eye(classes)[labels]
    return scores.round() if coarse else scores, labels, random.permutation(classes) < random.integers(1, classes)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10**6), st.integers(2, 7), st.integers(0, 30), st.booleans())
def test_the_sweep_is_brute_force(seed, classes, images, coarse):
    scores, labels, seen = sample(seed, classes, images, coarse)
    outcomes = Outcomes.of(scores, labels, seen)
    curve, margins = Curve.of(outcomes, seen), np.unique(outcomes.margins)
    gammas = np.r_[margins[0] - 1, (margins[1:] + margins[:-1]) / 2, margins[-1] + 1]
    expected = np.array([brute_force(scores, labels, seen, gamma) for gamma in gammas])
    assert np.allclose(np.transpose(curve.sample(gammas)), expected)
    assert curve.best().harmonic == pytest.approx(expected[:, 2].max())
    assert curve.ausuc == pytest.approx(np.trapezoid(expected[:, 1], expected[:, 0]) / 100)


def test_one_gamma_serves_several_folds():
    curves = [Curve.of(Outcomes.of(*fold), fold[2]) for fold in (sample(seed, 6, 50) for seed in range(3))]

    def mean(gamma):
        return np.mean([curve.at(gamma).harmonic for curve in curves])

    assert mean(choose_gamma(curves)) >= max(map(mean, np.linspace(-4, 4, 400)))


def test_another_methods_real_scores(shared, empty):
    result = zsl("eval", "--scores", shared / "data/scores/cub_fclswgan.npz", "--sweep-gamma", "--json").json
    expected = {"unseen": 45.08, "seen": 55.51, "harmonic": 49.75, "zsl": 56.11, "ausuc": 34.88, "gamma": 0}
    assert {key: result[key] for key in expected} == pytest.approx(expected, abs=0.006)
    assert result["test_tuned"]["harmonic"] == pytest.approx(50.19, abs=0.006)
    assert result["test_tuned"]["gamma"] == pytest.approx(0.138, abs=0.002)


@pytest.mark.parametrize("order", "CF")
def test_scores_are_read_in_pieces(empty, monkeypatch, order):
    monkeypatch.setattr("zsltool.data.scores._SCORES_AT_ONCE", 50)
    scores, labels, seen = sample(1, 6, 100)
    np.savez_compressed("other.npz", scores=np.asarray(scores, order=order), labels=labels, seen=seen.astype(int))
    result = zsl("eval", "--scores", "other.npz", "--gamma", 0.3, "--sweep-gamma", "--json").json
    assert [result[key] for key in ("unseen", "seen", "harmonic")] == pytest.approx(
        brute_force(scores, labels, seen, 0.3)
    )
    curve = np.loadtxt("other-sweep.csv", delimiter=",", skiprows=1)
    assert curve[:, 3].max() == pytest.approx(result["test_tuned"]["harmonic"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"labels": np.arange(1, 7)}, "from 0 to 5"),
        ({"scores": np.full((6, 6), np.nan)}, "NaN"),
        ({"scores": np.zeros((6, 5))}, "(6, 5)"),
        ({"seen": None}, "it has no seen"),
        ({"seen": np.arange(6)}, "other than 0 and 1"),
    ],
)
def test_bad_scores_are_named(empty, change, cause):
    arrays = dict(zip(("scores", "labels", "seen"), sample(0, 6, 0), strict=True)) | change
    np.savez("bad.npz", **{name: array for name, array in arrays.items() if array is not None})
    assert cause in zsl("eval", "--scores", "bad.npz", status=1).err
