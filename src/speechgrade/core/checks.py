"""What a manifest must satisfy, and how to say so when it does not. Great Expectations runs these checks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import pandas as pd

from speechgrade.core.errors import Fault, did_you_mean, name_rows, name_some
from speechgrade.core.manifest import NO_ROWS, Manifest, blank_fault
from speechgrade.core.splits import SIDES
from speechgrade.core.visits import filled_columns

LABEL_SOURCES = ("clinical", "mapped", "pseudo")
COPIED = "one utterance, trimmed, converted or changed in gain, is"
OVERLAPPING = "the same part of one file is"


@dataclass(frozen=True)
class Check:
    suite: Literal["schema", "labels", "audio", "leakage", "features"]
    title: str
    rule: Literal["has_rows", "exists", "filled", "empty", "one_of", "unique"]
    column: str
    explain: Callable[[pd.DataFrame], list[Fault]]
    """Given the rows that fail."""
    allowed: Sequence[str] = field(default=())


def manifest_checks(
    manifest: Manifest, table: pd.DataFrame, labels: Sequence[str], tasks: Sequence[str], *, unlabelled: bool = False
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
        _one_of("schema", "label_source", LABEL_SOURCES),
        Check("schema", "A speaker is one person", "unique", "speaker_per_person", _two_people),
        _no_problem("schema", "Dates have one reading", "time_problem"),
        _no_problem("audio", "Every file decodes, is long enough and is not silent", "audio_problem"),
    ]
    if "label" in table:
        checks += [] if unlabelled else [_filled("labels", "label")]
        checks += [_one_of("labels", "label", labels)] if labels else []
        checks.append(Check("labels", "A visit has one label", "unique", "visit_per_label", _two_labels(table)))
    elif labels:
        checks.append(_missing_column("label", "Training needs one."))
    return [
        *checks,
        Check("leakage", "No speaker is on both sides", "unique", "speaker_per_split", _two_sides(table)),
        Check("leakage", "No two ids differ only by case or spaces", "unique", "speaker_per_spelling", _two_spellings),
        Check(
            "leakage",
            "No audio is under two speakers",
            "unique",
            "sound_per_speaker",
            _shared("sound", "identical audio is"),
        ),
        Check("leakage", "No altered copy is under another speaker", "empty", "copy", _shared("copy", COPIED)),
        Check("leakage", "No two speakers' segments overlap", "empty", "overlap", _shared("overlap", OVERLAPPING)),
        Check("leakage", "Pseudo-labels only train", "empty", "unseen_pseudo_label", _pseudo_labels),
        Check("leakage", "A zero-shot corpus is in no other split", "unique", "corpus_per_role", _not_zero_shot),
    ]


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
    places = [f"{value} ({name_rows(group.index)})" for value, group in rows.groupby(column, sort=False)]
    return " and ".join(places) if len(places) == 2 else name_some(places)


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


def _shared(column: str, what: str) -> Callable[[pd.DataFrame], list[Fault]]:
    def explain(bad: pd.DataFrame) -> list[Fault]:
        return [
            Fault(
                tuple(rows.index),
                "leak",
                f"{what} under speakers {_places(rows, 'patient')}: {name_some(list(rows['path'].unique()))}. "
                "Correct or exclude the rows that are not that speaker's own.",
            )
            for _, rows in bad.groupby(column)
        ]

    return explain


def _two_people(bad: pd.DataFrame) -> list[Fault]:
    return [
        Fault(
            tuple(rows.index),
            "same_as",
            f"speaker {rows['speaker'].iloc[0]} is declared the same as {_places(rows, 'same_as')}.",
        )
        for _, rows in bad.groupby("patient")
    ]


def _pseudo_labels(bad: pd.DataFrame) -> list[Fault]:
    return [
        Fault(
            tuple(rows.index), "leak", f"speaker {patient} has a pseudo-label in {split}. Pseudo-labels may only train."
        )
        for (patient, split), rows in bad.groupby(["patient", "split"])
    ]


def _not_zero_shot(bad: pd.DataFrame) -> list[Fault]:
    advice = "A corpus is zero_shot only if all of it is."
    return [
        Fault(tuple(rows.index), "leak", f"corpus {corpus} is in {_places(rows, 'split')}. {advice}")
        for corpus, rows in bad.groupby("corpus_per_role")
    ]
