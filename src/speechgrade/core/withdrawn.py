"""Patients who took their consent back. They are listed under hashes in `data/`, and mirrored outside DVC, so that
checking out an older commit brings nobody back.
"""

from dataclasses import replace

import pandas as pd

from speechgrade.core.files import digest, write_record
from speechgrade.core.manifest import Manifest, read_manifest
from speechgrade.core.sheets import map_distinct
from speechgrade.core.text import loose
from speechgrade.core.visits import patient_names
from speechgrade.core.workspace import StudyPaths, Workspace

REASON = "consent withdrawn"


def withdraw(workspace: Workspace, patient: str) -> None:
    for folder in workspace.withdrawn:
        write_record(folder / _file(patient), {})


def mirror(workspace: Workspace) -> None:
    """Those that came from a colleague, by `dvc pull`."""
    tracked, local = workspace.withdrawn
    for path in tracked.glob("*.json"):
        write_record(local / path.name, {})


def is_withdrawn(workspace: Workspace, patient: str) -> bool:
    return any((folder / _file(patient)).exists() for folder in workspace.withdrawn)


def without_withdrawn(workspace: Workspace, manifest: Manifest) -> Manifest:
    if not (files := {path.name for folder in workspace.withdrawn for path in folder.glob("*.json")}):
        return manifest
    table = manifest.table
    gone = map_distinct(patient_names(table), lambda name: _file(name) in files).astype(bool)
    return replace(
        manifest, table=table[~gone], excluded=pd.concat([manifest.excluded, table[gone].assign(exclude=REASON)])
    )


def study_manifest(study: StudyPaths) -> Manifest:
    return without_withdrawn(study.workspace, read_manifest(study.manifest(), study.reading()))


def _file(patient: str) -> str:
    return f"{digest([REASON, loose(patient)])[:32]}.json"
