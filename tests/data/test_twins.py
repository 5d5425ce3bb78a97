import numpy as np
import pytest

from zsltool.data.twins import close_pairs, twin_notes


@pytest.mark.parametrize(("classes", "attributes"), [(50, 20), (5000, 300)])
def test_planted_near_twins_are_found_and_no_others(classes, attributes):
    random = np.random.default_rng(0)
    rows = random.random((classes, attributes), np.float32)
    rows[-10:] = rows[:10] + random.normal(0, 0.02, (10, attributes))
    assert sorted(close_pairs(rows)) == [(row, classes - 10 + row) for row in range(10)]


def test_identical_and_near_twins_are_named_apart_and_undescribed_classes_not_at_all():
    rows = np.array([[1, 0, 0], [2, 0, 0], [0, 1, 0], [0, 1, 0.05], [0, 0, 1], [0, 0, 0], [0, 0, 0]], np.float32)
    identical, near = twin_notes("abcdefg", rows)
    assert identical.endswith(": 'a' = 'b'.") and near.endswith(": 'c' ≈ 'd'.")
    assert twin_notes("abcdefg", rows, first=3) == [near]
