"""Removes a patient who withdrew their consent. `speechgrade forget` calls this. Cut short, it can be run again."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pandas as pd

from speechgrade.core import traces, uploads
from speechgrade.core.cache import FILE as CACHE_FILE
from speechgrade.core.cache import Cache
from speechgrade.core.encoders.tuning import FILE, Tuning
from speechgrade.core.errors import SpeechgradeError, UnknownError, UsageError, count, did_you_mean, name_some
from speechgrade.core.files import (
    file_digest,
    files_under,
    read_record,
    read_record_or_empty,
    remove,
    write_record,
    write_text,
)
from speechgrade.core.ledger import mark
from speechgrade.core.manifest import column, locate, read_manifest
from speechgrade.core.model import Model
from speechgrade.core.text import loose, tidy
from speechgrade.core.visits import patient_names
from speechgrade.core.withdrawn import is_withdrawn, withdraw
from speechgrade.core.workspace import MODELS, StudyPaths, Workspace
from speechgrade.platform import dvc
from speechgrade.platform.feast import Store
from speechgrade.stages import online, register


class Forgetting:
    def __init__(self, workspace: Workspace, speaker: str) -> None:
        self.workspace, self.studies = workspace, [workspace.study(name) for name in workspace.listed()["studies"]]
        self.rows = pd.concat([_rows(study) for study in self.studies], ignore_index=True)
        self.patient = patient = self._identify(tidy(speaker))
        own = self.rows["patient"].map(loose) == loose(patient)
        shared = set(self.rows["file"][~own])
        present = {file for file in self.rows["file"][own] if file and file.is_file()}
        self.shared, files = present & shared, present - shared
        copies = (workspace.data, workspace.root / "uploads")
        self.copies = {file for file in files if any(file.is_relative_to(folder) for folder in copies)}
        self.outside, self.listed = files - self.copies, sorted(set(self.rows["manifest"][own]) - {""})
        self.own_studies = sorted(set(self.rows["study"][own]))

        written = [file for name in ("outputs", "reports") for file in files_under(workspace.root / name)]
        written += [study.splits for study in self.studies if study.splits.exists()]
        objects = dvc.objects(workspace)
        # What an earlier attempt found, for it may have removed the files that told.
        self.memo = workspace.local / "forgetting" / f"{mark(patient, b'')}.json"
        earlier = read_record_or_empty(self.memo)
        self.audio = {*earlier.get("audio", []), *map(file_digest, files)}
        self.audio |= {key for file in [*written, *objects.values()] for key in traces.audio_in(file, patient)}
        self.written = [file for file in written if traces.holds(file, patient, self.audio)]
        self.objects = {
            name
            for name, file in objects.items()
            if file_digest(file) in self.audio or traces.holds(file, patient, self.audio)
        }
        self.objects |= set(earlier.get("objects", []))

    def preview(self) -> list[str]:
        return [
            f"Patient {self.patient}" + f", of {', '.join(self.own_studies)}" * bool(self.own_studies) + ":",
            f"  {count(len(self.copies), 'file')} of theirs in the workspace will be deleted.",
            f"  {count(len(self.written), 'table or result')} will be rewritten or deleted.".replace(
                "table or results", "tables and results"
            ),
            f"  {count(len(self.objects), 'object')} will leave DVC's cache.",
            "  They will leave the embedding cache and the online store, and no later run will use them.",
        ]

    def carry_out(self) -> list[str]:
        """Returns what still holds them."""
        workspace, patient = self.workspace, self.patient
        for study in self.studies:
            online.require_turn(Store(study))
        write_record(self.memo, {"audio": sorted(self.audio), "objects": sorted(self.objects)})
        withdraw(workspace, patient)
        for file in self.copies:
            remove(file)
            with suppress(OSError):
                file.parent.rmdir()
        for file in self.written:
            self._purge(file)
        for study in self.studies:
            if study.uploads.exists():
                with uploads.editing(study) as tables:
                    tables[0] = tables[0][patient_names(tables[0]).map(loose) != loose(patient)]
            # These are made again by the next run, and may name anyone.
            for path in (study.data_docs, study.online_notes, workspace.local / "scans" / f"{study.name}.json"):
                remove(path)
        for database in workspace.cache.rglob(CACHE_FILE):
            with Cache(database.parent) as cache:
                cache.forget(self.audio)
        self._leave_online_store()
        dvc.drop(workspace, self.objects)
        # DVC's index of file names, which it makes again.
        remove(workspace.local / "dvc")
        dvc.track(workspace, workspace.data)
        # A manifest in data/ has just been added again.
        gone = sorted(self.objects - dvc.objects(workspace).keys())
        return [f"{patient} is forgotten here. Run `speechgrade run` to retrain without them.", *self._remaining(gone)]

    def _identify(self, speaker: str) -> str:
        known = set(self.rows["patient"]) | {
            p for s in self.studies for p in read_record_or_empty(s.splits).get("patients", {})
        }
        alike = {name for name in known if loose(name) == loose(speaker)}
        found = sorted({speaker} & known or alike or set(self.rows["patient"][self.rows["speaker"] == speaker]))
        if len(found) > 1:
            raise UsageError(f"That is more than one person. Name one of: {', '.join(found)}.")
        if not found and not is_withdrawn(self.workspace, speaker):
            raise UnknownError(f"This workspace has no patient '{speaker}'.{did_you_mean(speaker, known)}")
        return found[0] if found else speaker

    def _purge(self, file: Path) -> None:
        """Tables and lists lose the patient's rows. A result that was computed with them goes whole."""
        if traces.is_table(file):
            traces.rewrite_table(file, self.patient)
        elif any(file in (study.visits, study.splits) for study in self.studies):
            write_record(file, traces.without(read_record(file), self.patient))
        else:
            remove(file)

    def _leave_online_store(self) -> None:
        for study in self.studies:
            # Emptied first, in case a run that failed has left nothing to fill it from.
            Store(study).materialise({})
            remove(self.workspace.feast / "synced" / f"{study.name}.json")
            register.follow(study)
        if (database := self.workspace.online_database).exists():
            # A dropped table's pages keep their bytes until then.
            with closing(sqlite3.connect(database, timeout=60)) as db:
                db.execute("VACUUM")

    def _remaining(self, objects: list[str]) -> list[str]:
        from speechgrade.platform.mlflow import connect

        workspace, patient, models, runs = self.workspace, self.patient, [], []
        looks = workspace.ledger.looks_at(mark(patient, workspace.ledger_key.read_bytes().strip()))
        with connect(workspace) as registry:
            for version in registry.versions([study.name for study in self.studies]):
                with registry.fetch(uri := f"{MODELS}{version.name}/{version.version}") as (folder, _):
                    if Model.load(folder).saw(patient):
                        models.append(uri)
                        runs += registry.runs("lock", version.tags["lock"])
            runs += [run for look in looks for run in registry.runs("look", look)]
        trained = [file for folder in (workspace.data, workspace.cache) for file in folder.rglob(FILE)]
        heard = {file.parent for file in trained if Tuning.read(file).heard({patient: self.audio})}
        remotes, listing = dvc.remotes(workspace), self.memo.with_suffix(".txt")
        write_text(listing, "".join(f"{name}\n" for name in objects))
        found = {
            "Models that were trained on them, in MLflow and in outputs/ or registry/champions/": models,
            "Copies of encoders that heard them": [str(folder.relative_to(workspace.root)) for folder in sorted(heard)],
            "MLflow runs whose results include them": sorted(set(runs)),
            "Manifests that list them, whose rows are now ignored": self.listed,
            "Their files that speechgrade only refers to": sorted(map(str, self.outside)),
            "Files that they share with other speakers": sorted(map(str, self.shared)),
            f"DVC remotes, which hold any pushed object of {listing.relative_to(workspace.root)}": remotes
            * bool(objects),
            "Commits that no longer restore in full": dvc.commits_needing(workspace, objects),
        }
        lines = [
            f"  {title}: {name_some(names, 8 if 'files' in title.lower() else 200)}."
            for title, names in found.items()
            if names
        ]
        return ["What this cannot remove or mend:", *lines] if lines else []


def _rows(study: StudyPaths) -> pd.DataFrame:
    """A row for each file that the study's manifests or its last run name, also in rows that are excluded."""
    parts = [pd.DataFrame(columns=["patient", "speaker", "file", "manifest"])]
    manifests = [read_manifest(study.uploads)] if study.uploads.exists() else []
    # Its own may be out of reach, as in a clone.
    with suppress(SpeechgradeError):
        source = study.manifest()
        if study.recordings.exists():
            last = pd.read_parquet(study.recordings, columns=["patient", "path"])
            parts.append(
                last.assign(speaker="", file=last["path"].map(lambda path: locate(source, path).resolve()), manifest="")
            )
        manifests.append(read_manifest(source, study.reading()))
    for manifest in manifests:
        table = pd.concat([manifest.table, manifest.excluded])
        who = {
            "patient": patient_names(table),
            "speaker": table["speaker"],
            "manifest": "" if manifest.source == study.uploads else str(manifest.source),
        }
        for name in ("path", "alignment"):
            parts.append(
                pd.DataFrame(who | {"file": [path and manifest.file(path).resolve() for path in column(table, name)]})
            )
    return pd.concat(parts).assign(study=study.name)
