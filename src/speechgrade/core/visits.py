"""Who was recorded when, and how one visit's recordings become one example."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from speechgrade.core.dates import parse_times
from speechgrade.core.errors import did_you_mean, name_rows
from speechgrade.core.files import digest
from speechgrade.core.manifest import Manifest, column, respell
from speechgrade.core.sheets import map_distinct
from speechgrade.core.text import loose

Aggregation = Literal["concatenate", "mean"]
Blocks = NDArray[np.float32]
"""(visits, layers, tasks, size). A study with no tasks has one block."""

# Feast needs a time for every row. A fixed one keeps tables the same from run to run.
UNDATED = datetime(1970, 1, 2, tzinfo=UTC)
ANY_RECORDING = "any usable recording"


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
        noun = "" if self.missing == [ANY_RECORDING] else "task " if len(self.missing) == 1 else "tasks "
        text = f"{self} lacks {noun}{', '.join(self.missing)}."
        return text + "".join(f" '{task}' is not a task.{did_you_mean(task, self.missing)}" for task in self.unknown)


def patient_names(table: pd.DataFrame) -> pd.Series[str]:
    """One code in two corpora is two people, unless `same_as` names them as one."""
    corpus, speaker, person = (column(table, name) for name in ("corpus", "speaker", "same_as"))
    own = speaker.where(corpus == "", corpus + "/" + speaker) if corpus.any() else speaker
    if not person.any():
        return own
    # Declared on one of a speaker's rows, it holds for them all.
    return person.where(person != "").groupby(own).transform("first").fillna(own)


def identify(manifest: Manifest, tasks: Sequence[str] = ()) -> pd.DataFrame:
    """Each row's patient, speaker, visit, task and time. `problem` says what could not be read."""
    stamps, corpus = manifest.column("recorded_at"), manifest.column("corpus")
    parsed = parse_times(stamps.unique(), manifest.dates)
    times = {text: time for text, time in parsed.items() if isinstance(time, datetime)}
    patient, task = patient_names(manifest.table), manifest.column("task")
    # Recordings from different days are never joined, even where the manifest does not name its visits.
    days = map_distinct(stamps, lambda text: times[text].date().isoformat() if text in times else "")
    visit = manifest.table.get("visit", days)
    if "same_as" in manifest.table:
        # Nor are those from different corpora.
        visit = visit.mask(corpus.groupby(patient).transform("nunique") > 1, (corpus + " " + visit).str.strip())
    return pd.DataFrame(
        {
            "patient": patient,
            "speaker": manifest.column("speaker"),
            "visit": visit,
            "task": respell(task, tasks),
            "time": pd.to_datetime(map_distinct(stamps, lambda text: times.get(text, UNDATED)), utc=True),
            "problem": map_distinct(stamps, lambda text: "" if text in times else parsed.get(text, "")),
        }
    )


def filled_columns(manifest: Manifest, *, tasks: bool) -> list[str]:
    """The columns in which an empty cell would leave a row's patient, visit or task in doubt."""
    optional = ["corpus", "visit" if "visit" in manifest.table else "recorded_at", *(["task"] if tasks else [])]
    return ["path", "speaker", *(name for name in optional if (manifest.column(name) != "").any())]


def group_visits(rows: pd.DataFrame, tasks: Sequence[str], unusable: Collection[int] = ()) -> list[Visit]:
    """Patients in the manifest's order, and each one's visits from first to last. No tasks means that any will do."""
    groups, wanted = rows.groupby(["patient", "visit"], sort=False), set(tasks)
    usable, numbers, all_tasks = ~rows.index.isin(unusable), rows.index.to_numpy(), rows["task"].to_numpy()
    kept = usable & rows["task"].isin(tasks).to_numpy() if tasks else usable
    speakers, by_patient = rows["speaker"].to_numpy(), dict[str, list[Visit]]()
    places_of, latest = groups.indices, groups["time"].max()
    for (patient, name), time in zip(latest.index, latest, strict=True):
        places = np.asarray(places_of[patient, name])
        # Apart, since mypy takes a minute over indexing that is nested deeper.
        usable_places, kept_places = places[usable[places]], places[kept[places]]
        found, own = set(all_tasks[usable_places]), numbers[kept_places].tolist()
        by_patient.setdefault(patient, []).append(
            Visit(
                patient=patient,
                speaker=speakers[places[0]],
                name=name,
                time=time.to_pydatetime(),
                first_row=int(numbers[places[0]]),
                rows=own,
                missing=[task for task in tasks if task not in found] or ([] if own else [ANY_RECORDING]),
                unknown=sorted(found - wanted) if tasks else [],
            )
        )
    return [visit for visits in by_patient.values() for visit in _in_order(visits)]


def common_tasks(rows: pd.DataFrame) -> list[str]:
    """The tasks that at least half of the visits have. One mistyped task must not make every other visit incomplete."""
    rows = rows[["patient", "visit", "task"]].drop_duplicates()
    # `Baba` and `baba` are one task, spelled the commoner way, unless some visit has both.
    folded = rows.assign(task=map_distinct(rows["task"], loose))
    apart = set(folded["task"][folded.duplicated()])
    spelling = {loose(task): task for task, _ in Counter(rows["task"]).most_common()[::-1]}
    rows = rows.assign(
        task=map_distinct(rows["task"], lambda task: task if loose(task) in apart else spelling[loose(task)])
    )
    visits, counts = len(rows.drop_duplicates(["patient", "visit"])), Counter(rows["task"])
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


def _in_order(visits: list[Visit]) -> list[Visit]:
    """By time if all have one; then by number, for names such as V2 and V10; then as the manifest has them."""
    alike = len({re.sub(r"\d+", "#", visit.name) for visit in visits}) == 1
    if alike and re.fullmatch(r"\D*(\d+|\d{4}-\d\d-\d\d)\D*", visits[0].name):
        visits = sorted(visits, key=lambda visit: int(re.sub(r"\D", "", visit.name)))
    return sorted(visits, key=lambda visit: visit.time) if all(visit.time != UNDATED for visit in visits) else visits
