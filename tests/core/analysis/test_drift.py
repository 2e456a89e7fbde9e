import numpy as np

from speechgrade.core.analysis.drift import energy_test


def test_the_energy_test_is_uniform_without_a_change_and_finds_a_shift_or_a_spread():
    rng = np.random.default_rng(0)
    p = np.array([energy_test(rng.normal(size=(40, 6)), 8) for _ in range(100)])
    assert ((p <= 0.05).mean() < 0.1, 0.4 < p.mean() < 0.6) == (True, True)
    for shift, spread in ((1.5, 1), (0, 4)):
        assert energy_test(np.vstack([rng.normal(size=(40, 6)), rng.normal(shift, spread, (10, 6))]), 10) < 0.002
    assert energy_test(np.ones((20, 1)), 5) == 1
