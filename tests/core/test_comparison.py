import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from speechgrade.core import comparison


def test_the_papers_mcnemar_tests():
    pairs = [(2, 1), (2, 1), (4, 0), (2, 0), (2, 1), (6, 2), (2, 2), (1, 3)]
    found = [comparison.mcnemar(*pair) for pair in pairs]
    assert found == pytest.approx([1, 1, 0.125, 0.5, 1, 0.2891, 1, 0.625], abs=5e-5)
    assert comparison.holm(found) == [1] * 8
    assert comparison.mcnemar(0, 0) == 1


@given(st.integers(0, 1500), st.integers(1, 1500))
def test_mcnemar_equals_scipys_binomial_test(first, second):
    assert comparison.mcnemar(first, second) == pytest.approx(stats.binomtest(first, first + second).pvalue)


def test_the_papers_paired_bootstrap():
    """Of 100 patients, direct training corrected five errors and made two."""
    truth = np.repeat(range(3), [16, 22, 62])
    before, after = truth.copy(), truth.copy()
    before[:13], after[5:15] = 1, 1
    found = comparison.paired(truth, before, after, 3)
    assert (found["other_only"], found["reference_only"]) == (5, 2)
    assert found["difference"]["accuracy"] == pytest.approx(0.03)
    assert found["intervals"]["accuracy"] == pytest.approx([-0.02, 0.08])


def test_the_papers_test_of_sex():
    assert comparison.chi_square([[48, 15], [52, 8]]) == pytest.approx(0.136, abs=5e-4)
    assert comparison.chi_square([[48, 0], [52, 0]]) is None


def test_fleiss_kappa_by_hand():
    # Of 12 pairs of raters 8 agree, and the two grades are equally common: (2/3 - 1/2) / (1 - 1/2).
    assert comparison.fleiss_kappa([[*"aaa"], [*"aab"], [*"abb"], [*"bbb"]]) == pytest.approx(1 / 3)
    assert comparison.fleiss_kappa([[*"aa"], [*"aa"]]) is None
