"""Where a workspace keeps things. `dvc.yaml` names the same paths. Standard library only."""

from dataclasses import dataclass
from pathlib import Path

from speechgrade.core.errors import DataError, UsageError, did_you_mean
from speechgrade.core.files import Record, read_record, read_records, short
from speechgrade.core.ledger import Ledger
from speechgrade.core.reading import Reading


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
        self.ledger = Ledger(root / "registry/ledger", self.local / "ledger")

    @classmethod
    def around(cls, folder: Path) -> "Workspace | None":
        folder = folder.resolve()
        return next((cls(root) for root in (folder, *folder.parents) if is_workspace(root)), None)

    @classmethod
    def current(cls) -> "Workspace":
        if workspace := cls.around(Path.cwd()):
            return workspace
        raise UsageError("This folder is not in a workspace. Change to one, or make one with `speechgrade init`.")

    def studies(self) -> list[str]:
        return sorted(path.stem for path in self.pipelines.glob("*.yaml"))

    def study(self, name: str) -> "StudyPaths":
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

    @property
    def metrics(self) -> Record:
        return read_record(self.report / "metrics.json")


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
        self.locks = root / "registry/locks" / name
        self.promotions = root / "registry/promotions" / name
        self.result = Result(self.model, self.reports)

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

    def decisions(self) -> list[Record]:
        """Promotion decisions, oldest first."""
        return read_records(self.promotions)

    def champion(self) -> Record | None:
        """The decision that promoted the present champion."""
        return next((decision for decision in reversed(self.decisions()) if decision["promoted"]), None)

    def archived(self, lock: str) -> Result:
        folder = self.workspace.champions / self.name / short(lock)
        return Result(folder / "model", folder / "report")
