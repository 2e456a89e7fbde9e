"""Feast: point-in-time training sets from the feature tables, and the online store of patients."""

import io
import runpy
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from feast import Entity, FeatureService, FeatureStore, FeatureView, Field, FileSource, ValueType
from feast.types import Array, Float32, String

from speechgrade.core.errors import DataError, IntegrityError
from speechgrade.core.files import atomic, read_record_or_empty
from speechgrade.core.tables import Matrix, as_column, as_matrix
from speechgrade.core.workspace import StudyPaths, Workspace

TIME = "event_timestamp"


def definitions(root: Path, recording: Entity, patient: Entity) -> dict[str, FeatureView | FeatureService]:
    """A view of each feature table of each study, and a view and a service for each table of patients."""
    workspace = Workspace(root)
    objects: list[FeatureView | FeatureService] = []
    for study in map(workspace.study, workspace.studies()):
        for table in read_record_or_empty(study.feature_index).get("tables", []):
            name, path = _name(study, "recordings", table["version"]), study.features / table["file"]
            tags = {"study": study.name, "layer": str(table["spec"]["layer"])}
            objects.append(_view(name, path, recording, "audio", tags, online=False))
        for path in sorted(_patient_tables(study).glob("*.parquet")):
            view = _view(
                _name(study, "patients", path.stem), path, patient, "visit", {"study": study.name}, online=True
            )
            objects += [view, FeatureService(name=_name(study, "grading", path.stem), features=[view], tags=view.tags)]
    return {each.name: each for each in objects}


class Store:
    """A study's features, through the Feast repo in `features/`."""

    def __init__(self, study: StudyPaths) -> None:
        self.study = study
        study.workspace.feast.mkdir(parents=True, exist_ok=True)
        self.feast = FeatureStore(repo_path=str(study.workspace.feast_repo))
        # The registry holds absolute paths, which in a copied workspace still lead to the original's tables.
        self._apply()

    def embeddings(self, version: str, wanted: pd.DataFrame) -> Matrix:
        """For each wanted `recording`, its embedding as known at its `event_timestamp`, checked against its `audio`."""
        view = _name(self.study, "recordings", version)
        with _quiet():
            features = [f"{view}:audio", f"{view}:embedding"]
            found = self.feast.get_historical_features(wanted[["recording", TIME]], features).to_arrow()
        # Feast reorders rows, drops repeated keys, and gives nulls for what it lacks.
        order = pd.Index(found["recording"].to_pylist()).get_indexer(pd.Index(wanted["recording"]))
        if len(found) == len(wanted) and (order >= 0).all() and not found["embedding"].null_count:
            found = found.take(order)
            matrix = as_matrix(found["embedding"])
            if found["audio"].to_pylist() == wanted["audio"].tolist() and np.isfinite(matrix).all():
                return matrix
        raise IntegrityError(f"Feature table {view} does not match the study's recordings. Run `dvc repro` again.")

    def materialise(self, patients: pd.DataFrame, vectors: dict[str, Matrix]) -> None:
        """Replace the study's online patients, given each one's `patient`, `visit` and time, and vectors by version.

        Adding to what is there would miss backdated visits, and keep patients who have left the study.
        """
        with atomic(_patient_tables(self.study)) as draft:
            draft.mkdir()
        self._apply()
        for version, matrix in vectors.items():
            table = pa.Table.from_pandas(patients, preserve_index=False).append_column("embedding", as_column(matrix))
            with atomic(_patient_tables(self.study) / f"{version}.parquet") as draft:
                pq.write_table(table, draft)
        self._apply()
        views = [_name(self.study, "patients", version) for version in vectors]
        with _quiet():
            self.feast.materialize(datetime(1970, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC), views)
        for version, matrix in vectors.items():
            if not np.array_equal(self.lookup(version, patients["patient"].tolist()), matrix):
                raise IntegrityError("Feast's online store does not hold what was written to it.")

    def lookup(self, version: str, patients: Sequence[str]) -> Matrix:
        """Each patient's vector, from their latest complete visit."""
        service = self.feast.get_feature_service(_name(self.study, "grading", version))
        rows = self.feast.get_online_features(service, [{"patient": name} for name in patients]).to_dict()["embedding"]
        if unknown := [name for name, row in zip(patients, rows, strict=True) if row is None]:
            raise DataError(f"The online store has no complete visit of {', '.join(unknown)}.")
        return np.array(rows, np.float32)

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


def entity(name: str, description: str) -> Entity:
    return Entity(name=name, join_keys=[name], value_type=ValueType.STRING, description=description)


@contextmanager
def _quiet() -> Iterator[None]:
    """Feast prints as it works, and turns on warnings about its own dependencies."""
    with warnings.catch_warnings(), redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore", DeprecationWarning)
        yield


def _view(name: str, path: Path, key: Entity, detail: str, tags: dict[str, str], *, online: bool) -> FeatureView:
    fields = {key.join_key: String, detail: String, "embedding": Array(Float32)}
    return FeatureView(
        name=name,
        entities=[key],
        schema=[Field(name=field, dtype=dtype) for field, dtype in fields.items()],
        source=FileSource(name=name, path=str(path), timestamp_field=TIME, tags=tags),
        online=online,
        tags=tags,
    )


def _name(study: StudyPaths, kind: str, version: str) -> str:
    return f"{study.name.replace('-', '_')}_{kind}_{version}"


def _patient_tables(study: StudyPaths) -> Path:
    return study.workspace.feast / "patients" / study.name
