"""One study, run once through the real tools. Each test works on it or on a copy of it."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from helpers import LABELS, make_patients, write_rows

from speechgrade.core.privacy import QUIET

# Imported for its doctests, it would cut this process off from the model hub.
collect_ignore = ["offline"]

INSPECT = """
import json, mlflow
client = mlflow.MlflowClient("sqlite:///.speechgrade/mlflow/mlflow.db")
versions = client.search_model_versions()
runs = client.search_runs([client.get_experiment_by_name("study").experiment_id])
print(json.dumps({
    "aliases": {alias: int(number) for alias, number in client.get_registered_model("study").aliases.items()},
    "locks": {v.version: v.tags["lock"] for v in versions},
    "locations": [client.get_model_version_download_uri("study", v.version) for v in versions],
    "runs": [
        {**run.data.to_dictionary(), "artifacts": [item.path for item in client.list_artifacts(run.info.run_id)]}
        for run in runs if "mlflow.parentRunId" not in run.data.tags
    ],
    "children": {run.info.run_name: run.data.to_dictionary() for run in runs if "mlflow.parentRunId" in run.data.tags},
}))
"""


@dataclass
class Shell:
    """A user's terminal, in a folder."""

    root: Path
    environment: dict

    def __call__(self, *command, status=0):
        done = subprocess.run(command, cwd=self.root, env=self.environment, capture_output=True, text=True, input="")
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        assert "Warning" not in done.stderr
        return done

    def at(self, root, **variables):
        return Shell(root, self.environment | variables)

    def quietly(self, *command):
        """For a script that imports the tools itself."""
        return self.at(self.root, **QUIET)(*command)

    def copy(self, root):
        return self.at(shutil.copytree(self.root, root, symlinks=True))

    def read(self, path):
        return json.loads((self.root / path).read_text())

    def edit(self, path, old, new):
        text = (self.root / path).read_text()
        assert old in text
        (self.root / path).write_text(text.replace(old, new))

    def set_arms(self, *arms):
        path = self.root / "pipelines/study.yaml"
        path.write_text("\n  ".join([path.read_text().partition("\narms:")[0] + "\narms:", *arms]) + "\n")

    def use_rows(self, clinic, rows):
        """Point a copy of the study at other rows, leaving the shared manifest alone."""
        manifest = write_rows(clinic / f"{self.root.parent.name} {self.root.name}.csv", rows)
        (self.root / "data/study/source.json").write_text(json.dumps({"format": 1, "manifest": str(manifest)}))

    def commit(self):
        self("git", "add", "--all")
        self("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "Run the study")

    def registry(self):
        return json.loads(self.quietly(sys.executable, "-c", INSPECT).stdout)

    def predict(self, manifest, alias="champion"):
        return json.loads(
            self("speechgrade", "predict", manifest, "--model", f"models:/study@{alias}", "--json").stdout
        )

    def looks(self):
        return sorted(path.name for path in self.root.glob("registry/ledger/*"))


@pytest.fixture(scope="session")
def clinic(tmp_path_factory):
    """Recordings outside the workspace: 36 patients, one with a task missing, and three new ones."""
    folder = tmp_path_factory.mktemp("PLANTED clinic")
    write_rows(folder / "manifest.csv", make_patients(folder, range(37))[:-1])
    write_rows(folder / "new.csv", make_patients(folder, range(100, 103)))
    return folder


@pytest.fixture(scope="session")
def contacts(tmp_path_factory):
    return tmp_path_factory.mktemp("network") / "contacts.log"


@pytest.fixture(scope="session")
def terminal(tmp_path_factory, contacts):
    # The tools keep quiet under CI and pytest by themselves, so those marks are taken away with our own.
    environment = {k: v for k, v in os.environ.items() if k not in {"CI", "PYTEST_CURRENT_TEST", *QUIET}}
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), environment["PATH"]])
    environment |= {"PYTHONPATH": str(Path(__file__).with_name("offline")), "CONTACTS_LOG": str(contacts)}
    return Shell(tmp_path_factory.mktemp("my studies"), environment)


@pytest.fixture(autouse=True)
def _nothing_leaves_the_machine(contacts):
    yield
    found = contacts.read_text() if contacts.exists() else ""
    contacts.unlink(missing_ok=True)
    assert not found


@pytest.fixture(scope="session")
def new_study(terminal, clinic, tiny_encoder):
    """It has not been run."""
    options = ["--manifest", clinic / "manifest.csv", "--labels", ",".join(LABELS), "--encoder", tiny_encoder]
    terminal("speechgrade", "init", "new", *options)
    shell = terminal.at(terminal.root / "new")
    shell.set_arms("paper: {classifier: logistic, layers: final}")
    shell.edit("pipelines/study.yaml", "permutations: 199", "permutations: 19")
    return shell


@pytest.fixture(scope="session")
def study(terminal, new_study):
    shell = new_study.copy(terminal.root / "ws")
    shell.first_run = shell("speechgrade", "run")
    shell("dvc", "remote", "add", "--default", "store", terminal.root / "remote")
    shell.commit()
    return shell


@pytest.fixture
def copy(study, tmp_path):
    return study.copy(tmp_path / "copy")
