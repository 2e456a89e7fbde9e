"""Synthetic cohorts of any size, with other voices than the demo's, as a study with the default settings."""

import re
from pathlib import Path

import numpy as np
import soundfile
import soxr
from common import ENCODER

from speechgrade.core.encoders.checkpoint import find_checkpoint
from speechgrade.demo import corpora
from speechgrade.demo.cohort import WORDS, write_cohort

MANIFEST, NEW = "cohort/manifest.csv", "cohort/new_patients.csv"
INIT = ("speechgrade", "init", ".", "--manifest", MANIFEST, "--labels", "normal,reduced,poor", "--encoder", ENCODER)


def make(folder: Path, patients: int, seed: int) -> None:
    find_checkpoint(ENCODER)
    write_cohort(folder / "cohort", seed, patients)
    # The synthesiser has eight voices, so in a large cohort two patients would say a word in the very same waveform.
    rng = np.random.default_rng(seed)
    for path in sorted(folder.glob("cohort/audio/*/*.wav")):
        samples, rate = soundfile.read(path)
        soundfile.write(path, 0.9 * soxr.resample(samples, rate * rng.uniform(0.9, 1.1), rate), rate)


def make_dysarthric(folder: Path, patients: int, seed: int) -> None:
    """English speakers of six aligned phrases, with one aetiology."""
    groups = [("healthy", "control"), *(("cp", label) for label in corpora.SEVERITIES)]
    roles = ["train", "train", "train", "validation", "test"]
    people = [("en", *groups[number % 4], roles[number % 5]) for number in range(patients)]
    corpora.write_cohort(folder / "cohort", seed, people)


def train_briefly(folder: Path, epochs: int) -> None:
    """One encoder, as 2 cores can afford. The rest is what `init` writes."""
    text = (path := folder / "pipelines/study.yaml").read_text()
    for key, value in {"seeds": [0], "epochs": epochs, "speaker_folds": 0, "use": "false"}.items():
        text = re.sub(rf"(?m)^  {key}: .*", f"  {key}: {value}", text)
    path.write_text(text)


def add_patient(folder: Path, number: int) -> None:
    """One of the three new ones."""
    rows = (folder / NEW).read_bytes().splitlines(keepends=True)[1:]
    with (folder / MANIFEST).open("ab") as manifest:
        manifest.writelines(rows[number * len(WORDS) : (number + 1) * len(WORDS)])


def retrained(output: str) -> bool:
    """A new patient who is held out retrains nothing, which is not the cost to report."""
    return "Arms: 9 computed" in output
