"""Where MLflow keeps a workspace's runs. Standard library only, so that an idle run need not import MLflow."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from speechgrade.core.errors import IntegrityError
from speechgrade.core.files import files_under, signature
from speechgrade.core.workspace import Workspace

# Every column in which MLflow keeps an absolute path to artifacts.
PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
)
ARTIFACTS = "/.speechgrade/mlflow/artifacts/"


def shared_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def database(workspace: Workspace) -> Path:
    return workspace.mlflow / "mlflow.db"


def artifact_root(workspace: Workspace) -> str:
    return (workspace.mlflow / "artifacts").as_uri()


def model_files(workspace: Workspace, study: str) -> list[tuple[str, str]]:
    """The signatures of the files of a study's locked models."""
    folders = (workspace.mlflow / "artifacts" / study).glob("models/*/artifacts/artifacts/model")
    return [(path.name, signature(path)) for folder in sorted(folders) for path in files_under(folder)]


def tracking_uri(workspace: Workspace) -> str:
    """The user's own server if one is set, and otherwise the workspace's store, made true for where it now is."""
    if uri := shared_uri():
        return uri
    workspace.mlflow.mkdir(parents=True, exist_ok=True)
    try:
        _relocate(workspace)
    except sqlite3.DatabaseError as error:
        advice = (
            "" if isinstance(error, sqlite3.OperationalError) else " Delete it: `dvc repro` restores the champions."
        )
        raise IntegrityError(f"{database(workspace)} cannot be used: {error}.{advice}") from None
    return f"sqlite:///{database(workspace)}"


def _relocate(workspace: Workspace) -> None:
    """Without this, a moved workspace loses its models, and a copy reads and writes the original's."""
    if not database(workspace).exists():
        return
    values = {"root": artifact_root(workspace) + "/", "mark": ARTIFACTS}
    with closing(sqlite3.connect(database(workspace), timeout=60)) as db, db:
        tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
        for table, column in PATH_COLUMNS:
            moved = f"instr({column}, :mark) AND instr({column}, :root) != 1"
            if table in tables and db.execute(f"SELECT 1 FROM {table} WHERE {moved}", values).fetchone():
                tail = f"substr({column}, instr({column}, :mark) + length(:mark))"
                db.execute(f"UPDATE {table} SET {column} = :root || {tail} WHERE {moved}", values)


def experiment_ids(workspace: Workspace) -> dict[str, int]:
    return _pairs(workspace, "SELECT name, experiment_id FROM experiments WHERE experiment_id != 0")


def aliases(workspace: Workspace, model: str) -> dict[str, int]:
    return _pairs(workspace, "SELECT alias, version FROM registered_model_aliases WHERE name = ?", model)


def _pairs(workspace: Workspace, query: str, *values: str) -> dict[str, int]:
    """Empty where MLflow has not yet made its tables."""
    try:
        with closing(sqlite3.connect(f"{database(workspace).as_uri()}?mode=ro", timeout=60, uri=True)) as db:
            return dict(db.execute(query, values))
    except sqlite3.DatabaseError:
        return {}
