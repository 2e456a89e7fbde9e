import subprocess
import sys

import pytest
from helpers import LABELS, TASKS, make_patients, write_rows

from speechgrade.core.study import Study


@pytest.fixture
def init(cli, tmp_path):
    rows = make_patients(tmp_path, range(3))

    def run(*options, folder="ws", edit=lambda row: row):
        manifest = write_rows(tmp_path / "m.csv", [edit(row) for row in rows])
        return cli("init", folder, "--manifest", manifest, "--labels", ",".join(LABELS), *options)

    return run


def test_defaults_and_a_second_study(init, tmp_path):
    assert init()[0] == 0
    study = Study.read(tmp_path / "ws/pipelines/study.yaml")
    assert (study.labels, study.tasks, study.aggregation, study.synthetic) == (LABELS, TASKS, "concatenate", False)
    assert (study.encoder.name, study.encoder.layers) == ("facebook/hubert-base-ls960", "alternate")
    assert init("--study", "no-tasks", "--held-out", 0, edit=lambda row: row | {"task": ""})[0] == 0
    second = Study.read(tmp_path / "ws/pipelines/no-tasks.yaml")
    assert (second.tasks, second.aggregation, second.split.held_out) == ([], "mean", 0)
    assert 'studies: ["study", "no-tasks"]' in (tmp_path / "ws/dvc.yaml").read_text()
    status, _, errors = init()
    assert (status, "already has a study" in errors) == (2, True)


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--labels", "a,b"], 1, "must be one of a, b"),
        (["--labels", "one"], 2, "two or more"),
        (["--study", "a; b"], 2, "A study's name"),
        (["--held-out", "20"], 2, "share"),
        (["--encoder", "./absent"], 2, "neither a folder"),
        (["--manifest", "absent.csv"], 2, "no file absent.csv"),
    ],
)
def test_a_refusal_writes_nothing(init, tmp_path, options, status, message):
    found, _, errors = init(*options)
    assert (found, message in errors) == (status, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["audio", "m.csv"]


def test_tasks_that_name_patients_do_not_reach_the_settings(init):
    status, _, errors = init(edit=lambda row: row | {"task": row["path"]})
    assert (status, "no task is in half of the visits" in errors) == (1, True)


def test_a_workspace_in_the_folder_of_recordings_keeps_them_out_of_git(init, tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    assert init(folder=".")[0] == 0
    listed = subprocess.run(["git", "status", "--short", "-uall"], capture_output=True, text=True, check=True).stdout
    assert "dvc.yaml" in listed
    assert "audio" not in listed
    assert "m.csv" not in listed
    assert (tmp_path / ".gitignore").read_text().startswith("mine\n")


def test_another_projects_files_are_not_replaced(init, tmp_path):
    (tmp_path / "dvc.yaml").write_text("theirs")
    assert init(folder=".")[0] == 2
    assert (tmp_path / "dvc.yaml").read_text() == "theirs"


def test_commands_that_need_a_workspace_say_so(cli, init):
    init()
    assert cli("run") == (
        2,
        "",
        "This folder is not in a workspace. Change to one, or make one with `speechgrade init`.\n",
    )
    assert cli("predict", "m.csv", "--model", "models:/study@champion")[0] == 2


def test_help_and_idle_stages_import_nothing_heavy():
    modules = ["entry.cli", "entry.commands", "stages.fingerprint", "stages.scan", "stages.split", "stages.register"]
    code = "".join(f"import speechgrade.{name}; " for name in modules) + "import sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "torch", "dvc", "mlflow", "feast", "prefect"} & set(loaded)
