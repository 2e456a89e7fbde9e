"""Feast: point-in-time training sets from the feature tables, and the online store of patients."""

import io
import runpy
import sqlite3
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

# Importing Feast turns on every library's deprecation warnings, for the whole process.
with warnings.catch_warnings():
    from feast import Entity, FeatureService, FeatureStore, FeatureView, Field, FileSource, ValueType
from feast.errors import FeatureViewNotFoundException
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import BytesList, FloatList, Value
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
NOT_AS_WRITTEN = "Feast's online store does not hold what was written to it."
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
            tags, profiles = {"study": study.name}, path.stem == PROFILES
            fields = {"visit": String} | (dict.fromkeys(PROFILE_COLUMNS, Float64) if profiles else VECTOR)
            objects.append(view := _view(_online_view(study, path.stem), path, patient, fields, tags, online=True))
            if not profiles:
                objects.append(FeatureService(name=_name(study, "grading", path.stem), features=[view], tags=tags))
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

    @property
    def shared(self) -> bool:
        return bool(self.feast.config.online_store.type != "sqlite")

    def declare(self, tables: dict[str, pa.Table]) -> None:
        """Replace the study's tables of patients, and so its online views: their vectors by version, and profiles."""
        with _online(self.study.workspace):
            self._declare(tables)

    def materialise(self, tables: dict[str, pa.Table]) -> None:
        """Declare the tables, and put them in place of what the online store has.

        Adding to what is there would miss backdated visits, and keep patients who have left the study.
        """
        with _online(self.study.workspace):
            self._declare(tables)
            views = [self.feast.get_feature_view(_online_view(self.study, name)) for name in tables]
            self._empty(views)
            for view, table in zip(views, tables.values(), strict=True):
                # `materialize` would hold every number as a Python object at once: gigabytes, for a hundred patients.
                for batch in table.to_batches(WRITTEN_ROWS):
                    self._write(view, batch.to_pandas().to_dict("records"))
        # And once as the service reads it, which tries the encoding too.
        online = Online(self.study.workspace)
        for version in tables.keys() - {PROFILES}:
            last = tables[version][-1:]
            _, stored = online.lookup(self.study, version, last["patient"].to_pylist())
            if not np.array_equal(stored, as_matrix(last["embedding"])):
                raise IntegrityError(NOT_AS_WRITTEN)

    def is_whole(self) -> bool:
        """Whether the online store still has each of the study's patients, at the same visit."""
        with _online(self.study.workspace):
            for path in _patient_tables(self.study).glob("*.parquet"):
                view, table = _online_view(self.study, path.stem), pq.read_table(path, columns=["patient", "visit"])
                found = self.feast.get_online_features([f"{view}:visit"], table.drop(["visit"]).to_pylist()).to_dict()
                if found["visit"] != table["visit"].to_pylist():
                    return False
        return True

    @property
    def stamp(self) -> str | None:
        """What the last clone to write the study's patients left in a shared store."""
        with _online(self.study.workspace):
            self.feast.provider.update_infra(self.feast.project, [], [view := self._stamps], [], [], partial=True)
            (found,) = self._read(view, [_key("study", self.study.name)])
        return str(found["stamp"].string_val) or None if found else None

    @stamp.setter
    def stamp(self, stamp: str) -> None:
        with _online(self.study.workspace):
            # Redis would ignore a row from a machine whose clock is behind.
            self._empty([self._stamps])
            self._write(self._stamps, [{"study": self.study.name, TIME: pd.Timestamp.now("UTC"), "stamp": stamp}])

    @property
    def _stamps(self) -> FeatureView:
        name, key = _name(self.study, "stamp"), entity("study", "A study's name.")
        return _view(name, Path(f"{name}.parquet"), key, {"stamp": String}, {}, online=True)

    def _declare(self, tables: dict[str, pa.Table]) -> None:
        with atomic(_patient_tables(self.study)) as draft:
            draft.mkdir()
            for name, table in tables.items():
                pq.write_table(table, draft / f"{name}.parquet", compression="none", use_dictionary=False)
        self._apply()
        if self.shared:
            # Left from before the move to a server, it would keep patients whom nothing removes.
            self.study.workspace.online_database.unlink(missing_ok=True)

    def _empty(self, views: list[FeatureView]) -> None:
        """Dropped, then made again. A shared store may hold rows that this workspace's registry never knew."""
        for dropped, kept in ((views, []), ([], views)):
            self.feast.provider.update_infra(self.feast.project, dropped, kept, [], [], partial=True)

    def _write(self, view: FeatureView, rows: list[dict[Any, Any]]) -> None:
        (column,) = view.join_keys
        keys, times = [_key(column, row.pop(column)) for row in rows], [row.pop(TIME).to_pydatetime() for row in rows]
        values = [{name: _value(cell) for name, cell in row.items()} for row in rows]
        written = list(zip(keys, values, times, [None] * len(rows), strict=True))
        self.feast.provider.online_write_batch(self.feast.config, view, written, None)
        if self._read(view, keys) != values:
            raise IntegrityError(NOT_AS_WRITTEN)

    def _read(self, view: FeatureView, keys: list[EntityKey]) -> list[dict[str, Value] | None]:
        names = [field.name for field in view.features]
        return [row for _, row in self.feast.provider.online_read(self.feast.config, view, keys, names)]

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
        name = _online_view(study, version)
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


def _key(column: str, name: str) -> EntityKey:
    return EntityKey(join_keys=[column], entity_values=[_value(name)])


def _value(cell: Any) -> Value:
    if isinstance(cell, np.ndarray):
        # On the wire, packed floats are one string of bytes. So no number need become a Python object.
        packed = BytesList(val=[cell.astype("<f4").tobytes()]).SerializeToString()
        return Value(float_list_val=FloatList.FromString(packed))
    return Value(string_val=cell) if isinstance(cell, str) else Value() if pd.isna(cell) else Value(double_val=cell)


def _online_view(study: StudyPaths, table: str) -> str:
    return _name(study, table) if table == PROFILES else _name(study, "patients", table)


def _patient_tables(study: StudyPaths) -> Path:
    return study.workspace.feast / "patients" / study.name
