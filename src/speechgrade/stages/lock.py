"""Locks the final model, with the arms that it is to be compared with."""

import shutil
from pathlib import Path

from speechgrade.core.errors import IntegrityError
from speechgrade.core.files import Record, atomic, read_record, short, write_record
from speechgrade.core.lock import DESCRIPTION, LOCK, compute_lock
from speechgrade.core.workspace import StudyPaths


def seal(study: StudyPaths, folder: Path) -> Record:
    """Lock a saved model as it is."""
    write_record(folder / LOCK, record := compute_lock(folder))
    keep(study, record)
    return record


def run(study: StudyPaths) -> None:
    index = read_record(study.arms_index)
    arms = {name: {"hash": arm["hash"], "like": arm["like"]} for name, arm in index["arms"].items()}
    with atomic(study.model) as draft:
        shutil.copytree(study.development / "model", draft)
        description = read_record(draft / DESCRIPTION)
        if description["data_version"] != index["data_version"]:
            raise IntegrityError("The arms were trained on other patients than the model. Run `dvc repro`.")
        description["declared"] = {"arms": arms, "pooled_repeats": index["pooled_repeats"]}
        write_record(draft / DESCRIPTION, description)
        seal(study, draft)


def keep(study: StudyPaths, record: Record) -> None:
    """Copy a lock to `registry/`, where git keeps it."""
    write_record(study.locks / f"{short(record['lock'])}.json", record)
