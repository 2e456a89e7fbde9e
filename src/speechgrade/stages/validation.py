"""Checks any manifest and its audio, in or out of a study."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits

from speechgrade.core import details
from speechgrade.core.audio import SAMPLE_RATE
from speechgrade.core.cache import Cache
from speechgrade.core.checks import manifest_checks
from speechgrade.core.errors import Fault, count, name_rows, name_some
from speechgrade.core.facts import fact_table
from speechgrade.core.files import Record
from speechgrade.core.manifest import Manifest
from speechgrade.core.quality import quality_warnings
from speechgrade.core.recordings import Inspection, inspect
from speechgrade.core.sheets import map_distinct
from speechgrade.core.study import BaseStudy
from speechgrade.core.text import as_number, plain_number
from speechgrade.core.visits import Visit, common_tasks, group_visits, identify, unused_task_notes
from speechgrade.platform.expectations import run_checks

KEPT = ("patient", "speaker", "corpus", "visit", "task", "time", "path", "label", "label_source", "split", "sound")
MOST_REMARKS = 20


@dataclass(frozen=True)
class Validation:
    manifest: Manifest
    table: pd.DataFrame
    """Each row's patient, visit, task, label and so on, with empty strings for empty cells."""
    audio: Inspection
    tasks: list[str]
    faults: list[Fault]
    warnings: list[Fault]
    """Of quality."""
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
        rows, probes = self.manifest.table.loc[visit.rows], [self.audio.probes[row] for row in visit.rows]
        others = [str(name) for name in rows if name not in details.OWN_COLUMNS]
        cells = {name: details.agreed(rows[name].tolist(), self.manifest.decimal) for name in others}
        seconds = [probe.samples / SAMPLE_RATE for probe in probes]
        facts = details.recording_facts([probe.rate for probe in probes], seconds, [probe.noise for probe in probes])
        return {"columns": {name: cell for name, cell in sorted(cells.items()) if cell}, **facts}

    def notes(self) -> list[str]:
        """What is not a fault, but is not used as written either."""
        notes = [*self.manifest.notes, *(f"Set aside: {visit.gap}" for visit in self.set_aside)]
        ages = [age for age in self.manifest.column("age").unique() if age]
        if odd := [age for age in ages if as_number(plain_number(age, self.manifest.decimal)) is None]:
            notes.append(f"These ages are not numbers of years, and count as not known: {name_some(odd)}.")
        heard = self.table[self.table["sound"] != ""]
        repeated = heard[heard.duplicated(["patient", "sound"], keep=False)]
        return [
            *notes,
            *unused_task_notes(self.table, self.tasks),
            *(
                f"Speaker {patient} has identical audio in {name_rows(rows.index)}."
                for (patient, _), rows in repeated.groupby(["patient", "sound"])
            ),
        ]

    def remarks(self) -> list[str]:
        """The notes and warnings, for a terminal."""
        lines = []
        for kind, all_ in (("note", self.notes()), ("warning", [f"Quality, {warning}" for warning in self.warnings])):
            more = f"And {count(len(all_) - MOST_REMARKS, f'more {kind}')}, which `speechgrade validate --json` lists."
            lines += all_[:MOST_REMARKS] + [more] * (len(all_) > MOST_REMARKS)
        return lines


def check(
    manifest: Manifest,
    cache: Cache,
    labels: Sequence[str] = (),
    settings: BaseStudy | None = None,
    docs: Path | None = None,
    *,
    listen: bool = True,
    unlabelled: bool = False,
) -> Validation:
    """Without a study's `settings`, the tasks are those that most visits have. `unlabelled` allows empty labels."""
    tasks = settings.tasks if settings else common_tasks(identify(manifest))
    # Each recording has a thread of its own, which BLAS's would only get in the way of.
    with threadpool_limits(1):
        audio = inspect(manifest, cache, sketch=True) if listen else None
        table = fact_table(manifest, audio, cache, labels, tasks)
    checks = manifest_checks(manifest, table, labels, tasks, unlabelled=unlabelled)
    faults = run_checks(table, checks, docs, synthetic=bool(settings and settings.synthetic))
    table = pd.DataFrame(
        {name: table[name] if name == "time" else map_distinct(table[name], str, "") for name in KEPT if name in table}
    )
    audio = audio or Inspection({}, {}, {})
    warnings = quality_warnings(table, {row: probe for row, probe in audio.probes.items() if not probe.silent})
    unusable = {one.rows[0] for one in warnings if settings and one.check in settings.cohort.exclude}
    return Validation(manifest, table, audio, tasks, faults, warnings, group_visits(table, tasks, unusable))
