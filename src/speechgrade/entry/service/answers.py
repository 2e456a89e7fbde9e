"""What the service does for each request, apart from HTTP."""

import threading
from pathlib import Path, PurePath

import pandas as pd

from speechgrade.core import uploads
from speechgrade.core.cache import Cache
from speechgrade.core.errors import DataError, Fault, ManifestError, UnknownError, count, did_you_mean
from speechgrade.core.files import Record, read_record_or_empty
from speechgrade.core.manifest import Manifest, respell
from speechgrade.core.model import Model, online_version
from speechgrade.core.observing import list_visits, observe
from speechgrade.core.text import tidy
from speechgrade.core.uploads import Upload
from speechgrade.core.visits import UNDATED
from speechgrade.core.withdrawn import is_withdrawn
from speechgrade.core.workspace import StudyPaths
from speechgrade.entry.service.hosting import Host, Served
from speechgrade.entry.service.schemas import Patient, Recordings
from speechgrade.platform.feast import Online
from speechgrade.stages.monitor import manifests

MAX_SECONDS = 10 * 60
TRAINED_ON = "The model was trained on this patient, so it may simply remember their first visit's label."


class Answers:
    def __init__(self, host: Host) -> None:
        self.host, self.online = host, host.workspace and Online(host.workspace)
        # The encoder uses every core. A second request decodes its audio meanwhile, and the rest wait.
        self.turns = threading.Semaphore(2)

    def recordings(self, request: Recordings) -> Record:
        served = self.host.choose(request.study, request.aetiology)
        if request.keep and not request.patient:
            raise DataError("To keep the recordings, name the patient.")
        study = self._study(served) if request.keep else None
        names, tasks = _names_and_tasks(request, served.grader.model)
        with self.turns:
            files = dict(zip(names, (file.file.read() for file in request.files), strict=True))
            table = pd.DataFrame({"path": names, "speaker": "uploaded", "task": tasks})
            (grade,), _ = served.grader.grade(Manifest(Path("The upload"), table), files.__getitem__, MAX_SECONDS)
        if study:
            cells = {"aetiology": request.aetiology, "predicted": grade["label"], "model_version": served.entry.version}
            kept = [*map(Upload, names, tasks, files.values(), strict=True)]
            grade["visit"] = uploads.keep(study, request.patient, kept, cells)
        return grade | {"model": describe(served)}

    def patient(self, request: Patient) -> Record:
        served = self.host.choose(request.study, request.aetiology)
        model, study = served.grader.model, self._study(served, request.patient)
        assert self.online
        (visit,), vectors = self.online.lookup(study, online_version(model.versions, model.tasks), [request.patient])
        known = read_record_or_empty(study.online_notes).get("patients", {}).get(request.patient, [])
        warnings = [*known, *[TRAINED_ON] * model.saw(request.patient)]
        grade = model.explained(vectors.reshape(model.average.shape))
        return grade | {"visit": visit or None, "warnings": warnings, "model": describe(served)}

    def course(self, request: Patient) -> Record:
        served = self.host.choose(request.study, request.aetiology)
        model, study = served.grader.model, self._study(served, request.patient)
        listed = [each for manifest in manifests(study) for each in list_visits(manifest, model, request.patient)]
        if not listed:
            raise UnknownError(f"Study {study.name} has no complete visit of {request.patient} for this model.")
        with self.turns, Cache(study.workspace.cache) as cache:
            found = list(observe(listed, served.grader, cache))
        if all(each.listed.visit.time != UNDATED for each in found):
            found.sort(key=lambda each: each.listed.visit.time)
        visits = [
            each.grade
            | {"visit": visit.name, "date": None if visit.time == UNDATED else visit.time.date().isoformat()}
            | {"clinical_label": each.listed.label or None}
            for each in found
            for visit in [each.listed.visit]
        ]
        warnings = [f"Left out for unusable or missing audio: {count(len(listed) - len(found), 'visit')}."] * (
            len(found) < len(listed)
        )
        return {
            "visits": visits,
            "warnings": warnings + [TRAINED_ON] * model.saw(request.patient),
            "model": describe(served),
        }

    def _study(self, served: Served, patient: str = "") -> StudyPaths:
        workspace, name = self.host.workspace, served.entry.study
        if not workspace or name not in workspace.studies():
            raise UnknownError(f"This service is not in the workspace of study {name}, so it has no stored patients.")
        if patient and is_withdrawn(workspace, patient):
            raise UnknownError(f"Study {name} has no complete visit of {patient} for this model.")
        return workspace.study(name)


def describe(served: Served) -> Record:
    model = served.grader.model
    return (
        vars(served.entry)
        | {key: getattr(model, key) for key in ("synthetic", "labels", "tasks")}
        | {"lock": served.lock, "card": served.card}
    )


def _names_and_tasks(request: Recordings, model: Model) -> tuple[list[str], list[str]]:
    """A file's name is only a name: it is never opened."""
    given = [tidy(PurePath((file.filename or "").replace("\\", "/")).name)[:200] or "a file" for file in request.files]
    names = [f"{name} (file {place})" if given.count(name) > 1 else name for place, name in enumerate(given, start=1)]
    if request.tasks and len(request.tasks) != len(names):
        raise DataError(
            f"There are {count(len(names), 'file')} and {count(len(request.tasks), 'task')}. Give one task a file."
        )
    if len(set(names)) < len(names):
        raise DataError("Give the files different names.")
    if not model.tasks:
        return names, [""] * len(names)
    tasks = respell(pd.Series(request.tasks or [PurePath(name).stem for name in given]), model.tasks).tolist()
    missing = [task for task in model.tasks if task not in tasks]
    faults = [Fault((), "tasks", f"Task {task} is missing.") for task in missing]
    for name, task in zip(names, tasks, strict=True):
        if task not in model.tasks:
            faults.append(Fault((), "tasks", f"{name}: '{task}' is not a task.{did_you_mean(task, missing)}"))
    if faults:
        raise ManifestError("The upload", faults)
    return names, tasks
