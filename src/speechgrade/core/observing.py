"""The visits in some manifests, as a model grades them. The cache spares the encoder any audio that it has heard."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from speechgrade.core import details
from speechgrade.core.audio import SAMPLE_RATE
from speechgrade.core.cache import Cache
from speechgrade.core.extraction import extract
from speechgrade.core.files import Record
from speechgrade.core.grading import Grader
from speechgrade.core.manifest import Manifest, respell
from speechgrade.core.metrics import Floats
from speechgrade.core.model import Model
from speechgrade.core.recordings import inspect
from speechgrade.core.visits import Visit, by_task, group_visits, identify, patient_names


@dataclass(frozen=True)
class Listed:
    manifest: Manifest
    visit: Visit
    tasks: list[str]
    """Of the visit's rows."""
    label: str
    """A clinician's, or empty."""


@dataclass(frozen=True)
class Observed:
    listed: Listed
    grade: Record
    embedding: Floats
    """The mean over its tasks."""
    conditions: Record


def list_visits(manifest: Manifest, model: Model, patient: str | None = None) -> list[Listed]:
    """The complete visits that the model is for, each patient's from first to last."""
    if patient:
        manifest = replace(manifest, table=manifest.table[patient_names(manifest.table) == patient])
    if manifest.table.empty:
        return []
    rows, aetiology = identify(manifest, model.tasks), manifest.column("aetiology")
    labels = respell(manifest.column("label"), model.labels)
    labels = labels.mask(manifest.column("label_source").str.casefold() == "pseudo", "")
    return [
        Listed(manifest, visit, rows["task"][visit.rows].tolist(), details.agreed(labels[visit.rows].tolist(), "."))
        for visit in group_visits(rows, model.tasks)
        if not visit.missing and model.takes(aetiology[visit.first_row])
    ]


def observe(visits: Sequence[Listed], grader: Grader, cache: Cache) -> Iterator[Observed]:
    """Leaves out a visit that has an unusable recording."""
    model = grader.model
    for each in visits:
        rows = each.visit.rows
        found = inspect(replace(each.manifest, table=each.manifest.table.loc[rows]), cache)
        if len(found.probes) < len(rows) or any(probe.silent for probe in found.probes.values()):
            continue
        extract(grader.encoder, found.recordings.values(), cache)
        layers = [[cache.embedding(version, found.recordings[row].audio) for version in model.versions] for row in rows]
        blocks, probes = by_task(np.array(layers, np.float32), each.tasks, model.tasks), found.probes.values()
        seconds = [probe.samples / SAMPLE_RATE for probe in probes]
        conditions = details.recording_facts(
            [probe.rate for probe in probes], seconds, [probe.noise for probe in probes]
        )
        conditions["level"] = float(np.median([probe.level for probe in probes]))
        (grade,) = model.grades(model.probabilities(blocks[None]))
        yield Observed(each, grade, blocks.mean(1, np.float64).ravel(), conditions)
