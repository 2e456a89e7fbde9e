"""Where a workspace keeps things. `dvc.yaml` names the same paths. Standard library only."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from speechgrade.core.errors import DataError, IntegrityError, UsageError, did_you_mean
from speechgrade.core.files import Record, read_record, read_record_or_empty, read_records, short
from speechgrade.core.ledger import Ledger
from speechgrade.core.lock import verify_lock
from speechgrade.core.reading import Reading

MODELS = "models:/"
ROLLED_BACK = "rolled back"
# As `dvc.yaml` lists its studies.
STUDY_LISTS = re.compile(r"^(  - (studies|frozen|contrastive): )\[(.*)\]$", re.MULTILINE)
# Set to "no", a run scores no held-out patient with a model that has not scored them already.
LOOK_VARIABLE = "SPEECHGRADE_LOOK"


def may_look() -> bool:
    return os.environ.get(LOOK_VARIABLE) != "no"


def allow_looks(allowed: bool) -> None:
    """In this process, and in the stages that it starts."""
    os.environ[LOOK_VARIABLE] = "yes" if allowed else "no"


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root = root.resolve()
        self.data = root / "data"
        self.ledger_key = self.data / "ledger.key"
        self.pipelines = root / "pipelines"
        self.feast_repo = root / "features"
        self.policy = root / "registry/policy.yaml"
        self.champions = root / "registry/champions"
        self.code = root / "outputs/code.json"
        # Neither git nor DVC tracks what is under here.
        self.local = root / ".speechgrade"
        self.cache = self.local / "cache"
        self.mlflow = self.local / "mlflow"
        self.feast = self.local / "feast"
        self.online_database = self.feast / "online.db"
        self.withdrawn = (self.data / "withdrawn", self.local / "withdrawn")
        self.ledger = Ledger(root / "registry/ledger", self.local / "ledger")

    @classmethod
    def around(cls, folder: Path) -> Workspace | None:
        folder = folder.resolve()
        return next((cls(root) for root in (folder, *folder.parents) if is_workspace(root)), None)

    @classmethod
    def current(cls) -> Workspace:
        if workspace := cls.around(Path.cwd()):
            return workspace
        raise UsageError("This folder is not in a workspace. Change to one, or make one with `speechgrade init`.")

    def drafts(self) -> list[Path]:
        """Unfinished writes, in the folders that git or DVC would otherwise save them from."""
        folders = ("outputs", "outputs/*", "reports/*", "data", "data/*", "registry/**")
        return [draft for folder in folders for draft in self.root.glob(f"{folder}/.*.draft")]

    def studies(self) -> list[str]:
        return sorted(path.stem for path in self.pipelines.glob("*.yaml"))

    def listed(self) -> dict[str, list[str]]:
        """The studies that `dvc.yaml` runs: all of them, and those of each method."""
        lines = STUDY_LISTS.findall((self.root / "dvc.yaml").read_text(encoding="utf-8"))
        if len(lines) != 3:
            raise UsageError("dvc.yaml must list its `studies`, `frozen` and `contrastive` on one line each: [a, b].")
        return {kind: re.findall(r"[\w-]+", names) for _, kind, names in lines}

    def models(self, name: str | None) -> list[ModelPaths]:
        """The model of this name, or this study's, or with no name every one."""
        every = [model for study in self.listed()["studies"] for model in self.study(study).every_model()]
        if not (found := [model for model in every if name in (None, model.name, model.study.name)]):
            known = [model.name for model in every]
            if not known:
                raise DataError("This workspace has no model yet. `speechgrade run` makes one.")
            raise UsageError(
                f"There is no model '{name}'. There are: {', '.join(known)}.{did_you_mean(name or '', known)}"
            )
        return found

    def study(self, name: str) -> StudyPaths:
        if name not in (known := self.studies()):
            raise UsageError(
                f"There is no study '{name}'. This workspace has: {', '.join(known)}.{did_you_mean(name, known)}"
            )
        return StudyPaths(self, name)


def is_workspace(root: Path) -> bool:
    return all((root / name).is_file() for name in ("dvc.yaml", "features/feature_store.yaml", "registry/policy.yaml"))


@dataclass(frozen=True)
class Result:
    """A locked model and its report: all that a registry entry is made from."""

    SHARED = ("metrics.json", "report.html", "figures", "tables")
    """The parts of a report that name no patient."""

    model: Path
    report: Path
    name: str

    @property
    def metrics(self) -> Record:
        """Where a study has several models, with this one's in place of the whole study's."""
        report = read_record(self.report / "metrics.json")
        own: Record = report.pop("models", {}).get(self.name, {})
        return report | own

    @property
    def intact(self) -> bool:
        """Whether the model is as it was locked, and the report is of that model."""
        try:
            return bool(verify_lock(self.model)["lock"] == self.metrics["lineage"]["lock"])
        except IntegrityError, OSError, KeyError:
            return False


class StudyPaths:
    def __init__(self, workspace: Workspace, name: str) -> None:
        self.workspace, self.name = workspace, name
        root, outputs = workspace.root, workspace.root / "outputs" / name
        self.settings = workspace.pipelines / f"{name}.yaml"
        self.source = workspace.data / name / "source.json"
        self.splits = workspace.data / name / "splits.json"
        self.inventory = outputs / "inventory.json"
        self.encoder_files = outputs / "encoder.json"
        self.recordings = outputs / "recordings.parquet"
        self.visits = outputs / "visits.json"
        self.development_patients = outputs / "development_patients.json"
        self.held_out_patients = outputs / "held_out_patients.json"
        self.development_details = outputs / "development_details.json"
        self.held_out_details = outputs / "held_out_details.json"
        self.features = outputs / "features"
        self.feature_index = self.features / "index.json"
        self.training = outputs / "training"
        self.development = outputs / "development"
        self.development_results = self.development / "results.json"
        self.arms = outputs / "arms"
        self.arms_index = self.arms / "index.json"
        self.audit = outputs / "audit.json"
        self.model = outputs / "model"
        self.evaluation = outputs / "evaluation.json"
        self.reports = root / "reports" / name
        self.data_docs = self.reports / "data_docs"
        self.quality = self.reports / "quality.csv"
        self.uploads = root / "uploads" / name / "manifest.csv"
        self.online_notes = workspace.feast / "notes" / f"{name}.json"
        self.look = outputs / "look.json"
        # A contrastive study's.
        self.utterances = outputs / "utterances.parquet"
        self.pseudo_labels = outputs / "pseudo_labels.json"
        self.profiles = outputs / "profiles"
        self.encoders = outputs / "encoders"
        self.model_index = self.model / "index.json"
        self.promotions = root / "registry/promotions" / name
        self.online_writes = root / "registry/online" / name
        self.locks = root / "registry/locks" / name

    def models(self) -> list[ModelPaths]:
        """The study's own, or one for each aetiology."""
        if not (names := read_record_or_empty(self.model_index).get("models")):
            return [ModelPaths(self, self.name, self.model)]
        return [ModelPaths(self, name, self.model / name) for name in names]

    def every_model(self) -> list[ModelPaths]:
        """Also those that have decisions, but that the study no longer makes or has not finished."""
        current = {model.name: model for model in self.models()}
        decided = [path.name for path in sorted(self.promotions.glob("*/")) if path.name not in current]
        models = [*current.values(), *(ModelPaths(self, name, self.model / name) for name in decided)]
        return [model for model in models if model.promotions.exists() or model.result.model.exists()]

    def manifest(self) -> Path:
        if not self.source.exists():
            raise DataError(
                f"Study {self.name} has no data here: data/{self.name}/source.json is missing.\n"
                "In a clone, run `dvc pull`. For the demo's cohort, run `speechgrade demo`."
            )
        if not (manifest := self.workspace.root / str(read_record(self.source)["manifest"])).is_file():
            raise DataError(
                f"The manifest of study {self.name}, {manifest}, is not there.\n"
                f"If it has moved, put its new path in data/{self.name}/source.json. To use the trained model without "
                f"the recordings, run `dvc pull`, then `dvc repro --single-item register@{self.name}`."
            )
        return manifest

    def reading(self) -> Reading:
        source = read_record(self.source)
        patients = source.get("patients") and self.workspace.root / source["patients"]
        return Reading(source.get("columns", {}), patients, source.get("sheet"), source.get("dates"))


class ModelPaths:
    """One name in the registry: the study's latest model of that name, and the decisions about all of them."""

    def __init__(self, study: StudyPaths, name: str, folder: Path) -> None:
        self.study, self.name, self.result = study, name, Result(folder, study.reports, name)
        self.promotions = study.promotions / name

    def decisions(self) -> list[Record]:
        """Promotion decisions, oldest first."""
        return read_records(self.promotions)

    def champions(self) -> list[Record]:
        """The decisions that made each champion that a rollback can return to, and last the present one."""
        stack: list[Record] = []
        for decision in self.decisions():
            if decision["outcome"] == ROLLED_BACK:
                stack.pop()
            elif decision["promoted"]:
                stack.append(decision)
        return stack

    def champion(self) -> Record | None:
        return next(reversed(self.champions()), None)

    def archived(self, lock: str) -> Result:
        folder = self.study.workspace.champions / self.name / short(lock)
        return Result(folder / "model", folder / "report", self.name)

    def find(self, lock: str) -> Result:
        """A champion's files."""
        if not (archive := self.archived(lock)).model.exists():
            if self.result.intact and self.result.metrics["lineage"]["lock"] == lock:
                return self.result
            raise IntegrityError(f"The champion, {short(lock)}, is not in registry/champions. Run `dvc pull`.")
        return archive

    def served(self) -> list[Result]:
        """The latest model, the champion, and the champion before it, which a server may not have let go of yet."""
        change = next((each for each in reversed(self.decisions()) if each["promoted"]), {})
        locks = filter(None, [change.get("lock"), change.get("previous_champion")])
        archived = [result for result in map(self.archived, locks) if result.model.exists()]
        return [self.result] * self.result.intact + archived
