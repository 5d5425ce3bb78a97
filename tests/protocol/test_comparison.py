"""The paired comparison of a fine-tuned fit with its parent, on made-up scores."""

import numpy as np
import pytest

from zsltool.metrics import Outcomes
from zsltool.protocol.comparison import Comparison

SEEN = np.arange(40) < 24
LABELS = np.repeat(np.arange(40), 25)


def scores(seed, signal=2.0):
    return np.random.default_rng(seed).normal(size=(len(LABELS), len(SEEN))) + signal * np.eye(len(SEEN))[LABELS]


def compared(before, after, gamma=0.3):
    return Comparison(gamma, [(Outcomes.of(before, LABELS, SEEN), Outcomes.of(after, LABELS, SEEN), SEEN)])


def test_a_real_gain_is_clear_and_a_real_loss_is_settled():
    assert compared(scores(0), scores(1, 2.5)).is_clear_gain
    loss = compared(scores(0), scores(1, 1.5))
    assert loss.is_settled and not loss.is_clear_gain


def test_noise_seldom_passes_for_a_gain():
    trials = [compared(scores(seed), scores(100 + seed)) for seed in range(20)]
    assert sum(trial.harmonic[1] > trial.harmonic[0] for trial in trials) >= 6
    assert sum(trial.is_clear_gain for trial in trials) <= 3


def test_a_gain_on_one_class_is_not_clear():
    after = scores(0)
    after[LABELS == 39, 39] += 10
    lucky = compared(scores(0), after)
    assert lucky.harmonic[1] > lucky.harmonic[0] + 1 and not lucky.is_clear_gain


def test_gamma_follows_a_shift_towards_the_seen_classes():
    shifted = compared(scores(0), scores(0) + 0.7 * SEEN)
    assert shifted.gamma == pytest.approx(1.0)
    assert shifted.harmonic[0] == pytest.approx(shifted.harmonic[1]) and not shifted.is_clear_gain
