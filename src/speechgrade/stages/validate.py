"""Checks a study's manifest, and lists its visits, their recordings, and what was left out."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import get_args

import pandas as pd

from speechgrade.core.cache import Cache
from speechgrade.core.contrastive.settings import ContrastiveStudy, read_study
from speechgrade.core.errors import DataError, Flaw, ManifestError, count
from speechgrade.core.files import Record, atomic, digest, write_record
from speechgrade.core.flow import cohort_flow, shown_reasons
from speechgrade.core.manifest import column, respell
from speechgrade.core.progress import say
from speechgrade.core.sheets import write_csv
from speechgrade.core.study import BaseStudy
from speechgrade.core.visits import Visit, patient_names
from speechgrade.core.withdrawn import study_manifest
from speechgrade.core.workspace import StudyPaths
from speechgrade.stages.validation import Validation, check

# What a contrastive study needs to know of each recording.
SPOKEN = ("speaker", "corpus", "language", "transcript", "alignment")


def run(study: StudyPaths) -> None:
    settings, manifest = read_study(study.settings), study_manifest(study)
    contrastive = isinstance(settings, ContrastiveStudy)
    with Cache(study.workspace.cache) as cache:
        found = check(manifest, cache, settings.labels, settings, study.data_docs, unlabelled=contrastive)
    if found.faults:
        raise ManifestError(
            found.manifest.source, found.faults, f"Data Docs: reports/{study.name}/data_docs/index.html"
        )
    patients = {visit.patient for visit in found.visits}
    lost = len(patients - {visit.patient for visit in found.complete})
    if lost > settings.cohort.max_set_aside * len(patients):
        raise DataError(
            "\n".join(
                [
                    f"{lost} of {len(patients)} patients have no complete visit, which is more than "
                    f"`cohort.max_set_aside` ({settings.cohort.max_set_aside:.0%}) allows:",
                    *(f"  {note}" for note in found.remarks()),
                    f"Add the recordings, or take tasks out of `tasks` in pipelines/{study.name}.yaml.",
                ]
            )
        )
    for note in found.remarks():
        say(note)
    _write_recordings(study.recordings, found, SPOKEN if contrastive else ())
    # Under cross-validation every development patient is in some validation fold, where a pseudo-label may never be.
    pseudo = set() if contrastive else set(found.table.index[found.table["label_source"] == "pseudo"])
    tasks, aetiologies = found.table["task"].to_dict(), manifest.column("aetiology").to_dict()
    visits, used, flawed = [], dict[str, Visit](), dict[int, list[str]]()
    for warning in found.warnings:
        flawed.setdefault(warning.rows[0], []).append(warning.message)
    for visit in sorted(found.visits, key=lambda visit: visit.patient):
        if not visit.missing and pseudo.isdisjoint(visit.rows):
            used.setdefault(visit.patient, visit)
        visits.append(
            {
                "patient": visit.patient,
                "visit": visit.name,
                "label": found.cell(visit, "label"),
                "split": found.cell(visit, "split"),
                "warnings": [text for row in visit.rows for text in flawed.get(row, [])],
                "aetiology": aetiologies[visit.first_row],
                "missing": visit.missing,
                "used": (first := used.get(visit.patient) is visit),
                "details": found.details(visit) if first else None,
                "audio": sorted([tasks[row], found.audio.recordings[row].audio] for row in visit.rows),
            }
        )
    flow = _flow(found, settings, used.values(), pseudo)
    write_record(study.visits, {"visits": visits, "flow": flow, "quality": _write_quality(study, found, settings)})
    say(f"Valid: {count(len(found.table), 'recording')} of {count(len(patients), 'patient')}.")


def _flow(found: Validation, settings: BaseStudy, used: Iterable[Visit], pseudo: set[int]) -> list[Record]:
    table, excluded = found.table, found.manifest.excluded
    reasons = "Excluded: " + shown_reasons(column(excluded, "exclude"), {*table["speaker"], *excluded["speaker"]})
    flawed = {flaw: [each.rows[0] for each in found.warnings if each.check == flaw] for flaw in settings.cohort.exclude}
    steps = {
        "Not one of the study's tasks": list(table.index[~table["task"].isin(found.tasks)]) if found.tasks else [],
        **{f"Excluded for {flaw}": rows for flaw, rows in flawed.items()},
        "In an incomplete visit": [row for visit in found.set_aside for row in visit.rows],
        "Pseudo-labelled": list(pseudo),
        "": [row for visit in used for row in visit.rows],
    }
    fate = pd.Series("In a later visit", index=table.index, dtype=object)
    for step, rows in reversed(steps.items()):
        fate[rows] = step
    gone = {"patient": patient_names(excluded), "label": respell(column(excluded, "label"), settings.labels)}
    fates = pd.concat([pd.DataFrame(gone | {"step": reasons}), table[["patient", "label"]].assign(step=fate)])
    fates["label"] = fates["label"].where(fates["label"].isin(settings.labels), "")
    return cohort_flow(fates, [*sorted(set(reasons)), *filter(None, steps), "In a later visit"])


def _write_quality(study: StudyPaths, found: Validation, settings: BaseStudy) -> list[Record]:
    """A row for each warning. Returns how many recordings of each label have each flaw."""
    rows = [
        {"row": each.rows[0], "speaker": own["patient"], "label": own["label"], "flaw": each.check}
        | {"excluded": each.check in settings.cohort.exclude, "message": each.message}
        for each in found.warnings
        for own in [found.table.loc[each.rows[0]]]
    ]
    write_csv(study.quality, ["row", "speaker", "label", "flaw", "excluded", "message"], rows)
    counts = Counter((row["flaw"], row["label"]) for row in rows)
    return [
        {
            "flaw": flaw,
            "excluded": flaw in settings.cohort.exclude,
            "recordings": [counts[flaw, x] for x in settings.labels],
        }
        for flaw in get_args(Flaw)
    ]


def _write_recordings(path: Path, found: Validation, extra: Sequence[str]) -> None:
    """Without labels or row numbers, so that relabelling or sorting the manifest changes nothing here."""
    rows, cells = [], {name: found.manifest.column(name) for name in extra}
    for visit in found.complete:
        takes: Counter[str] = Counter()
        for row in sorted(visit.rows, key=lambda row: found.audio.recordings[row].audio):
            recording, task = found.audio.recordings[row], str(found.table.at[row, "task"])
            takes[task] += 1
            rows.append(
                {
                    "recording": digest([visit.patient, visit.name, task, takes[task]])[:32],
                    "patient": visit.patient,
                    "visit": visit.name,
                    "task": task,
                    "event_timestamp": found.table.at[row, "time"],
                    "audio": recording.audio,
                    "path": found.table.at[row, "path"],
                    "file_hash": recording.file_hash,
                    **asdict(recording.segment),
                    **{name: values[row] for name, values in cells.items()},
                }
            )
    if not rows:
        raise DataError("No visit has all of the study's tasks.")
    table = pd.DataFrame(rows).astype({"end": "Float64", "channel": "Int64"})
    with atomic(path) as draft:
        table.sort_values(["patient", "visit", "task", "audio"]).to_parquet(draft, index=False)
