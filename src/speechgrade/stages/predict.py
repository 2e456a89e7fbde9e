"""Grades a manifest with a registered model, or with each aetiology's own. `speechgrade predict` calls this."""

from dataclasses import replace

from speechgrade.core.errors import DataError
from speechgrade.core.files import Record
from speechgrade.core.grading import Grader
from speechgrade.core.manifest import Manifest
from speechgrade.core.progress import say
from speechgrade.core.routing import route
from speechgrade.core.visits import patient_names
from speechgrade.core.workspace import MODELS
from speechgrade.platform.mlflow import Registry


def predict(registry: Registry, uri: str, manifest: Manifest) -> list[Record]:
    """In the order of the manifest's speakers."""
    grades, notes = [], []
    for own_uri, rows in _shares(registry, uri, manifest).items():
        with registry.fetch(own_uri) as (folder, version):
            grader = Grader(folder)
            own, remarks = grader.grade(rows, rows.file)
        notes += [f"Graded by version {version.version} of model '{version.name}'.", *remarks]
        notes += [f"Quality: {warning}" for grade in own for warning in grade["warnings"]]
        if seen := sum(grader.model.saw(grade["speaker"]) for grade in own):
            notes.append(
                f"{seen} of these visits are of patients that the model was trained on: they are no test of it."
            )
        grades += own
    if grader.model.synthetic:
        notes.append("It was trained on SYNTHETIC speech. Its grades mean nothing for a real patient.")
    say("\n".join(notes))
    order = {name: place for place, name in enumerate(patient_names(manifest.table).unique())}
    return sorted(grades, key=lambda grade: order[grade["speaker"]])


def _shares(registry: Registry, uri: str, manifest: Manifest) -> dict[str, Manifest]:
    study, _, alias = uri.removeprefix(MODELS).partition("@")
    entries = [entry for entry in registry.entries(alias) if entry.study == study]
    if not alias or manifest.table.empty or not any(entry.aetiology for entry in entries):
        return {uri: manifest}
    aetiologies = manifest.column("aetiology").str.casefold()
    if (aetiologies.groupby(patient_names(manifest.table)).nunique() > 1).any():
        raise DataError(f"{manifest.source} gives a speaker more than one aetiology.")
    return {
        f"{MODELS}{route(entries, study, str(aetiology)).name}@{alias}": replace(manifest, table=rows)
        for aetiology, rows in manifest.table.groupby(aetiologies)
    }
