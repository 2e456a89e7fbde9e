"""Feast: point-in-time training sets from the feature tables, and the online store of patients."""

import io
import runpy
import sqlite3
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from feast import Entity, FeatureService, FeatureStore, FeatureView, Field, FileSource, ValueType
from feast.errors import FeatureViewNotFoundException
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import FloatList, Value
from feast.types import Array, Float32, Float64, String
from filelock import FileLock
from google.protobuf.message import DecodeError
from redis import RedisError

from speechgrade.core.errors import BusyError, IntegrityError, UnknownError, name_some
from speechgrade.core.files import atomic, read_record_or_empty, signature
from speechgrade.core.phonology.profiles import FEATURES
from speechgrade.core.tables import Matrix, as_matrix
from speechgrade.core.workspace import StudyPaths, Workspace

TIME, PROFILES = "event_timestamp", "profiles"
# Feast's join takes several times the memory of the rows that it gives.
RETRIEVED_ROWS = 200_000
WRITTEN_ROWS = 32
VECTOR = {"embedding": Array(Float32)}
PROFILE_COLUMNS = (*FEATURES, "composite", "recordings", "failed_alignments")


def definitions(root: Path, recording: Entity, patient: Entity) -> dict[str, FeatureView | FeatureService]:
    """A view of each feature table of each study, and a view and a service for each table of patients."""
    workspace = Workspace(root)
    objects: list[FeatureView | FeatureService] = []
    for study in map(workspace.study, workspace.studies()):
        for table in read_record_or_empty(study.feature_index).get("tables", []):
            name, path = _name(study, "recordings", table["version"]), study.features / table["file"]
            tags = {"study": study.name, "layer": str(table["spec"]["layer"])}
            objects.append(_view(name, path, recording, {"audio": String} | VECTOR, tags, online=False))
        for path in sorted(_patient_tables(study).glob("*.parquet")):
            tags = {"study": study.name}
            if path.stem == PROFILES:
                fields = {"visit": String} | dict.fromkeys(PROFILE_COLUMNS, Float64)
                objects.append(_view(_name(study, PROFILES), path, patient, fields, tags, online=True))
                continue
            view = _view(
                _name(study, "patients", path.stem), path, patient, {"visit": String} | VECTOR, tags, online=True
            )
            objects += [view, FeatureService(name=_name(study, "grading", path.stem), features=[view], tags=tags)]
    return {each.name: each for each in objects}


class Store:
    """A study's features, through the Feast repo in `features/`."""

    def __init__(self, study: StudyPaths) -> None:
        self.study = study
        study.workspace.feast.mkdir(parents=True, exist_ok=True)
        with _online(study.workspace):
            try:
                self._open()
            except DecodeError:
                # Feast rewrites its registry in place, so a kill or a full disk can leave half of it.
                (study.workspace.feast / "registry.db").unlink()
                self._open()

    def embeddings(self, version: str, wanted: pd.DataFrame) -> Matrix:
        """For each wanted `recording`, its embedding as known at its `event_timestamp`, checked against its `audio`."""
        parts = (wanted[first : first + RETRIEVED_ROWS] for first in range(0, len(wanted), RETRIEVED_ROWS))
        return np.concatenate([self._retrieve(_name(self.study, "recordings", version), part) for part in parts])

    def materialise(self, tables: dict[str, pa.Table]) -> None:
        """Replace the study's online tables: the patients' vectors by version, and their profiles.

        Adding to what is there would miss backdated visits, and keep patients who have left the study.
        """
        with _online(self.study.workspace):
            with atomic(_patient_tables(self.study)) as draft:
                draft.mkdir()
                for name, table in tables.items():
                    pq.write_table(table, draft / f"{name}.parquet", compression="none", use_dictionary=False)
            self._apply()
            if self.feast.config.online_store.type != "sqlite":
                # Left from before the move to a server, it would keep patients whom nothing removes.
                (self.study.workspace.feast / "online.db").unlink(missing_ok=True)
            views = [self.feast.get_feature_view(_online_view(self.study, name)) for name in tables]
            # Emptied, then made again. A shared store may hold rows that this workspace's registry never knew.
            for dropped, kept in ((views, []), ([], views)):
                self.feast.provider.update_infra(self.feast.project, dropped, kept, [], [], partial=True)
            for view, table in zip(views, tables.values(), strict=True):
                # `materialize` would hold every number as a Python object at once: gigabytes, for a hundred patients.
                for batch in table.to_batches(WRITTEN_ROWS):
                    rows = [*map(_online_row, batch.to_pandas().to_dict("records"))]
                    self.feast.provider.online_write_batch(self.feast.config, view, rows, None)
        online, whole = Online(self.study.workspace), self.is_whole()
        for version in tables.keys() - {PROFILES}:
            _, stored = online.lookup(self.study, version, (last := tables[version][-1:])["patient"].to_pylist())
            if not whole or not np.array_equal(stored, as_matrix(last["embedding"])):
                raise IntegrityError("Feast's online store does not hold what was written to it.")

    def is_whole(self) -> bool:
        """Whether the online store still has each of the study's patients."""
        with _online(self.study.workspace):
            for path in _patient_tables(self.study).glob("*.parquet"):
                view = _online_view(self.study, path.stem)
                rows = pq.read_table(path, columns=["patient"]).to_pylist()
                if None in self.feast.get_online_features([f"{view}:visit"], rows).to_dict()["visit"]:
                    return False
        return True

    def _retrieve(self, view: str, wanted: pd.DataFrame) -> Matrix:
        with _quiet():
            features = [f"{view}:audio", f"{view}:embedding"]
            found = self.feast.get_historical_features(wanted[["recording", TIME]], features).to_arrow()
        # Feast reorders rows, drops repeated keys, and gives nulls for what it lacks.
        order = pd.Index(found["recording"].to_pylist()).get_indexer(pd.Index(wanted["recording"]))
        if len(found) == len(wanted) and (order >= 0).all() and not found["embedding"].null_count:
            matrix: Matrix = as_matrix(found["embedding"])[order]
            if found["audio"].take(order).to_pylist() == wanted["audio"].tolist() and np.isfinite(matrix).all():
                return matrix
        raise IntegrityError(f"Feature table {view} does not match the study's recordings. Run `dvc repro` again.")

    def _open(self) -> None:
        self.feast = FeatureStore(repo_path=str(self.study.workspace.feast_repo))
        # The registry holds absolute paths, which in a copied workspace still lead to the original's tables.
        self._apply()

    def _apply(self) -> None:
        """What `feast apply` does, without its change of directory."""
        defined: dict[str, Any] = {}
        for file in sorted(self.study.workspace.feast_repo.glob("*.py")):
            defined |= runpy.run_path(str(file))
        objects = [each for each in defined.values() if isinstance(each, Entity | FeatureView | FeatureService)]
        kept = {each.name for each in objects}
        held = [*self.feast.list_feature_services(), *self.feast.list_feature_views(), *self.feast.list_data_sources()]
        stale = [each for each in held if each.name not in kept and "study" in each.tags]
        self.feast.apply(objects, objects_to_delete=stale, partial=False)


class Online:
    """Reads the online store, and never writes. It waits while a run is replacing the store's patients."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self._opened, self._feast = workspace, "", None

    def lookup(self, study: StudyPaths, version: str, patients: Sequence[str]) -> tuple[list[str], Matrix]:
        """The name of each patient's latest complete visit, and its vector."""
        name = _name(study, "patients", version)
        with _online(self.workspace):
            if not (now := signature(self.workspace.feast / "registry.db")):
                raise UnknownError("This workspace has no online store. Run `dvc repro`.")
            if not self._feast or self._opened != now:
                self._feast, self._opened = FeatureStore(repo_path=str(self.workspace.feast_repo)), now
            assert self._feast
            try:
                rows = [{"patient": patient} for patient in patients]
                found = self._feast.get_online_features([f"{name}:visit", f"{name}:embedding"], rows).to_dict()
            except FeatureViewNotFoundException:
                raise UnknownError("This model's patients are not in the online store. Run `dvc repro`.") from None
        if unknown := [patient for patient, row in zip(patients, found["embedding"], strict=True) if row is None]:
            raise UnknownError(f"The online store has no complete visit of {name_some(unknown)} for this model.")
        return found["visit"], np.array(found["embedding"], np.float32)


def entity(name: str, description: str) -> Entity:
    return Entity(name=name, join_keys=[name], value_type=ValueType.STRING, description=description)


@contextmanager
def _online(workspace: Workspace) -> Iterator[None]:
    """Feast's registry and online store, for one process at a time."""
    try:
        with FileLock(workspace.feast / "online.lock"):
            yield
    except (RedisError, sqlite3.OperationalError) as error:
        raise BusyError(f"Feast's online store cannot be used: {error}") from None


@contextmanager
def _quiet() -> Iterator[None]:
    """Feast prints as it works, and turns on warnings about its own dependencies."""
    with warnings.catch_warnings(), redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore", DeprecationWarning)
        yield


def _view(
    name: str, path: Path, key: Entity, fields: dict[str, Any], tags: dict[str, str], *, online: bool
) -> FeatureView:
    return FeatureView(
        name=name,
        entities=[key],
        schema=[Field(name=field, dtype=dtype) for field, dtype in ({key.join_key: String} | fields).items()],
        source=FileSource(name=name, path=str(path), timestamp_field=TIME, tags=tags),
        online=online,
        tags=tags,
    )


def _name(study: StudyPaths, *parts: str) -> str:
    return "_".join([study.name.replace("-", "_"), *parts])


def _online_row(row: dict[Any, Any]) -> tuple[EntityKey, dict[str, Value], datetime, None]:
    def value(cell: Any) -> Value:
        if isinstance(cell, np.ndarray):
            return Value(float_list_val=FloatList(val=cell.tolist()))
        return Value(string_val=cell) if isinstance(cell, str) else Value() if pd.isna(cell) else Value(double_val=cell)

    key, time = EntityKey(join_keys=["patient"], entity_values=[value(row.pop("patient"))]), row.pop(TIME)
    return key, {name: value(cell) for name, cell in row.items()}, time.to_pydatetime(), None


def _online_view(study: StudyPaths, table: str) -> str:
    return _name(study, table) if table == PROFILES else _name(study, "patients", table)


def _patient_tables(study: StudyPaths) -> Path:
    return study.workspace.feast / "patients" / study.name
