"""Who was recorded when, and how one visit's recordings become one example."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from speechgrade.core.errors import did_you_mean, name_rows
from speechgrade.core.files import digest
from speechgrade.core.manifest import Manifest, respell

Aggregation = Literal["concatenate", "mean"]
Blocks = NDArray[np.float32]
"""(visits, layers, tasks, size). A study with no tasks has one block."""

# Feast needs a time for every row. A fixed one keeps tables the same from run to run.
UNDATED = datetime(1970, 1, 2, tzinfo=UTC)


@dataclass(frozen=True)
class Visit:
    patient: str
    """The speaker, after the corpus if there is one: one code in two corpora is two people."""
    speaker: str
    name: str
    time: datetime
    first_row: int
    rows: list[int]
    """Its recordings of the study's tasks."""
    missing: list[str]
    unknown: list[str]

    def __str__(self) -> str:
        return f"speaker {self.patient}" + (f", visit {self.name}," if self.name else "")

    @property
    def gap(self) -> str:
        """What an incomplete visit lacks, in words."""
        text = f"{self} lacks {'task' if len(self.missing) == 1 else 'tasks'} {', '.join(self.missing)}."
        return text + "".join(f" '{task}' is not a task.{did_you_mean(task, self.missing)}" for task in self.unknown)


def identify(manifest: Manifest, tasks: Sequence[str] = ()) -> pd.DataFrame:
    """Each row's patient, speaker, visit, task and time. `problem` says what could not be read."""
    corpus, speaker, stamps = (manifest.column(name) for name in ("corpus", "speaker", "recorded_at"))
    times = {text: _parse_time(text) for text in stamps.unique()}
    problems = {
        text: f"recorded_at is '{text}'. Write it as year-month-day, such as 2026-03-01, which has only one reading."
        for text, time in times.items()
        if text and time is None
    }
    # Recordings from different days are never joined, even where the manifest does not name its visits.
    days = {text: time.date().isoformat() if time else "" for text, time in times.items()}
    return pd.DataFrame(
        {
            "patient": speaker.where(corpus == "", corpus + "/" + speaker),
            "speaker": speaker,
            "visit": manifest.table["visit"] if "visit" in manifest.table else stamps.map(days),
            "task": respell(manifest.column("task"), tasks),
            "time": pd.to_datetime(stamps.map({text: time or UNDATED for text, time in times.items()}), utc=True),
            "problem": stamps.map(lambda text: problems.get(text, "")),
        }
    )


def filled_columns(manifest: Manifest, *, tasks: bool) -> list[str]:
    """The columns in which an empty cell would leave a row's patient, visit or task in doubt."""
    optional = ["corpus", "visit" if "visit" in manifest.table else "recorded_at", *(["task"] if tasks else [])]
    return ["path", "speaker", *(name for name in optional if (manifest.column(name) != "").any())]


def group_visits(rows: pd.DataFrame, tasks: Sequence[str]) -> list[Visit]:
    """Patients in the manifest's order, and each one's visits from first to last. No tasks means that any will do."""
    by_patient: dict[str, list[Visit]] = {}
    for (patient, name), group in rows.groupby(["patient", "visit"], sort=False):
        found = set(group["task"])
        kept = group[group["task"].isin(tasks)] if tasks else group
        by_patient.setdefault(str(patient), []).append(
            Visit(
                patient=str(patient),
                speaker=group["speaker"].iloc[0],
                name=str(name),
                time=group["time"].max().to_pydatetime(),
                first_row=int(group.index[0]),
                rows=kept.index.tolist(),
                missing=[task for task in tasks if task not in found],
                unknown=sorted(found - set(tasks)) if tasks else [],
            )
        )
    return [visit for visits in by_patient.values() for visit in _in_order(visits)]


def common_tasks(rows: pd.DataFrame) -> list[str]:
    """The tasks that at least half of the visits have. One mistyped task must not make every other visit incomplete."""
    visits = len(rows.drop_duplicates(["patient", "visit"]))
    counts = Counter(rows.drop_duplicates(["patient", "visit", "task"])["task"])
    return [task for task, times in counts.items() if task and 2 * times >= visits]


def unused_task_notes(rows: pd.DataFrame, tasks: Sequence[str]) -> list[str]:
    unused = rows[~rows["task"].isin(tasks)] if tasks else rows[:0]
    return [
        f"Task '{task}' ({name_rows(group.index)}) is not one of the study's, and is not used."
        for task, group in unused.groupby("task", sort=False)
    ]


def by_task(embeddings: NDArray[np.float32], their_tasks: Iterable[str], tasks: Sequence[str]) -> NDArray[np.float32]:
    """A complete visit's (recordings, layers, size) as (layers, tasks, size). Repeated takes are averaged."""
    labels = np.array(list(their_tasks))
    groups = [embeddings[labels == task] for task in tasks] or [embeddings]
    return np.stack([group.mean(0, dtype=np.float64) for group in groups], axis=1).astype(np.float32)


def aggregate(
    blocks: Blocks, how: Aggregation | Literal["shuffle"], patients: Sequence[str] = ()
) -> NDArray[np.float32]:
    """A vector a visit, with its layers side by side. `shuffle` gives each of the `patients` an order of tasks."""
    if how == "mean":
        blocks = blocks.mean(2, dtype=np.float64).astype(np.float32)
    elif how == "shuffle":
        orders = [np.random.default_rng(int(digest(name), 16)).permutation(blocks.shape[2]) for name in patients]
        blocks = np.stack([visit[:, order] for visit, order in zip(blocks, orders, strict=True)])
    return blocks.reshape(len(blocks), -1)


def _parse_time(text: str) -> datetime | None:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        return None
    return time.replace(tzinfo=time.tzinfo or UTC) if UNDATED.year < time.year < 2200 else None


def _in_order(visits: list[Visit]) -> list[Visit]:
    """By time if all have one; then by number, for names such as V2 and V10; then as the manifest has them."""
    alike = len({re.sub(r"\d+", "#", visit.name) for visit in visits}) == 1
    if alike and re.fullmatch(r"\D*(\d+|\d{4}-\d\d-\d\d)\D*", visits[0].name):
        visits = sorted(visits, key=lambda visit: int(re.sub(r"\D", "", visit.name)))
    return sorted(visits, key=lambda visit: visit.time) if all(visit.time != UNDATED for visit in visits) else visits
