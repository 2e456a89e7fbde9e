"""The demo's Mandarin cohort: its words, patients, recordings and manifests."""

import wave
from pathlib import Path

import numpy as np

from speechgrade.core.audio import SAMPLE_RATE
from speechgrade.core.files import Record
from speechgrade.core.metrics import Floats
from speechgrade.core.progress import progress
from speechgrade.core.sheets import write_csv
from speechgrade.demo.cleft import Faults
from speechgrade.demo.voices import MANDARIN, Speaker, Voice

# One word for each of the 21 initials, then the six simple finals. A task's name is its pinyin without the tones.
WORDS: tuple[str, ...] = (
    "ba4 ba5", "pi2 pa5", "ma1 ma5", "fei1 ji1", "di4 di5", "tu4 zi5", "nai3 nai5", "la3 ba5", "ge1 ge5", "ku4 zi5",
    "hua4 hua4", "ji1 qi4", "qi4 qiu2", "xi1 gua1", "zhu2 zi5", "che1 zi5", "shu1 shu5", "ri4 li4", "zu2 qiu2",
    "cao3 di4", "si1 ji1", "a1", "o1", "e2", "yi1", "wu1", "yu2",
)  # fmt: skip
BARE_FINALS = {"yi": "i", "wu": "u"}
# Patients, and their mean severity. The spread around it makes neighbouring grades overlap.
GRADES = {"normal": (18, 0.05), "reduced": (20, 0.42), "poor": (22, 0.85)}
SEVERITY_SPREAD = 0.1
VARIANTS = {"f": ("Female1", "Female2", "Female3", "Female4"), "m": ("Male1", "Male2", "Male3", "Male4")}
COLUMNS = ("path", "speaker", "task", "label", "age", "sex", "language", "note")


def task_name(word: str) -> str:
    name = "".join(filter(str.isalpha, word))
    return BARE_FINALS.get(name, name)


def write_cohort(folder: Path, seed: int = 0, size: int = 60) -> None:
    """`manifest.csv` for the study, and `new_patients.csv`, with one more patient of each grade."""
    rng = np.random.default_rng(seed)
    usual = [label for label, (patients, _) in GRADES.items() for _ in range(patients)]
    labels = rng.permutation([usual[place * len(usual) // size] for place in range(size)]).tolist()
    people = [("manifest.csv", f"SYNTH{number:03}", label, WORDS) for number, label in enumerate(labels, start=1)]
    # One more patient stops a word early, to show a visit being set aside.
    people.append(("manifest.csv", f"SYNTH{len(labels) + 1:03}", "poor", WORDS[:-1]))
    people += [("new_patients.csv", f"SYNTH-NEW-{label}", label, WORDS) for label in GRADES]
    manifests: dict[str, list[Record]] = {}
    for manifest, name, label, words in progress(people, "Synthesising", len(people), "patients"):
        manifests.setdefault(manifest, []).extend(_record(folder, name, label, words, rng))
    for manifest, rows in manifests.items():
        write_csv(folder / manifest, COLUMNS, rows)


def _record(folder: Path, name: str, label: str, words: tuple[str, ...], rng: np.random.Generator) -> list[Record]:
    """One patient's visit. Age, voice, loudness and room noise have nothing to do with the grade."""
    sex = str(rng.choice(list(VARIANTS)))
    speaker = Speaker(MANDARIN, Voice(str(rng.choice(VARIANTS[sex])), rng.uniform(0.85, 1.25), rng.uniform(150, 190)))
    faults = Faults.draw(rng.normal(GRADES[label][1], SEVERITY_SPREAD), rng)
    peak, noise = rng.uniform(0.3, 0.8), 10 ** (-rng.uniform(35, 45) / 20)
    age, rows = int(rng.spawn(1)[0].integers(4, 38)), []
    for word in words:
        path = f"audio/{name}/{task_name(word)}.wav"
        write_take(folder / path, faults.apply(*speaker.say(word, rng), rng), peak, noise, rng)
        rows.append(dict(zip(COLUMNS, (path, name, task_name(word), label, age, sex, "zh", "synthetic"), strict=True)))
    return rows


def write_take(path: Path, speech: Floats, peak: float, noise: float, rng: np.random.Generator) -> None:
    """As a microphone in a room would record it."""
    speech = speech + rng.normal(0, noise * speech.std(), len(speech))
    samples = speech * peak / np.abs(speech).max()
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((samples * 32767).round().astype("<i2").tobytes())
