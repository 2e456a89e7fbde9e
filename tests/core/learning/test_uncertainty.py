import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from simulation import simulate

from speechgrade.core.learning.heads import softmax
from speechgrade.core.learning.uncertainty import Uncertainty, fit_temperature, fit_thresholds


def test_the_temperature_undoes_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (5000, 3))
    truth = (softmax(logits).cumsum(1) < rng.random((5000, 1))).sum(1)
    assert fit_temperature(7 * logits, truth) == pytest.approx(7, rel=0.05)


def test_a_few_patients_without_error_give_no_certainty():
    logits, truth = 50 * np.eye(3)[np.arange(12) % 3], np.arange(12) % 3
    assert softmax(logits / fit_temperature(logits, truth)).max() == pytest.approx(12 / 13, abs=0.01)


@pytest.mark.parametrize("separation", [1.5, 7])
def test_the_whole_procedure_covers_each_grade_and_is_sure_where_it_can_be(separation):
    found = simulate(separation, cohorts=25)
    # One cohort's coverage of a grade with 16 patients has a standard deviation near 0.06.
    assert min(found.coverage) > 0.875
    assert found.calibration_error < 0.08
    assert found.one_grade > 0.9 if separation == 7 else found.one_grade < 0.5


def test_a_grade_with_too_few_patients_is_never_ruled_out():
    truth = np.repeat([0, 1], [8, 9])
    assert fit_thresholds(np.full((17, 2), 0.5), truth, 0.9) == [0, 0.5]


@given(st.integers(0, 999), st.integers(2, 5))
def test_a_set_is_adjacent_grades_around_the_likeliest(seed, labels):
    rng = np.random.default_rng(seed)
    chances, thresholds = rng.dirichlet([0.5] * labels, 20), rng.uniform(0, 0.6, labels).tolist()
    for row, members in zip(chances, Uncertainty(1, thresholds, 0.9, 2).sets(chances), strict=True):
        needed = [*np.flatnonzero(row >= thresholds), row.argmax()]
        assert np.flatnonzero(members).tolist() == list(range(min(needed), max(needed) + 1))
