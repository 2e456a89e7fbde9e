import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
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


def test_the_papers_exact_interval_and_precision():
    summary = metrics.summarise([0] * 5 + [1] * 2 + [2] * 16, [0] * 5 + [1] * 5 + [2] * 13, ["n", "r", "p"])
    assert summary["recall_intervals"]["r"] == pytest.approx([0.1581, 1], abs=5e-5)
    assert (summary["precision"]["r"], summary["majority_accuracy"]) == (0.4, 16 / 23)
    assert summary["balanced_accuracy_credible_interval"][0] < summary["intervals"]["balanced_accuracy"][0] - 0.1


@given(st.integers(1, 60), st.floats(0, 1))
def test_intervals_of_a_share_equal_scipys(total, share):
    test = stats.binomtest(hits := round(total * share), total)
    assert metrics.exact(hits, total) == pytest.approx(test.proportion_ci(), abs=1e-9)
    assert metrics.wilson(hits, total) == pytest.approx(test.proportion_ci(method="wilson"), abs=1e-9)


def test_regression_figures_equal_scipys():
    truth = np.random.default_rng(0).integers(0, 9, 40)
    predicted = truth + np.random.default_rng(1).normal(0, 2, 40)
    found = metrics.summarise_regression(truth, predicted)
    expected = [
        stats.pearsonr(truth, predicted)[0],
        stats.spearmanr(truth, predicted)[0],
        np.abs(truth - predicted).mean(),
    ]
    assert [found[key] for key in metrics.REGRESSION_METRICS] == pytest.approx(expected)
    assert found["intervals"]["pearson"] == pytest.approx(
        stats.pearsonr(truth, predicted).confidence_interval(), abs=0.06
    )
    assert metrics.summarise_regression([0.1] * 3, [1, 2, 3])["pearson"] is None
