import numpy as np
import pytest

from zsltool.metrics import Outcomes, summarize
from zsltool.model.decision import softmax
from zsltool.protocol.confidence import best_gaps, fit_temperature
from zsltool.uncertainty import acceptable, calibration_error, class_intervals


def trial(seed, classes, each):
    """Classes that differ in how easy they are. Every other one is seen."""
    random = np.random.default_rng(seed)
    labels, seen = np.arange(classes).repeat(each), np.arange(classes) % 2 == 0
    scores = random.normal(size=(len(labels), classes))
    scores[np.arange(len(labels)), labels] += random.uniform(0, 5, classes)[labels]
    return Outcomes.of(scores, labels, seen), seen


def width(intervals):
    return intervals["harmonic"][1] - intervals["harmonic"][0]


def test_each_interval_holds_its_figure():
    for key, value in summarize(*trial(0, 30, 20), 0.3).items():
        low, high = class_intervals([trial(0, 30, 20)], 0.3)[key]
        assert low < value < high


def test_more_classes_narrow_an_interval_and_more_images_do_not():
    few, more_images, more_classes = (
        class_intervals([trial(0, *size)], 0) for size in ((20, 30), (20, 600), (300, 10))
    )
    assert width(more_images) > 0.7 * width(few) and width(more_classes) < 0.5 * width(few)


def test_an_estimate_for_few_classes_is_wider():
    folds = [trial(seed, 40, 10) for seed in range(3)]
    assert width(class_intervals(folds, 0, unseen_classes=4)) > 1.5 * width(class_intervals(folds, 0))


def test_calibration_error_and_acceptance_by_hand():
    probability, right = np.array([0.95, 0.95, 0.55, 0.55]), np.array([True, True, True, False])
    assert calibration_error(probability, right) == pytest.approx((0.1 + 0.1) / 4)
    assert acceptable(probability, right) == (50, 0.95)
    assert acceptable(probability, ~right) == (0, None)


def test_the_temperature_that_made_the_labels_is_found():
    random = np.random.default_rng(0)
    scores = random.normal(size=(4000, 12))
    labels = (scores / 0.4 + random.gumbel(size=scores.shape)).argmax(1)
    temperature = fit_temperature(best_gaps(scores), scores.argmax(1) == labels)
    assert temperature == pytest.approx(0.4, rel=0.1)
    assert calibration_error(softmax(scores / temperature).max(1), scores.argmax(1) == labels) < 0.03
