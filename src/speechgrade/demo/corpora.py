"""The dysarthria demo's cohort: two corpora, each in its own language, with every aetiology and some controls."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from praatio import textgrid

from speechgrade.core.audio import SAMPLE_RATE
from speechgrade.core.corpora.severity import HEALTHY
from speechgrade.core.files import Record
from speechgrade.core.progress import progress
from speechgrade.core.sheets import write_csv
from speechgrade.demo.cohort import VARIANTS, write_take
from speechgrade.demo.dysarthria import FAULTS, PACE, disorder
from speechgrade.demo.voices import Phone, Speaker, Voice

# Each has five tokens or more on both sides of the consonant contrasts.
LANGUAGES = {
    "en": ("English (America)", ("fresh milk", "seven ducks", "pink shoes", "good man", "five lemons", "cats nap")),
    "es": ("Spanish (Spain)", ("mesa fina", "poco sol", "tu camisa", "dos flanes", "mil sopas", "gato feo")),
}
SEVERITIES = {"mild": 0.3, "moderate": 0.6, "severe": 0.9}
SEVERITY_SPREAD = 0.04
# In each language: patients of each aetiology and severity, and controls.
PATIENTS = {"train": 2, "unlabelled": 1, "validation": 1, "test": 2}
CONTROLS = {"train": 6, "validation": 2, "test": 3}

Person = tuple[str, str, str, str]
"""Language, aetiology, label and role."""


def write_cohort(folder: Path, seed: int = 0, people: Sequence[Person] = ()) -> None:
    """`manifest.csv` for the study, and `new_patients.csv`, with one more English speaker of each aetiology."""
    rng, manifests = np.random.default_rng(seed), dict[str, list[Record]]()
    people = people or list(_people())
    for number, (language, aetiology, label, role) in enumerate(
        progress(people, "Synthesising", len(people), "voices")
    ):
        name = f"SYNTH{number + 1:03}"
        about = {"speaker": name, "corpus": f"synthetic-{language}", "language": language, "aetiology": aetiology}
        about |= {"label": "", "split": "train"} if role == "unlabelled" else {"label": label, "split": role}
        rows = [own | about for own in _record(folder, name, language, aetiology, label, rng)]
        manifests.setdefault("manifest.csv" if role else "new_patients.csv", []).extend(rows)
    for manifest, rows in manifests.items():
        write_csv(folder / manifest, [name for name in rows[0] if rows[0][name]], rows)


def _people() -> Iterator[Person]:
    for language in LANGUAGES:
        groups = [(HEALTHY, "control", CONTROLS), *((a, label, PATIENTS) for a in FAULTS for label in SEVERITIES)]
        for aetiology, label, roles in groups:
            yield from ((language, aetiology, label, role) for role, speakers in roles.items() for _ in range(speakers))
    yield from (("en", aetiology, label, "") for aetiology, label in zip(FAULTS, SEVERITIES, strict=True))


def _record(
    folder: Path, name: str, language: str, aetiology: str, label: str, rng: np.random.Generator
) -> list[Record]:
    """One speaker's visit. Voice, loudness and room noise have nothing to do with the grade."""
    sex, (spoken, phrases) = str(rng.choice(list(VARIANTS))), LANGUAGES[language]
    severity = float(np.clip(rng.normal(SEVERITIES[label], SEVERITY_SPREAD), 0, 1)) if label in SEVERITIES else 0
    pace = rng.uniform(190, 240) * (1 + severity * PACE.get(aetiology, 0))
    speaker = Speaker(spoken, Voice(str(rng.choice(VARIANTS[sex])), rng.uniform(0.85, 1.25), pace))
    peak, noise, rows = rng.uniform(0.3, 0.8), 10 ** (-rng.uniform(35, 45) / 20), []
    for number, phrase in enumerate(phrases, start=1):
        speech, phones = speaker.say(phrase, rng)
        if aetiology != HEALTHY:
            speech = disorder(speech, phones, aetiology, severity, rng)
        stem = f"audio/{name}/{number}"
        write_take(folder / f"{stem}.wav", speech, peak, noise, rng)
        _write_textgrid(folder / f"{stem}.TextGrid", phones, len(speech))
        rows.append({"path": f"{stem}.wav", "alignment": f"{stem}.TextGrid", "transcript": phrase, "sex": sex})
    return rows


def _write_textgrid(path: Path, phones: list[Phone], samples: int) -> None:
    spans = [(phone.samples.start, min(phone.samples.stop, samples), phone.ipa) for phone in phones]
    entries = [(start / SAMPLE_RATE, end / SAMPLE_RATE, ipa) for start, end, ipa in spans if start < end]
    grid = textgrid.Textgrid()
    grid.addTier(textgrid.IntervalTier("phones", entries, 0, samples / SAMPLE_RATE))
    grid.save(str(path), "long_textgrid", includeBlankSpaces=True)
