"""Locks the final model."""

import shutil

from speechgrade.core.files import Record, atomic, short, write_record
from speechgrade.core.lock import LOCK, compute_lock
from speechgrade.core.workspace import StudyPaths


def run(study: StudyPaths) -> None:
    with atomic(study.model) as draft:
        shutil.copytree(study.development / "model", draft)
        write_record(draft / LOCK, record := compute_lock(draft))
    keep(study, record)


def keep(study: StudyPaths, record: Record) -> None:
    """Copy a lock to `registry/`, where git keeps it."""
    write_record(study.locks / f"{short(record['lock'])}.json", record)
