"""MLflow: runs, registered models and their aliases. Everything here can be repeated without making a second copy."""

import logging
import os
import shutil
import textwrap
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib.metadata import version as installed
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow
from mlflow.data.code_dataset_source import CodeDatasetSource
from mlflow.data.meta_dataset import MetaDataset
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.types import ColSpec, Schema
from sqlalchemy.exc import DatabaseError

import speechgrade
from speechgrade.core.encoders.checkpoint import LOG_MEL, find_checkpoint
from speechgrade.core.encoders.tuning import FILE
from speechgrade.core.errors import EncoderError, IntegrityError, SpeechgradeError, UsageError, did_you_mean
from speechgrade.core.files import Record, atomic, digest, read_record, short
from speechgrade.core.lock import DESCRIPTION, ENCODER_FOLDER, verify_lock
from speechgrade.core.progress import say
from speechgrade.core.routing import Entry
from speechgrade.core.workspace import MODELS, ROLLED_BACK, Result, Workspace
from speechgrade.platform import mlflow_view as view
from speechgrade.platform.mlflow_store import artifact_root, database, shared_uri, tracking_uri

CHAMPION, CHALLENGER = "champion", "challenger"
LONGEST_DESCRIPTION = 5000
MODEL_FOLDER = "artifacts/model"
# Given to MLflow, which would otherwise spend many seconds inferring them. The model carries speechgrade's own code.
SERVING_REQUIREMENTS = (
    "av", "huggingface-hub", "mlflow", "numpy", "pandas", "safetensors", "soxr", "torch", "tqdm", "transformers",
)  # fmt: skip

os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
# MLflow would otherwise retry for minutes before it says that its server is down.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
logging.getLogger("mlflow").setLevel(logging.ERROR)
logging.getLogger("alembic").setLevel(logging.ERROR)


@contextmanager
def connect(workspace: Workspace | None) -> Iterator[Registry]:
    uri = tracking_uri(workspace) if workspace else shared_uri()
    if not uri:
        raise UsageError("There is no registry here. Run this in a workspace, or set MLFLOW_TRACKING_URI.")
    try:
        if workspace and not shared_uri() and not database(workspace).exists():
            # MLflow cannot finish a database whose making was cut short.
            with atomic(database(workspace)) as draft:
                mlflow.MlflowClient(f"sqlite:///{draft}").search_experiments()
        yield Registry(uri, None if shared_uri() or not workspace else artifact_root(workspace))
    except (MlflowException, DatabaseError) as error:
        raise SpeechgradeError(f"MLflow: {getattr(error, 'orig', error)}") from None


def copy_encoder(uri: str, workspace: Workspace | None, target: Path | None = None) -> Path:
    """The folder of a registered model's trained encoder: `target`, or else one in the cache."""
    from speechgrade.core.grading import Grader

    with connect(workspace) as registry, registry.fetch(uri) as (folder, version):
        if not (folder / ENCODER_FOLDER / FILE).exists():
            raise UsageError(f"{uri} has no trained encoder: only a contrastive study's models have.")
        target = target or (workspace or Workspace(Path.cwd())).cache / "encoders" / short(version.tags["lock"])
        if not target.exists():
            Grader(folder)  # Refuses an encoder that has changed.
            with atomic(target) as draft:
                shutil.copytree(folder / ENCODER_FOLDER, draft)
    return target


class Registry:
    def __init__(self, uri: str, artifacts: str | None) -> None:
        shared = shared_uri()
        mlflow.set_tracking_uri(uri)
        mlflow.set_registry_uri(uri)
        if not shared:
            # MLflow has just exported it, which would make the workspace's own store look like a user's server.
            os.environ.pop("MLFLOW_TRACKING_URI", None)
        self.client, self.artifacts = mlflow.MlflowClient(uri, uri), artifacts

    def register(self, result: Result, root: Path, card: str) -> str:
        """Log a result's run and register its model, unless they are there already. Returns the model's version."""
        report, lock, name = result.metrics, verify_lock(result.model)["lock"], result.name
        # Indented, so that MLflow shows it as it is and not as Markdown.
        run_id, description = self._run(result, report), textwrap.indent(card, "    ")[:LONGEST_DESCRIPTION]
        if found := self._version(name, lock):
            self.client.update_model_version(name, found, description)
            if not self.holds(name, lock):
                say(f"Version {found} of model '{name}' had changed in MLflow, and is being stored again.")
                location = self.client.get_model_version_download_uri(name, found)
                with _bundled(result, root) as folder:
                    get_artifact_repository(location).log_artifacts(str(folder), MODEL_FOLDER)
            return found
        if not self.client.search_registered_models(f"name = '{name}'"):
            about = "Grades speech from raw audio. An aid to a clinician."
            self.client.create_registered_model(
                name, {key: report[key] for key in ("study", "aetiology") if report.get(key)}, about
            )
        with mlflow.start_run(run_id):
            logged = _log_model(result, report, root)
        tags = {"lock": lock, "macro_f1": f"{report['development']['macro_f1']:.3f}", "data": view.data_kind(report)}
        created = self.client.create_model_version(
            name, logged.model_uri, run_id, tags, description=description, model_id=logged.model_id
        )
        return str(created.version)

    def holds(self, name: str, lock: str) -> bool:
        """Whether a model is registered, with its files and its encoder's as they were locked."""
        if not (version := self._version(name, lock)):
            return False
        try:
            with self.fetch(f"{MODELS}{name}/{version}") as (folder, _):
                weights, encoder = (
                    read_record(folder / DESCRIPTION)["feature_specs"][0]["weights"],
                    folder / ENCODER_FOLDER,
                )
                return not encoder.exists() or bool(find_checkpoint(str(encoder)).fingerprint == weights)
        except IntegrityError, EncoderError, MlflowException:
            return False

    def entries(self, alias: str) -> list[Entry]:
        """speechgrade's registered models."""
        return [
            Entry(
                model.name,
                model.tags["study"],
                model.tags.get("aetiology", ""),
                (found := model.aliases.get(alias)) and str(found),
            )
            for model in self.client.search_registered_models("tags.study LIKE '%'", max_results=1000)
        ]

    def versions(self, studies: Collection[str]) -> list[Any]:
        names = [entry.name for entry in self.entries("") if entry.study in studies]
        return [version for name in names for version in self.client.search_model_versions(f"name = '{name}'")][::-1]

    def runs(self, tag: str, value: str) -> list[str]:
        """Those with this lock or look, but for nested ones."""
        experiments = [each.experiment_id for each in self.client.search_experiments()]
        found = self.client.search_runs(experiments, f"tags.{tag} = '{value}'", max_results=50_000)
        return [run.info.run_id for run in found if "mlflow.parentRunId" not in run.data.tags]

    def alias(self, name: str, alias: str) -> Any:
        """The version that has an alias, or None."""
        version = self.client.get_registered_model(name).aliases.get(alias)
        return None if version is None else self.client.get_model_version(name, version)

    def set_alias(self, name: str, alias: str, version: str | None) -> None:
        if version:
            self.client.set_registered_model_alias(name, alias, version)
        elif self.alias(name, alias):
            self.client.delete_registered_model_alias(name, alias)

    def describe_decision(self, name: str, decision: Record) -> None:
        """Show on a version when it was promoted, or which gates it failed."""
        if version := self._version(name, decision["lock"]):
            failed = ", ".join(gate["name"] for gate in decision["gates"] if not gate["passed"])
            outcome = "restored by a rollback" if decision["outcome"] == ROLLED_BACK else decision["outcome"]
            self.client.set_model_version_tag(name, version, "decision", outcome + f": failed {failed}" * bool(failed))
            if decision["promoted"]:
                self.client.set_model_version_tag(name, version, "promoted", decision["time"])

    @contextmanager
    def fetch(self, uri: str) -> Iterator[tuple[Path, Any]]:
        """The folder of the locked model at `models:/NAME@ALIAS` or `models:/NAME/VERSION`, and its version."""
        reference = uri.removeprefix(MODELS)
        name, mark, wanted = reference.partition("@" if "@" in reference else "/")
        if reference == uri or not wanted or (mark == "/" and not wanted.isdigit()):
            raise UsageError(f"A model is named models:/STUDY@champion or models:/STUDY/VERSION, not {uri}.")
        if name not in (known := [model.name for model in self.client.search_registered_models()]):
            advice = did_you_mean(name, known) or " `speechgrade run` makes one."
            raise SpeechgradeError(f"No model named '{name}' is registered.{advice}")
        version = self.alias(name, wanted) if mark == "@" else self.client.get_model_version(name, wanted)
        if version is None:
            aliases = ", ".join(f"@{alias}" for alias in self.client.get_registered_model(name).aliases) or "none"
            raise SpeechgradeError(
                f"Model '{name}' has no @{wanted}. Its aliases: {aliases}. "
                "`speechgrade run` promotes a model that passes the policy, and says why if it does not."
            )
        with TemporaryDirectory() as scratch:
            location = self.client.get_model_version_download_uri(name, version.version)
            # A local store gives its own folder when it is asked for no other.
            target = None if location.startswith("file:") else scratch
            folder = Path(mlflow.artifacts.download_artifacts(location, dst_path=target)) / MODEL_FOLDER
            if verify_lock(folder)["lock"] != version.tags.get("lock"):
                raise IntegrityError(f"Version {version.version} of '{name}' holds another model than was registered.")
            yield folder, version

    def _version(self, name: str, lock: str) -> str | None:
        found = self.client.search_model_versions(f"name = '{name}' AND tags.lock = '{lock}'")
        return str(found[0].version) if found else None

    def _run(self, result: Result, report: Record) -> str:
        name, lineage = report["study"], report["lineage"]
        experiment = self.client.get_experiment_by_name(name)
        if experiment and experiment.lifecycle_stage == "deleted":
            self.client.restore_experiment(experiment.experiment_id)
        location = self.artifacts and f"{self.artifacts}/{name}"
        experiment_id = (
            experiment.experiment_id
            if experiment
            else self.client.create_experiment(name, location, view.EXPERIMENT_TAGS)
        )
        identity = short(digest({key: report[key] for key in report.keys() - {"looks", "verdict"}}))
        earlier = self.client.search_runs([experiment_id], f"tags.result = '{identity}'")
        if whole := [run for run in earlier if "complete" in run.data.tags]:
            return str(whole[0].info.run_id)
        for run in earlier:
            self.client.delete_run(run.info.run_id)
        tags = {key: value for key, value in lineage.items() if isinstance(value, str)}
        tags |= {"result": identity, "data": view.data_kind(report), "speechgrade": speechgrade.__version__}
        tags |= {"mlflow.source.name": "dvc repro", "mlflow.user": "speechgrade"}
        with mlflow.start_run(
            None, experiment_id, view.run_name(report), tags=tags, description=view.summary(report)
        ) as run:
            self._log(run, view.params(report), view.metrics(report))
            for child_name, params, metrics in view.children(report):
                own = tags | {"mlflow.parentRunId": run.info.run_id}
                self._log(
                    child := self.client.create_run(experiment_id, tags=own, run_name=child_name), params, metrics
                )
                self.client.set_terminated(child.info.run_id)
            dataset = MetaDataset(CodeDatasetSource({}), f"{name} development", short(lineage["data_version"]))
            mlflow.log_input(dataset, "training")
            for file in Result.SHARED:
                mlflow.log_artifact(str(result.report / file))
            mlflow.set_tag("complete", "true")
        return str(run.info.run_id)

    def _log(self, run: Any, params: dict[str, object], metrics: view.Metrics) -> None:
        """A list is a curve, with a value for each step."""
        measured = [
            Metric(key, value, run.info.start_time + step, step)
            for key, values in metrics.items()
            for step, value in enumerate(values if isinstance(values, list) else [values])
            if value is not None
        ]
        self.client.log_batch(run.info.run_id, measured, [Param(key, str(value)) for key, value in params.items()])


@contextmanager
def _bundled(result: Result, root: Path) -> Iterator[Path]:
    """A hub's model is named by its commit. A folder may change or be out of reach, so the model takes a copy."""
    with TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(result.model, Path(scratch, "model")))
        encoder = read_record(folder / DESCRIPTION)["encoder"]
        if encoder["revision"] is None and encoder["name"] != LOG_MEL and not (folder / ENCODER_FOLDER).exists():
            find_checkpoint(str(root / Path(encoder["name"]).expanduser())).copy_to(folder / ENCODER_FOLDER)
        yield folder


def _log_model(result: Result, report: Record, root: Path) -> Any:
    optional = [ColSpec("string", name, required=False) for name in ("visit", "corpus", "aetiology")]
    optional += [ColSpec("double", name, required=False) for name in ("start", "end")]
    optional += [ColSpec("long", "channel", required=False)]
    description = read_record(result.model / DESCRIPTION)
    task = ColSpec("string", "task", required=bool(description["tasks"]))
    outputs = [ColSpec("string", name) for name in ("speaker", "visit", "label")]
    outputs += [ColSpec("double", f"probability_{label}") for label in report["labels"]]
    outputs += [ColSpec("string", "possible"), ColSpec("boolean", "refer")]
    inputs = [ColSpec("string", "speaker"), ColSpec("binary", "audio"), task, *optional]
    with _bundled(result, root) as folder, warnings.catch_warnings():
        # An example would be a patient's voice.
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        return mlflow.pyfunc.log_model(
            name=result.name,
            python_model=str(Path(__file__).with_name("pyfunc.py")),
            artifacts={"model": str(folder)},
            code_paths=[str(Path(speechgrade.__file__).parent)],
            signature=ModelSignature(Schema(inputs), Schema(outputs)),
            pip_requirements=[f"{name}=={installed(name).partition('+')[0]}" for name in SERVING_REQUIREMENTS],
            metadata={"lock": report["lineage"]["lock"], "labels": report["labels"], "data": view.data_kind(report)},
        )
