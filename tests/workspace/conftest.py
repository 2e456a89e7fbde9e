"""One study, run once through the real tools. Each test works on it or on a copy of it."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from helpers import LABELS, TONES, make_patients, tone_speaker, write_rows

from speechgrade.core.privacy import QUIET

# Imported for its doctests, it would cut this process off from the model hub.
collect_ignore = ["offline"]

INSPECT = """
import json, sys, mlflow
name = sys.argv[1]
client = mlflow.MlflowClient("sqlite:///.speechgrade/mlflow/mlflow.db")
versions = client.search_model_versions()
runs = client.search_runs([client.get_experiment_by_name("study").experiment_id])
print(json.dumps({
    "aliases": {alias: int(number) for alias, number in client.get_registered_model(name).aliases.items()},
    "locks": {v.version if v.name == name else f"{v.name}/{v.version}": v.tags["lock"] for v in versions},
    "locations": [client.get_model_version_download_uri(v.name, v.version) for v in versions],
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

    def registry(self, model="study"):
        return json.loads(self.quietly(sys.executable, "-c", INSPECT, model).stdout)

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


@pytest.fixture(scope="session")
def new_contrastive(terminal, tmp_path_factory, tiny_encoder):
    """Not run. Corpus a has both aetiologies and some unlabelled patients. b is in another language, with one."""
    folder = tmp_path_factory.mktemp("corpora")
    groups = [("a", "healthy", "control", 9), ("b", "healthy", "control", 4)]
    groups += [(*group, label, 5) for group in (("a", "cp"), ("a", "pd"), ("b", "cp")) for label in ("mild", "severe")]
    people = [group[:3] for group in groups for _ in range(group[3])] + [("a", "cp", "")] * 2
    rows = [
        tone_speaker(folder, number, label or "severe", 5)
        | {"speaker": f"PLANTED{number}", "label": label, "corpus": corpus, "aetiology": aetiology}
        | {"language": {"a": "zh", "b": "es"}[corpus]}
        for number, (corpus, aetiology, label) in enumerate(people)
    ]
    options = ["--labels", ",".join(TONES), "--encoder", tiny_encoder, "--method", "contrastive"]
    terminal("speechgrade", "init", folder / "new", "--manifest", write_rows(folder / "manifest.csv", rows), *options)
    shell = terminal.at(folder / "new", OMP_NUM_THREADS="1")
    for old, new in (
        ("layers: 4", "layers: 2"),
        ("epochs: 5", "epochs: 1"),
        ("[0, 1, 2]", "[0, 1]"),
        ("folds: 3", "folds: 2"),
        ("size: 32", "size: 16"),
    ):
        shell.edit("pipelines/study.yaml", old, new)
    shell.rows = rows
    return shell
