"""Checks a manifest, and lists the study's complete visits and their recordings."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from speechgrade.core import details
from speechgrade.core.audio import SAMPLE_RATE
from speechgrade.core.cache import Cache, Probe
from speechgrade.core.checks import fact_table, manifest_checks
from speechgrade.core.errors import DataError, Fault, ManifestError, count, name_rows
from speechgrade.core.files import Record, atomic, digest, write_record
from speechgrade.core.manifest import Manifest, read_manifest
from speechgrade.core.progress import say
from speechgrade.core.recordings import Recording, inspect
from speechgrade.core.splits import SIDES
from speechgrade.core.study import Study
from speechgrade.core.visits import Visit, common_tasks, group_visits, identify, unused_task_notes
from speechgrade.core.workspace import StudyPaths
from speechgrade.platform.expectations import run_checks


@dataclass(frozen=True)
class Validation:
    manifest: Manifest
    table: pd.DataFrame
    """As `checks.fact_table` gives it, with empty strings for empty cells."""
    recordings: dict[int, Recording]
    probes: dict[int, Probe]
    tasks: list[str]
    faults: list[Fault]
    visits: list[Visit]

    @property
    def complete(self) -> list[Visit]:
        return [visit for visit in self.visits if not visit.missing]

    @property
    def set_aside(self) -> list[Visit]:
        return [visit for visit in self.visits if visit.missing]

    def cell(self, visit: Visit, column: str) -> str:
        """What a visit's rows agree on, such as its label."""
        return str(self.table.at[visit.first_row, column]) if column in self.table else ""

    def details(self, visit: Visit) -> Record:
        """A complete visit's other columns, and how it was recorded."""
        rows, probes = self.manifest.table.loc[visit.rows], [self.probes[row] for row in visit.rows]
        others = [str(name) for name in rows if name not in details.OWN_COLUMNS]
        cells = {name: details.agreed(rows[name].tolist(), self.manifest.decimal) for name in others}
        seconds = [probe.samples / SAMPLE_RATE for probe in probes]
        facts = details.recording_facts([probe.rate for probe in probes], seconds, [probe.noise for probe in probes])
        return {"columns": {name: cell for name, cell in sorted(cells.items()) if cell}, **facts}

    def notes(self) -> list[str]:
        """What is not a fault, but is not used as written either."""
        notes = [f"Set aside: {visit.gap}" for visit in self.set_aside] + unused_task_notes(self.table, self.tasks)
        repeated = self.table[(self.table["sound"] != "") & self.table.duplicated(["patient", "sound"], keep=False)]
        return notes + [
            f"Speaker {patient} has identical audio in {name_rows(rows.index)}."
            for (patient, _), rows in repeated.groupby(["patient", "sound"])
        ]


def check(
    source: Path,
    cache: Cache,
    labels: Sequence[str] = (),
    tasks: Sequence[str] | None = None,
    docs: Path | None = None,
    *,
    synthetic: bool = False,
) -> Validation:
    """Without `tasks`, they are those that most visits have."""
    manifest = read_manifest(source)
    tasks = common_tasks(identify(manifest)) if tasks is None else list(tasks)
    audio = inspect(manifest, cache)
    table = fact_table(manifest, audio, labels, tasks)
    faults = run_checks(table, manifest_checks(manifest, table, labels, tasks), docs, synthetic=synthetic)
    table = table.astype({name: object for name in table if name != "time"}).mask(table.isna(), "")
    return Validation(manifest, table, audio.recordings, audio.probes, tasks, faults, group_visits(table, tasks))


def run(study: StudyPaths) -> None:
    settings = Study.read(study.settings)
    with Cache(study.workspace.cache) as cache:
        found = check(
            study.manifest(), cache, settings.labels, settings.tasks, study.data_docs, synthetic=settings.synthetic
        )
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
                    *(f"  {note}" for note in found.notes()),
                    f"Add the recordings, or take tasks out of `tasks` in pipelines/{study.name}.yaml.",
                ]
            )
        )
    for note in found.notes():
        say(note)
    _write_recordings(study.recordings, found)
    visits = [
        {
            "patient": visit.patient,
            "visit": visit.name,
            "label": found.cell(visit, "label"),
            "side": SIDES.get(found.cell(visit, "split")),
            "missing": visit.missing,
            "details": None if visit.missing else found.details(visit),
            "audio": sorted([found.table.at[row, "task"], found.recordings[row].audio] for row in visit.rows),
        }
        for visit in sorted(found.visits, key=lambda visit: visit.patient)
    ]
    write_record(study.visits, {"visits": visits})
    say(f"Valid: {count(len(found.table), 'recording')} of {count(len(patients), 'patient')}.")


def _write_recordings(path: Path, found: Validation) -> None:
    """Without labels or row numbers, so that relabelling or sorting the manifest changes nothing here."""
    rows = []
    for visit in found.complete:
        takes: Counter[str] = Counter()
        for row in sorted(visit.rows, key=lambda row: found.recordings[row].audio):
            recording, task = found.recordings[row], str(found.table.at[row, "task"])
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
                }
            )
    if not rows:
        raise DataError("No visit has all of the study's tasks.")
    table = pd.DataFrame(rows).astype({"end": "Float64", "channel": "Int64"})
    with atomic(path) as draft:
        table.sort_values(["patient", "visit", "task", "audio"]).to_parquet(draft, index=False)
