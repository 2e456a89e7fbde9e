import numpy as np
import pytest

from speechgrade.core import acoustics, details
from speechgrade.core.analysis import shortcuts
from speechgrade.core.learning.search import make_folds

Y = np.repeat(range(3), [16, 22, 42])
FOLDS = make_folds(Y)


def patient(rng, grade, planted=None):
    """Pitch follows the grade. Nothing else does, unless it is planted."""

    def leaning(name):
        return grade if name == planted and rng.random() < 0.9 else rng.integers(3)

    time = np.arange(8000) / 16000
    voice = sum(np.sin(2 * np.pi * k * (150 + 60 * grade) * time) / k for k in (1, 2, 3)) * (np.abs(time - 0.25) < 0.15)
    room = rng.normal(0, 1e-3 * 2.0 ** leaning("hiss"), 8000) + 5e-3 * leaning("hum") * np.sin(2 * np.pi * 50 * time)
    noise = acoustics.measure((0.2 * voice + room).astype(np.float32)).noise
    columns = {
        "age": str(8 + 9 * leaning("age") + rng.integers(12)),
        "sex": "mf"[leaning("sex") // 2],
        "corpus": f"site {leaning('corpus')}",
        "microphone": "abc"[leaning("microphone")],
    }
    seconds = rng.uniform(0.4, 0.7) + 0.3 * leaning("duration")
    return {"columns": columns, **details.recording_facts([(16000, 16000, 44100)[leaning("rate")]], [seconds], [noise])}


def flagged(seed, planted=None):
    rng = np.random.default_rng(seed)
    rows = shortcuts.audit([patient(rng, grade, planted) for grade in Y], Y, Y, FOLDS, ["microphone"])
    return {row["factor"] for row in rows if row["flagged"]} - {"age and sex"}


@pytest.mark.parametrize("planted", ["age", "sex", "corpus", "rate", "duration", "hiss", "hum", "microphone"])
def test_a_planted_shortcut_is_caught_and_nothing_else(planted):
    names = {"rate": "sample rate", "hiss": "background noise", "hum": "background noise"}
    assert flagged(0, planted) == {names.get(planted, planted)}


def test_clean_cohorts_pass():
    assert sum(bool(flagged(seed)) for seed in range(10)) == 0


def test_an_age_that_only_controls_lack_is_a_shortcut():
    rng = np.random.default_rng(0)
    patients = [patient(rng, grade) for grade in Y]
    for each in patients[:16]:
        del each["columns"]["age"]
    assert shortcuts.audit(patients, Y, Y, FOLDS, [])[0]["flagged"]


def test_a_steady_voice_is_not_taken_for_the_room():
    time, room = np.arange(16000) / 16000, np.random.default_rng(0).normal(0, 0.01, 16000)
    low, high = (acoustics.measure(0.3 * np.sin(2 * np.pi * pitch * time) + room).noise for pitch in (1500, 2500))
    assert low[3:] == [None] * 8
    assert low[:3] == pytest.approx(high[:3], abs=1.5)


def test_subgroups_add_up_and_show_where_the_model_fails():
    rng = np.random.default_rng(1)
    patients = [patient(rng, grade) for grade in Y]
    predicted = np.where([each["columns"]["sex"] == "f" for each in patients], (Y + 1) % 3, Y)
    rows = shortcuts.subgroups(patients, Y, predicted, [])
    assert {row["group"]: row["accuracy"] for row in rows if row["factor"] == "sex"} == {"female": 0, "male": 1}
    for factor in ("age", "sex", "corpus", "sample rate"):
        assert np.sum([row["patients"] for row in rows if row["factor"] == factor], axis=0).tolist() == [16, 22, 42]
