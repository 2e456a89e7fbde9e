import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechgrade.core.contrastive.sampling import epoch
from speechgrade.core.contrastive.settings import STAGES


def cohort(seed):
    """Uneven in every way: English has three times the speakers, and speakers say from 1 to 30 things."""
    rng = np.random.default_rng(seed)
    speakers = [
        (grade, language) for grade in range(4) for language in ["en"] * 6 + ["es"] * 2 for _ in range(1 + grade)
    ]
    rows = [(f"s{n}", *speaker) for n, speaker in enumerate(speakers) for _ in range(rng.integers(1, 30))]
    return pd.DataFrame(rows, columns=["patient", "grade", "language"], index=rng.permutation(len(rows)) + 5)


@pytest.mark.parametrize("stage", STAGES)
@given(st.integers(0, 5))
def test_batches_are_balanced_pairs_of_two_speakers(stage, seed):
    rows = cohort(seed)
    batches = epoch(stage, rows, 32, np.random.default_rng(seed))
    assert 0 <= batches.size - len(rows) < 32
    grade, patient, language = (rows[name].to_numpy()[batches] for name in ("grade", "patient", "language"))
    assert all(np.bincount(each).tolist() == [8] * 4 for each in grade)
    assert (grade[:, ::2] == grade[:, 1::2]).all()
    assert (patient[:, ::2] != patient[:, 1::2]).all()
    if stage == "boundary":
        assert (language[:, ::2] == language[:, 1::2]).all()
    spanish = (language == "es").mean()
    assert spanish == (0.5 if stage == "cross_lingual" else pytest.approx(0.25, abs=0.03))
    if stage == "ordinal":
        assert np.ptp(np.unique(patient[grade == 3], return_counts=True)[1]) <= 1
