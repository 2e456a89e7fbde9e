import numpy as np
import pytest
from helpers import make_patients, write_rows

from speechgrade.core.study import Study
from speechgrade.entry.scaffold import TEMPLATES, workspace_files

pytest.importorskip("parselmouth")
from speechgrade.demo import cohort
from speechgrade.demo.cleft import Faults
from speechgrade.demo.voices import MANDARIN, Speaker, Voice


def test_the_study_lists_the_words_and_grades_that_are_synthesised():
    study = Study.read(workspace_files() / TEMPLATES["frozen"])
    assert (study.tasks, study.labels) == ([*map(cohort.task_name, cohort.WORDS)], list(cohort.GRADES))
    assert study.synthetic
    initials = {word[: 2 if word[1] == "h" else 1] for word in cohort.WORDS[:21]}
    assert initials == {*"bpmfdtnlgkhjqxrzcs", "zh", "ch", "sh"}


def test_each_fault_changes_what_it_should():
    rng = np.random.default_rng(0)
    speech, phones = Speaker(MANDARIN, Voice("Female1", 1, 170)).say("ta1", rng)
    stop, vowel = (phone.samples for phone in phones)
    middle = slice(stop.start + 80, stop.stop - 80)

    def low_share(samples):
        power = np.abs(np.fft.rfft(samples[vowel], 16000)) ** 2
        return power[:400].sum() / power.sum()

    healthy, nasal, weak, glottal, emitting = (Faults(*row).apply(speech, phones, rng) for row in np.eye(5, 4, -1))
    np.testing.assert_allclose(healthy, speech, atol=1e-9)
    assert low_share(nasal) > 2 * low_share(speech)
    assert weak[middle].std() == pytest.approx(0.15 * speech[middle].std())
    assert np.abs(glottal[middle]).max() < 1e-9
    assert (emitting - speech)[middle].std() > 0.2 * speech.std()


def test_the_demo_stays_out_of_a_real_workspace(cli, tmp_path):
    manifest = write_rows(tmp_path / "m.csv", make_patients(tmp_path, range(2)))
    assert cli("init", "ws", "--manifest", manifest, "--labels", "normal,reduced", "--study", "cleft")[0] == 0
    status, _, errors = cli("demo", "--dir", "ws")
    assert (status, "for real data" in errors) == (2, True)
