import numpy as np
import pytest
from scipy.stats import permutation_test

from zsltool.metrics import harmonic_mean
from zsltool.uncertainty import paired_p


@pytest.mark.parametrize("lead", [0, 4, 8])
def test_p_is_that_of_the_exact_test_of_mean_h(lead):
    random, seen = np.random.default_rng(lead), np.array([True, True, True, False, False, False])
    first = random.uniform(30, 80, 12)
    second = first + random.normal(lead, 8, 12)

    def mean_h(accuracies):
        sets = accuracies.reshape(*accuracies.shape[:-1], 2, 6)
        return harmonic_mean(sets[..., ~seen].mean(-1), sets[..., seen].mean(-1)).mean(-1)

    exact = permutation_test((first, second), lambda a, b, axis: mean_h(a) - mean_h(b), permutation_type="samples")
    found = paired_p([(first[:6], second[:6], seen), (first[6:], second[6:], seen)])
    assert found == pytest.approx(exact.pvalue, abs=4 * np.sqrt(exact.pvalue / 9999))


def test_equal_methods_have_a_p_of_one():
    accuracies = np.array([10.0, 50, 70, 20])
    assert paired_p([(accuracies, accuracies, np.array([True, True, False, False]))]) == 1
