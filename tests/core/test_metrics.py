import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as oracle

from speechgrade.core import metrics

HELD_OUT = np.array([[5, 0, 0], [0, 2, 0], [0, 3, 13]])


def test_the_papers_development_figures():
    found = metrics.plain_scores(np.array([[12, 2, 2], [1, 19, 2], [0, 3, 59]]))
    assert list(found.values()) == pytest.approx([0.9, 0.8659, 0.8551, 0.8519], abs=5e-5)


def test_the_papers_held_out_intervals():
    expected = [[0.6787, 0.9546], [0.7231, 1], [0.875, 1], [0.8078, 1]]
    np.testing.assert_allclose(list(metrics.intervals(HELD_OUT).values()), expected, atol=5e-5)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30))
def test_scores_equal_scikit_learns(pairs):
    truth, predicted = zip(*pairs, strict=True)
    expected = [
        oracle.accuracy_score(truth, predicted),
        oracle.f1_score(truth, predicted, average="macro"),
        oracle.balanced_accuracy_score(truth, predicted),
        oracle.cohen_kappa_score(truth, predicted, labels=range(4), weights="quadratic"),
    ]
    np.testing.assert_allclose(
        list(metrics.scores(metrics.confusion(truth, predicted, 4)).values()), expected, atol=1e-12
    )


def test_what_is_undefined_is_none():
    summary = metrics.summarise([0, 0], [0, 0], ["a", "b"])
    assert (summary["qwk"], summary["recall"]) == (None, {"a": 1, "b": None})


def test_tiny_classes_leave_doubt():
    assert 0.5 < metrics.probability_above_chance([[1, 0], [0, 1]]) < 0.95
    assert metrics.probability_above_chance([[20, 0], [0, 20]]) > 0.999
