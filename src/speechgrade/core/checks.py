"""What a manifest must satisfy, and how to say so when it does not. Great Expectations runs these checks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import pandas as pd

from speechgrade.core.errors import Fault, did_you_mean, name_rows
from speechgrade.core.manifest import NO_ROWS, Manifest, respell
from speechgrade.core.recordings import SILENT, Inspection, blank_fault
from speechgrade.core.splits import SIDES
from speechgrade.core.visits import filled_columns, identify

SAME_SPLIT = {"train": "development", "test": "held_out"}


@dataclass(frozen=True)
class Check:
    suite: Literal["schema", "labels", "audio", "leakage"]
    title: str
    rule: Literal["has_rows", "exists", "filled", "empty", "one_of", "unique"]
    column: str
    explain: Callable[[pd.DataFrame], list[Fault]]
    """Given the rows that fail."""
    allowed: Sequence[str] = field(default=())


def fact_table(manifest: Manifest, audio: Inspection, labels: Sequence[str], tasks: Sequence[str]) -> pd.DataFrame:
    """A row a recording: the manifest's own columns, and what was found out about it. An empty cell is null."""
    table = identify(manifest, tasks).rename(columns={"problem": "time_problem"})
    for name in ("path", "corpus", "recorded_at"):
        table[name] = manifest.column(name)
    if "label" in manifest.table:
        table["label"] = respell(manifest.table["label"], labels)
    table["split"] = manifest.column("split").str.casefold().replace(r"^held[ -]?out$", "held_out", regex=True)
    silent = {row: f"{table.at[row, 'path']!s} {SILENT}." for row, probe in audio.probes.items() if probe.silent}
    table["audio_problem"] = pd.Series(audio.problems | silent, dtype=object)
    table["sound"] = pd.Series({row: p.sound[:20] for row, p in audio.probes.items() if not p.silent}, dtype=object)
    table = table.mask(table == "")

    # Each column below holds a value only on the first row of each distinct pairing. So a value that repeats has two
    # different partners, such as a speaker with two splits.
    def pairing(value: "pd.Series[str]", partner: "pd.Series[str]") -> "pd.Series[str]":
        pairs = pd.DataFrame({"value": value, "partner": partner})
        return value.where(pairs.notna().all(axis=1) & ~pairs.duplicated())

    patient = table["patient"] = table["patient"].where(table["speaker"].notna())
    split = table["split"].where(table["split"].isin(SIDES)).map(lambda name: SAME_SPLIT.get(name, name))
    table["speaker_per_split"] = pairing(patient, split)
    table["speaker_per_spelling"] = pairing(patient.map(_loose, na_action="ignore"), patient)
    table["sound_per_speaker"] = pairing(table["sound"], patient)
    if "label" in table:
        visit = table["visit"].map(lambda name: "" if pd.isna(name) else f", visit {name},")
        table["patient_visit"] = patient.astype(object) + visit
        known = table["label"].where(table["label"].isin(labels)) if labels else table["label"]
        table["visit_per_label"] = pairing(table["patient_visit"], known)
    return table


def manifest_checks(
    manifest: Manifest, table: pd.DataFrame, labels: Sequence[str], tasks: Sequence[str]
) -> list[Check]:
    """Without `labels` any label will do, and none is needed."""
    checks = [Check("schema", "The manifest has rows", "has_rows", "path", lambda _: [NO_ROWS])]
    if table.empty:
        return checks
    if tasks and "task" not in manifest.table:
        checks.append(_missing_column("task", "The study lists tasks."))
    filled = filled_columns(manifest, tasks=True) + (["split"] if table["split"].notna().any() else [])
    checks += [_filled("schema", name) for name in filled]
    checks += [
        _one_of("schema", "split", list(SIDES)),
        _no_problem("schema", "Dates have one reading", "time_problem"),
        _no_problem("audio", "Every file decodes, is long enough and is not silent", "audio_problem"),
    ]
    if "label" in table:
        checks.append(_filled("labels", "label"))
        checks += [_one_of("labels", "label", labels)] if labels else []
        checks.append(Check("labels", "A visit has one label", "unique", "visit_per_label", _two_labels(table)))
    elif labels:
        checks.append(_missing_column("label", "Training needs one."))
    return [
        *checks,
        Check("leakage", "No speaker is on both sides", "unique", "speaker_per_split", _two_sides(table)),
        Check("leakage", "No two ids differ only by case or spaces", "unique", "speaker_per_spelling", _two_spellings),
        Check("leakage", "No audio is under two speakers", "unique", "sound_per_speaker", _two_speakers),
    ]


def _loose(name: str) -> str:
    return "".join(name.casefold().split())


def _missing_column(name: str, why: str) -> Check:
    fault = Fault((), "columns", f"there is no column named {name}. {why}")
    # The fact table always has a task column, so the check reads a name that it never has.
    return Check("schema", f"There is a {name} column", "exists", f"{name} column", lambda _: [fault])


def _filled(suite: Literal["schema", "labels"], name: str) -> Check:
    return Check(
        suite, f"No {name} is empty", "filled", name, lambda bad: [blank_fault(row, name) for row in bad.index]
    )


def _one_of(suite: Literal["schema", "labels"], name: str, allowed: Sequence[str]) -> Check:
    def explain(bad: pd.DataFrame) -> list[Fault]:
        return [
            Fault(
                tuple(rows.index),
                name,
                f"{name} is '{value}', and must be one of {', '.join(allowed)}.{did_you_mean(str(value), allowed)}",
            )
            for value, rows in bad.groupby(name)
        ]

    return Check(suite, f"Every {name} is known", "one_of", name, explain, allowed)


def _no_problem(suite: Literal["schema", "audio"], title: str, column: str) -> Check:
    def explain(bad: pd.DataFrame) -> list[Fault]:
        return [
            Fault(tuple(rows.index), column.removesuffix("_problem"), str(text)) for text, rows in bad.groupby(column)
        ]

    return Check(suite, title, "empty", column, explain)


def _places(rows: pd.DataFrame, column: str) -> str:
    return " and ".join(f"{value} ({name_rows(group.index)})" for value, group in rows.groupby(column, sort=False))


def _two_labels(table: pd.DataFrame) -> Callable[[pd.DataFrame], list[Fault]]:
    def explain(bad: pd.DataFrame) -> list[Fault]:
        advice = "A visit has one label. Name different visits in a visit column."
        return [
            Fault(tuple(rows.index), "label", f"speaker {visit} is labelled {_places(rows, 'label')}. {advice}")
            for visit, rows in table[table["patient_visit"].isin(bad["patient_visit"])].groupby("patient_visit")
        ]

    return explain


def _two_sides(table: pd.DataFrame) -> Callable[[pd.DataFrame], list[Fault]]:
    def explain(bad: pd.DataFrame) -> list[Fault]:
        advice = "Keep all of a speaker's recordings in one split."
        return [
            Fault(tuple(rows.index), "leak", f"speaker {patient} is on both sides: {_places(rows, 'split')}. {advice}")
            for patient, rows in table[table["patient"].isin(bad["patient"])].groupby("patient")
        ]

    return explain


def _two_spellings(bad: pd.DataFrame) -> list[Fault]:
    advice = "Spell one person's id one way, or give two people ids that differ more."
    return [
        Fault(tuple(rows.index), "leak", f"speakers {_places(rows, 'patient')} differ only by case or spaces. {advice}")
        for _, rows in bad.groupby("speaker_per_spelling")
    ]


def _two_speakers(bad: pd.DataFrame) -> list[Fault]:
    return [
        Fault(
            tuple(rows.index),
            "leak",
            f"identical audio is under speakers {_places(rows, 'patient')}: {', '.join(rows['path'].unique())}. "
            "Remove the rows that are not that speaker's own.",
        )
        for _, rows in bad.groupby("sound")
    ]
